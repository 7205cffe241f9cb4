// Ops on a mask take two steps. The scan reads the mask, once, into a bitmap and counts its bits chunk by chunk. The
// walk then lists the set bits in order, and hands them to a writer, which is all that such an op has to supply.
//
// A hit is the position of a set bit, and its rank is the number of hits before it.
#pragma once

#include "kernels/common/index_map.h"
#include "kernels/common/pack.h"

namespace indexops::mask {

struct Input {
  const void* data;
  int word_bytes;
  // The bits that make an element nonzero, which are all but the signs of floats. They repeat to fill 16 bytes.
  Word128 significant;
  int64_t elements;
  IndexMap<int64_t> map;
};

// Some consecutive hits, at the positions base + offsets[i]. A writer may overwrite the offsets.
struct HitList {
  uint16_t* offsets;
  int count;
  int64_t base, first_rank;
};

}  // namespace indexops::mask
