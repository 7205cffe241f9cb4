// The copy on the CPU. Work is cut into blocks of two axes: the target's fastest, and a partner along which the source
// runs, so that both sides of a transposition use whole cache lines.
#include <cstring>
#include <vector>

#include "kernels/common/cpu.h"
#include "kernels/copy/copy.h"

namespace indexops::copy {
namespace {

constexpr int64_t kBlockWords = 4096;    // so that both sides of a block stay in the L1 cache
constexpr int64_t kTransposeSide = 64;   // of a square block
constexpr int64_t kMinBlockWords = 256;  // with fewer, setting up a block would be most of the work
constexpr int64_t kShortAxis = 16;       // too short for the inner loop

// Calls visit with a constant for the small strides that shuffles produce, which lets the compiler vectorise.
template <class Visitor>
void with_stride(int64_t stride, Visitor visit) {
  switch (stride) {
    case 1:
      return visit(Constant<1>{});
    case 2:
      return visit(Constant<2>{});
    case 4:
      return visit(Constant<4>{});
    default:
      return visit(stride);
  }
}

template <class Word>
struct Line {
  const Word* source;
  Word* target;
  int64_t key;
  int64_t count, source_stride, target_stride, key_stride;

  void copy(int64_t begin, int64_t end) const {
    if (source == target || begin >= end) return;
    const Word* __restrict from = source;
    Word* __restrict to = target;
    if (target_stride != 1) {
      for (int64_t i = begin, a = source_stride, b = target_stride; i < end; ++i) to[i * b] = from[i * a];
    } else if (source_stride == 1) {
      std::memcpy(to + begin, from + begin, (end - begin) * sizeof(Word));
    } else {
      with_stride(source_stride, [&](auto stride) {
        for (int64_t i = begin; i < end; ++i) to[i] = from[i * stride];
      });
    }
  }

  void fill(int64_t begin, int64_t end, Word value) const {
    if (target_stride == 1) return std::fill(target + begin, target + end, value);
    for (int64_t i = begin; i < end; ++i) target[i * target_stride] = value;
  }

  void apply_mask(const FillRule& rule, Word value, bool may_overlap) const {
    const uint8_t* mask = rule.mask + key;
    const bool wanted = rule.kind == FillRule::Kind::kWhereMask;
    if (key_stride == 0) return (*mask != 0) == wanted ? fill(0, count, value) : copy(0, count);
    if (source_stride == 1 && target_stride == 1 && key_stride == 1 && !may_overlap) {
      const Word* from = source;
      Word* to = target;
      const int64_t n = count;
#pragma omp simd
      for (int64_t i = 0; i < n; ++i) {
        const Word kept = from[i];
        to[i] = (mask[i] != 0) == wanted ? value : kept;
      }
      return;
    }
    copy(0, count);
    Word discarded;  // writing kept elements here avoids an unpredictable branch
    for (int64_t i = 0; i < count; ++i)
      *((mask[i * key_stride] != 0) == wanted ? target + i * target_stride : &discarded) = value;
  }

  std::pair<int64_t, int64_t> above(int64_t threshold) const {
    const int64_t excess = key - threshold;
    const int64_t begin = key_stride > 0 ? std::clamp<int64_t>(1 - excess, 0, count) : 0;
    const int64_t end = key_stride > 0   ? count
                        : key_stride < 0 ? std::clamp<int64_t>(excess, 0, count)
                        : excess > 0     ? count
                                         : 0;
    return {begin, end};
  }

  void apply_threshold(int64_t threshold, Word value) const {
    const auto [begin, end] = above(threshold);
    copy(0, begin);
    fill(begin, end, value);
    copy(end, count);
  }
};

struct BlockAxis : Axis {
  int64_t target_stride, extent;
  int64_t blocks() const { return ceil_div(size, extent); }
};

struct Blocks {
  BlockAxis axes[kMaxRank];
  int rank, partner = 1;
  int64_t count = 1;

  explicit Blocks(const Problem& problem) : rank(std::max(2, problem.rank)) {
    int64_t dense_stride = 1;
    for (int i = 0; i < rank; ++i) {
      const Axis axis = i < problem.rank ? problem.axes[i] : Axis{1, 1, 0};
      axes[i] = {axis, problem.in_place ? axis.source_stride : dense_stride, 1};
      dense_stride *= axis.size;
    }
    bool transposes = false;
    for (int i = 1; i < problem.rank && axes[0].source_stride > 1; ++i) {
      if (axes[i].source_stride != 1) continue;
      partner = i;
      transposes = true;
    }
    if (axes[0].size < kShortAxis && axes[partner].size < kShortAxis) partner = 1;
    const bool square = transposes && axes[partner].size >= kTransposeSide;
    axes[0].extent = even_part(axes[0].size, square ? kTransposeSide : kBlockWords);
    axes[partner].extent =
        even_part(axes[partner].size, std::max(transposes ? kTransposeSide : 1, kBlockWords / axes[0].extent));
    for (int i = 0; i < rank; ++i) count *= axes[i].blocks();
  }
};

// Interleaves `Rows` rows of the source word by word: the inner loop of a pixel shuffle.
template <int Rows, class Word>
void interleave(const Word* __restrict source, int64_t row_stride, Word* __restrict target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    for (int row = 0; row < Rows; ++row) target[i * Rows + row] = source[row * row_stride + i];
  }
}

template <class Word>
void run_block(const Problem& problem, const Blocks& blocks, const int64_t* index, Word value) {
  Line<Word> line{static_cast<const Word*>(problem.source), static_cast<Word*>(problem.target), 0};
  for (int i = 0; i < blocks.rank; ++i) {
    const BlockAxis& axis = blocks.axes[i];
    line.source += index[i] * axis.source_stride;
    line.target += index[i] * axis.target_stride;
    line.key += index[i] * axis.rule_stride;
  }
  const auto clipped = [&](int i) {
    BlockAxis axis = blocks.axes[i];
    axis.extent = std::min(axis.extent, axis.size - index[i]);
    return axis;
  };
  BlockAxis along = clipped(0), across = clipped(blocks.partner);
  const FillRule& rule = problem.rule;
  if (rule.kind == FillRule::Kind::kNothing && across.source_stride == 1 && across.target_stride == along.extent) {
    if (along.extent == 2) return interleave<2>(line.source, along.source_stride, line.target, across.extent);
    if (along.extent == 4) return interleave<4>(line.source, along.source_stride, line.target, across.extent);
  }
  if (along.extent < kShortAxis && across.extent > along.extent) std::swap(along, across);
  line.count = along.extent;
  line.source_stride = along.source_stride;
  line.target_stride = along.target_stride;
  line.key_stride = along.rule_stride;
  const auto for_each_line = [&](auto visit) {
    for (int64_t i = 0; i < across.extent; ++i) {
      visit();
      line.source += across.source_stride;
      line.target += across.target_stride;
      line.key += across.rule_stride;
    }
  };
  if (rule.kind == FillRule::Kind::kNothing) {
    for_each_line([&] { line.copy(0, line.count); });
  } else if (rule.kind != FillRule::Kind::kAboveThreshold) {
    for_each_line([&] { line.apply_mask(rule, value, problem.may_overlap); });
  } else if (line.source == line.target && line.target_stride == 1) {
    for_each_line([&, threshold = rule.threshold] {
      const auto [begin, end] = line.above(threshold);
      if (begin < end) std::memset(line.target + begin, 0, (end - begin) * sizeof(Word));
    });
  } else {
    for_each_line([&] { line.apply_threshold(rule.threshold, value); });
  }
}

template <class Word>
void run_blocks(const Problem& problem, const Blocks& blocks, int64_t begin, int64_t end, Word value) {
  int64_t index[kMaxRank], rest = begin;
  for (int i = 0; i < blocks.rank; ++i) {
    index[i] = rest % blocks.axes[i].blocks() * blocks.axes[i].extent;
    rest /= blocks.axes[i].blocks();
  }
  cpu::vectorized([&] {
    for (int64_t block = begin; block < end; ++block) {
      run_block(problem, blocks, index, value);
      for (int i = 0; i < blocks.rank; ++i) {
        index[i] += blocks.axes[i].extent;
        if (index[i] < blocks.axes[i].size) break;
        index[i] = 0;
      }
    }
  });
}

// For a plain copy whose blocks would be tiny, as in a shuffle of few interleaved channels. The inner axes make a cell,
// whose offsets are listed once.
template <class Word>
void gather_cells(const Problem& problem) {
  std::vector<int64_t> offsets{0};
  int rank = 0;
  for (; rank < problem.rank && offsets.size() < kMinBlockWords && problem.axes[rank].size <= kBlockWords; ++rank) {
    const size_t inner = offsets.size();
    offsets.resize(inner * problem.axes[rank].size);
    for (size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + problem.axes[rank].source_stride;
  }
  IndexMap<int64_t> cells;
  for (; rank < problem.rank; ++rank) cells.add_outer(problem.axes[rank].size, problem.axes[rank].source_stride);
  const int64_t words = offsets.size();
  cpu::parallel_for(problem.words() / words, cpu::grain_for(words), [&](int64_t cell, int64_t end) {
    for (const int64_t* const list = offsets.data(); cell < end; ++cell) {
      const Word* __restrict const from = static_cast<const Word*>(problem.source) + cells.locate(cell).offset;
      Word* __restrict const to = static_cast<Word*>(problem.target) + cell * words;
#pragma GCC unroll 4
      for (int64_t i = 0; i < words; ++i) to[i] = from[list[i]];
    }
  });
}

}  // namespace

void run_cpu(const Problem& narrow) {
  const Problem problem = narrow.with_widest_words();
  const Blocks blocks(problem);
  KernelLog::record("copy_cpu", problem.word_bytes);
  with_word(problem.word_bytes, [&](auto value) {
    if (problem.rule.kind == FillRule::Kind::kNothing && problem.words() / blocks.count < kMinBlockWords &&
        blocks.count > 1)
      return gather_cells<decltype(value)>(problem);
    std::memcpy(&value, &problem.rule.value, sizeof(value));
    cpu::parallel_for(blocks.count, cpu::grain_for(problem.words() / blocks.count),
                      [&](int64_t begin, int64_t end) { run_blocks(problem, blocks, begin, end, value); });
  });
}

}  // namespace indexops::copy
