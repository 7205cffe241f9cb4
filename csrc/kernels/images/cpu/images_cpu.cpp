// The CPU takes the result tile by tile. The height is resampled on rows as they lie, and the width on transposed
// blocks of rows, so that both are sums of whole vectors.
#include "kernels/common/cpu.h"
#include "kernels/common/pack.h"
#include "kernels/images/cpu/byte_lines.h"
#include "kernels/images/images.h"

namespace indexops::images {
namespace {

// Of a tile, in the source or the target, whichever is larger. Its buffers then stay in the L2 cache.
constexpr int kTileRows = 384, kTileRowBytes = 1536;

class Taps {
 public:
  void build(const Axis& axis) {
    if (axis == axis_) return;
    axis_ = axis;
    pitch_ = axis.reach().max_taps;
    windows_.resize(axis.size);
    weights_.resize(axis.size * pitch_);
    std::vector<double> responses(pitch_);
    Weigher weigher(axis);
    for (int i = 0; i < axis.size; ++i) {
      const int target = axis.flips ? axis.size - 1 - i : i;
      int* const weights = &weights_[target * pitch_];
      Span& window = windows_[target] = weigher.start(target);
      double total = 0;
      for (int tap = 0; tap < window.count(); ++tap) total += responses[tap] = weigher.response_to(window.first + tap);
      for (int tap = 0; tap < window.count(); ++tap) weights[tap] = Weigher::weight(responses[tap], total);
      while (window.count() > 0 && weights[window.count() - 1] == 0) --window.end;
      if (window.count() > 0 && weights[0] == 0) {
        const int zeros = std::find_if(weights, weights + window.count(), [](int weight) { return weight; }) - weights;
        std::copy(weights + zeros, weights + window.count(), weights);
        window.first += zeros;
      }
    }
  }

  // Without the zeros at its ends, so empty for padding.
  Span window(int target) const { return windows_[target]; }
  const int* weights(int target) const { return &weights_[target * pitch_]; }

 private:
  Axis axis_{};
  int64_t pitch_ = 0;
  std::vector<Span> windows_;
  std::vector<int> weights_;
};

// At least kLineBytes of each row can be read.
struct Rows {
  uint8_t* data;
  int64_t pitch;
  int count, bytes;

  uint8_t* operator[](int64_t row) const { return data + row * pitch; }

  // Covers a row with steps of `length`. The last one overlaps, so that none reads past the row.
  template <class Visitor>
  void for_each_step(int length, Visitor visit) const {
    for (int at = 0; at < bytes; at += length) visit(std::max(0, std::min(at, bytes - length)));
  }
};

class Buffer {
 public:
  // With room for whole blocks on both axes.
  Rows rows(int count, int bytes) {
    const int64_t pitch = round_up(bytes, kLineBytes), needed = pitch * round_up(count, kLineBytes);
    if (static_cast<int64_t>(data_.size()) < needed) data_.resize(needed);
    return {data_.data(), pitch, count, bytes};
  }

 private:
  std::vector<uint8_t> data_;
};

struct Tiling {
  RowLayout layout;
  int rows, columns;
  int64_t down, across, count;

  explicit Tiling(const Image& image) : layout(image.has_dense_rows() ? image.row_layout() : RowLayout{1, 1}) {
    const auto side = [](const Axis& axis, int room) {
      return even_part(axis.size, std::max<int>(kLineBytes, room / axis.stretch()));
    };
    rows = round_up(side(image.rows, kTileRows), kLineBytes);
    columns = side(image.columns, kTileRowBytes / layout.pixel_bytes);
    down = ceil_div(image.rows.size, rows);
    across = ceil_div(image.columns.size, columns);
    count = down * across * (image.channels / layout.channels);
  }
};

class Worker {
 public:
  explicit Worker(const Levels& levels) : levels_(levels) {}

  void make_tile(const Image& image, const Tiling& tiling, int64_t index) {
    const auto part = [](int64_t i, int side, const Axis& axis) {
      return Span{static_cast<int>(i * side), static_cast<int>(std::min<int64_t>((i + 1) * side, axis.size))};
    };
    image_ = &image;
    layout_ = tiling.layout;
    columns_ = part(index % tiling.across, tiling.columns, image.columns);
    rows_ = part(index / tiling.across % tiling.down, tiling.rows, image.rows);
    first_channel_ = index / tiling.across / tiling.down * layout_.channels;
    runs_ = image.target_strides.pixel == 1 ? layout_.channels : 1;
    row_taps_.build(image.rows);
    column_taps_.build(image.columns);
    const bool only_picks = image.rows.filter == Filter::kNearest && image.columns.filter == Filter::kNearest;
    const Rows tile = only_picks ? pick() : resample();
    with_word(levels_.element_bytes, [&](auto word) {
      if constexpr (sizeof(word) <= sizeof(double)) store<decltype(word)>(tile);
    });
  }

 private:
  const uint8_t* plane() const { return image_->source + first_channel_ * image_->source_strides.channel; }
  int tile_bytes() const { return columns_.count() * layout_.channels; }

  // The place in a tile's row, which has the order of the target.
  int place(int column, int channel) const {
    const int x = column - columns_.first;
    return runs_ > 1 ? channel * columns_.count() + x : x * layout_.channels + channel;
  }

  Rows pick() {
    const Rows tile = tile_.rows(rows_.count(), tile_bytes());
    const Strides strides = image_->source_strides;
    std::vector<int64_t> offsets;
    std::vector<int> padding;
    for (int x = columns_.first; x < columns_.end; ++x) {
      offsets.push_back(column_taps_.window(x).first * strides.pixel);
      for (int channel = 0; image_->columns.is_padding(x) && channel < layout_.channels; ++channel)
        padding.push_back(place(x, channel));
    }
    for (int y = 0, last_source = -1; y < tile.count; ++y) {
      const int source = row_taps_.window(rows_.first + y).first;
      if (image_->rows.is_padding(rows_.first + y)) {
        std::memset(tile[y], 0, tile.bytes);
      } else if (std::exchange(last_source, source) == source) {
        std::memcpy(tile[y], tile[y - 1], tile.bytes);
      } else {
        pick_row(plane() + source * strides.row, offsets, tile[y]);
        for (const int i : padding) tile[y][i] = 0;
      }
    }
    return tile;
  }

  void pick_row(const uint8_t* from, const std::vector<int64_t>& offsets, uint8_t* to) const {
    const int channels = layout_.channels;
    if (runs_ == 1 && channels == 3) return pick_bytes<3>(from, offsets.data(), offsets.size(), to, channels);
    for (int channel = 0; channel < channels; ++channel) {
      pick_bytes<1>(from + channel, offsets.data(), offsets.size(), to + place(columns_.first, channel),
                    runs_ == 1 ? channels : 1);
    }
  }

  Rows resample() {
    const Span down = image_->rows.hull(rows_), across = image_->columns.hull(columns_);
    const Rows box = source_box(down, across);
    const Rows tile = tile_.rows(rows_.count(), tile_bytes());
    const Rows between =
        image_->is_height_first ? between_.rows(tile.count, box.bytes) : between_.rows(box.count, tile.bytes);
    if (image_->is_height_first) resample_height(box, down.first, between);
    resample_width(image_->is_height_first ? between : box, across.first, image_->is_height_first ? tile : between);
    if (!image_->is_height_first) resample_height(between, down.first, tile);
    return tile;
  }

  // In place, unless its rows are strided or too short for a vector.
  Rows source_box(Span down, Span across) {
    const Strides strides = image_->source_strides;
    const uint8_t* const corner = plane() + down.first * strides.row + across.first * strides.pixel;
    const int bytes = layout_.bytes_of(across).count();
    if (image_->has_dense_rows() && bytes >= kLineBytes)
      return {const_cast<uint8_t*>(corner), strides.row, down.count(), bytes};
    const Rows box = gathered_.rows(down.count(), bytes);
    const int64_t step = image_->has_dense_rows() ? 1 : strides.pixel;
    for (int y = 0; y < box.count; ++y) {
      for (int i = 0; i < bytes; ++i) box[y][i] = corner[y * strides.row + i * step];
    }
    return box;
  }

  void resample_height(const Rows from, int top, const Rows to) const {
    cpu::vectorized([&] {
      for (int y = 0; y < to.count; ++y) {
        const Span window = row_taps_.window(rows_.first + y);
        const int* const weights = row_taps_.weights(rows_.first + y);
        const uint8_t* const first = from[window.first - top];
        from.for_each_step(kLineBytes,
                           [=](int at) { blend_lines(first + at, from.pitch, weights, window.count(), to[y] + at); });
      }
    });
  }

  void resample_width(const Rows from, int left, const Rows to) {
    const Rows lines = lines_.rows(from.bytes, kLineBytes), sums = sums_.rows(to.bytes, kLineBytes);
    const RowLayout layout = layout_;
    cpu::vectorized([&] {
      for (int top = 0; top < from.count; top += kLineBytes) {
        const int count = std::min(kLineBytes, from.count - top);
        for (int y = 0; y < count; y += kBlockSide) {
          from.for_each_step(kBlockSide, [=](int at) {
            transpose_bytes(from[top + y] + at, from.pitch, count - y, lines[at] + y, kLineBytes);
          });
        }
        for (int x = columns_.first; x < columns_.end; ++x) {
          const Span window = column_taps_.window(x);
          for (int channel = 0; channel < layout.channels; ++channel) {
            blend_lines(lines[(window.first - left) * layout.pixel_bytes + channel], layout.pixel_bytes * kLineBytes,
                        column_taps_.weights(x), window.count(), sums[place(x, channel)]);
          }
        }
        for (int y = 0; y < count; y += kBlockSide) {
          for (int at = 0; at < to.bytes; at += kBlockSide)
            transpose_bytes(sums[at] + y, kLineBytes, kBlockSide, to[top + y] + at, to.pitch);
        }
      }
    });
  }

  template <class Word>
  void store(const Rows tile) const {
    const Strides strides = image_->target_strides;
    const int columns = columns_.count(), channels = layout_.channels, step = runs_ > 1 ? 1 : channels;
    Word* const corner = static_cast<Word*>(image_->target) + first_channel_ * strides.channel +
                         rows_.first * strides.row + columns_.first * strides.pixel;
    for (int y = 0; y < tile.count; ++y) {
      if (sizeof(Word) == 1 && strides.pixel == step) {
        const int length = tile.bytes / runs_;
        for (int run = 0; run < runs_; ++run)
          std::memcpy(corner + y * strides.row + run * strides.channel, tile[y] + run * length, length);
        continue;
      }
      for (int channel = 0; channel < channels; ++channel) {
        const Word* const table =
            static_cast<const Word*>(levels_.table) + int64_t{first_channel_ + channel} * levels_.channel_stride;
        const uint8_t* const from = tile[y] + place(columns_.first, channel);
        Word* const to = corner + y * strides.row + channel * strides.channel;
#pragma GCC unroll 4
        for (int64_t x = 0; x < columns; ++x)
          to[x * strides.pixel] = sizeof(Word) == 1 ? from[x * step] : table[from[x * step]];
      }
    }
  }

  const Levels levels_;
  Taps row_taps_, column_taps_;
  Buffer gathered_, between_, tile_, lines_, sums_;

  // The tile at hand.
  const Image* image_;
  RowLayout layout_;
  Span rows_, columns_;
  int first_channel_;
  int runs_;  // in each of its rows: one for each channel if the target keeps them apart, or else 1
};

}  // namespace

void run_cpu(const Problem& problem) {
  std::vector<int64_t> first_tiles{0};
  int64_t elements = 0;
  for (const Image& image : problem.images) {
    first_tiles.push_back(first_tiles.back() + Tiling(image).count);
    elements += int64_t{image.channels} * image.rows.size * image.columns.size;
  }
  KernelLog::record("resize_images_cpu", kLineBytes);
  const int64_t tiles = first_tiles.back();
  cpu::parallel_for(tiles, cpu::grain_for(elements / tiles), [&](int64_t begin, int64_t end) {
    Worker worker(problem.levels);
    for (int64_t tile = begin; tile < end; ++tile) {
      const size_t index = std::upper_bound(first_tiles.begin(), first_tiles.end(), tile) - first_tiles.begin() - 1;
      worker.make_tile(problem.images[index], Tiling(problem.images[index]), tile - first_tiles[index]);
    }
  });
}

}  // namespace indexops::images
