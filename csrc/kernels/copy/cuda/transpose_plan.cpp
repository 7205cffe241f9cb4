#include "kernels/copy/cuda/transpose_plan.h"

#include <array>

#include "kernels/common/cuda/context.h"

namespace indexops::copy {
namespace {

constexpr int kWantedBlocksPerMultiprocessor = 4;  // smaller problems get smaller tiles
constexpr int kTileBytes = 8192;                   // doubled if that leaves the runs short
constexpr double kTileSlack = 1.25;                // so that an axis of odd size can still be taken whole
constexpr int kMinTileBytes = 4096;
constexpr int kSectorBytes = 32, kLineBytes = 128;
constexpr int kWriteBias = 4;            // short writes cost more than short reads, so target runs are this much longer
constexpr int kCachedBytes = 32 * 1024;  // a matrix that stays in the L1 cache while it is read across
constexpr int64_t kMinProblemBytes = 256 * 1024;  // below this, the tables cost more than scattered reads
// The kernel keeps a table entry per word of a target run, so a run takes no more axes once it is long enough.
constexpr int kLongRunBytes = 256;
constexpr int kMaxRunWords = 512;

class Planner {
 public:
  explicit Planner(const Problem& problem) : problem_(problem), word_(problem.word_bytes) {
    int64_t stride = 1;
    for (int axis = 0; axis < problem.rank; ++axis) {
      extents_[axis] = 1;
      target_strides_[axis] = stride;
      stride *= size(axis);
      target_order_.axes[target_order_.count++] = axis;
    }
    for (int64_t next = 1;;) {
      const Axis* end = problem.axes + problem.rank;
      const Axis* found = std::find_if(problem.axes, end, [&](const Axis& axis) { return axis.source_stride == next; });
      if (found == end) break;
      source_order_.axes[source_order_.count++] = found - problem.axes;
      next *= found->size;
    }
  }

  // Whether the source has runs, but the target's order would cut them short.
  bool is_worthwhile() const {
    const Axis& inner = problem_.axes[0];
    if (inner.source_stride != 1) return source_order_.count > 0 && inner.source_stride != 0;
    // Axes that only the rule keeps apart, like the rows of small matrices, still form one run on both sides.
    int shared = 0;
    int64_t run_bytes = word_;
    while (shared < source_order_.count && source_order_.axes[shared] == shared) run_bytes *= size(shared++);
    return shared < source_order_.count && run_bytes < kLineBytes;
  }

  TransposePlan plan(const DeviceInfo& device) {
    const int64_t even_share = problem_.words() * word_ / (kWantedBlocksPerMultiprocessor * device.multiprocessors);
    const auto grow_to = [&](int64_t bytes) {
      while (grow(std::clamp<int64_t>(even_share, kMinTileBytes, bytes))) {
      }
    };
    grow_to(kTileBytes);
    if (std::min(run_of(source_order_).words * kWriteBias, run_of(target_order_).words) * word_ < 2 * kLongRunBytes)
      grow_to(2 * kTileBytes);
    for (int axis = 0; axis < problem_.rank; ++axis) even_out(axis);
    TransposePlan plan = lay_out();
    while (plan.shared_bytes > kMaxSharedBytes) {  // short runs need much padding and long tables
      int& largest = *std::max_element(extents_.begin(), extents_.begin() + problem_.rank);
      largest /= 2;
      plan = lay_out();
    }
    return plan;
  }

  // Small matrices can leave a tile with short runs, or a rule with a pass of its own. Reading them in the target's
  // order then costs less, as the cache holds each matrix.
  bool is_better_streamed(const TransposePlan& plan) const {
    const bool is_awkward = plan.target_run.count * word_ < kLineBytes ||
                            (!plan.target_is_aligned && problem_.rule.kind != FillRule::Kind::kNothing);
    return is_awkward && problem_.axes[0].size * problem_.axes[0].source_stride * word_ <= kCachedBytes;
  }

 private:
  // Axes in the order in which they continue a run of adjacent words.
  struct Order {
    int axes[kMaxTileRank], count = 0;
  };
  struct Run {
    int axes = 0;  // how many of the order it spans
    int64_t words = 1;
    int growing = -1;  // the axis that would lengthen it
  };

  int64_t size(int axis) const { return problem_.axes[axis].size; }

  Run run_of(const Order& order, int64_t enough_bytes = INT64_MAX) const {
    Run run;
    while (run.axes < order.count && run.growing < 0 && run.words * word_ < enough_bytes) {
      const int axis = order.axes[run.axes++];
      run.words *= extents_[axis];
      if (extents_[axis] < size(axis)) run.growing = axis;
    }
    return run;
  }

  int64_t tile_words() const {
    int64_t words = 1;
    for (int axis = 0; axis < problem_.rank; ++axis) words *= extents_[axis];
    return words;
  }

  // Doubles the run that needs it more, or failing that anything.
  bool grow(int64_t tile_bytes) {
    const Run source = run_of(source_order_), target = run_of(target_order_);
    const bool source_first = source.words * word_ < kLineBytes || source.words * kWriteBias <= target.words;
    if (try_doubling(source_first ? source.growing : target.growing, tile_bytes)) return true;
    if (try_doubling(source_first ? target.growing : source.growing, tile_bytes)) return true;
    for (int axis = 0; axis < problem_.rank; ++axis) {
      if (try_doubling(axis, tile_bytes)) return true;
    }
    return false;
  }

  bool try_doubling(int axis, int64_t tile_bytes) {
    if (axis < 0 || extents_[axis] == size(axis)) return false;
    const int before = extents_[axis];
    extents_[axis] = std::min<int64_t>(2 * before, size(axis));
    const bool fits =
        tile_words() * word_ <= tile_bytes * kTileSlack && run_of(target_order_, kLongRunBytes).words <= kMaxRunWords;
    if (!fits) extents_[axis] = before;
    return fits;
  }

  // Shrinks an extent so that the last tile overlaps little, keeping tiles on sector boundaries where they can be.
  void even_out(int axis) {
    const auto multiple_for = [&](int64_t stride) {
      const int multiple = kSectorBytes / common_alignment(kSectorBytes, stride * word_);
      return common_alignment(multiple, size(axis), extents_[axis]);
    };
    const int multiple = std::max(multiple_for(problem_.axes[axis].source_stride), multiple_for(target_strides_[axis]));
    extents_[axis] = round_up(even_part(size(axis), extents_[axis]), multiple);
  }

  // Whether every run of every tile starts and ends on a pack boundary.
  template <class StrideOf>
  bool is_aligned(const void* data, const Order& order, const Run& run, StrideOf stride_of) const {
    int alignment = common_alignment(kPackBytes, address_of(data), run.words * word_);
    for (int axis = 0; axis < problem_.rank; ++axis) {
      const bool along_run = std::find(order.axes, order.axes + run.axes, axis) != order.axes + run.axes;
      const int64_t step = !along_run ? 1 : extents_[axis] == size(axis) ? 0 : size(axis) | extents_[axis];
      alignment = common_alignment(alignment, step * stride_of(axis) * word_);
    }
    return alignment == kPackBytes;
  }

  TransposePlan lay_out() const {
    TransposePlan plan;
    const Run source = run_of(source_order_), target = run_of(target_order_, kLongRunBytes);
    const auto source_stride = [&](int axis) { return problem_.axes[axis].source_stride; };
    const bool source_aligned = is_aligned(problem_.source, source_order_, source, source_stride);
    plan.source_run_bytes = source.words * word_;
    plan.source_run_packs =
        Divisor<int>(ceil_div(plan.source_run_bytes + (source_aligned ? 0 : kPackBytes - word_), kPackBytes));
    plan.target_is_aligned =
        is_aligned(problem_.target, target_order_, target, [&](int axis) { return target_strides_[axis]; });
    plan.target_lanes = Divisor<int>(ceil_div(target.words * word_, kPackBytes));
    plan.runs_at_once = std::max(1, kTransposeThreads / plan.target_lanes.value());
    plan.lowest_key = 0;

    // Shared strides equal the source's modulo a pack, so an aligned pack of the source is aligned here too.
    int shared_strides[kMaxTileRank] = {};
    for (int i = 0; i < source.axes; ++i)
      shared_strides[source_order_.axes[i]] = source_stride(source_order_.axes[i]) * word_;
    int data_bytes = plan.source_run_bytes + (source_aligned ? 0 : kPackBytes);
    for (int axis = 0; axis < problem_.rank; ++axis) {
      if (shared_strides[axis] == 0 && extents_[axis] > 1) {
        shared_strides[axis] = data_bytes + ((source_stride(axis) * word_ - data_bytes) & (kPackBytes - 1));
        data_bytes = shared_strides[axis] * extents_[axis];
        plan.source_runs.add(extents_[axis], shared_strides[axis], source_stride(axis));
      }
      if (extents_[axis] > 1) {
        (axis < target.axes ? plan.target_run : plan.target_runs)
            .add(extents_[axis], shared_strides[axis], target_strides_[axis]);
      }
      plan.lowest_key += std::min<int64_t>(0, (extents_[axis] - 1) * problem_.axes[axis].rule_stride);
      if (extents_[axis] < size(axis)) {
        const int64_t tiles = ceil_div(size(axis), extents_[axis]);
        plan.grid[plan.grid_rank++] = {Divisor<int>(tiles), extents_[axis],
                                       static_cast<int>(size(axis) - extents_[axis]),
                                       static_cast<int>(target_strides_[axis]), source_stride(axis)};
        plan.blocks *= tiles;
      }
    }
    plan.source_places = round_up(skewed_bytes(data_bytes + 2 * kPackBytes, word_), sizeof(Place));
    plan.target_places = plan.source_places + plan.source_runs.count * sizeof(Place);
    plan.word_places = plan.target_places + plan.target_runs.count * sizeof(Place);
    plan.shared_bytes = plan.word_places + skewed_bytes(plan.target_run.count * sizeof(int), sizeof(int));
    return plan;
  }

  const Problem& problem_;
  const int word_;
  std::array<int, kMaxTileRank> extents_;
  int64_t target_strides_[kMaxTileRank];
  Order source_order_, target_order_;
};

}  // namespace

std::optional<TransposePlan> plan_transpose(const Problem& problem, const DeviceInfo& device) {
  if (problem.in_place || problem.rank > kMaxTileRank || problem.words() * problem.word_bytes < kMinProblemBytes) {
    return std::nullopt;
  }
  Planner planner(problem);
  if (!planner.is_worthwhile()) return std::nullopt;
  const TransposePlan plan = planner.plan(device);
  return planner.is_better_streamed(plan) ? std::nullopt : std::make_optional(plan);
}

}  // namespace indexops::copy
