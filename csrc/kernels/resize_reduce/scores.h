// Class scores that are resized linearly as they are read, and never stored. A walk reads them and hands them to a
// reducer; see reducer.h.
//
// Target rows are taken cell by cell. Cell k holds those that lie between source rows k and k + 1, so two rows of
// scores, resampled along the width once, serve them all.
#pragma once

#include "kernels/common/index_map.h"
#include "kernels/common/pack.h"
#include "kernels/resize/resize.h"

namespace indexops::resize_reduce {

using resize::AxisMap;
using resize::kAxes;
using resize::kDepth;
using resize::kHeight;
using resize::kWidth;
using resize::Operand;
using resize::TapTable;
using resize::Window;

// The pitch of the planes of a copy. Large ones are padded to whole cache lines, because a GPU is up to twice as slow
// at writing parts of sectors.
constexpr int64_t padded_plane(int64_t pixels) {
  constexpr int64_t kMinPaddedPixels = 1024, kPixelMultiple = 64;
  return pixels >= kMinPaddedPixels ? round_up(pixels, kPixelMultiple) : pixels;
}

// Per-pixel arrays are contiguous, [batch, depth, height, width] at the target's size. Real arrays are double for
// float64 scores and float otherwise.
struct Scores {
  Operand data;
  int64_t batch;
  int classes;
  AxisMap axes[kAxes];
  // If its data is set, a dense forward walk also writes the scores there. Its planes are contiguous, and
  // padded_plane() apart.
  Operand copy{};

  bool is_double() const { return data.type == ElementType::kDouble; }
  INDEXOPS_HOST_DEVICE int64_t pixel_at(int64_t image, int z, int y, int x) const {
    return ((image * axes[kDepth].target_size() + z) * axes[kHeight].target_size() + y) * axes[kWidth].target_size() +
           x;
  }
  int64_t pixels() const { return pixel_at(batch, 0, 0, 0); }
  int64_t image_pixels() const { return pixel_at(1, 0, 0, 0); }

  int64_t padded_image_pixels() const { return padded_plane(image_pixels()); }

  // Scores that keep their size take the dense walks, which need no taps.
  bool is_dense() const {
    return std::all_of(axes, axes + kAxes, [](const AxisMap& map) { return map.is_identity(); });
  }

  IndexMap<int64_t> offsets_in_a_plane(const Operand& operand) const {
    IndexMap<int64_t> map;
    for (const int axis : {kWidth, kHeight, kDepth}) map.add_outer(axes[axis].target_size(), operand.strides[axis]);
    return map;
  }

  // From a pixel of dense scores to its class 0.
  IndexMap<int64_t> pixel_offsets(const Operand& operand) const {
    IndexMap<int64_t> map = offsets_in_a_plane(operand);
    map.add_outer(batch, operand.batch_stride);
    return map;
  }

  bool is_dense_with_contiguous_planes(const Operand& operand) const {
    return is_dense() && offsets_in_a_plane(operand).is_dense();
  }
};

// Scores are halved on the way in, so that no weighted sum of finite ones overflows.
constexpr double kScoreScale = 0.5;

// Fused explicitly, so that a gradient sees bit for bit the scores that its loss saw.
template <class Real>
INDEXOPS_HOST_DEVICE Real mix(Real a, Real first, Real b, Real second) {
  return std::fma(a, first, b * second);
}

// The two samples that a target sums. Where it has only one, that is taken twice by halves, since a weight of zero
// would turn a score of -inf into NaN.
template <class Real>
struct LinearTaps {
  int first, second;
  Real weights[2];

  INDEXOPS_HOST_DEVICE LinearTaps(const TapTable<Real>& table, int target) {
    const Window taps = table.windows[target];
    first = taps.first;
    second = taps.end() - 1;
    for (int i = 0; i < 2; ++i) weights[i] = taps.count == 2 ? table.weight(target, i) : Real(0.5);
  }
};

// The rows of cell k, and the source row below them.
template <class Real>
struct Cell {
  int first_row, end_row, lower;

  INDEXOPS_HOST_DEVICE Cell(const AxisMap& height, const TapTable<Real>& readers, int k)
      : first_row(k > 0 ? readers.windows[k - 1].end() : 0),
        end_row(readers.windows[k].end()),
        lower(height.rule.filter == resize::Filter::kIdentity || k + 1 == height.source_size() ? k : k + 1) {}
};

// The weights of the upper and the lower source row in a target row.
template <class Real>
INDEXOPS_HOST_DEVICE Pack<Real, 2> row_weights(const TapTable<Real>& table, int row) {
  const auto pair = table.pairs[int64_t{row} * table.target_stride];
  return {{pair.weights[0], pair.weights[1]}};
}

// A target row that lies on the upper source row must not read the lower, whose weight of zero would turn a score of
// -inf into NaN. Few rows do, so walks test this once and have two loops.
template <class Real>
INDEXOPS_HOST_DEVICE bool lies_on_upper_row(Pack<Real, 2> weights) {
  return weights.values[1] == 0;
}

template <bool MayLieOnUpper, class Real>
INDEXOPS_HOST_DEVICE Real mix_rows(Pack<Real, 2> weights, Real upper, Real lower) {
  return MayLieOnUpper && lies_on_upper_row(weights) ? upper : mix(weights.values[0], upper, weights.values[1], lower);
}

}  // namespace indexops::resize_reduce
