// The forward walk on the CPU. Its lanes are adjacent pixels of a target row.
#pragma once

#include "kernels/resize_reduce/cpu/host_scores.h"

namespace indexops::resize_reduce {

constexpr int kLanes = 128;  // two rows of every class stay in the L2 cache
constexpr int kClassesAtOnce = 8;

using Totals = Pack<double, 2>;

inline void operator+=(Totals&, NoTotals) {}
template <class Real>
void operator+=(Totals& totals, Pack<Real, 2> more) {
  for (int i = 0; i < 2; ++i) totals.values[i] += more.values[i];
}

inline Totals sum_of(const std::vector<Totals>& parts) {
  Totals totals{};
  for (const Totals& part : parts) totals += part;
  return totals;
}

// Takes adjacent pixels through the reducer. The score of a class in a lane is score_of(class * kLanes + lane).
template <class Reducer, class ScoreOf>
void reduce_lanes(const Reducer& shared_reducer, int classes, int64_t first_pixel, int lanes,
                  const ScoreOf& shared_score_of, Totals& all_totals) {
  // Copies, which the stores cannot alias, stay in registers.
  cpu::vectorized_widely([&] {
    const Reducer reducer = shared_reducer;
    const ScoreOf score_of = shared_score_of;
    Totals totals{};
    typename Reducer::template State<kLanes> state;
    for_each_class_group<kClassesAtOnce>(classes, [&](int first, auto count) {
      reducer.template add<count>(state, lanes, first,
                                  [=](int lane, int i) { return score_of(int64_t{first + i} * kLanes + lane); });
    });
    reducer.close(state, lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const auto looked_up =
          reducer.look_up(first_pixel + lane, [&](int64_t label) { return score_of(label * kLanes + lane); });
      totals += reducer.finish(state, lane, looked_up, first_pixel + lane);
    }
    all_totals += totals;
  });
}

// The given columns of the cells from `begin` to `end`, which count through the whole batch.
template <class Real, class Reducer>
void walk_cells(const HostScores<Real>& scores, const Reducer& reducer, Window columns, int64_t begin, int64_t end,
                Real* upper, Real* lower, Totals* cell_totals) {
  const int height = scores.axes[kHeight].source_size(), depth = scores.axes[kDepth].target_size();
  for (int64_t index = begin, in_lower = -1; index < end; ++index) {
    const int k = index % height, z = index / height % depth;
    const int64_t image = index / height / depth;
    const Cell<Real> cell = scores.cell(k);
    if (cell.first_row == cell.end_row) continue;
    std::swap(upper, lower);
    for (int64_t label = 0; label < scores.classes; ++label) {
      if (in_lower != index) scores.sample(upper + label * kLanes, image, label, z, k, columns);
      scores.sample(lower + label * kLanes, image, label, z, cell.lower, columns);
    }
    in_lower = index + cell.lower - k;
    for (int row = cell.first_row; row < cell.end_row; ++row) {
      with_row_scores(scores.weights(row), upper, lower, [&](auto score_of) {
        reduce_lanes(reducer, scores.classes, scores.pixel_at(image, z, row, columns.first), columns.count, score_of,
                     cell_totals[index]);
      });
    }
  }
}

template <class Real, class Reducer>
Totals walk_forward(const Scores& plain, const Reducer& reducer) {
  const HostScores<Real> scores(plain);
  const int width = scores.axes[kWidth].target_size();
  const int64_t cells = scores.batch * scores.axes[kDepth].target_size() * scores.axes[kHeight].source_size();
  std::vector<Totals> cell_totals(cells);  // so that the order of summation is fixed
  cpu::parallel_for(cells, cpu::grain_for(scores.pixels() / cells * scores.classes), [&](int64_t begin, int64_t end) {
    std::vector<Real> upper(size_t{kLanes} * scores.classes), lower(upper.size());
    for (int x = 0; x < width; x += kLanes)
      walk_cells(scores, reducer, {x, std::min(kLanes, width - x)}, begin, end, upper.data(), lower.data(),
                 cell_totals.data());
  });
  return sum_of(cell_totals);
}

}  // namespace indexops::resize_reduce
