#include "kernels/images/cuda/images_plan.h"

#include <optional>

#include "kernels/common/pack.h"

namespace indexops::images {
namespace {

constexpr int kMaxTileRows = 64, kMaxTileRowBytes = 256;
constexpr int kWantedChunkBytes = 128;  // of each row; shorter pieces would leave the memory's bursts partly used

// An odd number of packs, so that eight rows lie in different banks.
int64_t pitch_for(int64_t bytes) { return round_up(bytes, kPackBytes) | kPackBytes; }

// Empty if not even `least_chunk` lines fit in shared memory.
std::optional<Tiles> lay_out(const Image& image, int rows, int columns, int least_chunk, int level_bytes) {
  const RowLayout layout = image.row_layout();
  const int64_t source_rows = image.rows.max_span(rows), tile_bytes = round_up(columns * layout.channels, kGroupLines);
  const int64_t source_bytes = int64_t{image.columns.max_span(columns)} * layout.pixel_bytes + kPackBytes - 1;
  const int64_t lines = round_up(image.is_height_first ? source_bytes : source_rows, kGroupLines);
  const int64_t result_pitch = pitch_for(tile_bytes), result_bytes = round_up(rows, kGroupLines) * result_pitch;
  const int64_t between_pitch = image.is_height_first ? pitch_for(lines) : result_pitch;
  // The last step along the width may read past the last row.
  const int64_t between_bytes =
      (image.is_height_first ? round_up(rows, kGroupLines) : lines) * between_pitch + kStepTaps;
  const int64_t first_offset = between_bytes + level_bytes, room = kMaxSharedBytes - first_offset - kStepTaps;
  const int64_t fitting = image.is_height_first ? room / source_rows - kPackBytes : room / pitch_for(source_bytes);
  if (room < result_bytes || fitting < std::min<int64_t>(least_chunk, lines)) return std::nullopt;
  const int chunk = even_part(lines / kGroupLines, fitting / kGroupLines) * kGroupLines, offset = first_offset;
  return Tiles{rows,
               columns,
               chunk,
               ceil_div(image.rows.size, rows),
               ceil_div(image.columns.size, columns),
               {offset, static_cast<int>(pitch_for(image.is_height_first ? chunk : source_bytes))},
               {0, static_cast<int>(between_pitch)},
               {offset, static_cast<int>(result_pitch)},
               static_cast<int>(between_bytes)};
}

int shared_bytes_of(const Task& task) {
  const Tiles& tiles = task.tiles;
  const int source_rows = task.image.is_height_first ? task.image.rows.max_span(tiles.rows) : tiles.chunk_lines;
  return tiles.source.offset + kStepTaps +
         std::max(source_rows * tiles.source.pitch, round_up(tiles.rows, kGroupLines) * tiles.result.pitch);
}

// The largest that fit. Empty for windows so long that none does.
std::optional<Tiles> choose_tiles(const Image& image, int element_bytes) {
  const int channels = image.row_layout().channels;
  const int level_bytes = element_bytes == 1 ? 0 : channels * kLevels * element_bytes;
  const auto side = [](const Axis& axis, int most) -> int {
    return round_up(even_part(axis.size, most), kBandOutputs);
  };
  int most_rows = kMaxTileRows, most_columns = kMaxTileRowBytes / round_up(channels, 2);
  most_columns -= most_columns % (2 * kBandOutputs);
  while (true) {
    const int rows = side(image.rows, most_rows), columns = side(image.columns, most_columns);
    const bool is_smallest = rows == kBandOutputs && columns == kBandOutputs;
    const int least_chunk = image.is_height_first && !is_smallest ? kWantedChunkBytes : kGroupLines;
    if (const auto tiles = lay_out(image, rows, columns, least_chunk, level_bytes); tiles || is_smallest) return tiles;
    const bool narrows = rows == kBandOutputs || (columns > kBandOutputs && columns * channels > 2 * rows);
    (narrows ? most_columns : most_rows) = round_up((narrows ? columns : rows) / 2, kBandOutputs);
  }
}

class Planner {
 public:
  Planner(const Problem& problem, const DeviceInfo& device) : problem_(problem), device_(device) {
    plan_.tasks.reserve(problem.images.size());
    for (auto& firsts : plan_.first_blocks) firsts.push_back(0);
    for (const Image& image : problem.images) add(image);
  }

  Plan take() { return std::move(plan_); }

 private:
  int64_t reserve(int64_t bytes) {
    plan_.workspace_bytes += round_up(bytes, kPackBytes);
    return plan_.workspace_bytes - round_up(bytes, kPackBytes);
  }

  // A band along the width starts at a whole pack, so `slack` more bytes may lie before its first window.
  Table make_table(const Axis& axis, bool has_bands, RowLayout layout, int slack) {
    const int targets = round_up(axis.size, kBandOutputs);
    const int64_t taps = int64_t{targets} * axis.max_span(1);
    Table table{reserve(targets * sizeof(Span)), reserve(taps * sizeof(int)), reserve(taps * sizeof(double))};
    table.targets = targets;
    if (!has_bands) return table;
    const int64_t bands = targets / kBandOutputs * layout.channels;
    const int band_pixels = ceil_div(kBandOutputs - 1, layout.channels) + 1;
    table.max_steps = ceil_div(axis.max_span(band_pixels) * layout.pixel_bytes + slack, kStepTaps);
    table.bands = reserve(bands * sizeof(Span));
    table.fragments = reserve(bands * table.max_steps * kWeightBytes * kStepTaps * kBandOutputs);
    return table;
  }

  void add(const Image& image) {
    Task task{image};
    int64_t blocks[kLaunches] = {};
    const bool may_have_bands = device_.multiplies_bytes && image.has_dense_rows();
    const auto tiles = may_have_bands ? choose_tiles(image, problem_.levels.element_bytes) : std::nullopt;
    if (tiles) {
      task.layout = image.row_layout();
      task.tiles = *tiles;
      const Strides& strides = image.source_strides;
      task.source_end = image.source + (image.channels - 1) * strides.channel +
                        (image.rows.source_size - 1) * strides.row + (image.columns.source_size - 1) * strides.pixel +
                        1;
      blocks[kBands] = int64_t{tiles->down} * tiles->across * (image.channels / task.layout.channels);
      plan_.shared_bytes = std::max(plan_.shared_bytes, shared_bytes_of(task));
    } else {
      const Axis &first = image.is_height_first ? image.rows : image.columns,
                 &second = image.is_height_first ? image.columns : image.rows;
      task.lines = second.hull({0, second.size});
      const int64_t line_elements = int64_t{image.channels} * first.size;
      task.between = reserve(line_elements * task.lines.count());
      blocks[kPlainFirst] = ceil_div(line_elements * task.lines.count(), kBlockThreads);
      blocks[kPlainSecond] = ceil_div(line_elements * second.size, kBlockThreads);
    }
    // The frames of a video share their tables.
    const Task* const last = plan_.tasks.empty() ? nullptr : &plan_.tasks.back();
    const bool is_alike = last && last->layout == task.layout;
    if (is_alike && last->image.rows == image.rows) {
      task.row_table = last->row_table;
    } else {
      task.row_table = make_table(image.rows, tiles.has_value(), {1, 1}, 0);
      blocks[kRowTables] = ceil_div(image.rows.size, kTableTargets);
    }
    if (is_alike && last->image.columns == image.columns) {
      task.column_table = last->column_table;
    } else {
      task.column_table = make_table(image.columns, tiles.has_value(), task.layout, kPackBytes - 1);
      blocks[kColumnTables] = ceil_div(image.columns.size, kTableTargets);
    }
    for (int launch = 0; launch < kLaunches; ++launch)
      plan_.first_blocks[launch].push_back(plan_.first_blocks[launch].back() + blocks[launch]);
    plan_.tasks.push_back(task);
  }

  const Problem& problem_;
  const DeviceInfo& device_;
  Plan plan_;
};

}  // namespace

Plan plan_images(const Problem& problem, const DeviceInfo& device) { return Planner(problem, device).take(); }

}  // namespace indexops::images
