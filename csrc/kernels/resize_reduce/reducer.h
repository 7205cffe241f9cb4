// What the walks over class scores ask of a reduction. One reducer serves both devices. Scores arrive times
// kScoreScale.
//
// A forward walk takes a few pixels, its lanes, through all classes. It needs a Reducer with:
//   State<Lanes>
//       What is known of each lane so far.
//   add<Classes>(state, lanes, first_class, score_of)
//       Takes in score_of(lane, i) of a group of classes.
//   close(state, lanes)
//       Follows the last group, for the work that is the same in every lane.
//   look_up(pixel, score_of)
//       Reads what else the pixel needs, such as score_of(its label).
//   finish(state, lane, looked_up, pixel)
//       Writes the pixel's results and returns its Totals, which the walk adds up in a fixed order.
//       NoTotals spares it that.
//
// A backward walk needs Slopes with:
//   Saved, saved
//       What the reducer kept of each pixel, as a struct of Reals, and the array of those.
//   counts(saved)
//       False if the pixel has no gradient.
//   upstream(pixel)
//       The factor on its slopes, which is the same for all if kUniformUpstream.
//   group<Classes>(first_class)
//       What the slopes of a group of classes share.
//   slope(group, i, saved, score)
//       The derivative by the pixel's i-th score in that group.
#pragma once

#include "kernels/resize_reduce/scores.h"

namespace indexops::resize_reduce {

struct NoTotals {};

// Calls visit(first class, Constant<classes>) for groups of `Most` classes, then of half as many, and so on.
INDEXOPS_CALLS_EITHER_SIDE
template <int Most, class Visitor>
INDEXOPS_HOST_DEVICE void for_each_class_group(int classes, Visitor visit, int first = 0) {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
  for (; first + Most <= classes; first += Most) visit(first, Constant<Most>{});
  if constexpr (Most > 1) for_each_class_group<Most / 2>(classes, visit, first);
}

}  // namespace indexops::resize_reduce
