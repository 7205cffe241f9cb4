// The summing modes on the CPU, in the steps of the CUDA tile kernel: load lines, resample their width and, if rows
// grow, combine rows. Pixels too narrow to fill a vector are transposed, so that a vector spans eight lines.
#include <vector>

#include "kernels/resize/cpu/nearest_cpu.h"
#include "kernels/resize/cpu/planes_cpu.h"
#include "kernels/resize/cpu/row_ops.h"
#include "kernels/resize/cpu/sparse_cpu.h"

namespace indexops::resize {
namespace {

constexpr int kRowSums = 8192;  // per line of a tile, so that the lines in use stay in the L2 cache
constexpr int kMinTileColumns = 8, kMaxTileLines = 64, kMaxTileRows = 256;
constexpr int kMinRowsPerHalo = 4;      // loaded per window height, so that little is loaded twice
constexpr int kMinTransposedLanes = 4;  // with fewer filled, transposing costs more than it saves
constexpr int kTileSums = 128 * 1024;   // more would leave a small call too few tiles for its threads
constexpr int kPrefetchBytes = 2048;
constexpr int kMaxFloatSumTaps = 1024;  // longer float sums drift

template <class Real, class Sum>
class TileResampler {
 public:
  explicit TileResampler(const Problem& problem)
      : problem_(problem),
        depth_(HostTable<Real>::of(problem.axes[kDepth])),
        height_(HostTable<Real>::of(problem.axes[kHeight])),
        width_(HostTable<Real>::of(problem.axes[kWidth])) {
    const AxisMap &height = problem.axes[kHeight], &width = problem.axes[kWidth];
    const bool channels_inside = problem.has_channels_inside(problem.shrinks() ? problem.source : problem.target);
    channels_ = channels_inside ? problem.channels : 1;
    planes_ = Divisor<int64_t>(problem.channels / channels_);
    slices_ = Divisor<int64_t>(problem.axes[kDepth].target_size());
    slabs_ = problem.batch * planes_.value() * slices_.value();
    rows_grow_ = height.sources_per_target() < 1;
    averages_ = problem.axes[kDepth].averages() || height.averages() || width.averages();

    const double widest = channels_ * std::max(width.sources_per_target(), 1.0);
    tile_columns_ = even_part(width.target_size(), std::max<int64_t>(kMinTileColumns, kRowSums / widest));
    loaded_pitch_ = round_up(width.span(tile_columns_) * channels_, kVectorLanes) + kVectorLanes;
    resampled_pitch_ = round_up(tile_columns_ * channels_, kVectorLanes) + kVectorLanes;
    const int64_t lines =
        std::clamp<int64_t>(kTileSums / resampled_pitch_, kVectorLanes, kMaxTileLines) / kVectorLanes * kVectorLanes;
    // When rows grow, neighbouring tiles both load the rows that their windows share.
    const int64_t loaded = rows_grow_ ? std::max<int64_t>(lines, kMinRowsPerHalo * height.usual_taps()) : lines;
    const double rows = rows_grow_ ? (loaded - height.max_taps()) / height.sources_per_target() + 1 : loaded;
    tile_rows_ = std::clamp<double>(rows, 1, std::min(height.target_size(), kMaxTileRows));
    slab_lines_ = rows_grow_ ? height.span(tile_rows_) : tile_rows_;
    tile_slabs_ = std::clamp<int64_t>(lines / slab_lines_, 1, slabs_);
    column_tiles_ = ceil_div(width.target_size(), tile_columns_);
    row_tiles_ = ceil_div(height.target_size(), tile_rows_);
    const int group = transposes() ? kVectorLanes : 1;
    for (kept_lines_ = group; rows_grow_ && kept_lines_ < height.max_taps() - 1 + group;) kept_lines_ *= 2;
  }

  void run() const {
    const int64_t tiles = ceil_div(slabs_, tile_slabs_) * row_tiles_ * column_tiles_;
    const int64_t taps = rows_grow_ ? 1 : problem_.axes[kHeight].usual_taps();
    const int64_t work = tile_slabs_ * tile_rows_ * std::max(loaded_pitch_ * taps, resampled_pitch_);
    KernelLog::record("resize_blend_cpu", kVectorLanes * problem_.source.element_bytes, sizeof(Sum));
    cpu::parallel_for(tiles, cpu::grain_for(work), [&](int64_t begin, int64_t end) {
      Buffers buffers(*this);
      for (int64_t tile = begin; tile < end; ++tile) make_tile(tile, buffers);
    });
  }

 private:
  struct Buffers {
    std::vector<Sum> memory;
    Sum *loaded, *loaded_transposed, *resampled_transposed, *combined, *divisors, *resampled;

    explicit Buffers(const TileResampler& resampler) {
      const int64_t group = resampler.transposes() ? kVectorLanes : 1;
      const int64_t loaded_sums = group * resampler.loaded_pitch_, pitch = resampler.resampled_pitch_;
      memory.resize(2 * loaded_sums + (group + 2 + resampler.kept_lines_) * pitch);
      KernelLog::record_workspace(memory.size() * sizeof(Sum));
      loaded = memory.data();
      loaded_transposed = loaded + loaded_sums;
      resampled_transposed = loaded_transposed + loaded_sums;
      combined = resampled_transposed + group * pitch;
      divisors = combined + pitch;
      resampled = divisors + pitch;
    }
  };

  bool transposes() const {
    return channels_ < kVectorLanes && tile_slabs_ * slab_lines_ * channels_ >= kMinTransposedLanes;
  }

  // Whether a loaded line would only be a copy, whose padding is not needed.
  bool reads_source_in_place() const {
    const Operand& source = problem_.source;
    return source.element_bytes == sizeof(Sum) && channels_ >= kVectorLanes && source.channel_stride == 1 &&
           source.strides[kWidth] == channels_ && problem_.axes[kDepth].is_identity() &&
           (rows_grow_ || problem_.axes[kHeight].is_identity());
  }

  int slice_of(int64_t slab) const { return slices_.remainder(slab); }

  int64_t offset_of(const Operand& operand, int64_t slab, int z, int y, int x) const {
    const auto [plane, image] = unravel(slices_.divide(slab), planes_);
    return operand.offset(image, plane, z, y, x);
  }

  void make_tile(int64_t index, const Buffers& buffers) const {
    const auto cut = [](int64_t tile, int size, int total) {
      const int first = tile * size;
      return Window{first, std::min(size, total - first)};
    };
    const Window columns = cut(index % column_tiles_, tile_columns_, problem_.axes[kWidth].target_size());
    const Window rows = cut(index / column_tiles_ % row_tiles_, tile_rows_, problem_.axes[kHeight].target_size());
    const int64_t first_slab = index / column_tiles_ / row_tiles_ * tile_slabs_;
    const int slabs = std::min(tile_slabs_, slabs_ - first_slab);
    const Window source_columns = width_->covered_by(columns.first, columns.count);
    const Window loaded_rows = rows_grow_ ? height_->covered_by(rows.first, rows.count) : rows;

    for (int column = 0; averages_ && column < columns.count; ++column)
      std::fill_n(buffers.divisors + column * channels_, channels_, width_->divisor(columns.first + column));
    // A growing height never averages, so a resampled line is a complete sum.
    const auto average = [&](Sum* sums, int64_t slab, int row) {
      const Sum line_divisor = Sum(depth_->divisor(slice_of(slab))) * (rows_grow_ ? 1 : height_->divisor(row));
      cpu::vectorized([&, count = columns.count * channels_, divisors = buffers.divisors] {
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) sums[i] /= line_divisor * divisors[i];
      });
    };

    const auto kept_line = [&](int line) { return buffers.resampled + (line & (kept_lines_ - 1)) * resampled_pitch_; };
    // Makes each target row as soon as its lines are there, so that a ring of a few is enough.
    auto combine_rows_within = [&, slab = 0, row = rows.first](int lines) mutable {
      for (; slab < slabs; ++slab, row = rows.first) {
        for (; row < rows.end(); ++row) {
          const Window taps = height_->window(row);
          const int line = slab * loaded_rows.count + taps.first - loaded_rows.first;
          if (line + taps.count > lines) return;
          const RowShape shape(1, columns.count * channels_, 0, 1);
          Sum* const in_target = row_of_sums(first_slab + slab, row, columns);
          Sum* const sums = in_target ? in_target : buffers.combined;
          if (taps.count == 0) std::fill_n(sums, shape.channels, Sum(0));
          cpu::vectorized([&] {
            for (int tap = 0; tap < taps.count; tap += 2) {
              const Sum* pair = kept_line(line + tap);
              add_rows(sums, tap == 0, pair, kept_line(line + tap + 1) - pair, shape, height_->weights(row) + tap,
                       std::min(2, taps.count - tap), Sum(1));
            }
          });
          if (!in_target) store(sums, first_slab + slab, row, columns);
        }
      }
    };

    const int lines = slabs * loaded_rows.count, group = transposes() ? kVectorLanes : 1;
    for (int first = 0; first < lines; first += group) {
      const auto for_each_line = [&](auto visit) {
        int slab = first / loaded_rows.count, row = first % loaded_rows.count;
        for (int i = 0; i < std::min(group, lines - first); ++i) {
          visit(i, first_slab + slab, loaded_rows.first + row);
          if (++row < loaded_rows.count) continue;
          row = 0;
          ++slab;
        }
      };
      const Sum* loaded = buffers.loaded;
      for_each_line([&](int i, int64_t slab, int row) {
        if (reads_source_in_place()) {
          loaded = static_cast<const Sum*>(problem_.source.data) +
                   offset_of(problem_.source, slab, slice_of(slab), row, source_columns.first);
        } else {
          load(buffers.loaded + i * loaded_pitch_, buffers.loaded_transposed, slab, row, source_columns);
        }
      });
      Sum* resampled = kept_line(first);
      if (!rows_grow_ && channels_ >= kVectorLanes) {  // narrower pixels would spill over the row's end
        Sum* const in_target = row_of_sums(first_slab + first / rows.count, rows.first + first % rows.count, columns);
        if (in_target) {
          resample(buffers, loaded, in_target, source_columns.count, columns);
          if (averages_) for_each_line([&](int, int64_t slab, int row) { average(in_target, slab, row); });
          continue;
        }
      }
      resample(buffers, loaded, resampled, source_columns.count, columns);
      if (averages_)
        for_each_line([&](int i, int64_t slab, int row) { average(resampled + i * resampled_pitch_, slab, row); });
      if (rows_grow_) {
        combine_rows_within(first + group);
        continue;
      }
      for_each_line([&](int i, int64_t slab, int row) { store(resampled + i * resampled_pitch_, slab, row, columns); });
    }
    if (rows_grow_) combine_rows_within(lines);  // for a tile without any source
  }

  // Sums the depth taps of one line, and its height taps unless rows grow. `spare` has room for a line.
  void load(Sum* sums, Sum* spare, int64_t slab, int row, Window columns) const {
    static constexpr Real kWholeRow[] = {1, 0};
    const Operand& source = problem_.source;
    const int slice = slice_of(slab);
    const Window slices = depth_->window(slice), rows = rows_grow_ ? Window{row, 1} : height_->window(row);
    if (slices.count == 0 || rows.count == 0) {
      std::fill_n(sums, columns.count * channels_, Sum(0));
      return;
    }
    const RowShape shape(columns.count, channels_, source.strides[kWidth], source.channel_stride);
    const int64_t offset = offset_of(source, slab, slices.first, rows.first, columns.first);
    const Real* weights = rows_grow_ ? kWholeRow : height_->weights(row);
    // Short rows that are read side by side do not look like a stream to the processor.
    if (const int64_t row_bytes = source.strides[kHeight] * source.element_bytes; row_bytes <= kPrefetchBytes) {
      const uintptr_t ahead = address_of(source.data) + offset * source.element_bytes + 2 * kPrefetchBytes;
      for (int64_t byte = 0; byte < std::min(rows.count, 4) * row_bytes; byte += cpu::kCacheLineBytes)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + byte));
    }
    // The products of depth and height weights would not add up to exactly 1, which only gradients may ignore.
    const AxisMap& depth = problem_.axes[kDepth];
    const bool by_slice = slices.count > 1 && rows.count > 1 && !depth.transposed && depth.rule.filter != Filter::kArea;
    with_type(source, [&](const auto* data) {
      for (int tap = 0; tap < slices.count; ++tap) {
        const Sum slice_weight = depth_->weights(slice)[tap];
        add_rows(by_slice ? spare : sums, by_slice || tap == 0, data + offset + tap * source.strides[kDepth],
                 source.strides[kHeight], shape, weights, rows.count, by_slice ? Sum(1) : slice_weight);
        if (by_slice)
          add_rows(sums, tap == 0, spare, 0, RowShape(1, columns.count * channels_, 0, 1), kWholeRow, 1, slice_weight);
      }
    });
  }

  void resample(const Buffers& buffers, const Sum* loaded, Sum* resampled, int source_columns, Window columns) const {
    cpu::vectorized([&] {
      if (!transposes()) return resample_pixels(loaded, resampled, channels_, *width_, columns);
      for (int64_t i = 0; i < source_columns * channels_; i += kVectorLanes) {
        transpose_block(loaded + i, loaded_pitch_, buffers.loaded_transposed + i * kVectorLanes, kVectorLanes);
      }
      if (channels_ == 1) {  // a constant pixel size removes the innermost loop
        resample_pixels(buffers.loaded_transposed, buffers.resampled_transposed, kVectorLanes, *width_, columns);
      } else {
        resample_pixels(buffers.loaded_transposed, buffers.resampled_transposed, channels_ * kVectorLanes, *width_,
                        columns);
      }
      for (int64_t i = 0; i < columns.count * channels_; i += kVectorLanes) {
        transpose_block(buffers.resampled_transposed + i * kVectorLanes, kVectorLanes, resampled + i, resampled_pitch_);
      }
    });
  }

  // The target's row itself, if sums can be written straight into it.
  Sum* row_of_sums(int64_t slab, int row, Window columns) const {
    const Operand& target = problem_.target;
    const bool is_dense = target.strides[kWidth] == channels_ && (channels_ == 1 || target.channel_stride == 1);
    if (target.element_bytes != sizeof(Sum) || !is_dense) return nullptr;
    return static_cast<Sum*>(target.data) + offset_of(target, slab, slice_of(slab), row, columns.first);
  }

  void store(const Sum* sums, int64_t slab, int row, Window columns) const {
    const Operand& target = problem_.target;
    const RowShape shape(columns.count, channels_, target.strides[kWidth], target.channel_stride);
    const int64_t offset = offset_of(target, slab, slice_of(slab), row, columns.first);
    with_type(target, [&](auto* data) {
      using T = std::remove_pointer_t<decltype(data)>;
      if constexpr (std::is_same_v<T, c10::Half> && std::is_same_v<Sum, float>) {
        if (shape.is_flat()) return cpu::convert(sums, data + offset, shape.channels);
      }
      shape.for_each([sums, start = data + offset](int64_t i, int64_t at) { start[at] = cpu::narrow<T>(sums[i]); });
    });
  }

  template <class Visitor>
  static void with_type(const Operand& operand, Visitor visit) {
    cpu::with_storage_for<Real>(operand.type, [&](auto sample) {
      cpu::vectorized([&] { visit(static_cast<decltype(sample)*>(operand.data)); });
    });
  }

  const Problem& problem_;
  std::shared_ptr<const HostTable<Real>> depth_, height_, width_;
  bool rows_grow_, averages_;
  Divisor<int64_t> planes_, slices_;
  int64_t channels_, slabs_, tile_slabs_, loaded_pitch_, resampled_pitch_;
  int tile_rows_, tile_columns_, slab_lines_, kept_lines_, row_tiles_, column_tiles_;
};

}  // namespace

void run_cpu(const Problem& given) {
  const Problem problem = given.with_absent_axes_first();
  if (problem.copies_samples) return nearest_cpu(problem);
  const int64_t line_taps = int64_t{problem.axes[kDepth].max_taps()} * problem.axes[kHeight].max_taps();
  const bool is_unbalanced = std::any_of(problem.axes, problem.axes + kAxes, [](const AxisMap& map) {
    return map.rule.widens_with_step() && !map.transposed && map.max_taps() > kMaxBalancedTaps;
  });
  if (problem.is_double()) {
    TileResampler<double, double>(problem).run();
  } else if (is_unbalanced || std::max<int64_t>(line_taps, problem.axes[kWidth].max_taps()) > kMaxFloatSumTaps) {
    TileResampler<float, double>(problem).run();
  } else if (is_sparse(problem)) {
    scatter_sparse_cpu(problem);
  } else if (has_small_planes(problem)) {
    resample_planes_cpu(problem);
  } else {
    TileResampler<float, float>(problem).run();
  }
}

}  // namespace indexops::resize
