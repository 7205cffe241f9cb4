// Builds tap tables on the device and keeps them, so that a repeated size costs one launch instead of two.
//
// Tables live in a fixed arena and are never evicted, so queued kernels and captured graphs may point into it
// for ever. A table that finds no room is built in scratch memory on every call. The arena is not PyTorch's
// memory, because CUDA graph trees reject allocations that outlive a warm-up run.
#include "kernels/resize/table_cache.cuh"

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "kernels/common/device.cuh"

namespace indexops::resize {
namespace {

using namespace cuda;

constexpr size_t kArenaBytes = 16 << 20;
constexpr size_t kMaxCachedBytes = kArenaBytes / 16;
constexpr size_t kTableAlignment = 256;
constexpr size_t kMaxRememberedStreams = 64;
constexpr int kBuildThreads = 128;

__device__ __align__(kTableAlignment) char arena[kArenaBytes];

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
    const int lanes = map.rule.support() > 4 ? kWarpSize : 1;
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
  for (; block >= job->window_blocks + job->weight_blocks; ++job)
    block -= job->window_blocks + job->weight_blocks;
  const AxisMap map = job->map;
  if (block < job->window_blocks) {
    const int64_t target = block * kBuildThreads + threadIdx.x;
    if (target < map.target_size()) job->table.write_window(map, target);
    return;
  }
  const int lanes = job->lanes;
  const int64_t output = (block - job->window_blocks) * (kBuildThreads / lanes) + threadIdx.x / lanes;
  if (output >= map.rule.output_size) return;
  job->table.write_weights(map, output, threadIdx.x % lanes, lanes,
                           [&](double value) { return lanes == 1 ? value : warp_sum(value); });
}

template <class Real>
void build(const BuildParams<Real>& params, Stream stream) {
  if (params.count > 0)
    launch(build_tap_tables_kernel<Real>, params.blocks, kBuildThreads, 0, stream, params);
}

// Builds now rather than in the graph being captured, which then replays one kernel only.
template <class Real>
void build_outside_capture(const BuildParams<Real>& params) {
  if (params.count == 0) return;
  struct SideStream {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaStream_t stream = nullptr;
    SideStream() { cudaThreadExchangeStreamCaptureMode(&mode); }
    ~SideStream() {
      if (stream) cudaStreamDestroy(stream);
      cudaThreadExchangeStreamCaptureMode(&mode);
    }
  } side;
  check(cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking));
  build(params, {side.stream});
  check(cudaStreamSynchronize(side.stream));
}

using StreamId = unsigned long long;

struct Entry {
  char* memory;
  bool finished = false;
  std::vector<StreamId> queued_on;  // the streams on which later work finds the table built

  bool is_ready_on(StreamId stream) const {
    return std::find(queued_on.begin(), queued_on.end(), stream) != queued_on.end();
  }
};

class DeviceCache {
 public:
  // The entry of `map`, made if need be, or null when the arena has no room for it.
  template <class Real>
  Entry* find_or_reserve(const AxisMap& map) {
    const Key key{map.key(), sizeof(Real)};
    if (const auto found = entries_.find(key); found != entries_.end()) return &found->second;
    const size_t bytes = round_up(TapTable<Real>::bytes(map), kTableAlignment);
    if (bytes > kMaxCachedBytes || used_bytes_ + bytes > kArenaBytes) return nullptr;
    if (!arena_) check(cudaGetSymbolAddress(&arena_, arena));
    char* memory = static_cast<char*>(arena_) + used_bytes_;
    used_bytes_ += bytes;
    return &entries_.emplace(key, Entry{memory}).first->second;
  }

 private:
  using Key = std::pair<decltype(std::declval<AxisMap>().key()), size_t>;
  std::map<Key, Entry> entries_;
  void* arena_ = nullptr;
  size_t used_bytes_ = 0;
};

std::mutex cache_mutex;
std::map<int, DeviceCache> caches;

}  // namespace

template <class Real>
std::array<TapTable<Real>, kAxes> device_tables(const AxisMap* axes, Context& context) {
  const bool capturing = is_capturing(context.stream);
  StreamId stream = 0;
  if (!capturing) check(cudaStreamGetId(context.stream, &stream));

  using Order = typename TapTable<Real>::Order;
  std::array<TapTable<Real>, kAxes> tables;
  BuildParams<Real> in_stream, before_capture;
  Entry* built[kAxes] = {};
  // Held until the builds are queued: another thread on this stream must not overtake them.
  const std::lock_guard<std::mutex> lock(cache_mutex);
  DeviceCache& cache = caches[context.device];
  for (int axis = 0; axis < kAxes; ++axis) {
    const AxisMap& map = axes[axis];
    Entry* entry = cache.find_or_reserve<Real>(map);
    void* memory = entry ? entry->memory : context.scratch(TapTable<Real>::bytes(map));
    tables[axis] = TapTable<Real>::at(memory, map, is_long(map) ? Order::kByTarget : Order::kByPair);
    if (entry && (entry->finished || (!capturing && entry->is_ready_on(stream)))) continue;
    // Another stream may be reading the table. It would see the same bytes written again, which is harmless.
    (entry && capturing ? before_capture : in_stream).add(map, tables[axis]);
    built[axis] = entry;
  }
  build(in_stream, context.stream);
  build_outside_capture(before_capture);
  for (Entry* entry : built) {
    if (!entry) continue;
    if (entry->queued_on.size() == kMaxRememberedStreams) entry->queued_on.clear();
    if (capturing) {
      entry->finished = true;
    } else {
      entry->queued_on.push_back(stream);
    }
  }
  return tables;
}

template std::array<TapTable<float>, kAxes> device_tables(const AxisMap*, Context&);
template std::array<TapTable<double>, kAxes> device_tables(const AxisMap*, Context&);

}  // namespace indexops::resize
