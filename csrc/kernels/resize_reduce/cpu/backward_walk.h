// The backward walk on the CPU. A task makes a band of source rows, class by class.
#pragma once

#include "kernels/resize_reduce/cpu/host_scores.h"

namespace indexops::resize_reduce {

constexpr int kBandRows = 16;  // the cell above a band is computed twice

// What a reducer saved of some pixels, field by field so that loops over pixels vectorise, and their upstream
// gradients.
template <class Real, class Slopes>
class SavedPixels {
 public:
  explicit SavedPixels(const Slopes& slopes) : slopes_(slopes) {}

  void clear() { size_ = 0; }

  void append(int64_t first_pixel, int64_t count, Real weight) {
    Real* to[kFields + 1];
    for (int field = 0; field <= kFields; ++field) {
      if (fields_[field].size() < size_ + count) fields_[field].resize(size_ + count);
      to[field] = fields_[field].data() + size_;
    }
    size_ += count;
    cpu::vectorized([&] {
      const Real* const saved = reinterpret_cast<const Real*>(slopes_.saved + first_pixel);
      INDEXOPS_LANES
      for (int64_t i = 0; i < count; ++i) {
        INDEXOPS_UNROLL
        for (int field = 0; field < kFields; ++field) to[field][i] = saved[i * kFields + field];
      }
      const Real uniform = slopes_.upstream(0);
      for (int64_t i = 0; i < count; ++i)
        to[kFields][i] = (Slopes::kUniformUpstream ? uniform : slopes_.upstream(first_pixel + i)) * weight;
    });
  }

  // Calls visit(i, gradient) for `count` of these pixels from `first` on, given score_of(i) of one class.
  template <class ScoreOf, class Visitor>
  void for_each_gradient(int label, int64_t first, int count, ScoreOf score_of, Visitor visit) const {
    for_each_gradient(label, first, count, score_of, visit, std::make_index_sequence<kFields>());
  }

 private:
  using Saved = typename Slopes::Saved;
  static constexpr int kFields = sizeof(Saved) / sizeof(Real);

  template <class ScoreOf, class Visitor, size_t... Field>
  void for_each_gradient(int label, int64_t first, int count, ScoreOf score_of, Visitor visit,
                         std::index_sequence<Field...>) const {
    const auto group = slopes_.template group<1>(label);
    const Real* const fields[] = {fields_[Field].data() + first...};
    const Real* const upstream = fields_[kFields].data() + first;
    INDEXOPS_LANES
    for (int i = 0; i < count; ++i) {
      const Saved saved{fields[Field][i]...};
      const Real gradient = upstream[i] * Slopes::slope(group, 0, saved, score_of(i));
      visit(i, Slopes::counts(saved) ? gradient : 0);
    }
  }

  const Slopes& slopes_;
  std::vector<Real> fields_[kFields + 1];
  size_t size_ = 0;
};

template <class Real, class Slopes>
class GradientBand {
 public:
  GradientBand(const HostScores<Real>& scores, const Slopes& slopes, const Operand& result)
      : scores_(scores),
        result_(result),
        width_(scores.axes[kWidth].target_size()),
        pixels_(slopes),
        upper_(width_),
        lower_(width_),
        row_sums_((kBandRows + 2) * width_) {}

  void run(int64_t image, int slice, Window rows) {
    const int first_cell = std::max(0, rows.first - 1), first_row = scores_.cell(first_cell).first_row;
    const int64_t slice_pixels = (scores_.cell(rows.end() - 1).end_row - first_row) * width_;
    const Window slices = scores_.readers[kDepth]->window(slice);
    pixels_.clear();
    for (int tap = 0; tap < slices.count; ++tap)
      pixels_.append(scores_.pixel_at(image, slices.first + tap, first_row, 0), slice_pixels,
                     scores_.readers[kDepth]->weights(slice)[tap]);
    for (int label = 0; label < scores_.classes; ++label) {
      std::fill(row_sums_.begin(), row_sums_.end(), 0);
      for (int tap = 0; tap < slices.count; ++tap)
        add_slice(image, label, slices.first + tap, {first_cell, rows.end() - first_cell},
                  tap * slice_pixels - first_row * width_);
      for (int k = rows.first; k < rows.end(); ++k) store_row(sums_of(k - first_cell), image, label, slice, k);
    }
  }

 private:
  Real* sums_of(int row) { return row_sums_.data() + row * width_; }

  // `origin` is where row 0 of target slice z would be among the saved pixels.
  void add_slice(int64_t image, int label, int z, Window cells, int64_t origin) {
    const Window whole_row{0, static_cast<int>(width_)};
    for (int k = cells.first, in_lower = -1; k < cells.end(); ++k) {
      const Cell<Real> cell = scores_.cell(k);
      if (cell.first_row == cell.end_row) continue;
      std::swap(upper_, lower_);
      if (in_lower != k) scores_.sample(upper_.data(), image, label, z, k, whole_row);
      scores_.sample(lower_.data(), image, label, z, cell.lower, whole_row);
      in_lower = cell.lower;
      for (int row = cell.first_row; row < cell.end_row; ++row)
        add_row(label, origin + row * width_, scores_.weights(row), sums_of(k - cells.first));
    }
  }

  // In the last cell the lower row has no weight, and its sums are spare.
  void add_row(int label, int64_t first_pixel, Pack<Real, 2> weights, Real* upper_sums) const {
    with_row_scores(weights, upper_.data(), lower_.data(), [&](auto score_of) {
      cpu::vectorized_widely([&, lower_sums = upper_sums + width_] {
        pixels_.for_each_gradient(label, first_pixel, width_, score_of, [=](int x, Real gradient) {
          upper_sums[x] += weights.values[0] * gradient;
          lower_sums[x] += weights.values[1] * gradient;
        });
      });
    });
  }

  void store_row(const Real* sums, int64_t image, int label, int slice, int row) const {
    cpu::with_storage_for<Real>(result_.type, [&](auto type) {
      auto* start = static_cast<decltype(type)*>(result_.data) + result_.offset(image, label, slice, row, 0);
      for (int column = 0; column < scores_.axes[kWidth].source_size(); ++column) {
        const Window readers = scores_.readers[kWidth]->window(column);
        const Real* weights = scores_.readers[kWidth]->weights(column);
        Real total = 0;
        for (int tap = 0; tap < readers.count; ++tap) total += weights[tap] * sums[readers.first + tap];
        start[column * result_.strides[kWidth]] = cpu::narrow<decltype(type)>(total);
      }
    });
  }

  const HostScores<Real>& scores_;
  const Operand& result_;
  const int64_t width_;
  SavedPixels<Real, Slopes> pixels_;
  std::vector<Real> upper_, lower_, row_sums_;
};

template <class Real, class Slopes>
void walk_backward(const Scores& plain, const Slopes& slopes, const Operand& result) {
  const HostScores<Real> scores(plain);
  const int height = scores.axes[kHeight].source_size(), slices = scores.axes[kDepth].source_size();
  const int64_t bands = ceil_div(height, kBandRows), tasks = scores.batch * slices * bands;
  cpu::parallel_for(tasks, cpu::grain_for(scores.pixels() / tasks * scores.classes), [&](int64_t begin, int64_t end) {
    GradientBand<Real, Slopes> band(scores, slopes, result);
    for (int64_t task = begin; task < end; ++task) {
      const int first = task % bands * kBandRows;
      band.run(task / bands / slices, task / bands % slices, {first, std::min(kBandRows, height - first)});
    }
  });
}

}  // namespace indexops::resize_reduce
