#include "kernels/resize/cuda/short_window/short_window_plan.h"

#include <numeric>

#include "kernels/common/cuda/context.h"
#include "kernels/resize/cuda/tuning.h"

namespace indexops::resize {
namespace {

constexpr int kMaxSourceGap = 2 * kPackBytes;  // that is copied along with the rows of a cropped source
constexpr int kMaxLevelSize = 1 << 30;

int64_t pixel_channels(const Problem& problem) {
  return problem.has_channels_inside(problem.target) ? problem.channels : 1;
}

int longest_window(const Problem& problem) {
  int taps = 1;
  for (const AxisMap& map : problem.axes) taps = std::max(taps, map.max_taps());
  return taps;
}

int resampled_outer_axes(const Problem& problem) {
  return !problem.axes[kDepth].is_identity() + !problem.axes[kHeight].is_identity();
}

int at_least_one(double value) { return std::max<int64_t>(1, std::llround(value)); }

class Planner {
 public:
  Planner(const Problem& problem, Samples samples)
      : problem_(problem),
        width_(problem.axes[kWidth]),
        source_element_(problem.source.element_bytes),
        target_element_(problem.target.element_bytes),
        channels_(pixel_channels(problem)) {
    const int taps = longest_window(problem);
    plan_.taps = samples == Samples::kPicked ? 1 : taps > kMaxRowTaps ? kMaxWidthOnlyTaps : std::max(taps, 2);
    elements_ = thread_elements(plan_.taps);
  }

  std::optional<ShortWindowPlan> plan() {
    if (!find_pixels() || !find_levels()) return std::nullopt;
    for (int most = kMaxShortWindowThreads * elements_; !fit_tile(most); most /= 2) {
      if (plan_.tile_columns == 1) return std::nullopt;
    }
    plan_.column_tiles = Divisor<int>(ceil_div(plan_.columns, plan_.tile_columns));
    plan_.blocks = plan_.column_tiles.value();
    for (ShortWindowPlan::Level& level : plan_.levels) {
      level.tiles = Divisor<int>(ceil_div(level.size, level.tile));
      plan_.blocks *= level.tiles.value();
    }
    return plan_;
  }

 private:
  struct OuterAxis {
    int axis = kNotResampled;
    int64_t size = 1, source_stride = 0, target_stride = 0;
  };

  // A source row is copied as one run of memory, so it may have few gaps.
  bool find_pixels() {
    const Operand& source = problem_.source;
    const int64_t pixel_stride = width_.source_size() > 1 ? source.strides[kWidth] : channels_;
    if (pixel_stride > 2 * channels_ || (channels_ > 1 && source.channel_stride != 1)) return false;
    plan_.channels = Divisor<int>(channels_);
    plan_.source_pixel_bytes = pixel_stride * source_element_;
    plan_.source_bytes = source_row_bytes(width_.source_size());
    return true;
  }

  int64_t source_row_bytes(int64_t columns) const {
    return (columns - 1) * plan_.source_pixel_bytes + channels_ * source_element_;
  }

  bool find_levels() {
    const Operand &source = problem_.source, &target = problem_.target;
    const auto add_spatial = [&](int axis) {
      const AxisMap& map = problem_.axes[axis];
      return add_level({map.is_identity() ? kNotResampled : axis, map.target_size(), source.strides[axis],
                        target.strides[axis]},
                       map.source_size());
    };
    const int64_t planes = problem_.channels / channels_;
    return add_spatial(kHeight) && add_spatial(kDepth) &&
           add_level({kNotResampled, planes, source.channel_stride, target.channel_stride}, planes) &&
           add_level({kNotResampled, problem_.batch, source.batch_stride, target.batch_stride},
                     problem_.batch);
  }

  bool add_level(OuterAxis next, int64_t source_size) {
    plan_.source_bytes += (source_size - 1) * next.source_stride * source_element_;
    if (next.axis == kNotResampled && next.size == 1) return true;
    if (levels_ > 0 && next.axis == kNotResampled) {
      OuterAxis& inner = outer_[levels_ - 1];
      if (inner.axis == kNotResampled && next.source_stride == inner.source_stride * inner.size &&
          next.size * inner.size <= kMaxLevelSize) {
        inner.size *= next.size;
        return true;
      }
    }
    if (levels_ == kBoxLevels) return false;
    outer_[levels_++] = next;
    return next.size <= kMaxLevelSize &&
           std::max(next.source_stride * source_element_, next.target_stride * target_element_) <= INT32_MAX;
  }

  // A tile with up to `most` elements in a row, and as many rows as are wanted and fit.
  bool fit_tile(int most) {
    choose_columns(most);
    const int lanes = plan_.lanes.value();
    if (lanes > kMaxShortWindowThreads) return false;
    int run = wanted_run();
    int runs =
        std::min(at_least_one(static_cast<double>(kMarchThreads) / lanes), kMaxShortWindowThreads / lanes);
    for (deal_rows(run, runs); !lay_out_shared(); deal_rows(run, runs)) {
      if (run == 1 && runs == 1) return false;
      int& larger = runs > run ? runs : run;
      larger = larger * 3 / 4;
    }
    return true;
  }

  void choose_columns(int most) {
    plan_.columns = plan_.tile_columns = width_.target_size();
    const int64_t row_elements = int64_t{plan_.columns} * channels_;
    // Neighbouring tiles both load the columns that their windows share, so long windows and wide pixels take
    // all.
    const int wanted = plan_.taps > 2 ? most : std::clamp(16 * channels_, most / 2, most);
    if (row_elements > std::min(most, wanted * 3 / 2)) {
      const int pack_columns = elements_ / std::gcd(channels_, elements_);
      const int multiple = pack_columns * channels_ <= most ? pack_columns : 1;
      const int limit = std::max(1, wanted / channels_ / multiple) * multiple;
      plan_.tile_columns =
          std::min<int64_t>(round_up(even_part(plan_.columns, limit), multiple), plan_.columns);
    }
    plan_.lanes = Divisor<int>(ceil_div(plan_.tile_columns * channels_, elements_));
    const bool is_aligned = common_alignment(elements_, row_elements, plan_.tile_columns * channels_,
                                             address_of(problem_.target.data) / target_element_) == elements_;
    const int64_t row_bytes = row_elements * target_element_;
    const bool fills_sectors = row_bytes >= (row_bytes % 32 == 0 ? 128 : 512);
    // When columns shrink, lanes on adjacent elements would read shared memory with a large stride.
    plan_.stores_packs =
        is_aligned && fills_sectors && plan_.taps <= kMaxRowTaps && width_.sources_per_target() <= 1;
  }

  // The target rows that a thread makes.
  int wanted_run() const {
    double sources = width_.sources_per_target(), rows = 1;
    for (const OuterAxis& level : outer_) {
      rows *= level.size;
      if (level.axis != kNotResampled) sources *= problem_.axes[level.axis].sources_per_target();
    }
    const int taps = plan_.taps * (outer_[kSlices].axis == kNotResampled ? 1 : 2);
    const MarchRegime regime = problem_.shrinks()   ? kShrinking
                               : plan_.stores_packs ? kPackedRows
                                                    : kStagedRows;
    const double for_traffic = kMarchBytesPerThread[regime][std::min(taps, kMaxRowTaps + 1) - 1] /
                               (elements_ * (target_element_ + sources * source_element_));
    const double for_occupancy = rows * plan_.columns * channels_ / elements_ / kMinMarchThreads;
    return std::min(at_least_one(std::min(for_traffic, for_occupancy)), kMaxRunRows);
  }

  // A tile for about `runs` sets of lanes that each make about `run` rows.
  void deal_rows(int run, int runs) {
    const int height = outer_[kRows].size, depth = outer_[kSlices].size;
    const double runs_per_slab = static_cast<double>(height) / run;
    // Runs on the same rows of different slabs stay in step. Runs in one slab share source rows, which counts
    // for more when the source is the larger side.
    const int64_t spread = problem_.shrinks() ? 1 : depth * outer_[kPlanes].size;
    const int row_runs = std::min<int64_t>(ceil_div<int64_t>(runs, spread), at_least_one(runs_per_slab));
    const int rows = ceil_div(height, at_least_one(runs_per_slab / row_runs));
    plan_.run_rows = ceil_div(rows, row_runs);
    const int slabs = runs / row_runs * at_least_one(static_cast<double>(run) / plan_.run_rows);
    const int slices = even_part(depth, slabs),
              planes = std::clamp<int64_t>(slabs / depth, 1, outer_[kPlanes].size);
    const int tile[] = {rows, slices, planes};
    for (int i = 0; i < kBoxLevels; ++i)
      plan_.levels[i] = {outer_[i].axis, static_cast<int>(outer_[i].size), tile[i]};
    plan_.tile_slices = Divisor<int>(slices);
    plan_.slab_groups = Divisor<int>(even_part(slices * planes, runs / row_runs));
    plan_.threads =
        round_up(plan_.lanes.value() * plan_.slab_groups.value() * ceil_div(rows, plan_.run_rows), 32);
  }

  bool lay_out_shared() {
    std::array<int, kBoxLevels> sources, targets, source_strides, target_strides;
    for (int i = 0; i < kBoxLevels; ++i) {
      const OuterAxis& outer = outer_[i];
      targets[i] = plan_.levels[i].tile;
      sources[i] = outer.axis == kNotResampled ? targets[i] : problem_.axes[outer.axis].span(targets[i]);
      source_strides[i] = outer.source_stride * source_element_;
      target_strides[i] = outer.target_stride * target_element_;
    }
    plan_.source = BoxLayout(source_row_bytes(width_.span(plan_.tile_columns)), sources, source_strides,
                             kMaxSourceGap, plan_.threads);
    plan_.target = BoxLayout(plan_.tile_columns * channels_ * target_element_, targets, target_strides, 0,
                             plan_.threads);
    const int64_t row_list =
        plan_.levels[kRows].is_resampled() ? (targets[kRows] + 1) * row_window_bytes(plan_.taps) : 0;
    const int64_t staged = plan_.stores_packs ? 0 : plan_.target.bytes;
    if (plan_.source.bytes + kPackBytes + row_list + staged > kMaxSharedBytes) return false;
    plan_.zero_cell = plan_.source.bytes;
    plan_.rows = plan_.zero_cell + kPackBytes;
    plan_.target_buffer = plan_.rows + row_list;
    plan_.shared_bytes = plan_.target_buffer + staged;
    return true;
  }

  const Problem& problem_;
  const AxisMap& width_;
  const int source_element_, target_element_, channels_;
  int elements_, levels_ = 0;
  OuterAxis outer_[kBoxLevels];
  ShortWindowPlan plan_{};
};

// The tile kernel sums rows as it loads them, which wins unless windows are short or its loads are narrow.
bool is_quicker_at_shrinking(const Problem& problem, int taps) {
  const AxisMap &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  const bool skips_rows = height.sources_per_target() > height.max_taps();
  if (!problem.axes[kDepth].is_identity() || skips_rows || width.sources_per_target() > kMaxWidthOnlyTaps)
    return false;
  const int64_t element = problem.source.element_bytes, pixel_bytes = pixel_channels(problem) * element;
  if (pixel_bytes % kPackBytes == 0) return false;
  // With one axis to resample both kernels sum in the same order, so a strided source need not be copied.
  if (height.is_identity() && problem.source.strides[kWidth] * element > 2 * pixel_bytes) return false;
  const bool rows_are_packs = width.source_size() * pixel_bytes % kPackBytes == 0;
  const bool is_half = element == 2;
  return taps <= 3 || (height.is_identity() ? is_half || !rows_are_packs : is_half && !rows_are_packs);
}

}  // namespace

bool suits_march_kernel(const Problem& problem, Samples samples) {
  const Operand &source = problem.source, &target = problem.target;
  if (source.element_bytes != 2 && source.element_bytes != 4) return false;
  if (pixel_channels(problem) > kMaxShortWindowThreads * thread_elements(1)) return false;
  if (samples == Samples::kPicked) {
    int64_t elements = problem.batch * problem.channels;
    for (const AxisMap& map : problem.axes) {
      if (map.sources_per_target() > 1 || map.target_size() > kMaxPickedSize) return false;
      elements *= map.target_size();
    }
    return elements >= kMinPickedElements;
  }
  // These limits are the kernel instances that exist; see kernel_for_taps().
  const bool widens = source.type != target.type;
  const int outer_axes = resampled_outer_axes(problem), taps = longest_window(problem);
  const bool blends_slices = !problem.axes[kDepth].is_identity();
  if (widens && target.type != ElementType::kFloat) return false;
  if (taps > (widens || blends_slices ? 2 : outer_axes > 0 ? kMaxRowTaps : kMaxWidthOnlyTaps)) return false;
  const double window_bytes =
      std::pow(taps + 1, outer_axes + 1) * pixel_channels(problem) * source.element_bytes;
  if (window_bytes > kMaxSharedBytes * 3 / 4) return false;
  if (problem.shrinks()) return is_quicker_at_shrinking(problem, taps);
  return std::all_of(problem.axes, problem.axes + kAxes,
                     [](auto& map) { return map.sources_per_target() <= kMaxWidthOnlyTaps; });
}

std::optional<ShortWindowPlan> plan_short_window(const Problem& problem, Samples samples) {
  return Planner(problem, samples).plan();
}

}  // namespace indexops::resize
