// The CPU takes the samples in order, and the channels of each tap as one vector.
#include "kernels/common/cpu.h"
#include "kernels/sample/taps.h"

namespace indexops::sample {
namespace {

// One thread sums the gradient of so many channels of an image, which makes it repeatable.
constexpr int kMaxGradientChannels = 32;

template <class Real, bool IsCubic>
class Sampler {
 public:
  explicit Sampler(const Problem& problem)
      : p_(problem), geometry_(problem.geometry), images_(problem.batch * problem.heads) {}

  void forward() const {
    for_each_row([&](int64_t image, int row) {
      Real* const sums = at(p_.result, image, row);
      const Real* const source = at(p_.source, image, 0);
      std::fill_n(sums, p_.channels, 0);
      for_each_sample(image, row, [&](int, const Level& level, const Place<Real>& place) {
        for_each_tap(level, place,
                     [&](int pixel, Real weight) { add(sums, source + p_.source.of_row(pixel), weight, p_.channels); });
      });
    });
  }

  void grid_gradient() const {
    for_each_row([&](int64_t image, int row) {
      const Real *const upstream = at(p_.result, image, row), *const source = at(p_.source, image, 0);
      for_each_sample(image, row, [&](int sample, const Level& level, const Place<Real>& place) {
        Real by_fraction[kAxes] = {};
        for (int quad = 0; quad < geometry_.quads; ++quad) {
          const QuadTaps<Real, IsCubic> taps(geometry_, level, place, quad);
          Real products[kQuadTaps] = {};
          for (int tap = 0; tap < kQuadTaps; ++tap) {
            if (taps.pixels[tap] >= 0) products[tap] = dot(upstream, source + p_.source.of_row(taps.pixels[tap]));
          }
          taps.add_gradient(products, by_fraction);
        }
        for (int axis = 0; p_.grid_gradient.data && axis < geometry_.rank; ++axis)
          at(p_.grid_gradient, image, row, sample)[axis] = place.gradient(axis, by_fraction[axis]);
        if (p_.weight_gradient.data) *at(p_.weight_gradient, image, row, sample) = place.gradient(2, by_fraction[2]);
      });
    });
  }

  void source_gradient() const {
    const int parts = ceil_div(p_.channels, kMaxGradientChannels);
    const int64_t pixel_stride = p_.source_gradient.row_stride;
    in_parallel(images_ * parts, int64_t{p_.image_samples() + geometry_.pixels} * kMaxGradientChannels,
                [&](int64_t item) {
                  const int64_t image = item / parts;
                  const int first = item % parts * kMaxGradientChannels,
                            channels = std::min(kMaxGradientChannels, p_.channels - first);
                  Real* const sums = at(p_.source_gradient, image, 0) + first;
                  for (int pixel = 0; pixel < geometry_.pixels; ++pixel)
                    std::fill_n(sums + pixel * pixel_stride, channels, 0);
                  for (int row = 0; row < p_.rows; ++row) {
                    const Real* const upstream = at(p_.result, image, row) + first;
                    for_each_sample(image, row, [&](int, const Level& level, const Place<Real>& place) {
                      if (!place.is_finite) return;
                      for_each_tap(level, place, [&](int pixel, Real weight) {
                        add(sums + pixel * pixel_stride, upstream, weight, channels);
                      });
                    });
                  }
                });
  }

 private:
  Real* at(const Matrix& matrix, int64_t image, int row, int column = 0) const {
    const auto [head, entry] = unravel(image, heads_);
    return static_cast<Real*>(matrix.data) + matrix.offset(entry, head, row, column);
  }

  template <class Visitor>
  static void in_parallel(int64_t count, int64_t work, Visitor visit) {
    cpu::parallel_for(count, cpu::grain_for(work), [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] {
        for (int64_t item = begin; item < end; ++item) visit(item);
      });
    });
  }

  template <class Visitor>
  void for_each_row(Visitor visit) const {
    constexpr int kPlacingWork = 16;
    const Divisor<int64_t> rows(p_.rows);
    const int64_t work = int64_t{geometry_.row_samples()} * geometry_.quads * (p_.channels + kPlacingWork);
    in_parallel(images_ * p_.rows, work, [&](int64_t item) {
      const auto [row, image] = unravel(item, rows);
      visit(image, row);
    });
  }

  template <class Visitor>
  void for_each_sample(int64_t image, int row, Visitor visit) const {
    const Real *const grid = at(p_.grid, image, row), *const weights =
                                                          p_.weights.data ? at(p_.weights, image, row) : nullptr;
    for (int level = 0, sample = 0; level < geometry_.level_count; ++level) {
      for (int point = 0; point < geometry_.level_points; ++point, ++sample) {
        Real coordinates[kAxes] = {0, 0, weights ? weights[p_.weights.of_column(sample)] : 1};
        for (int axis = 0; axis < geometry_.rank; ++axis)
          coordinates[axis] = grid[p_.grid.of_column(sample) + uint64_t{p_.grid_axis_stride} * axis];
        visit(sample, geometry_.levels[level], Place<Real>(geometry_, geometry_.levels[level], coordinates));
      }
    }
  }

  template <class Visitor>
  void for_each_tap(const Level& level, const Place<Real>& place, Visitor visit) const {
    for (int quad = 0; quad < geometry_.quads; ++quad) {
      const QuadTaps<Real, IsCubic> taps(geometry_, level, place, quad);
      for (int tap = 0; tap < kQuadTaps; ++tap) {
        if (taps.pixels[tap] >= 0) visit(taps.pixels[tap], taps.weights[tap]);
      }
    }
  }

  static void add(Real* sums, const Real* values, Real weight, int count) {
#pragma omp simd
    for (int i = 0; i < count; ++i) sums[i] += weight * values[i];
  }

  Real dot(const Real* a, const Real* b) const {
    Real sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < p_.channels; ++i) sum += a[i] * b[i];
    return sum;
  }

  const Problem& p_;
  const Geometry& geometry_;
  const int64_t images_;
  const Divisor<int64_t> heads_{p_.heads};
};

template <class Visitor>
void with_sampler(const Problem& problem, const char* name, Visitor visit) {
  KernelLog::record(name, problem.grid.element_bytes(), problem.grid.element_bytes());
  const auto with_real = [&](auto real) {
    using Real = decltype(real);
    problem.geometry.mode == Mode::kCubic ? visit(Sampler<Real, true>(problem)) : visit(Sampler<Real, false>(problem));
  };
  problem.grid.type == ElementType::kDouble ? with_real(double{}) : with_real(float{});
}

}  // namespace

void forward_cpu(const Problem& problem) {
  with_sampler(problem, "sample_cpu", [](const auto& sampler) { sampler.forward(); });
}

void backward_cpu(const Problem& problem) {
  if (problem.grid_gradient.data || problem.weight_gradient.data)
    with_sampler(problem, "sample_grid_gradient_cpu", [](const auto& sampler) { sampler.grid_gradient(); });
  if (problem.source_gradient.data)
    with_sampler(problem, "sample_source_gradient_cpu", [](const auto& sampler) { sampler.source_gradient(); });
}

}  // namespace indexops::sample
