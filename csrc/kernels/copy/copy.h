// One operator behind masked_fill, the triangles and the pixel shuffles: copy a strided source into a dense target,
// replacing the elements that a rule selects. In place, only those are written.
#pragma once

#include <algorithm>

#include "kernels/common/cuda/context.h"
#include "kernels/common/index_map.h"
#include "kernels/common/pack.h"

namespace indexops::copy {

// A rule sees an element only as its `key`, the dot product of its index and the axes' rule strides.
struct FillRule {
  enum class Kind : int {
    kNothing,
    kWhereMask,      // mask[key] != 0
    kUnlessMask,     // mask[key] == 0
    kAboveThreshold  // key > threshold, for a value of zero
  };
  Kind kind = Kind::kNothing;
  const uint8_t* mask = nullptr;
  int64_t threshold = 0;
  Word128 value{};                     // in its leading bytes
  const void* device_value = nullptr;  // takes the place of `value`
};

struct Axis {
  int64_t size, source_stride, rule_stride;
};

struct Problem {
  const void* source;
  void* target;
  int word_bytes;
  FillRule rule;
  bool in_place = false;
  // In place, several indices may name one element. Kept ones are then never rewritten.
  bool may_overlap = false;
  int rank = 0;
  Axis axes[kMaxRank];  // fastest first

  void add_outer(Axis axis) {
    if (axis.size == 1) return;
    if (rank > 0) {
      Axis& inner = axes[rank - 1];
      if (axis.source_stride == inner.source_stride * inner.size &&
          axis.rule_stride == inner.rule_stride * inner.size) {
        inner.size *= axis.size;
        return;
      }
    }
    if (rank == kMaxRank) refuse_rank();
    axes[rank++] = axis;
  }

  int64_t words() const {
    int64_t count = 1;
    for (int i = 0; i < rank; ++i) count *= axes[i].size;
    return count;
  }

  // The offset of the last element under the given strides.
  int64_t reach(int64_t Axis::* stride) const {
    int64_t offset = 0;
    for (int i = 0; i < rank; ++i) offset += (axes[i].size - 1) * axes[i].*stride;
    return offset;
  }

  IndexMap<int> map_of(int64_t Axis::* stride) const {
    IndexMap<int> map;
    for (int i = 0; i < rank; ++i) map.add_outer(axes[i].size, axes[i].*stride);
    return map;
  }

  // In a plain copy, elements that are adjacent on both sides can move as one wider word.
  Problem with_widest_words() const {
    if (rule.kind != FillRule::Kind::kNothing || rank == 0 || axes[0].source_stride != 1) return *this;
    int factor = common_alignment(kPackBytes / word_bytes, axes[0].size, address_of(source) / word_bytes,
                                  address_of(target) / word_bytes);
    for (int i = 1; i < rank; ++i) factor = common_alignment(factor, axes[i].source_stride);
    Problem widened{source, target, word_bytes * factor};
    widened.add_outer({axes[0].size / factor, 1, 0});
    for (int i = 1; i < rank; ++i) widened.add_outer({axes[i].size, axes[i].source_stride / factor, 0});
    return widened;
  }
};

void run_cpu(const Problem& problem);
void run_cuda(const Problem& problem, CudaContext& context);

}  // namespace indexops::copy
