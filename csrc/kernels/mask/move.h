// The writers that move data. Each position of a mask stands for a row of the spread side, and the rows of its hits lie
// one after another on the packed side.
#pragma once

#include <functional>

#include "kernels/common/cuda/context.h"
#include "kernels/mask/bitmap.h"

namespace indexops::mask {

// Words in row-major order.
struct Side {
  void* data = nullptr;
  IndexMap<int64_t> map;
};

struct Move {
  enum class Kind : int {
    kGather,   // from the spread side to the packed one, which is dense and is padded with zeros
    kScatter,  // the other way, to the hits alone
    kExpand    // into all of `target`: hits from the packed side, and the rest from the spread side or, if null, zeros
  };
  Kind kind;
  int word_bytes;
  int64_t row_words;
  Side spread, packed;
  int64_t packed_words;  // hits beyond them are passed over
  // Dense and aligned to a pack, as the spread side must then be too. The packed side is dense, or one repeated word.
  void* target = nullptr;

  // For a caller that does not wait for the number of hits.
  bool asserts_enough = false;  // that the packed side has a row for each
  int64_t* count = nullptr;     // receives that number, times count_scale
  int64_t count_scale = 1;

  int64_t packed_rows() const { return row_words ? ceil_div(packed_words, row_words) : 0; }
};

// Both wait for the number of hits, and then do plan(hits).
void count_and_move_cpu(const Input& mask, const std::function<Move(int64_t)>& plan);
void count_and_move_cuda(const Input& mask, const std::function<Move(int64_t)>& plan, CudaContext& context);

void move_cuda(const Input& mask, const Move& move, CudaContext& context);

}  // namespace indexops::mask
