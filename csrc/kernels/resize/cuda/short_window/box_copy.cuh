// Moves a box between an array and shared memory in aligned packs, however its rows are aligned.
#pragma once

#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/resize/cuda/short_window/box_layout.h"

namespace indexops::resize {

struct Box {
  char* global;
  unsigned shared;  // an address, as far into a pack as `global` is
  int row_bytes, extents[kBoxLevels];

  // `start` is in the array's first row, and `first` is the index of the box's.
  __device__ void place(const BoxLayout& layout, char* start, const int (&first)[kBoxLevels], unsigned buffer) {
    global = start + layout.global_offset(first);
    shared = buffer + offset_in_pack(global);
  }

  __device__ static int offset_in_pack(const char* address) {
    return reinterpret_cast<uintptr_t>(address) % kPackBytes;
  }
};

// Calls visit(global, shared, bytes, in_span) for each span that this thread helps to move.
template <class Visitor>
__device__ __forceinline__ void for_each_span(const BoxLayout& layout, const Box& box, Visitor visit) {
  if (threadIdx.x >= layout.spans_at_once * layout.span_threads.value()) return;
  int bytes = box.row_bytes, counts[kBoxLevels];
#pragma unroll
  for (int level = 0; level < kBoxLevels; ++level) {
    const bool joined = level < layout.joined_levels;
    if (joined) bytes += (box.extents[level] - 1) * layout.pitches[level];
    counts[level] = joined ? 1 : box.extents[level];
  }
  const auto [in_span, first_span] = unravel(threadIdx.x, layout.span_threads);
  const int spans = layout.span_rows.value() * layout.span_slices.value() * counts[kPlanes];
#pragma unroll 1
  for (int span = first_span; span < spans; span += layout.spans_at_once) {
    char* global = box.global;
    unsigned shared = box.shared;
    if (spans > 1) {
      const auto [row, slice, plane] = unravel(span, layout.span_rows, layout.span_slices);
      if (row >= counts[kRows] || slice >= counts[kSlices]) continue;
      const int index[] = {row, slice, plane};
      global += layout.global_offset(index);
      shared += layout.shared_offset(index);
    }
    visit(global, shared, bytes, in_span);
  }
}

// Calls visit(offset) for the elements of a span that lie outside its whole packs, `first` to `end`.
template <class T, class Visitor>
__device__ __forceinline__ void for_each_loose_element(int first, int end, int bytes, int in_span, Visitor visit) {
  const int own = in_span * sizeof(T);
  if (own < min(first, bytes)) visit(own);
  if (max(first, end) + own < bytes) visit(max(first, end) + own);
}

// Packs may stick out of a span, but not out of [begin, end). The data is there after finish_copies().
template <class T>
__device__ __forceinline__ void start_loading(const BoxLayout& layout, const Box& box, const char* begin,
                                              const char* end) {
  if (box.row_bytes <= 0 || box.extents[kRows] <= 0 || box.extents[kSlices] <= 0) return;
  for_each_span(layout, box, [&](const char* global, unsigned shared, int bytes, int in_span) {
    int first = -Box::offset_in_pack(global), last = first + ((bytes - first + kPackBytes - 1) & -kPackBytes);
    if (global + first < begin || global + last > end) {
      if (global + first < begin) first += kPackBytes;
      if (global + last > end) last -= kPackBytes;
      for_each_loose_element<T>(first, last, bytes, in_span,
                                [&](int offset) { store_shared(shared + offset, load_readonly<T>(global + offset)); });
    }
#pragma unroll 1
    for (int offset = first + in_span * kPackBytes; offset < last; offset += layout.span_threads.value() * kPackBytes)
      start_copy(shared + offset, global + offset);
  });
}

template <class T>
__device__ __forceinline__ void store_box(const BoxLayout& layout, const Box& box) {
  for_each_span(layout, box, [&](char* global, unsigned shared, int bytes, int in_span) {
    const int first = -Box::offset_in_pack(global) & (kPackBytes - 1), last = first + ((bytes - first) & -kPackBytes);
#pragma unroll 1
    for (int offset = first + in_span * kPackBytes; offset < last; offset += layout.span_threads.value() * kPackBytes)
      store(global + offset, load_shared<uint4>(shared + offset));
    for_each_loose_element<T>(first, last, bytes, in_span,
                              [&](int offset) { store(global + offset, load_shared<T>(shared + offset)); });
  });
}

}  // namespace indexops::resize
