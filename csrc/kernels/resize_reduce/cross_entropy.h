// Cross entropy with class indices, as a reducer and its slopes. With p the softmax, the loss of a pixel is
//
//   -(1 - smoothing) * weight[label] * log p[label] - smoothing / classes * sum(weight * log p)
#pragma once

#include <limits>

#include "kernels/common/exponential.h"
#include "kernels/resize_reduce/reducer.h"

namespace indexops::resize_reduce {

constexpr double kBitsPerUnit = kLog2E / kScoreScale;

struct Criterion {
  const int64_t* labels;           // the gradient does not read them
  const void* class_weights;       // Real; null for ones
  const void* class_weight_total;  // one Real; needed only with both weights and smoothing
  int classes;
  int64_t ignore_index;
  double smoothing;

  INDEXOPS_HOST_DEVICE bool is_valid(int64_t label) const {
    return label == ignore_index || (label >= 0 && label < classes);
  }

  template <class Real>
  INDEXOPS_HOST_DEVICE Real weight(int label) const {
    return class_weights ? static_cast<const Real*>(class_weights)[label] : Real(1);
  }
};

// The factors of the two terms, in the type of the sums.
template <class Real>
struct Shares {
  Real of_label, of_each_class;

  explicit Shares(const Criterion& criterion)
      : of_label(1 - static_cast<Real>(criterion.smoothing)),
        of_each_class(static_cast<Real>(criterion.smoothing) / criterion.classes) {}

  INDEXOPS_HOST_DEVICE Real of_all_classes(const Criterion& criterion) const {
    return of_each_class *
           (criterion.class_weight_total ? *static_cast<const Real*>(criterion.class_weight_total) : criterion.classes);
  }
};

// What the loss keeps for its gradient, per pixel. The softmax is 2^((score - largest) * kBitsPerUnit - log_sum); the
// two terms stay apart because a huge `largest` would swallow the other.
template <class Real>
struct alignas(16) SoftmaxStats {
  Real largest;
  Real log_sum;
  Real label;         // negative if it is ignored
  Real label_weight;  // the whole factor of the first term
};

enum class Reduction : int { kNone, kSum, kMean };

struct LossOutputs {
  Reduction reduction;
  void* loss;     // Real per pixel, or one
  void* stats;    // SoftmaxStats per pixel
  void* divisor;  // one Real: the total weight of the labels for a mean, or else 1

  template <class Real>
  INDEXOPS_HOST_DEVICE void write_totals(Pack<double, 2> totals) const {
    const double by = reduction == Reduction::kMean ? totals.values[1] : 1;
    *static_cast<Real*>(divisor) = by;
    if (reduction != Reduction::kNone) *static_cast<Real*>(loss) = totals.values[0] / by;
  }
};

// An online softmax: the sum is rescaled whenever a group of classes raises the maximum.
template <class Real, bool Smooths>
struct CrossEntropy {
  using Totals = Pack<Real, 2>;  // the loss, and the weight of the label, which is NaN if that is out of range

  template <int Lanes>
  struct State {
    Real largest[Lanes], sum[Lanes] = {}, weighted_scores[Lanes] = {};

    INDEXOPS_HOST_DEVICE State() {
      for (Real& score : largest) score = std::numeric_limits<Real>::lowest();
    }
  };

  INDEXOPS_CALLS_EITHER_SIDE
  template <int Classes, int Lanes, class ScoreOf>
  INDEXOPS_HOST_DEVICE void add(State<Lanes>& state, int lanes, int first_class, ScoreOf score_of) const {
    Real weights[Classes];
    INDEXOPS_UNROLL
    for (int i = 0; i < Classes; ++i) weights[i] = Smooths ? criterion.weight<Real>(first_class + i) : 0;
    INDEXOPS_LANES
    for (int lane = 0; lane < lanes; ++lane) {
      Real scores[Classes], largest = state.largest[lane];
      INDEXOPS_UNROLL
      for (int i = 0; i < Classes; ++i) {
        scores[i] = score_of(lane, i);
        largest = larger(largest, scores[i]);
        if (Smooths) state.weighted_scores[lane] += weights[i] * scores[i];
      }
      Real sum = state.sum[lane] * power_of_two((state.largest[lane] - largest) * Real(kBitsPerUnit));
      INDEXOPS_UNROLL
      for (int i = 0; i < Classes; ++i) sum += power_of_two((scores[i] - largest) * Real(kBitsPerUnit));
      state.largest[lane] = largest;
      state.sum[lane] = sum;
    }
  }

  // Turns the sums into their logarithms.
  template <int Lanes>
  INDEXOPS_HOST_DEVICE void close(State<Lanes>& state, int lanes) const {
    INDEXOPS_LANES
    for (int lane = 0; lane < lanes; ++lane) state.sum[lane] = logarithm(state.sum[lane]);
  }

  struct Label {
    int index;  // negative if it is ignored
    bool is_valid;
    Real score;
  };

  // Without branches, so that a GPU overlaps the loads of several pixels.
  INDEXOPS_CALLS_EITHER_SIDE
  template <class ScoreOf>
  INDEXOPS_HOST_DEVICE Label look_up(int64_t pixel, ScoreOf score_of) const {
    const int64_t label = criterion.labels[pixel];
    const bool is_valid = criterion.is_valid(label);
    const int index = label == criterion.ignore_index ? -1 : is_valid ? label : 0;
    return {index, is_valid, score_of(std::max(index, 0))};
  }

  template <int Lanes>
  INDEXOPS_HOST_DEVICE Totals finish(const State<Lanes>& state, int lane, Label label, int64_t pixel) const {
    const Real largest = state.largest[lane], log_sum = state.sum[lane];
    Real loss = 0, weight = 0;
    if (label.index >= 0) {
      const Real natural_log_sum = log_sum * Real(1 / kLog2E), unscale = Real(1 / kScoreScale);
      weight = criterion.weight<Real>(label.index);
      loss = shares.of_label * weight * ((largest - label.score) * unscale + natural_log_sum);
      if (Smooths) {
        const Real all = shares.of_all_classes(criterion);
        loss += (all * largest - shares.of_each_class * state.weighted_scores[lane]) * unscale + all * natural_log_sum;
      }
    }
    static_cast<SoftmaxStats<Real>*>(outputs.stats)[pixel] = {largest, log_sum, Real(label.index),
                                                              shares.of_label * weight};
    if (outputs.reduction == Reduction::kNone) static_cast<Real*>(outputs.loss)[pixel] = loss;
    return {{loss, label.is_valid ? weight : Real(NAN)}};
  }

  Criterion criterion;
  LossOutputs outputs;
  Shares<Real> shares{criterion};
};

struct LossGradient {
  const void *stats, *divisor;
  const void* upstream;  // Real: per pixel, or one for all
  bool upstream_per_pixel;
  Operand result;
};

// Plain: no class weights, no smoothing, and one upstream gradient.
template <class Real, bool Plain>
struct CrossEntropySlopes {
  using Saved = SoftmaxStats<Real>;
  static constexpr bool kUniformUpstream = Plain;

  INDEXOPS_HOST_DEVICE static bool counts(const Saved& stats) { return stats.label >= 0; }

  INDEXOPS_HOST_DEVICE Real upstream(int64_t pixel) const {
    const Real* values = static_cast<const Real*>(gradient.upstream);
    return !Plain && gradient.upstream_per_pixel ? values[pixel]
                                                 : *values / *static_cast<const Real*>(gradient.divisor);
  }

  template <int Classes>
  struct Group {
    Real first_class, smoothing_total, smoothing[Classes];
  };

  // It may reach past the last class.
  template <int Classes>
  INDEXOPS_HOST_DEVICE Group<Classes> group(int first_class) const {
    Group<Classes> group{Real(first_class)};
    if (Plain) return group;
    group.smoothing_total = shares.of_all_classes(criterion);
    INDEXOPS_UNROLL
    for (int i = 0; i < Classes; ++i)
      group.smoothing[i] =
          shares.of_each_class * criterion.weight<Real>(std::min(first_class + i, criterion.classes - 1));
    return group;
  }

  template <int Classes>
  INDEXOPS_HOST_DEVICE static Real slope(const Group<Classes>& group, int i, const Saved& stats, Real score) {
    const Real probability = power_of_two((score - stats.largest) * Real(kBitsPerUnit) - stats.log_sum);
    const bool is_label = stats.label - group.first_class == i;
    if (Plain) return is_label ? probability - 1 : probability;
    const Real others = (stats.label_weight + group.smoothing_total) * probability - group.smoothing[i];
    return is_label ? others - stats.label_weight : others;
  }

  Criterion criterion;
  LossGradient gradient;
  const Saved* saved = static_cast<const Saved*>(gradient.stats);
  Shares<Real> shares{criterion};
};

// These call visit() with the reducer, or the slopes, that does least work for the options given.
template <class Real, class Visitor>
void with_reducer(const Criterion& criterion, const LossOutputs& outputs, Visitor visit) {
  if (criterion.smoothing > 0) return visit(CrossEntropy<Real, true>{criterion, outputs});
  visit(CrossEntropy<Real, false>{criterion, outputs});
}

template <class Real, class Visitor>
void with_slopes(const Criterion& criterion, const LossGradient& gradient, Visitor visit) {
  const bool is_plain = !criterion.class_weights && criterion.smoothing == 0 && !gradient.upstream_per_pixel;
  if (is_plain) return visit(CrossEntropySlopes<Real, true>{criterion, gradient});
  visit(CrossEntropySlopes<Real, false>{criterion, gradient});
}

// Returns the index of the first label that is out of range, or else -1.
int64_t loss_cpu(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs);
// It never waits, so such a label fails a device-side assertion.
void loss_cuda(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs, CudaContext& context);

void gradient_cpu(const Scores& scores, const Criterion& criterion, const LossGradient& gradient);
void gradient_cuda(const Scores& scores, const Criterion& criterion, const LossGradient& gradient,
                   CudaContext& context);

}  // namespace indexops::resize_reduce
