#include "kernels/images/cuda/task.h"

#include <optional>

namespace indexops::images {
namespace {

constexpr int kMaxTileRows = 128, kMaxTileRowBytes = 384, kWantedChunkRows = 64;
constexpr int kWantedChunkBytes = 128;  // of each row; shorter pieces would leave the memory's bursts partly used
constexpr int kMaxChunkLines = 1024;
constexpr int kWantedBlocksPerMultiprocessor = 4, kMinTileWork = 12'000;

// An odd number of packs, so that eight rows lie in different banks.
int64_t pitch_for(int64_t bytes) { return round_up(bytes, kPackBytes) | kPackBytes; }

bool skips_sources(const Reach& rows) { return rows.step > rows.max_taps; }

// As a tile sees the rows, without those that no window reads.
Reach gathered(const Reach& rows) {
  const int taps = rows.max_taps;
  return skips_sources(rows) ? Reach{round_up(rows.size, kBandOutputs) * taps, rows.size, 1.0 * taps, 1.0 * taps}
                             : rows;
}

// A result costs about twice what a source does.
double work_of(const Reach& rows, int tile_rows, const Reach& columns, int tile_columns) {
  return 1.0 * rows.span(tile_rows) * columns.span(tile_columns) + 2.0 * tile_rows * tile_columns;
}

int even_side(const Reach& axis, int most) { return round_up(even_part(axis.size, most), kBandOutputs); }

class Tiler {
 public:
  Tiler(const Run& run, const Reach& rows, const Reach& columns, const TaskSettings& settings)
      : rows_(gathered(rows)),
        columns_(columns),
        layout_(run.row_layout()),
        is_height_first_(run.is_height_first),
        level_bytes_(settings.element_bytes == 1 ? 0 : layout_.channels * kLevels * settings.element_bytes),
        max_bytes_(band_shared_bytes(settings.device)),
        max_work_(std::max<double>(
            kMinTileWork, settings.total_work / (kWantedBlocksPerMultiprocessor * settings.device.multiprocessors))) {}

  // The largest that fit. Empty for windows so long that none does.
  std::optional<Tiles> choose() const {
    int most_rows = kMaxTileRows, most_columns = kMaxTileRowBytes / layout_.channels / kBandOutputs * kBandOutputs;
    while (true) {
      const int rows = rows_for(most_rows), columns = even_side(columns_, most_columns);
      if (rows == kBandOutputs && columns == kBandOutputs) return lay_out(rows, columns, kGroupLines);
      if (work_of(rows_, rows, columns_, columns) * layout_.channels <= max_work_) {
        const int wanted_chunk = is_height_first_ ? kWantedChunkBytes : kWantedChunkRows;
        if (const auto tiles = lay_out(rows, columns, wanted_chunk)) return tiles;
      }
      const bool narrows = rows == kBandOutputs || (columns > kBandOutputs && columns * layout_.channels > rows);
      (narrows ? most_columns : most_rows) = round_up((narrows ? columns : rows) / 2, kBandOutputs);
    }
  }

 private:
  // The width takes rows in whole groups, so a few rows less can save a group.
  int rows_for(int most) const {
    const int rows = even_side(rows_, most), filled = rows_.span(rows) / kGroupLines * kGroupLines;
    if (is_height_first_ || filled <= rows_.length || rows_.step == 0) return rows;
    const int fewer = std::min<double>((filled - rows_.length + 1) / rows_.step + 1, rows) / kBandOutputs;
    if (fewer == 0) return rows;
    const auto cost = [&](int side) {
      return int64_t{ceil_div(rows_.size, side)} * (ceil_div(rows_.span(side), kGroupLines) + 2);
    };
    const int other = even_side(rows_, fewer * kBandOutputs);
    return cost(other) < cost(rows) ? other : rows;
  }

  // Empty if not even `least_chunk` lines fit in shared memory.
  std::optional<Tiles> lay_out(int rows, int columns, int least_chunk) const {
    const int64_t source_rows = rows_.span(rows), tile_bytes = round_up(columns * layout_.channels, kGroupLines);
    const int64_t source_bytes = int64_t{columns_.span(columns)} * layout_.pixel_bytes + kPackBytes - 1;
    const int64_t lines = round_up(is_height_first_ ? source_bytes : source_rows, kGroupLines);
    const int result_rows = is_height_first_ ? round_up(rows, kGroupLines) : rows, result_pitch = pitch_for(tile_bytes);
    const int64_t between_pitch = is_height_first_ ? pitch_for(lines) : result_pitch;
    // The last step along the width may read past the last row.
    const int64_t between_end = kBetweenOffset + (is_height_first_ ? result_rows : lines) * between_pitch + kStepBytes;
    const int64_t source_offset = between_end + level_bytes_, room = max_bytes_ - source_offset - kStepBytes;
    const int64_t fitting = is_height_first_ ? room / source_rows - kPackBytes : room / pitch_for(source_bytes);
    if (room < result_rows * result_pitch || fitting < std::min<int64_t>(least_chunk, lines)) return std::nullopt;
    Tiles tiles{rows, columns};
    tiles.chunk_lines =
        even_part(lines / kGroupLines, std::min<int64_t>(fitting, kMaxChunkLines) / kGroupLines) * kGroupLines;
    tiles.between_pitch = between_pitch;
    tiles.levels_offset = between_end;
    tiles.source_offset = source_offset;
    tiles.source_pitch = pitch_for(is_height_first_ ? tiles.chunk_lines : source_bytes);
    tiles.result_pitch = result_pitch;
    const int chunk_bytes = (is_height_first_ ? source_rows : tiles.chunk_lines) * tiles.source_pitch;
    tiles.shared_bytes = source_offset + std::max(chunk_bytes, result_rows * result_pitch) + kStepBytes;
    return tiles;
  }

  const Reach rows_, columns_;
  const RowLayout layout_;
  const bool is_height_first_;
  const int level_bytes_, max_bytes_;
  const double max_work_;
};

Table plain_table(const Reach& axis) { return {nullptr, round_up(axis.size, kBandOutputs), axis.max_taps}; }

void add_bands(Table& table, const Reach& axis, RowLayout layout, int alignment, int weight_bytes) {
  const int band_pixels = ceil_div(kBandOutputs - 1, layout.channels) + 1;
  table.band_count = table.targets / kBandOutputs * layout.channels;
  table.band_fragments =
      ceil_div(axis.span(band_pixels) * layout.pixel_bytes + alignment - 1, kStepBytes) * weight_bytes;
  table.layout = layout;
  table.alignment = alignment;
}

bool suits_bands(const Run& run, const Reach& rows, const Reach& columns) {
  return run.has_dense_rows() &&
         std::max({rows.source_size, rows.size, columns.source_size, columns.size}) <= kMaxSide &&
         std::max(run.source_strides.row, run.target_strides.row) <= INT32_MAX;
}

}  // namespace

double work_of(const Run& run, const Reach& rows, const Reach& columns) {
  return work_of(gathered(rows), rows.size, columns, columns.size) * run.count * run.channels;
}

Task plan_task(const Run& run, const Reach& rows, const Reach& columns, const TaskSettings& settings) {
  Task task{run, rows.size, columns.size, {plain_table(rows), plain_table(columns)}};
  task.lines = {0, (run.is_height_first ? columns : rows).source_size};
  if (!settings.device.multiplies_bytes || !suits_bands(run, rows, columns)) return task;
  const auto tiles = Tiler(run, rows, columns, settings).choose();
  if (!tiles) return task;
  task.tables[kRows].gathers = skips_sources(rows);
  add_bands(task.tables[kRows], gathered(rows), kPairedColumns, 1, settings.weight_bytes);
  add_bands(task.tables[kColumns], columns, run.row_layout(), kPackBytes, settings.weight_bytes);
  task.tiles = *tiles;
  task.planes = Divisor<int>(run.channels / run.row_layout().channels);
  task.across = Divisor<int>(ceil_div(columns.size, tiles->columns));
  task.down = Divisor<int>(ceil_div(rows.size, tiles->rows));
  const Strides& strides = run.source_strides;
  task.source_end = run.source + (run.channels - 1) * strides.channel + (rows.source_size - 1) * strides.row +
                    (columns.source_size - 1) * strides.pixel + 1;
  return task;
}

}  // namespace indexops::images
