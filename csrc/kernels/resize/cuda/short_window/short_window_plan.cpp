#include "kernels/resize/cuda/short_window/short_window_plan.h"

namespace indexops::resize {

namespace {

// Byte offsets within a tile are 32-bit, which holds up to these.
constexpr int kMaxLevelSize = 1 << 30, kMaxSourcesPerTarget = 64;
constexpr int kMaxPixelSpread = 2;             // a source row is copied whole, so at most half of it may be gaps
constexpr int kMaxSourceGap = 2 * kPackBytes;  // that is copied along with the rows of a cropped source
constexpr int kWantedThreads = 128;            // more blocks per multiprocessor overlap their loads and stores better
constexpr int kMaxThreadRows = 64;
constexpr double kShrinkStep = 0.75;      // of a tile that does not fit; smaller steps would cost planning time
constexpr double kMaxWholeRow = 1.5;      // times the wanted width; cutting such a row would leave two narrow tiles
constexpr double kMaxWindowShare = 0.75;  // of shared memory

int longest_window(const Problem& problem) {
  int taps = 1;
  for (const AxisMap& map : problem.axes) taps = std::max(taps, map.max_taps());
  return taps;
}

int resampled_outer_axes(const Problem& problem) {
  return !problem.axes[kDepth].is_identity() + !problem.axes[kHeight].is_identity();
}

bool shrinks_at_most(const Problem& problem, double ratio) {
  return std::all_of(problem.axes, problem.axes + kAxes,
                     [&](const AxisMap& map) { return map.sources_per_target() <= ratio; });
}

int at_least_one(double value) { return std::max<int64_t>(1, std::llround(value)); }

int room_for_taps(const Problem& problem) {
  const int taps = longest_window(problem);
  return problem.copies_samples ? 1 : taps > kMaxRowTaps ? std::max(taps, kMaxWidthOnlyTaps) : std::max(taps, 2);
}

ShortWindowInstance instance_for(const Problem& problem, bool sums_slices, bool stores_direct) {
  return {room_for_taps(problem), problem.copies_samples, problem.source.type != problem.target.type,
          sums_slices && !problem.copies_samples, stores_direct};
}

struct OuterAxis {
  int axis = kNotResampled;
  int64_t size = 1, source_size = 1, source_stride = 0, target_stride = 0;
};
using OuterAxes = std::array<OuterAxis, kBoxLevels>;

// Empty if the axes outside the width do not merge into few enough.
std::optional<OuterAxes> merged_outer_axes(const Problem& problem) {
  const Operand &source = problem.source, &target = problem.target;
  const auto spatial = [&](Axis axis) {
    const AxisMap& map = problem.axes[axis];
    return OuterAxis{map.is_identity() ? kNotResampled : axis, map.target_size(), map.source_size(),
                     source.strides[axis], target.strides[axis]};
  };
  const int64_t planes = problem.channels / problem.pixel_channels();
  OuterAxes merged;
  int count = 0;
  for (const OuterAxis& next :
       {spatial(kHeight), spatial(kDepth),
        OuterAxis{kNotResampled, planes, planes, source.channel_stride, target.channel_stride},
        OuterAxis{kNotResampled, problem.batch, problem.batch, source.batch_stride, target.batch_stride}}) {
    if (next.axis == kNotResampled && next.size == 1) continue;
    if (count > 0 && next.axis == kNotResampled) {
      OuterAxis& inner = merged[count - 1];
      if (inner.axis == kNotResampled && next.source_stride == inner.source_stride * inner.size &&
          next.size * inner.size <= kMaxLevelSize) {
        inner.size *= next.size;
        inner.source_size = inner.size;
        continue;
      }
    }
    const int64_t stride_bytes =
        std::max(next.source_stride * source.element_bytes, next.target_stride * target.element_bytes);
    if (count == kBoxLevels || next.size > kMaxLevelSize || stride_bytes > INT32_MAX) return std::nullopt;
    merged[count++] = next;
  }
  return merged;
}

// One row of a tile.
struct RowCut {
  int columns, threads;
  bool stores_direct;
};

// The work outside that row. A team is the threads of one row.
struct RowBudget {
  int teams, rows_per_team;
};

class Planner {
 public:
  Planner(const Problem& problem, const Machine& machine, const OuterAxes& outer, int pixel_stride)
      : problem_(problem),
        machine_(machine),
        outer_(outer),
        width_(problem.axes[kWidth]),
        source_element_(problem.source.element_bytes),
        target_element_(problem.target.element_bytes),
        source_pixel_bytes_(pixel_stride * source_element_),
        channels_(problem.pixel_channels()),
        taps_(room_for_taps(problem)),
        elements_(thread_elements(taps_)) {}

  // Takes rows away until the tile fits shared memory, and if one row does not, halves its width.
  std::optional<ShortWindowPlan> plan() const {
    for (int most_elements = kMaxShortWindowThreads * elements_;; most_elements /= 2) {
      const RowCut row = cut_row(most_elements);
      if (row.threads > kMaxShortWindowThreads) return std::nullopt;
      for (RowBudget budget = wanted_budget(row); budget.teams * budget.rows_per_team > 0;) {
        if (auto plan = plan_for(row, budget)) return plan;
        int& larger = budget.teams > budget.rows_per_team ? budget.teams : budget.rows_per_team;
        larger *= kShrinkStep;
      }
      if (row.columns == 1) return std::nullopt;
    }
  }

 private:
  int64_t source_row_bytes(int64_t columns) const {
    return (columns - 1) * source_pixel_bytes_ + channels_ * source_element_;
  }

  RowCut cut_row(int most_elements) const {
    // Neighbouring tiles both load the halo, so use the widest tile when that is large: with long windows or wide
    // pixels.
    constexpr int kColumnsPerHalo = 16;
    const int wanted =
        taps_ > 2 ? most_elements : std::clamp(kColumnsPerHalo * channels_, most_elements / 2, most_elements);
    const int64_t row_elements = int64_t{width_.target_size()} * channels_;
    int columns = width_.target_size();
    if (row_elements > std::min<int>(most_elements, wanted * kMaxWholeRow)) {
      const int pack_columns = elements_ / std::gcd(channels_, elements_);
      const int multiple = pack_columns * channels_ <= most_elements ? pack_columns : 1;
      const int limit = std::max(1, wanted / channels_ / multiple) * multiple;
      columns = std::min<int64_t>(round_up(even_part(columns, limit), multiple), columns);
    }
    const bool is_aligned = common_alignment(elements_, row_elements, columns * channels_,
                                             address_of(problem_.target.data) / target_element_) == elements_;
    // Direct stores to shorter rows would leave many sectors partly written.
    constexpr int kSectorBytes = 32, kMinSectorAlignedBytes = 128, kMinUnalignedBytes = 512;
    const int64_t row_bytes = row_elements * target_element_;
    const bool fills_sectors =
        row_bytes >= (row_bytes % kSectorBytes == 0 ? kMinSectorAlignedBytes : kMinUnalignedBytes);
    const bool averages = problem_.axes[kHeight].averages();
    // When columns shrink, threads with adjacent elements would meet bank conflicts.
    return {columns, ceil_div(columns * channels_, elements_),
            is_aligned && fills_sectors && !averages && taps_ <= kMaxRowTaps && width_.sources_per_target() <= 1};
  }

  const ShortWindowTuning& tuning_for(RowCut row) const {
    return machine_.tuning.short_window[problem_.shrinks()  ? kShrinking
                                        : row.stores_direct ? kDirectRows
                                                            : kStagedRows];
  }

  RowBudget wanted_budget(RowCut row) const {
    double sources = width_.sources_per_target(), rows = 1;
    for (const OuterAxis& level : outer_) {
      rows *= level.size;
      if (level.axis != kNotResampled) sources *= problem_.axes[level.axis].sources_per_target();
    }
    const int taps = std::min(taps_ * (outer_[kSlices].axis == kNotResampled ? 1 : 2), ShortWindowTuning::kMaxTaps);
    const double for_traffic =
        tuning_for(row).bytes_per_thread[taps - 1] / (elements_ * (target_element_ + sources * source_element_));
    const double for_occupancy = rows * width_.target_size() * channels_ / elements_ / machine_.filling_threads();
    return {
        std::min(at_least_one(static_cast<double>(kWantedThreads) / row.threads), kMaxShortWindowThreads / row.threads),
        at_least_one(std::min<double>({for_traffic, for_occupancy, kMaxThreadRows}))};
  }

  // Empty if it does not fit shared memory.
  std::optional<ShortWindowPlan> plan_for(RowCut row, RowBudget budget) const {
    const int height = outer_[kRows].size, depth = outer_[kSlices].size;
    // Teams on the same rows of different slabs stay in step. Teams in one slab share source rows, which counts for
    // more when the source is the larger side.
    const int64_t usable_slabs = problem_.shrinks() ? 1 : depth * outer_[kPlanes].size;
    const double teams_to_cover_slab = static_cast<double>(height) / budget.rows_per_team;
    const int teams_per_slab =
        std::min<int64_t>(ceil_div<int64_t>(budget.teams, usable_slabs), at_least_one(teams_to_cover_slab));
    const int rows = ceil_div(height, at_least_one(teams_to_cover_slab / teams_per_slab));
    const int thread_rows = ceil_div(rows, teams_per_slab), parallel_slabs = budget.teams / teams_per_slab;
    // A team whose slab has too few rows takes several slabs in turn.
    const int slabs = parallel_slabs * at_least_one(static_cast<double>(budget.rows_per_team) / thread_rows);
    const int slices = even_part(depth, slabs), planes = std::clamp<int64_t>(slabs / depth, 1, outer_[kPlanes].size);

    ShortWindowPlan plan{};
    plan.tuning = tuning_for(row).name;
    plan.instance = instance_for(problem_, outer_[kSlices].axis != kNotResampled, row.stores_direct);
    plan.columns = width_.target_size();
    plan.tile_columns = row.columns;
    plan.column_tiles = Divisor<int>(ceil_div(plan.columns, row.columns));
    plan.channels = Divisor<int>(channels_);
    plan.source_pixel_bytes = source_pixel_bytes_;
    plan.row_threads = Divisor<int>(row.threads);
    plan.slabs_at_once = Divisor<int>(even_part(slices * planes, parallel_slabs));
    plan.tile_slices = Divisor<int>(slices);
    plan.thread_rows = thread_rows;
    plan.grid = {plan.column_tiles.value(),
                 round_up(row.threads * plan.slabs_at_once.value() * ceil_div(rows, thread_rows), kWarpSize)};
    plan.source_bytes = source_row_bytes(width_.source_size());

    const std::array<int, kBoxLevels> targets{rows, slices, planes};
    std::array<int, kBoxLevels> sources, source_strides, target_strides;
    for (int i = 0; i < kBoxLevels; ++i) {
      const OuterAxis& outer = outer_[i];
      plan.levels[i] = {outer.axis, static_cast<int>(outer.size), targets[i],
                        Divisor<int>(ceil_div(outer.size, targets[i]))};
      plan.grid.blocks *= plan.levels[i].tiles.value();
      sources[i] = outer.axis == kNotResampled ? targets[i] : problem_.axes[outer.axis].span(targets[i]);
      source_strides[i] = outer.source_stride * source_element_;
      target_strides[i] = outer.target_stride * target_element_;
      plan.source_bytes += (outer.source_size - 1) * source_strides[i];
    }
    plan.source = BoxLayout(source_row_bytes(width_.span(row.columns)), sources, source_strides, kMaxSourceGap,
                            plan.grid.threads);
    plan.target = BoxLayout(row.columns * channels_ * target_element_, targets, target_strides, 0, plan.grid.threads);
    const int64_t row_list = plan.levels[kRows].is_resampled() ? (rows + 1) * row_window_bytes(taps_) : 0;
    const int64_t staged = row.stores_direct ? 0 : plan.target.bytes;
    if (plan.source.bytes + kPackBytes + row_list + staged > kMaxSharedBytes) return std::nullopt;
    plan.zero_cell = plan.source.bytes;
    plan.rows = plan.zero_cell + kPackBytes;
    plan.target_buffer = plan.rows + row_list;
    plan.grid.shared_bytes = plan.target_buffer + staged;
    return plan;
  }

  const Problem& problem_;
  const Machine& machine_;
  const OuterAxes& outer_;
  const AxisMap& width_;
  const int source_element_, target_element_, source_pixel_bytes_, channels_, taps_, elements_;
};

// The nearest kernel needs no tables, which would not pay for few elements or long axes. It also skips rows.
bool is_quicker_at_copying(const Problem& problem) {
  constexpr int kMinElements = 1 << 18, kMaxAxisSize = 1 << 16;
  int64_t elements = problem.batch * problem.channels;
  for (const AxisMap& map : problem.axes) {
    if (map.target_size() > kMaxAxisSize) return false;
    elements *= map.target_size();
  }
  return elements >= kMinElements && shrinks_at_most(problem, 1);
}

// The tile kernel sums rows as it loads them, which wins unless windows are short or its loads are narrow.
bool is_quicker_at_shrinking(const Problem& problem) {
  constexpr int kAlwaysShortTaps = 3;
  const AxisMap &height = problem.axes[kHeight], &width = problem.axes[kWidth];
  const bool skips_rows = height.sources_per_target() > height.max_taps();
  if (!problem.axes[kDepth].is_identity() || skips_rows) return false;
  const int64_t element = problem.source.element_bytes, pixel_bytes = problem.pixel_channels() * element;
  if (pixel_bytes % kPackBytes == 0) return false;
  // With one axis to resample both kernels sum in the same order, so a strided source need not be copied.
  if (height.is_identity() && problem.source.strides[kWidth] * element > kMaxPixelSpread * pixel_bytes) return false;
  const bool rows_are_packs = width.source_size() * pixel_bytes % kPackBytes == 0, is_half = element == 2;
  return longest_window(problem) <= kAlwaysShortTaps ||
         (height.is_identity() ? is_half || !rows_are_packs : is_half && !rows_are_packs);
}

}  // namespace

bool ShortWindowPlan::supports(const Problem& problem) {
  const Operand &source = problem.source, &target = problem.target;
  if (source.element_bytes != 2 && source.element_bytes != 4) return false;
  if (source.type != target.type && target.type != ElementType::kFloat) return false;
  const ShortWindowInstance instance = instance_for(problem, !problem.axes[kDepth].is_identity(), false);
  return instance.is_compiled() && (instance.taps <= kMaxRowTaps || resampled_outer_axes(problem) == 0) &&
         problem.pixel_channels() <= kMaxShortWindowThreads * thread_elements(instance.taps) &&
         shrinks_at_most(problem, kMaxSourcesPerTarget) &&
         std::all_of(problem.axes, problem.axes + kAxes, has_short_table);
}

bool ShortWindowPlan::is_preferred(const Problem& problem) {
  if (problem.copies_samples) return is_quicker_at_copying(problem);
  // A tile that has room for little more than one window loads mostly halo, and one that skips much loads mostly waste.
  const double window_bytes = std::pow(longest_window(problem) + 1, resampled_outer_axes(problem) + 1) *
                              problem.pixel_channels() * problem.source.element_bytes;
  if (window_bytes > kMaxSharedBytes * kMaxWindowShare || !shrinks_at_most(problem, kMaxWidthOnlyTaps)) return false;
  return !problem.shrinks() || is_quicker_at_shrinking(problem);
}

std::optional<ShortWindowPlan> ShortWindowPlan::make(const Problem& problem, const Machine& machine) {
  const int64_t channels = problem.pixel_channels();
  const int64_t pixel_stride = problem.axes[kWidth].source_size() > 1 ? problem.source.strides[kWidth] : channels;
  if (pixel_stride > kMaxPixelSpread * channels || (channels > 1 && problem.source.channel_stride != 1))
    return std::nullopt;
  const auto outer = merged_outer_axes(problem);
  return outer ? Planner(problem, machine, *outer, pixel_stride).plan() : std::nullopt;
}

}  // namespace indexops::resize
