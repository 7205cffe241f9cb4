#include "kernels/resize/cuda/tile/tile_plan.h"

#include <numeric>
#include <stdexcept>

#include "kernels/common/cuda/context.h"
#include "kernels/common/pack.h"
#include "kernels/resize/cuda/tuning.h"

namespace indexops::resize {
namespace {

constexpr int kMaxWholeChannels = 160;
constexpr int kMaxTileColumns = 2048;

// Sources read per target: a shrink without antialias skips some.
double reads_per_target(const AxisMap& map) {
  return std::min<double>(map.sources_per_target(), map.usual_taps());
}

// Blending rows from registers pays if it ends in wide stores, or spares many width taps.
bool should_hold_rows(const Problem& problem) {
  const int64_t channels = problem.has_channels_inside(problem.target) ? problem.channels : 1;
  const bool stores_packs = problem.axes[kWidth].target_size() * channels % 4 == 0 &&
                            (channels <= kMaxWholeChannels || channels % 4 == 0);
  const double growth = 1 / problem.axes[kHeight].sources_per_target();
  return growth > 1.2 && (stores_packs || growth * problem.axes[kWidth].usual_taps() >= 12);
}

class Planner {
 public:
  Planner(const Problem& problem, const TileTuning& tuning)
      : problem_(problem), tuning_(tuning), height_(problem.axes[kHeight]), width_(problem.axes[kWidth]) {
    const bool holds_rows = should_hold_rows(problem);
    plan_.register_rows = !holds_rows ? 0 : height_.usual_taps() <= 2 ? 2 : 4;
    // Follow the layout of the side that is accessed in packs; the other side takes any strides.
    const bool source_leads = !holds_rows && problem.shrinks();
    plan_.channels_inside =
        problem.has_channels_inside(source_leads ? problem.source : problem.target) &&
        std::max(problem.source.channel_stride, problem.target.channel_stride) <= kMaxChannelStride;
    slabs_ =
        problem.batch * (plan_.channels_inside ? 1 : problem.channels) * problem.axes[kDepth].target_size();
    plan_.threads = tuning.threads;
    const AxisMap& depth = problem.axes[kDepth];
    plan_.row_list_taps = holds_rows ? 0 : round_up(height_.max_taps(), 2);
    plan_.slice_list_taps = depth.is_identity() ? 0 : round_up(depth.max_taps(), 2);
  }

  TilePlan plan() {
    choose_row(tuning_.row_elements);
    choose_lines(wanted_lines());
    spread_out();
    shrink_to_fit();
    return plan_;
  }

 private:
  // The channels and columns of a tile, for about `elements` on the wider side.
  void choose_row(int elements) {
    TileShape& shape = plan_.shape;
    shape.channels = 1;
    if (plan_.channels_inside) {
      // Pixels that cannot be cut on pack boundaries stay whole for longer: a flat row is still read in
      // packs.
      const bool cuts_cleanly = problem_.channels % 8 == 0;
      const int limit = cuts_cleanly ? tuning_.channels : kMaxWholeChannels;
      shape.channels = problem_.channels <= limit
                           ? problem_.channels
                           : round_up(even_part(problem_.channels, tuning_.channels), 8);
    }
    const double step = width_.sources_per_target();
    // Neighbouring tiles both load the sources that their windows share, so a tile is several times that
    // wide.
    const double shared_columns = std::max(0.0, width_.usual_taps() - step) / step;
    const double columns = std::max(elements / (shape.channels * std::max(step, 1.0)),
                                    std::min(4 * shared_columns, 4 / std::min(step, 1.0)));
    set_columns(std::clamp<int64_t>(std::min<double>(columns, kMaxTileColumns / shape.channels), 1,
                                    width_.target_size()));
  }

  void set_columns(int64_t limit) {
    limit = std::clamp<int64_t>(kMaxRowOffset / problem_.target.strides[kWidth], 1, limit);
    // Tiles start on a sector boundary where that costs little, and on a pack boundary if they can.
    const int sector = 16 / std::gcd(plan_.shape.channels, 16), pack = 4 / std::gcd(plan_.shape.channels, 4);
    const int multiple = limit >= 2 * sector ? sector : limit >= pack ? pack : 1;
    const int64_t columns = round_up(even_part(width_.target_size(), limit), multiple);
    plan_.shape.columns = std::min<int64_t>(columns, width_.target_size());
  }

  // Source elements per target element.
  double reads() const {
    return width_.sources_per_target() * reads_per_target(height_) * reads_per_target(problem_.axes[kDepth]);
  }

  int64_t wanted_lines() const {
    const TileShape& shape = plan_.shape;
    const double line_bytes = shape.columns * shape.channels *
                              (problem_.target.element_bytes + reads() * problem_.source.element_bytes);
    const double for_traffic = tuning_.threads * tuning_.bytes_per_thread / line_bytes;
    const double row_tiles = static_cast<double>(ceil_div(width_.target_size(), shape.columns)) *
                             (plan_.channels_inside ? ceil_div(problem_.channels, shape.channels) : 1);
    const double for_occupancy = row_tiles * slabs_ * height_.target_size() / kMinBlocks;
    return static_cast<int64_t>(std::clamp(std::min(for_traffic, for_occupancy), 1.0, 1024.0));
  }

  // The slabs and rows of a tile of about `lines` target lines, such that the loaded lines fill their groups.
  void choose_lines(int64_t lines) {
    TileShape& shape = plan_.shape;
    const int height = height_.target_size();
    const auto whole_groups = [](int64_t count) {
      return std::max<int64_t>(1, (count + kGroupLines / 2) / kGroupLines) * kGroupLines;
    };
    int64_t rows = std::min<int64_t>(lines, kMaxTileRows);
    if (plan_.register_rows == 0) {
      rows = lines = whole_groups(lines);
      rows = std::min<int64_t>(rows, kMaxTileRows);
    } else if (rows < height) {
      const int spare = whole_groups(height_.span(rows)) - height_.span(rows);
      rows += static_cast<int>(std::floor(spare / height_.sources_per_target()));
      rows = std::clamp<int64_t>(rows, 1, std::min<int64_t>(2 * lines, kMaxTileRows));
    }
    shape.rows = even_part(height, rows);
    if (plan_.register_rows == 0) shape.rows = std::min<int64_t>(round_up(shape.rows, kGroupLines), height);
    shape.slabs = shape.rows == height ? std::clamp<int64_t>(lines / height, 1, slabs_) : 1;
  }

  int64_t blocks() const {
    const TileShape& shape = plan_.shape;
    return ceil_div(slabs_, shape.slabs) * ceil_div(height_.target_size(), shape.rows) *
           ceil_div(width_.target_size(), shape.columns) *
           (plan_.channels_inside ? ceil_div(problem_.channels, shape.channels) : 1);
  }

  // Few targets with long windows would leave most of the card idle, so they give up their whole groups.
  void spread_out() {
    TileShape& shape = plan_.shape;
    while (blocks() < kScarceBlocks && shape.slabs * shape.rows > 1 &&
           reads() * shape.slabs * shape.rows * shape.columns * shape.channels >
               kPlentyOfReads * plan_.threads) {
      int& lines = shape.slabs > 1 ? shape.slabs : shape.rows;
      lines = ceil_div(lines, 2);
    }
  }

  void shrink_to_fit() {
    TileShape& shape = plan_.shape;
    const int preferred = std::min(kMaxSharedBytes, tuning_.threads * tuning_.shared_bytes_per_thread);
    for (int64_t lines = shape.slabs * shape.rows;;) {
      choose_accesses();
      lay_out_shared();
      const int total = plan_.shared.total;
      if (total <= preferred) return;
      if (lines > 1 && loaded_lines() > kGroupLines) {
        lines = std::max<int64_t>(1, std::min(lines * 7 / 8, lines * preferred / total));
        choose_lines(lines);
      } else if (total <= kMaxSharedBytes) {
        return;
      } else if (shape.channels > 32 || (shape.columns == 1 && shape.channels > 1)) {
        shape.channels = shape.channels > 16 ? round_up(shape.channels / 2, 8) : shape.channels / 2;
      } else if (shape.columns > 1) {
        const int before = shape.columns;
        set_columns(before / 2);
        if (shape.columns >= before) shape.columns = before / 2;
      } else if (shape.slabs * shape.rows > 1) {
        shape.slabs = 1;
        shape.rows = ceil_div(shape.rows, 2);
      } else {
        throw std::logic_error("interpolate: the windows of a single target do not fit a tile");
      }
    }
  }

  int loaded_lines() const {
    return plan_.shape.slabs * (plan_.register_rows ? height_.span(plan_.shape.rows) : plan_.shape.rows);
  }

  bool is_flat(const Operand& operand) const {
    if (!plan_.channels_inside) return operand.strides[kWidth] == 1;
    return operand.channel_stride == 1 && operand.strides[kWidth] == problem_.channels &&
           plan_.shape.channels == problem_.channels;
  }

  // The widest pack, up to `limit`, that is aligned in every row and never crosses a gap or the row's end.
  int widest_pack(const Operand& operand, int columns, int limit) const {
    const int pack =
        common_alignment(limit, address_of(operand.data) / operand.element_bytes, operand.batch_stride,
                         operand.strides[kDepth], operand.strides[kHeight]);
    if (is_flat(operand)) {
      return common_alignment(pack, int64_t{columns} * plan_.shape.channels,
                              plan_.channels_inside ? 0 : operand.channel_stride);
    }
    if (!plan_.channels_inside || operand.channel_stride != 1) return 1;
    return common_alignment(pack, problem_.channels, plan_.shape.channels, operand.strides[kWidth]);
  }

  void choose_accesses() {
    const TileShape& shape = plan_.shape;
    const Operand &source = problem_.source, &target = problem_.target;
    plan_.source_is_flat = is_flat(source);
    plan_.target_is_flat = is_flat(target);
    const int widest = std::min(8, kPackBytes / source.element_bytes);
    plan_.source_pack = widest_pack(source, width_.source_size(), widest);
    if (plan_.source_pack < widest)
      plan_.source_pack = std::min(plan_.source_pack, source.element_bytes <= 2 ? 2 : 1);
    const bool whole_rows = shape.columns == width_.target_size();
    plan_.target_pack =
        common_alignment(widest_pack(target, width_.target_size(), problem_.is_double() ? 2 : 4),
                         whole_rows ? 0 : shape.columns * shape.channels);
    const bool has_runs = plan_.source_is_flat || (plan_.channels_inside && source.channel_stride == 1);
    plan_.prefetch_step = has_runs ? tuning_.prefetch_bytes / source.element_bytes : 0;
  }

  void lay_out_shared() {
    const TileShape& shape = plan_.shape;
    SharedLayout& shared = plan_.shared;
    const int sum_bytes = problem_.is_double() ? 8 : 4;
    const int target_lines = shape.slabs * shape.rows, target_width = shape.columns * shape.channels;
    const int padded_lines = round_up(loaded_lines(), kGroupLines);
    // A row starts up to one pack early, so that its packs are aligned.
    const int lead = shape.channels % plan_.source_pack == 0 ? 0 : plan_.source_pack - 1;
    const int64_t loaded_width = std::min(int64_t{width_.span(shape.columns)} * shape.channels + lead,
                                          int64_t{width_.source_size()} * shape.channels);
    shared.group_pitch =
        skewed(std::min<int64_t>(round_up(loaded_width, plan_.source_pack), kMaxSharedBytes));
    shared.resampled_pitch = round_up(target_width, 4);

    int64_t end = int64_t{loaded_lines()} * kSourceLineBytes;
    const auto take = [&](int64_t bytes) {
      const int64_t start = end;
      end = round_up(start + bytes, 16);
      return static_cast<int>(start);
    };
    const int64_t loaded_bytes = int64_t{padded_lines} / kGroupLines * shared.group_pitch * sum_bytes;
    const int tap_bytes = 2 * sum_bytes;
    shared.height_lists = take(int64_t{shape.rows} * plan_.row_list_taps * tap_bytes);
    shared.depth_lists =
        take((int64_t{shape.slabs} * plan_.slice_list_taps + 2) * tap_bytes);  // read four at a time
    shared.target_lines = take(round_up(target_lines, kGroupLines) * sizeof(void*));
    if (plan_.register_rows) {
      shared.row_taps = take(target_lines * round_up(8 + plan_.register_rows * sum_bytes, 16));
      shared.resampled = take(int64_t{padded_lines} * shared.resampled_pitch * sum_bytes);
    }
    shared.loaded = take(loaded_bytes);
    shared.total = std::min<int64_t>(end, INT32_MAX);
  }

  const Problem& problem_;
  const TileTuning& tuning_;
  const AxisMap &height_, &width_;
  int64_t slabs_;
  TilePlan plan_{};
};

}  // namespace

TilePlan plan_tiles(const Problem& problem) {
  const AxisMap& height = problem.axes[kHeight];
  const bool rows_overlap = height.usual_taps() >= 1.5 * height.sources_per_target();
  const bool many_taps = problem.axes[kDepth].usual_taps() * height.usual_taps() >= 7;
  const Regime regime = should_hold_rows(problem) ? kHeldRows
                        : !rows_overlap           ? kSeparateRows
                        : many_taps               ? kManySharedRows
                                                  : kFewSharedRows;
  const Operand& larger = problem.shrinks() ? problem.source : problem.target;
  const bool narrow = larger.element_bytes <= 2,
             wide_pixels = problem.has_channels_inside(larger) && problem.channels > 8;
  return Planner(problem, kTileTunings[regime][narrow][wide_pixels]).plan();
}

}  // namespace indexops::resize
