// One upload describes all the images, and at most four launches resize them.
#include "kernels/images/cuda/band.cuh"
#include "kernels/images/cuda/plain.cuh"
#include "kernels/images/cuda/tables.cuh"

namespace indexops::images {
namespace {

Params upload(const Problem& problem, const Plan& plan, CudaContext& context) {
  std::vector<char> bytes;
  const auto append = [&](const void* data, size_t count) {
    bytes.insert(bytes.end(), static_cast<const char*>(data), static_cast<const char*>(data) + count);
    return bytes.size() - count;
  };
  append(plan.tasks.data(), plan.tasks.size() * sizeof(Task));
  size_t offsets[kLaunches];
  for (int launch = 0; launch < kLaunches; ++launch)
    offsets[launch] = append(plan.first_blocks[launch].data(), plan.first_blocks[launch].size() * sizeof(int64_t));
  const size_t levels_offset = append(problem.levels.table, problem.level_table_bytes);

  const auto* const base = static_cast<const char*>(context.upload(bytes.data(), bytes.size()));
  Params p{reinterpret_cast<const Task*>(base),
           {},
           static_cast<int>(plan.tasks.size()),
           static_cast<char*>(context.scratch(plan.workspace_bytes)),
           problem.levels};
  for (int launch = 0; launch < kLaunches; ++launch)
    p.first_blocks[launch] = reinterpret_cast<const int64_t*>(base + offsets[launch]);
  p.levels.table = base + levels_offset;
  return p;
}

template <class Word>
void launch_passes(const Params& p, const Plan& plan, CudaStream stream) {
  const auto blocks = [&](Launch which) { return plan.first_blocks[which].back(); };
  launch(image_tables_kernel, {blocks(kRowTables) + blocks(kColumnTables), kBlockThreads}, stream, p);
  if (blocks(kBands) > 0) {
    KernelLog::record("image_band_kernel", kPackBytes);
    launch(image_band_kernel<Word>, {blocks(kBands), kBlockThreads, plan.shared_bytes}, stream, p);
  }
  if (blocks(kPlainFirst) > 0) {
    KernelLog::record("image_plain_kernel", 1);
    launch(image_plain_kernel<uint8_t, false>, {blocks(kPlainFirst), kBlockThreads}, stream, p);
    launch(image_plain_kernel<Word, true>, {blocks(kPlainSecond), kBlockThreads}, stream, p);
  }
}

}  // namespace

void run_cuda(const Problem& problem, CudaContext& context) {
  const Plan plan = plan_images(problem, context.device_info);
  const Params p = upload(problem, plan, context);
  with_word(problem.levels.element_bytes, [&](auto word) {
    if constexpr (sizeof(word) <= sizeof(double)) launch_passes<decltype(word)>(p, plan, context.stream);
  });
}

}  // namespace indexops::images
