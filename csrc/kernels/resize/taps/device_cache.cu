// Builds tap tables on the device and keeps them, so that a repeated size costs one launch instead of two.
//
// Each stream has a shelf of its own, which it empties when it is full. Stream order makes that safe without a wait:
// the kernels that read the old tables are ahead of those that write the new ones. A captured graph points at its
// tables for ever, so graphs share a shelf that is never emptied. A table that finds no room is built in scratch
// memory. Shelves are not PyTorch's memory, because CUDA graph trees reject allocations that outlive a warm-up run.
#include "kernels/resize/taps/device_cache.cuh"

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/common/cuda/warp.cuh"

namespace indexops::resize {
namespace {

constexpr size_t kPageBytes = 2 << 20;  // the unit in which the driver maps memory
constexpr size_t kMaxCachedBytes = kPageBytes / 2;
constexpr size_t kMaxShelfPages = 8, kMaxDevicePages = 64;
constexpr size_t kTableAlignment = 256;
constexpr int kBuildThreads = 128;

constexpr int kMaxSingleThreadTaps = 4;  // longer windows get a warp each

// One thread, or a whole warp.
struct WindowWorkers {
  int index, count;
  __host__ __device__ double total(double own) const {
#ifdef __CUDA_ARCH__
    if (count > 1) return warp_sum(own);
#endif
    return own;
  }
};

template <class Real>
struct BuildParams {
  struct Job {
    AxisMap map;
    TapTable<Real> table;
    int lanes;  // threads per forward output: one, or a warp
    int64_t window_blocks, weight_blocks;
  } jobs[kAxes];
  int count = 0;
  int64_t blocks = 0;

  void add(const AxisMap& map, const TapTable<Real>& table) {
    const int lanes = map.rule.support() > kMaxSingleThreadTaps ? kWarpSize : 1;
    const Job job{map, table, lanes, ceil_div<int64_t>(map.target_size(), kBuildThreads),
                  ceil_div(int64_t{map.rule.output_size} * lanes, kBuildThreads)};
    jobs[count++] = job;
    blocks += job.window_blocks + job.weight_blocks;
  }
};

template <class Real>
__global__ void build_tap_tables_kernel(const __grid_constant__ BuildParams<Real> params) {
  wait_for_earlier_kernels();
  int64_t block = blockIdx.x;
  const auto* job = params.jobs;
  for (; block >= job->window_blocks + job->weight_blocks; ++job) block -= job->window_blocks + job->weight_blocks;
  const AxisMap map = job->map;
  if (block < job->window_blocks) {
    const int64_t target = block * kBuildThreads + threadIdx.x;
    if (target < map.target_size()) job->table.write_window(target, map.window(target));
    return;
  }
  const int lanes = job->lanes;
  const int64_t output = (block - job->window_blocks) * (kBuildThreads / lanes) + threadIdx.x / lanes;
  if (output >= map.rule.output_size) return;
  job->table.write_weights(map, output, WindowWorkers{static_cast<int>(threadIdx.x % lanes), lanes});
}

template <class Real>
void build(const BuildParams<Real>& params, CudaStream stream) {
  if (params.count > 0) launch(build_tap_tables_kernel<Real>, {params.blocks, kBuildThreads}, stream, params);
}

// Lets this thread allocate and wait although some stream is being captured.
class IgnoreCapture {
 public:
  IgnoreCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~IgnoreCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Builds now rather than in the graph being captured, which then replays one kernel only.
template <class Real>
void build_outside_capture(const BuildParams<Real>& params) {
  if (params.count == 0) return;
  const IgnoreCapture ignore_capture;
  struct SideStream {
    cudaStream_t stream = nullptr;
    ~SideStream() {
      if (stream) cudaStreamDestroy(stream);
    }
  } side;
  check(cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking));
  build(params, {side.stream});
  check(cudaStreamSynchronize(side.stream));
}

// The pages that a device may still hand out. They are never freed.
class PageSupply {
 public:
  // Null if there are none. Asking a full card is slow, so it is asked again only after a while.
  char* take() {
    if (remaining_ == 0) return nullptr;
    if (requests_to_skip_ > 0) {
      --requests_to_skip_;
      return nullptr;
    }
    const IgnoreCapture ignore_capture;
    char* page = nullptr;
    const cudaError_t status = cudaMalloc(&page, kPageBytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      requests_to_skip_ = kRequestsBetweenRetries;
      return nullptr;
    }
    check(status);
    --remaining_;
    return page;
  }

 private:
  static constexpr int kRequestsBetweenRetries = 300;
  size_t remaining_ = kMaxDevicePages;
  int requests_to_skip_ = 0;
};

class Shelf {
 public:
  struct Slot {
    char* memory;
    bool is_built = false;  // for work that is queued from now on
  };

  // The slot of a table, made if need be, or null when there is no room for it.
  Slot* find_or_reserve(const AxisMap& map, TableForm form, size_t table_bytes, PageSupply& supply) {
    const Key key{map.key(), form};
    if (const auto found = slots_.find(key); found != slots_.end()) return &found->second;
    const size_t bytes = round_up(table_bytes, kTableAlignment);
    if (bytes > kMaxCachedBytes) return nullptr;
    const size_t start = end_ % kPageBytes + bytes <= kPageBytes ? end_ : round_up(end_, kPageBytes);
    if (start / kPageBytes == pages_.size()) {
      char* const page = pages_.size() < kMaxShelfPages ? supply.take() : nullptr;
      is_full_ = !page;
      if (is_full_) return nullptr;
      pages_.push_back(page);
    }
    end_ = start + bytes;
    return &slots_.emplace(key, Slot{pages_[start / kPageBytes] + start % kPageBytes}).first->second;
  }

  // A call that holds a lease may have tables but not yet have queued the kernels that read them.
  const std::shared_ptr<void>& lease() const { return lease_; }

  void empty_if_full() {
    if (!is_full_ || lease_.use_count() > 1) return;
    slots_.clear();
    end_ = 0;
    is_full_ = false;
  }

 private:
  using Key = std::pair<decltype(std::declval<AxisMap>().key()), TableForm>;
  std::map<Key, Slot> slots_;
  std::vector<char*> pages_;
  size_t end_ = 0;
  bool is_full_ = false;
  std::shared_ptr<void> lease_ = std::make_shared<char>();
};

struct DeviceCache {
  PageSupply supply;
  Shelf for_graphs;
  std::map<unsigned long long, Shelf> by_stream_id;
};

unsigned long long id_of(cudaStream_t stream) {
  unsigned long long id = 0;
  check(cudaStreamGetId(stream, &id));
  return id;
}

std::mutex cache_mutex;
std::map<int, DeviceCache> caches;

}  // namespace

template <class Real>
std::array<TapTable<Real>, kAxes> device_tables(const AxisMap* axes, CudaContext& context, int count) {
  const bool capturing = is_capturing(context.stream);

  // Held until the builds are queued: another thread on this stream must not overtake them.
  const std::lock_guard<std::mutex> lock(cache_mutex);
  DeviceCache& cache = caches[context.device];
  Shelf& shelf = capturing ? cache.for_graphs : cache.by_stream_id[id_of(context.stream)];
  if (!capturing) shelf.empty_if_full();
  context.table_lease = shelf.lease();

  using Order = typename TapTable<Real>::Order;
  std::array<TapTable<Real>, kAxes> tables;
  BuildParams<Real> in_stream, before_capture;
  Shelf::Slot* slots[kAxes] = {};
  for (int axis = 0; axis < count; ++axis) {
    const AxisMap& map = axes[axis];
    slots[axis] = shelf.find_or_reserve(map, {-int{sizeof(Real)}}, TapTable<Real>::bytes(map), cache.supply);
    const Shelf::Slot* slot = slots[axis];
    void* memory = slot ? slot->memory : context.scratch(TapTable<Real>::bytes(map));
    tables[axis] = TapTable<Real>::at(memory, map, is_long(map) ? Order::kByTarget : Order::kByPair);
    const bool serves_an_earlier_axis = slot && std::find(slots, slots + axis, slot) != slots + axis;
    if (slot && (slot->is_built || serves_an_earlier_axis)) continue;
    (slot && capturing ? before_capture : in_stream).add(map, tables[axis]);
  }
  build(in_stream, context.stream);
  build_outside_capture(before_capture);
  for (Shelf::Slot* slot : slots) {
    if (slot) slot->is_built = true;
  }
  return tables;
}

// A graph fills its own on every replay.
char* derived_table(const AxisMap& map, TableForm form, size_t bytes, CudaContext& context,
                    const std::function<void(char*)>& fill) {
  const std::lock_guard<std::mutex> lock(cache_mutex);
  Shelf::Slot* slot = nullptr;
  if (!is_capturing(context.stream)) {
    DeviceCache& cache = caches[context.device];
    slot = cache.by_stream_id[id_of(context.stream)].find_or_reserve(map, form, bytes, cache.supply);
  }
  char* const memory = slot ? slot->memory : static_cast<char*>(context.scratch(bytes));
  if (!slot || !slot->is_built) fill(memory);
  if (slot) slot->is_built = true;
  return memory;
}

template std::array<TapTable<float>, kAxes> device_tables(const AxisMap*, CudaContext&, int);
template std::array<TapTable<double>, kAxes> device_tables(const AxisMap*, CudaContext&, int);

}  // namespace indexops::resize
