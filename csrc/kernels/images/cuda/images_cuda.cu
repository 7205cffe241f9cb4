// One upload describes all the images, one launch gives them Pillow's weights, and the passes follow.
#include "kernels/common/cuda/launch.cuh"
#include "kernels/images/cuda/passes.cuh"
#include "kernels/images/cuda/tables.cuh"

namespace indexops::images {
namespace {

struct TableParams : Params {
  std::array<TableSource, 2> only_sources;
  const std::array<TableSource, 2>* sources;
  int row_blocks;
};

__global__ void __launch_bounds__(kTableThreads) image_tables_kernel(const __grid_constant__ TableParams p) {
  wait_for_earlier_kernels();
  const int axis = blockIdx.x < p.row_blocks ? kRows : kColumns;
  const auto [task, index, block] = p.share_of(Launch(kRowTables + axis), blockIdx.x - axis * p.row_blocks);
  const Table table = task.tables[axis];
  const int target = block * kTableTargets + threadIdx.x / kTargetLanes;
  if (target >= table.targets) return;
  if (target == 0) *table.fraction_bits() = kFractionBits;

  const TableSource source = (p.tasks ? p.sources[index] : p.only_sources)[axis];
  double* const responses = source.responses + int64_t{target} * table.max_taps;
  Weigher weigher(source.axis);
  const Span window = weigher.start(target);
  double total = 0;
  for (int tap = threadIdx.x % kTargetLanes; __any_sync(kWholeWarp, tap < window.count()); tap += kTargetLanes) {
    const double response = tap < window.count() ? responses[tap] = weigher.response_to(window.first + tap) : 0;
#pragma unroll
    for (int lane = 0; lane < kTargetLanes; ++lane) total += __shfl_sync(kWholeWarp, response, lane, kTargetLanes);
  }
  write_target<kPillowWeightBytes>(table, target, window,
                                   [&](int tap) { return Weigher::weight(responses[tap], total); });
}

// Arrays that travel to the device together.
class Upload {
 public:
  // Redirects `pointer` to the copy when that is sent.
  template <class T>
  void add(const T*& pointer, const void* data, size_t count) {
    parts_.push_back({reinterpret_cast<const void**>(&pointer), bytes_.size()});
    bytes_.insert(bytes_.end(), static_cast<const char*>(data), static_cast<const char*>(data) + count);
    bytes_.resize(round_up(bytes_.size(), kPackBytes));
  }

  template <class T>
  void add(const T*& pointer, const std::vector<T>& values) {
    add(pointer, values.data(), values.size() * sizeof(T));
  }

  void send(CudaContext& context) const {
    if (bytes_.empty()) return;
    const auto* const copy = static_cast<const char*>(context.upload(bytes_.data(), bytes_.size()));
    for (const auto& [pointer, offset] : parts_) {
      const void* const address = copy + offset;
      std::memcpy(pointer, &address, sizeof(address));
    }
  }

 private:
  std::vector<char> bytes_;
  std::vector<std::pair<void*, size_t>> parts_;
};

}  // namespace

void run_cuda(const Problem& problem, CudaContext& context) {
  const TaskList list = plan_images(problem, context);
  TableParams p{{list.tasks[0], problem.levels}, list.table_sources[0]};
  p.task_count = list.tasks.size();
  p.row_blocks = list.blocks[kRowTables];
  Upload upload;
  if (p.task_count > 1) {
    for (int launch = 0; launch < kLaunches; ++launch) {
      if (list.blocks[launch] > 0) upload.add(p.first_blocks[launch], list.first_blocks[launch]);
    }
    upload.add(p.sources, list.table_sources);
    upload.add(p.tasks, list.tasks);
  }
  upload.add(p.levels.table, problem.levels.table, problem.level_table_bytes);
  upload.send(context);

  launch(image_tables_kernel, {list.blocks[kRowTables] + list.blocks[kColumnTables], kTableThreads}, context.stream, p);
  launch_passes<kPillowWeightBytes>(p, list.blocks, list.shared_bytes, context);
}

}  // namespace indexops::images
