// Moves a box between an array and shared memory in aligned packs, however its rows are aligned.
#pragma once

#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/shared_memory.cuh"
#include "kernels/resize/cuda/short_window/box_layout.h"

namespace indexops {

struct Box {
  char* global;
  unsigned shared;  // an address, as far into a pack as `global` is
  int row_bytes, extents[kBoxLevels];

  // `start` is in the array's first row, and `first` is the index of the box's.
  __device__ void place(const BoxLayout& layout, char* start, const int (&first)[kBoxLevels],
                        unsigned buffer) {
    global = start + layout.global_offset(first);
    shared = buffer + offset_in_pack(global);
  }

  __device__ static int offset_in_pack(const char* address) {
    return reinterpret_cast<uintptr_t>(address) % kPackBytes;
  }
};

// Calls visit(global, shared, bytes, lane) for each run that this thread helps to move.
template <class Visitor>
__device__ __forceinline__ void for_each_run(const BoxLayout& layout, const Box& box, Visitor visit) {
  if (threadIdx.x >= layout.groups * layout.lanes.value()) return;
  int bytes = box.row_bytes, counts[kBoxLevels];
#pragma unroll
  for (int level = 0; level < kBoxLevels; ++level) {
    const bool joined = level < layout.joined_levels;
    if (joined) bytes += (box.extents[level] - 1) * layout.pitches[level];
    counts[level] = joined ? 1 : box.extents[level];
  }
  int run = threadIdx.x;
  const int lane = layout.lanes.peel(run);
  const int runs = layout.run_rows.value() * layout.run_slices.value() * counts[kPlanes];
#pragma unroll 1
  for (; run < runs; run += layout.groups) {
    char* global = box.global;
    unsigned shared = box.shared;
    if (runs > 1) {
      int plane = run;
      const int row = layout.run_rows.peel(plane), slice = layout.run_slices.peel(plane);
      if (row >= counts[kRows] || slice >= counts[kSlices]) continue;
      const int index[] = {row, slice, plane};
      global += layout.global_offset(index);
      shared += layout.shared_offset(index);
    }
    visit(global, shared, bytes, lane);
  }
}

// Calls visit(offset) for the elements of a run that lie outside its whole packs, `first` to `end`.
template <class T, class Visitor>
__device__ __forceinline__ void for_each_loose_element(int first, int end, int bytes, int lane,
                                                       Visitor visit) {
  const int own = lane * sizeof(T);
  if (own < min(first, bytes)) visit(own);
  if (max(first, end) + own < bytes) visit(max(first, end) + own);
}

// Packs may stick out of a run, but not out of [begin, end). The data is there after finish_copies().
template <class T>
__device__ __forceinline__ void start_loading(const BoxLayout& layout, const Box& box, const char* begin,
                                              const char* end) {
  if (box.row_bytes <= 0 || box.extents[kRows] <= 0 || box.extents[kSlices] <= 0) return;
  for_each_run(layout, box, [&](const char* global, unsigned shared, int bytes, int lane) {
    int first = -Box::offset_in_pack(global), last = first + ((bytes - first + kPackBytes - 1) & -kPackBytes);
    if (global + first < begin || global + last > end) {
      if (global + first < begin) first += kPackBytes;
      if (global + last > end) last -= kPackBytes;
      for_each_loose_element<T>(first, last, bytes, lane, [&](int offset) {
        store_shared(shared + offset, load_readonly<T>(global + offset));
      });
    }
#pragma unroll 1
    for (int offset = first + lane * kPackBytes; offset < last; offset += layout.lanes.value() * kPackBytes)
      start_copy(shared + offset, global + offset);
  });
}

template <class T>
__device__ __forceinline__ void store_box(const BoxLayout& layout, const Box& box) {
  for_each_run(layout, box, [&](char* global, unsigned shared, int bytes, int lane) {
    const int first = -Box::offset_in_pack(global) & (kPackBytes - 1),
              last = first + ((bytes - first) & -kPackBytes);
#pragma unroll 1
    for (int offset = first + lane * kPackBytes; offset < last; offset += layout.lanes.value() * kPackBytes)
      store(global + offset, load_shared<uint4>(shared + offset));
    for_each_loose_element<T>(first, last, bytes, lane,
                              [&](int offset) { store(global + offset, load_shared<T>(shared + offset)); });
  });
}

}  // namespace indexops
