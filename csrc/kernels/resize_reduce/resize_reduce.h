// Reductions over the classes of linearly resized scores, without storing those: cross entropy and argmax.
//
// Target rows are taken cell by cell. Cell k holds those that lie between source rows k and k + 1, so two
// rows of scores, resampled along the width once, serve them all.
#pragma once

#include <limits>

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

// Per-pixel arrays are contiguous, [batch, depth, height, width] at the target's size. Real arrays are double
// for float64 scores and float otherwise.
struct Scores {
  Operand data;
  int64_t batch;
  int classes;
  AxisMap axes[kAxes];

  bool is_double() const { return data.type == ElementType::kDouble; }
  INDEXOPS_HOST_DEVICE int64_t pixel_at(int64_t image, int z, int y, int x) const {
    return ((image * axes[kDepth].target_size() + z) * axes[kHeight].target_size() + y) *
               axes[kWidth].target_size() +
           x;
  }
  int64_t pixels() const { return pixel_at(batch, 0, 0, 0); }
};

struct Criterion {
  const int64_t* labels;           // the gradient does not read them
  const void* class_weights;       // Real; null for ones
  const void* class_weight_total;  // one Real; needed only with both weights and smoothing
  int64_t ignore_index;
  double smoothing;

  INDEXOPS_HOST_DEVICE bool is_valid(int64_t label, int classes) const {
    return label == ignore_index || (label >= 0 && label < classes);
  }
};

// What the loss leaves for its gradient, per pixel. The softmax is 2^((score - largest) * kBitsPerUnit -
// log_sum); the two terms stay apart because a huge `largest` would swallow the other.
template <class Real>
struct alignas(16) SoftmaxStats {
  Real largest;
  Real log_sum;  // NaN if the label is out of range
  Real label;    // negative if it is ignored
  Real hit;      // the weight of the label's own term
};

enum class Reduction : int { kNone, kSum, kMean };

struct LossOutputs {
  Reduction reduction;
  void* loss;  // Real per pixel, or one
  void* notes;
  void* divisor;  // one Real: the total weight of the labels for a mean, or else 1

  template <class Real>
  INDEXOPS_HOST_DEVICE void finish(double total_loss, double total_weight) const {
    const double by = reduction == Reduction::kMean ? total_weight : 1;
    *static_cast<Real*>(divisor) = by;
    if (reduction != Reduction::kNone) *static_cast<Real*>(loss) = total_loss / by;
  }
};

struct LossGradient {
  const void *notes, *divisor;
  const void* upstream;  // Real: per pixel, or one for all
  bool upstream_per_pixel;
  Operand result;
};

// Scores are halved on the way in, so that no blend of finite ones overflows. Exponentials are taken in base
// 2, where they are one instruction.
constexpr double kScoreScale = 0.5;
constexpr double kLog2E = 1.4426950408889634;
constexpr double kBitsPerUnit = kLog2E / kScoreScale;

// Both mixes are fused explicitly, so that the gradient sees bit for bit the scores that the loss saw.
template <class Real>
INDEXOPS_HOST_DEVICE Real mix(Real a, Real first, Real b, Real second) {
  return std::fma(a, first, b * second);
}

// The score of a target row between two source rows. One that lies on the upper row does not read the lower,
// whose weight of zero would turn a score of -inf into NaN.
template <class Real>
INDEXOPS_HOST_DEVICE Real mix_rows(Real upper_weight, Real upper, Real lower_weight, Real lower) {
  const Real score = upper_weight * upper;
  return lower_weight != 0 ? std::fma(lower_weight, lower, score) : score;
}

// The two samples that a target blends. Where it has only one, that is taken twice by halves, since a weight
// of zero would turn a score of -inf into NaN.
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

// The criterion at one pixel. With p the softmax, its loss is -hit * log p[label] - spread * sum(weight * log
// p).
template <class Real>
struct Terms {
  Real hit_share, spread, spread_total;
  const Real* class_weights;

  INDEXOPS_HOST_DEVICE Terms(const Criterion& criterion, int classes)
      : hit_share(1 - static_cast<Real>(criterion.smoothing)),
        spread(static_cast<Real>(criterion.smoothing) / classes),
        class_weights(static_cast<const Real*>(criterion.class_weights)) {
    spread_total =
        spread *
        (criterion.class_weight_total ? *static_cast<const Real*>(criterion.class_weight_total) : classes);
  }

  INDEXOPS_HOST_DEVICE Real weight(int label) const { return class_weights ? class_weights[label] : Real(1); }

  INDEXOPS_HOST_DEVICE SoftmaxStats<Real> note(int label, Real largest, Real log_sum) const {
    return {largest, log_sum, Real(label), label < 0 ? 0 : hit_share * weight(label)};
  }

  // Given the score at the label, and the weighted sum of all scores.
  INDEXOPS_HOST_DEVICE Real loss(const SoftmaxStats<Real>& note, Real at_label, Real weighted_total) const {
    const Real log_sum = note.log_sum * Real(1 / kLog2E), unscale = Real(1 / kScoreScale);
    const Real own = note.hit * ((note.largest - at_label) * unscale + log_sum);
    return spread > 0 ? own + (spread_total * note.largest - spread * weighted_total) * unscale +
                            spread_total * log_sum
                      : own;
  }
};

// Whether `score` displaces `best` as the maximum: the first of equals stays, and so does the first NaN.
template <class Real>
INDEXOPS_HOST_DEVICE bool beats(Real score, Real best) {
  return !(score <= best) & (best == best);
}

void argmax_cpu(const Scores& scores, int64_t* labels);
void argmax_cuda(const Scores& scores, int64_t* labels, CudaContext& context);

// Both return the index of a label that is out of range, or -1. While a CUDA graph is being captured nothing
// can be returned, and such a label makes the loss NaN.
int64_t loss_cpu(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs);
int64_t loss_cuda(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs,
                  CudaContext& context);

void gradient_cpu(const Scores& scores, const Criterion& criterion, const LossGradient& gradient);
void gradient_cuda(const Scores& scores, const Criterion& criterion, const LossGradient& gradient,
                   CudaContext& context);

}  // namespace indexops::resize_reduce
