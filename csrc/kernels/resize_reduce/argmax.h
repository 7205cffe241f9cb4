// The class with the highest score. The first of equals wins, and so does the first NaN.
#pragma once

#include "kernels/resize_reduce/reducer.h"

namespace indexops::resize_reduce {

template <class Real>
struct Argmax {
  using Totals = NoTotals;

  template <int Lanes>
  struct State {
    Real best[Lanes];
    int labels[Lanes] = {};

    INDEXOPS_HOST_DEVICE State() {
      for (Real& score : best) score = -INFINITY;
    }
  };

  INDEXOPS_CALLS_EITHER_SIDE
  template <int Classes, int Lanes, class ScoreOf>
  INDEXOPS_HOST_DEVICE void add(State<Lanes>& state, int lanes, int first_class, ScoreOf score_of) const {
    INDEXOPS_LANES
    for (int lane = 0; lane < lanes; ++lane) {
      Real best = state.best[lane];
      int label = state.labels[lane];
      INDEXOPS_UNROLL
      for (int i = 0; i < Classes; ++i) {
        const Real score = score_of(lane, i);
        const bool wins = !(score <= best) & (best == best);
        best = wins ? score : best;
        label = wins ? first_class + i : label;
      }
      state.best[lane] = best;
      state.labels[lane] = label;
    }
  }

  template <int Lanes>
  INDEXOPS_HOST_DEVICE void close(State<Lanes>&, int) const {}

  struct Nothing {};
  template <class ScoreOf>
  INDEXOPS_HOST_DEVICE Nothing look_up(int64_t, ScoreOf) const {
    return {};
  }

  template <int Lanes>
  INDEXOPS_HOST_DEVICE Totals finish(const State<Lanes>& state, int lane, Nothing, int64_t pixel) const {
    labels[pixel] = state.labels[lane];
    return {};
  }

  int64_t* labels;
};

void argmax_cpu(const Scores& scores, int64_t* labels);
void argmax_cuda(const Scores& scores, int64_t* labels, CudaContext& context);

}  // namespace indexops::resize_reduce
