// Cross entropy and argmax on the CPU, vectorised along a stretch of target columns.
#include <c10/util/bit_cast.h>

#include <vector>

#include "kernels/resize/taps/host_cache.h"
#include "kernels/resize_reduce/resize_reduce.h"

namespace indexops::resize_reduce {
namespace {

constexpr int kColumns = 128;  // two rows of every class stay in the L2 cache
constexpr int kBandRows = 16;

double power_of_two(double exponent) { return std::exp2(exponent); }

// For exponents up to about 0. Unlike std::exp2 it vectorises.
float power_of_two(float exponent) {
  constexpr float kIntegerShift = 0x1.8p23f;
  const float shifted = (exponent < -127 ? -127 : exponent) + kIntegerShift;
  const float t =
      ((exponent < -127 ? -127 : exponent) - (shifted - kIntegerShift)) * static_cast<float>(1 / kLog2E);
  const float series =
      1 + t * (1 + t * (1 / 2.f +
                        t * (1 / 6.f + t * (1 / 24.f + t * (1 / 120.f + t * (1 / 720.f + t / 5040.f))))));
  return series * c10::bit_cast<float>((c10::bit_cast<uint32_t>(shifted) + 127) << 23);
}

template <class Real>
struct HostScores : Scores {
  std::shared_ptr<const resize::HostTable<Real>> taps[kAxes], readers[kAxes];
  std::vector<LinearTaps<Real>> columns;

  explicit HostScores(const Scores& scores) : Scores(scores) {
    for (int axis = 0; axis < kAxes; ++axis) {
      taps[axis] = resize::HostTable<Real>::of(axes[axis]);
      readers[axis] = resize::HostTable<Real>::of({axes[axis].rule, true});
    }
    for (int x = 0; x < axes[kWidth].target_size(); ++x) columns.emplace_back(taps[kWidth]->table(), x);
  }

  Cell<Real> cell(int k) const { return {axes[kHeight], readers[kHeight]->table(), k}; }
  Pack<Real, 2> weights(int row) const { return row_weights(taps[kHeight]->table(), row); }

  // Source row y of one class, resampled at target slice z and the given columns.
  void sample(Real* row, int64_t image, int label, int z, int y, Window stretch) const {
    const LinearTaps<Real> slices(taps[kDepth]->table(), z);
    cpu::with_storage(data.type, [&](auto type) {
      const auto* start = static_cast<const decltype(type)*>(data.data) + image * data.batch_stride +
                          label * data.channel_stride + y * data.strides[kHeight];
      for (int i = 0; i < stretch.count; ++i) {
        const LinearTaps<Real>& x = columns[stretch.first + i];
        const auto in_slice = [&](int slice) {
          const auto* line = start + slice * data.strides[kDepth];
          return x.weights[0] * Real(kScoreScale) * Real(line[x.first * data.strides[kWidth]]) +
                 x.weights[1] * Real(kScoreScale) * Real(line[x.second * data.strides[kWidth]]);
        };
        row[i] = (slices.first == slices.second ? in_slice(slices.first)
                                                : slices.weights[0] * in_slice(slices.first) +
                                                      slices.weights[1] * in_slice(slices.second));
      }
    });
  }

  int64_t cell_count() const { return batch * axes[kDepth].target_size() * axes[kHeight].source_size(); }

  // Calls visit(cell index, first pixel, columns, scores) with scores[class * kColumns + column], for each
  // stretch of each row.
  template <class Visitor>
  void for_each_stretch(Visitor visit) const {
    const int height = axes[kHeight].source_size(), width = axes[kWidth].target_size();
    cpu::parallel_for(cell_count(), cpu::grain_for(pixels() / cell_count() * classes),
                      [&](int64_t begin, int64_t end) {
                        const size_t size = size_t{kColumns} * classes;
                        std::vector<Real> memory(3 * size);
                        Real *upper = memory.data(), *lower = upper + size, *blended = lower + size;
                        for (int x = 0; x < width; x += kColumns) {
                          const Window stretch{x, std::min(kColumns, width - x)};
                          for (int64_t index = begin, in_lower = -1; index < end; ++index) {
                            const int k = index % height, z = index / height % axes[kDepth].target_size();
                            const int64_t image = index / height / axes[kDepth].target_size();
                            const Cell<Real> rows = cell(k);
                            if (rows.first_row == rows.end_row) continue;
                            std::swap(upper, lower);
                            for (int label = 0; label < classes; ++label) {
                              if (in_lower != index)
                                sample(upper + label * kColumns, image, label, z, k, stretch);
                              sample(lower + label * kColumns, image, label, z, rows.lower, stretch);
                            }
                            in_lower = index + rows.lower - k;
                            for (int row = rows.first_row; row < rows.end_row; ++row) {
                              cpu::vectorized([&, weights = weights(row)] {
                                const Real a = weights.values[0], b = weights.values[1];
#pragma omp simd
                                for (size_t i = 0; i < size; ++i)
                                  blended[i] = mix_rows(a, upper[i], b, lower[i]);
                                visit(index, pixel_at(image, z, row, x), stretch.count, blended);
                              });
                            }
                          }
                        }
                      });
  }
};

template <class Real>
void argmax(const Scores& scores, int64_t* labels) {
  HostScores<Real>(scores).for_each_stretch([&](int64_t, int64_t pixel, int count, const Real* values) {
    Real best[kColumns];
    int found[kColumns] = {};
    std::copy_n(values, kColumns, best);
    for (int label = 1; label < scores.classes; ++label) {
#pragma omp simd
      for (int i = 0; i < kColumns; ++i) {
        const Real value = values[label * kColumns + i];
        const bool wins = beats(value, best[i]);
        best[i] = wins ? value : best[i];
        found[i] = wins ? label : found[i];
      }
    }
    std::copy_n(found, count, labels + pixel);
  });
}

template <class Real>
void loss(const Scores& plain, const Criterion& criterion, const LossOutputs& outputs) {
  const HostScores<Real> scores(plain);
  const Terms<Real> terms(criterion, scores.classes);
  std::vector<Pack<double, 2>> cell_totals(scores.cell_count());  // so that the order of summation is fixed
  scores.for_each_stretch([&](int64_t cell, int64_t first_pixel, int count, const Real* values) {
    Real largest[kColumns], sums[kColumns] = {}, weighted[kColumns] = {};
    std::fill_n(largest, kColumns, std::numeric_limits<Real>::lowest());
    for (int label = 0; label < scores.classes; ++label) {
#pragma omp simd
      for (int i = 0; i < kColumns; ++i)
        largest[i] = values[label * kColumns + i] > largest[i] ? values[label * kColumns + i] : largest[i];
    }
    for (int label = 0; label < scores.classes; ++label) {
      const Real weight = terms.weight(label), *row = values + label * kColumns;
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        sums[i] += power_of_two((row[i] - largest[i]) * Real(kBitsPerUnit));
        weighted[i] += weight * row[i];
      }
    }
    for (int i = 0; i < count; ++i) {
      const int64_t pixel = first_pixel + i, label = criterion.labels[pixel];
      const bool counts = label != criterion.ignore_index;
      const SoftmaxStats<Real> note = terms.note(counts ? label : -1, largest[i], std::log2(sums[i]));
      const Real value = counts ? terms.loss(note, values[label * kColumns + i], weighted[i]) : 0;
      cell_totals[cell].values[0] += value;
      cell_totals[cell].values[1] += counts ? terms.weight(label) : 0;
      static_cast<SoftmaxStats<Real>*>(outputs.notes)[pixel] = note;
      if (outputs.reduction == Reduction::kNone) static_cast<Real*>(outputs.loss)[pixel] = value;
    }
  });
  double losses = 0, weights = 0;
  for (const auto& pair : cell_totals) losses += pair.values[0], weights += pair.values[1];
  outputs.finish<Real>(losses, weights);
}

// The gradient of a band of source rows, for every class.
template <class Real>
class GradientBand {
 public:
  GradientBand(const HostScores<Real>& scores, const Criterion& criterion, const LossGradient& gradient)
      : scores_(scores),

        gradient_(gradient),
        terms_(criterion, scores.classes),
        width_(scores.axes[kWidth].target_size()),
        upper_(width_),
        lower_(width_),
        row_sums_((kBandRows + 2) * int64_t{width_}) {}

  void run(int64_t image, int slice, Window rows) {
    const int first_cell = std::max(0, rows.first - 1);
    first_row_ = scores_.cell(first_cell).first_row;
    const Window slices = scores_.readers[kDepth]->window(slice);
    describe_pixels(image, slice, scores_.cell(rows.end() - 1).end_row);
    for (int label = 0; label < scores_.classes; ++label) {
      std::fill(row_sums_.begin(), row_sums_.end(), 0);
      for (int tap = 0; tap < slices.count; ++tap) {
        for (int k = first_cell, in_lower = -1; k < rows.end(); ++k) {
          const Cell<Real> cell = scores_.cell(k);
          if (cell.first_row == cell.end_row) continue;
          std::swap(upper_, lower_);
          if (in_lower != k) scores_.sample(upper_.data(), image, label, slices.first + tap, k, {0, width_});
          scores_.sample(lower_.data(), image, label, slices.first + tap, in_lower = cell.lower, {0, width_});
          for (int row = cell.first_row; row < cell.end_row; ++row) {
            add_row(label, (tap * band_rows_ + row - first_row_) * width_, scores_.weights(row),
                    sums_of(k - first_cell), sums_of(cell.lower - first_cell));
          }
        }
      }
      for (int k = rows.first; k < rows.end(); ++k)
        store_row(sums_of(k - first_cell), image, label, slice, k);
    }
  }

 private:
  Real* sums_of(int64_t row) { return row_sums_.data() + row * width_; }

  // What does not depend on the class. An ignored pixel gets an upstream gradient of zero.
  void describe_pixels(int64_t image, int slice, int end_row) {
    const Window slices = scores_.readers[kDepth]->window(slice);
    band_rows_ = end_row - first_row_;
    labels_.clear(), largest_.clear(), log_sums_.clear(), hits_.clear(), upstream_.clear();
    for (int tap = 0; tap < slices.count; ++tap) {
      const int64_t first = scores_.pixel_at(image, slices.first + tap, first_row_, 0);
      for (int64_t pixel = first; pixel < first + band_rows_ * width_; ++pixel) {
        const SoftmaxStats<Real> note = static_cast<const SoftmaxStats<Real>*>(gradient_.notes)[pixel];
        const bool counts = note.label >= 0;
        const Real upstream =
            static_cast<const Real*>(gradient_.upstream)[gradient_.upstream_per_pixel ? pixel : 0] /
            *static_cast<const Real*>(gradient_.divisor);
        labels_.push_back(note.label);
        largest_.push_back(note.largest);
        log_sums_.push_back(note.log_sum);
        hits_.push_back(note.hit);
        upstream_.push_back(counts ? upstream * scores_.readers[kDepth]->weights(slice)[tap] : 0);
      }
    }
  }

  void add_row(int label, int64_t described, Pack<Real, 2> weights, Real* upper_sums, Real* lower_sums) {
    const Real *log_sums = log_sums_.data() + described, *upper = upper_.data(), *lower = lower_.data();
    const Real *hits = hits_.data() + described, *upstream = upstream_.data() + described;
    const Real *labels = labels_.data() + described, *largest = largest_.data() + described;
    const Real a = weights.values[0], b = weights.values[1];
    const Real spread_total = terms_.spread_total, spread = terms_.spread * terms_.weight(label);
    cpu::vectorized([=, width = width_] {
#pragma omp simd
      for (int x = 0; x < width; ++x) {
        const Real probability = power_of_two(
                       (mix_rows(a, upper[x], b, lower[x]) - largest[x]) * Real(kBitsPerUnit) - log_sums[x]),
                   hit = hits[x];
        const Real slope =
            upstream[x] * ((hit + spread_total) * probability - (labels[x] == label ? hit : 0) - spread);
        const Real counted = labels[x] < 0 ? 0 : slope;
        upper_sums[x] += a * counted;
        lower_sums[x] += b * counted;
      }
    });
  }

  void store_row(const Real* sums, int64_t image, int label, int slice, int row) const {
    const Operand& result = gradient_.result;
    cpu::with_storage(result.type, [&](auto type) {
      auto* start = static_cast<decltype(type)*>(result.data) + image * result.batch_stride +
                    label * result.channel_stride + slice * result.strides[kDepth] +
                    row * result.strides[kHeight];
      for (int column = 0; column < scores_.axes[kWidth].source_size(); ++column) {
        const Window readers = scores_.readers[kWidth]->window(column);
        const Real* weights = scores_.readers[kWidth]->weights(column);
        Real total = 0;
        for (int tap = 0; tap < readers.count; ++tap) total += weights[tap] * sums[readers.first + tap];
        start[column * result.strides[kWidth]] = cpu::narrow<decltype(type)>(total);
      }
    });
  }

  const HostScores<Real>& scores_;

  const LossGradient& gradient_;
  const Terms<Real> terms_;
  const int width_;
  int64_t first_row_, band_rows_;
  std::vector<Real> upper_, lower_, row_sums_, labels_, largest_, log_sums_, hits_, upstream_;
};

template <class Real>
void gradient(const Scores& plain, const Criterion& criterion, const LossGradient& gradient) {
  const HostScores<Real> scores(plain);
  const int height = scores.axes[kHeight].source_size(), slices = scores.axes[kDepth].source_size();
  const int64_t bands = ceil_div(height, kBandRows), tasks = scores.batch * slices * bands;
  cpu::parallel_for(tasks, cpu::grain_for(scores.pixels() / tasks * scores.classes),
                    [&](int64_t begin, int64_t end) {
                      GradientBand<Real> band(scores, criterion, gradient);
                      for (int64_t task = begin; task < end; ++task) {
                        const int first = task % bands * kBandRows;
                        band.run(task / bands / slices, task / bands % slices,
                                 {first, std::min(kBandRows, height - first)});
                      }
                    });
}

void log_kernel(const char* name, const Scores& scores) {
  KernelLog::record(name, scores.data.element_bytes, scores.is_double() ? 8 : 4);
}

}  // namespace

void argmax_cpu(const Scores& scores, int64_t* labels) {
  log_kernel("resize_argmax_cpu", scores);
  scores.is_double() ? argmax<double>(scores, labels) : argmax<float>(scores, labels);
}

int64_t loss_cpu(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs) {
  for (int64_t pixel = 0, pixels = scores.pixels(); pixel < pixels; ++pixel) {
    if (!criterion.is_valid(criterion.labels[pixel], scores.classes)) return pixel;
  }
  log_kernel("resize_loss_cpu", scores);
  scores.is_double() ? loss<double>(scores, criterion, outputs) : loss<float>(scores, criterion, outputs);
  return -1;
}

void gradient_cpu(const Scores& scores, const Criterion& criterion, const LossGradient& arguments) {
  log_kernel("resize_loss_gradient_cpu", scores);
  scores.is_double() ? gradient<double>(scores, criterion, arguments)
                     : gradient<float>(scores, criterion, arguments);
}

}  // namespace indexops::resize_reduce
