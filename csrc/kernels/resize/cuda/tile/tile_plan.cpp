#include "kernels/resize/cuda/tile/tile_plan.h"

#include <stdexcept>
#include <utility>

namespace indexops::resize {

namespace {

// What the lists and tables in shared memory have room for.
constexpr int kMaxLineTaps = 320;  // depth taps times height taps
constexpr int kMaxTileRows = 256, kMaxTileLines = 1024, kMaxRowElements = 2048;
static_assert(kMaxLineTaps <= UINT16_MAX && kMaxSharedBytes <= UINT16_MAX);

constexpr int kChannelMultiple = 8;  // pixels that are cut here keep the widest loads
// Others stay whole up to this, since a flat row is still read in packs.
constexpr int kMaxWholeChannels = 160;
constexpr int kMaxThinChannels = 8;  // divides the two kinds of pixel in the tuning table
constexpr int kMinCutChannels = 32;  // a tile that is too large loses columns before it has fewer channels
constexpr int kSectorElements = 16, kStoreElements = 4;
// Neighbouring tiles both load the halo, so a tile is this many times as wide.
constexpr int kColumnsPerHalo = 4;

constexpr int kWantedBlocksPerMultiprocessor = 8;  // two waves, so that the last one is a small share
// Below this, tiles are halved even if that leaves groups unfilled.
constexpr int kScarceBlocksPerMultiprocessor = 2;
constexpr int kMinReadsPerThread = 64;  // but not if a thread would have too little to do

constexpr double kMaxShrinkStep = 0.875;  // of the lines of a tile that does not fit, so that the search ends soon

// Sources read per target: a shrink without antialias skips some.
double reads_per_target(const AxisMap& map) { return std::min<double>(map.sources_per_target(), map.usual_taps()); }

// Combining rows last, from registers, pays if it ends in wide stores or spares many width taps.
bool keeps_rows_in_registers(const Problem& problem) {
  constexpr double kMinGrowth = 1.2, kMinSparedTaps = 12;
  const int64_t channels = problem.pixel_channels();
  const bool stores_packs = problem.axes[kWidth].target_size() * channels % kStoreElements == 0 &&
                            (channels <= kMaxWholeChannels || channels % kStoreElements == 0);
  const double growth = 1 / problem.axes[kHeight].sources_per_target();
  return growth > kMinGrowth && (stores_packs || growth * problem.axes[kWidth].usual_taps() >= kMinSparedTaps);
}

TileRegime regime_of(const Problem& problem) {
  constexpr double kMinSharedReads = 1.5;  // of each source row
  constexpr int kMinManyTaps = 7;          // a bilinear gradient at twice the size has fewer
  const AxisMap& height = problem.axes[kHeight];
  if (keeps_rows_in_registers(problem)) return kGrowingRows;
  if (height.usual_taps() < kMinSharedReads * height.sources_per_target()) return kSeparateRows;
  return problem.axes[kDepth].usual_taps() * height.usual_taps() >= kMinManyTaps ? kManySharedRows : kFewSharedRows;
}

const TileTuning& tuning_for(const Problem& problem, const Tuning& tuning) {
  const Operand& larger = problem.shrinks() ? problem.source : problem.target;
  const bool has_wide_pixels = problem.has_channels_inside(larger) && problem.channels > kMaxThinChannels;
  return tuning.tile[regime_of(problem) * 4 + (larger.element_bytes <= 2) * 2 + has_wide_pixels];
}

template <class Real>
int row_taps_bytes(int register_rows) {
  return register_rows == 2 ? sizeof(RowTaps<Real, 2>) : sizeof(RowTaps<Real, 4>);
}

// Holds what follows from the problem alone. Each step takes a shape and returns a better one.
class Planner {
 public:
  Planner(const Problem& problem, const Machine& machine)
      : problem_(problem),
        tuning_(tuning_for(problem, machine.tuning)),
        multiprocessors_(machine.device.multiprocessors),
        depth_(problem.axes[kDepth]),
        height_(problem.axes[kHeight]),
        width_(problem.axes[kWidth]),
        register_rows_(!keeps_rows_in_registers(problem) ? 0
                       : height_.usual_taps() <= 2       ? 2
                                                         : 4),
        list_taps_(round_up(depth_.max_taps() * (register_rows_ ? 1 : height_.max_taps()), 2)),
        channels_inside_(follows_channels_inside()),
        pixel_channels_(channels_inside_ ? problem.channels : 1),
        slabs_(problem.batch * (problem.channels / pixel_channels_) * depth_.target_size()) {}

  TilePlan plan() const {
    const TileShape row = first_row();
    TileShape shape = spread_over_the_card(with_lines(row, wanted_lines(row)));
    // First fewer lines, to fit the tuned share of shared memory. Then anything, to fit at all.
    const int preferred_bytes = std::min(kMaxSharedBytes, tuning_.threads * tuning_.shared_bytes_per_thread);
    for (int64_t lines = shape.slabs * shape.rows;;) {
      const int bytes = shared_layout(shape).total;
      if (bytes > preferred_bytes && lines > 1 && loaded_lines(shape) > kGroupLines) {
        lines = std::max<int64_t>(1, std::min<int64_t>(lines * kMaxShrinkStep, lines * preferred_bytes / bytes));
        shape = with_lines(shape, lines);
      } else if (bytes > kMaxSharedBytes) {
        shape = halved(shape);
      } else {
        return plan_for(shape);
      }
    }
  }

 private:
  // Follow the layout of the side that is accessed in packs; the other side takes any strides.
  bool follows_channels_inside() const {
    const Operand &source = problem_.source, &target = problem_.target;
    return problem_.has_channels_inside(!register_rows_ && problem_.shrinks() ? source : target) &&
           std::max(source.channel_stride, target.channel_stride) <= kMaxChannelStride;
  }

  // A tile of one line.
  TileShape first_row() const {
    const int whole = pixel_channels_ % kChannelMultiple == 0 ? tuning_.channels : kMaxWholeChannels;
    const int channels = pixel_channels_ <= whole
                             ? pixel_channels_
                             : round_up(even_part(pixel_channels_, tuning_.channels), kChannelMultiple);
    const double step = width_.sources_per_target(), halo = std::max(0.0, width_.usual_taps() - step) / step;
    const double columns = std::max(tuning_.row_elements / (channels * std::max(step, 1.0)),
                                    kColumnsPerHalo * std::min(halo, 1 / std::min(step, 1.0)));
    return with_columns({1, 1, 1, channels}, std::clamp<int64_t>(std::min<double>(columns, kMaxRowElements / channels),
                                                                 1, width_.target_size()));
  }

  // Tiles start on a sector boundary where that costs little, and on a pack boundary if they can.
  TileShape with_columns(TileShape shape, int64_t most) const {
    most = std::clamp<int64_t>(kMaxRowOffset / problem_.target.strides[kWidth], 1, most);
    const int sector = kSectorElements / std::gcd(shape.channels, kSectorElements);
    const int pack = kStoreElements / std::gcd(shape.channels, kStoreElements);
    const int multiple = most >= 2 * sector ? sector : most >= pack ? pack : 1;
    shape.columns = std::min<int64_t>(round_up(even_part(width_.target_size(), most), multiple), width_.target_size());
    return shape;
  }

  // Source elements per target element.
  double reads() const { return width_.sources_per_target() * reads_per_target(height_) * reads_per_target(depth_); }

  int64_t tiles_in_a_row(TileShape shape) const {
    return ceil_div(width_.target_size(), shape.columns) * ceil_div(pixel_channels_, shape.channels);
  }

  int64_t blocks(TileShape shape) const {
    return ceil_div(slabs_, shape.slabs) * ceil_div(height_.target_size(), shape.rows) * tiles_in_a_row(shape);
  }

  int64_t wanted_lines(TileShape row) const {
    const double line_bytes =
        row.columns * row.channels * (problem_.target.element_bytes + reads() * problem_.source.element_bytes);
    const double for_traffic = tuning_.threads * tuning_.bytes_per_thread / line_bytes;
    const double for_occupancy = static_cast<double>(tiles_in_a_row(row)) * slabs_ * height_.target_size() /
                                 (kWantedBlocksPerMultiprocessor * multiprocessors_);
    return std::clamp<double>(std::min(for_traffic, for_occupancy), 1, kMaxTileLines);
  }

  // About `lines` target lines, such that the loaded lines fill their groups.
  TileShape with_lines(TileShape shape, int64_t lines) const {
    const int height = height_.target_size();
    const auto whole_groups = [](int64_t count) {
      return std::max<int64_t>(1, (count + kGroupLines / 2) / kGroupLines) * kGroupLines;
    };
    if (!register_rows_) lines = whole_groups(lines);
    int64_t rows = std::min<int64_t>(lines, kMaxTileRows);
    if (register_rows_ && rows < height) {
      const int spare = whole_groups(height_.span(rows)) - height_.span(rows);
      rows += static_cast<int>(std::floor(spare / height_.sources_per_target()));
      rows = std::clamp<int64_t>(rows, 1, std::min<int64_t>(2 * lines, kMaxTileRows));
    }
    shape.rows = even_part(height, rows);
    if (!register_rows_) shape.rows = std::min<int64_t>(round_up(shape.rows, kGroupLines), height);
    shape.slabs = shape.rows == height ? std::clamp<int64_t>(lines / height, 1, slabs_) : 1;
    return shape;
  }

  // Halves the tile while there are too few blocks to fill the GPU, as with few targets and long windows.
  TileShape spread_over_the_card(TileShape shape) const {
    while (blocks(shape) < kScarceBlocksPerMultiprocessor * multiprocessors_ && shape.slabs * shape.rows > 1 &&
           reads() * shape.slabs * shape.rows * shape.columns * shape.channels > kMinReadsPerThread * tuning_.threads) {
      int& lines = shape.slabs > 1 ? shape.slabs : shape.rows;
      lines = ceil_div(lines, 2);
    }
    return shape;
  }

  TileShape halved(TileShape shape) const {
    if (shape.channels > kMinCutChannels || (shape.columns == 1 && shape.channels > 1)) {
      shape.channels =
          shape.channels > 2 * kChannelMultiple ? round_up(shape.channels / 2, kChannelMultiple) : shape.channels / 2;
    } else if (shape.columns > 1) {
      const int aligned = with_columns(shape, shape.columns / 2).columns;
      shape.columns = aligned < shape.columns ? aligned : shape.columns / 2;
    } else if (shape.slabs * shape.rows > 1) {
      shape = {1, ceil_div(shape.rows, 2), 1, 1};
    } else {
      throw std::logic_error("interpolate: the windows of a single target do not fit a tile");
    }
    return shape;
  }

  int loaded_lines(TileShape shape) const {
    return shape.slabs * (register_rows_ ? height_.span(shape.rows) : shape.rows);
  }

  bool is_flat(const Operand& operand, TileShape shape) const {
    if (!channels_inside_) return operand.strides[kWidth] == 1;
    return operand.channel_stride == 1 && operand.strides[kWidth] == problem_.channels &&
           shape.channels == problem_.channels;
  }

  // The widest pack, up to `limit`, that is aligned in every row and never crosses a gap or the row's end.
  int aligned_pack(const Operand& operand, TileShape shape, int columns, int limit) const {
    const int pack = common_alignment(limit, address_of(operand.data) / operand.element_bytes, operand.batch_stride,
                                      operand.strides[kDepth], operand.strides[kHeight]);
    if (is_flat(operand, shape))
      return common_alignment(pack, int64_t{columns} * shape.channels, channels_inside_ ? 0 : operand.channel_stride);
    if (!channels_inside_ || operand.channel_stride != 1) return 1;
    return common_alignment(pack, problem_.channels, shape.channels, operand.strides[kWidth]);
  }

  int source_pack(TileShape shape) const {
    const int element = problem_.source.element_bytes, widest = widest_source_pack(element);
    const int pack = aligned_pack(problem_.source, shape, width_.source_size(), widest);
    return pack == widest ? pack : std::min(pack, narrower_source_pack(element));
  }

  int target_pack(TileShape shape) const {
    const int columns = width_.target_size();
    const int pack = aligned_pack(problem_.target, shape, columns, widest_target_pack(problem_.target.element_bytes));
    return common_alignment(pack, shape.columns == columns ? 0 : shape.columns * shape.channels);
  }

  SharedLayout shared_layout(TileShape shape) const {
    return problem_.is_double() ? shared_layout_for<double>(shape) : shared_layout_for<float>(shape);
  }

  template <class Real>
  SharedLayout shared_layout_for(TileShape shape) const {
    SharedLayout shared{};
    const int lines = loaded_lines(shape), target_lines = shape.slabs * shape.rows, pack = source_pack(shape);
    const int64_t groups = ceil_div(lines, kGroupLines);
    // A row starts up to one pack early, so that its packs are aligned.
    const int lead = shape.channels % pack == 0 ? 0 : pack - 1;
    const int64_t loaded_width = std::min(int64_t{width_.span(shape.columns)} * shape.channels + lead,
                                          int64_t{width_.source_size()} * shape.channels);
    shared.group_pitch = skewed(std::min<int64_t>(round_up(loaded_width, pack), kMaxSharedBytes));
    shared.resampled_pitch = round_up(shape.columns * shape.channels, kStoreElements);

    int64_t end = int64_t{lines} * sizeof(SourceLine);
    const auto take = [&](int64_t bytes) {
      return static_cast<int>(std::exchange(end, round_up(end + bytes, kPackBytes)));
    };
    const int64_t lists = depth_.is_identity() ? (register_rows_ ? 0 : shape.rows)
                          : register_rows_     ? shape.slabs
                                               : target_lines;
    shared.source_taps = take((lists * list_taps_ + 2) * sizeof(SourceTap<Real>));  // they are read four at a time
    shared.target_lines = take(round_up(target_lines, kGroupLines) * sizeof(void*));
    if (register_rows_) {
      shared.row_taps = take(target_lines * row_taps_bytes<Real>(register_rows_));
      shared.resampled = take(groups * kGroupLines * shared.resampled_pitch * sizeof(Real));
    }
    shared.loaded = take(groups * shared.group_pitch * sizeof(Real));
    shared.total = std::min<int64_t>(end, INT32_MAX);
    return shared;
  }

  TilePlan plan_for(TileShape shape) const {
    const Operand& source = problem_.source;
    TilePlan plan{};
    plan.shape = shape;
    plan.shared = shared_layout(shape);
    plan.grid = {blocks(shape), tuning_.threads, plan.shared.total};
    plan.tuning = tuning_.name;
    plan.channels_inside = channels_inside_;
    plan.has_depth = !depth_.is_identity();
    plan.register_rows = register_rows_;
    plan.source_is_flat = is_flat(source, shape);
    plan.target_is_flat = is_flat(problem_.target, shape);
    plan.source_pack = source_pack(shape);
    plan.target_pack = target_pack(shape);
    const bool reads_adjacent_elements = plan.source_is_flat || (channels_inside_ && source.channel_stride == 1);
    plan.prefetch_step = reads_adjacent_elements ? tuning_.prefetch_bytes / source.element_bytes : 0;
    plan.list_taps = Divisor<int>(list_taps_);
    plan.pixel_channels = pixel_channels_;
    plan.slabs = slabs_;
    plan.channel_tiles = Divisor<int>(ceil_div(pixel_channels_, shape.channels));
    plan.column_tiles = Divisor<int>(ceil_div(width_.target_size(), shape.columns));
    plan.row_tiles = Divisor<int>(ceil_div(height_.target_size(), shape.rows));
    plan.target_slices = Divisor<int64_t>(depth_.target_size());
    plan.image_planes = Divisor<int64_t>(problem_.channels / pixel_channels_);
    return plan;
  }

  const Problem& problem_;
  const TileTuning& tuning_;
  const int multiprocessors_;
  const AxisMap &depth_, &height_, &width_;
  const int register_rows_, list_taps_;
  const bool channels_inside_;
  const int64_t pixel_channels_, slabs_;
};

}  // namespace

bool TilePlan::supports(const Problem& problem, Axis axis) {
  const AxisMap& map = problem.axes[axis];
  const int64_t taps = map.max_taps(), stride = problem.source.strides[axis];
  if (!has_short_table(map)) return false;
  if (axis == kWidth) return stride <= kMaxPixelStride;
  if (axis == kDepth && taps > 1 && taps * problem.axes[kHeight].max_taps() > kMaxLineTaps) return false;
  return (taps - 1) * stride <= kMaxRowOffset;
}

TilePlan TilePlan::make(const Problem& problem, const Machine& machine) { return Planner(problem, machine).plan(); }

}  // namespace indexops::resize
