// How the CPU walks read scores.
#pragma once

#include <vector>

#include "kernels/resize/taps/host_cache.h"
#include "kernels/resize_reduce/reducer.h"

namespace indexops::resize_reduce {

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
  void sample(Real* row, int64_t image, int label, int z, int y, Window range) const {
    const LinearTaps<Real> slices(taps[kDepth]->table(), z);
    cpu::with_storage_for<Real>(data.type, [&](auto type) {
      const auto* start = static_cast<const decltype(type)*>(data.data) + data.offset(image, label, 0, y, 0);
      for (int i = 0; i < range.count; ++i) {
        const LinearTaps<Real>& x = columns[range.first + i];
        const auto in_slice = [&](int slice) {
          const auto* line = start + slice * data.strides[kDepth];
          return x.weights[0] * Real(kScoreScale) * Real(line[x.first * data.strides[kWidth]]) +
                 x.weights[1] * Real(kScoreScale) * Real(line[x.second * data.strides[kWidth]]);
        };
        row[i] = (slices.first == slices.second
                      ? in_slice(slices.first)
                      : slices.weights[0] * in_slice(slices.first) + slices.weights[1] * in_slice(slices.second));
      }
    });
  }
};

// Calls visit(Real{}).
template <class Visitor>
void with_sum_type(const char* kernel, const Scores& scores, Visitor visit) {
  KernelLog::record(kernel, scores.data.element_bytes, scores.is_double() ? sizeof(double) : sizeof(float));
  scores.is_double() ? visit(double{}) : visit(float{});
}

// Calls visit(score_of), with score_of(i) the target row's score between upper[i] and lower[i].
template <class Real, class Visitor>
void with_row_scores(Pack<Real, 2> weights, const Real* upper, const Real* lower, Visitor visit) {
  if (lies_on_upper_row(weights)) {
    weights = {{0.5, 0.5}};
    lower = upper;
  }
  visit([=](int64_t i) { return mix_rows<false>(weights, upper[i], lower[i]); });
}

}  // namespace indexops::resize_reduce
