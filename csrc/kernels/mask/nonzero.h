// Finding the nonzero elements of a tensor, in two steps. The first reads the input, once, into a bitmap and
// counts its bits chunk by chunk; the second expands the bitmap into coordinates.
#pragma once

#include <memory>
#include <vector>

#include "kernels/common/cuda/context.h"
#include "kernels/common/index_map.h"
#include "kernels/common/pack.h"

namespace indexops::mask {

constexpr int kMaxAxes = 25;  // as in PyTorch

struct Input {
  const void* data;
  int word_bytes;
  Word128 significant;  // the bits that make an element nonzero: all but the signs of floats. Repeats to fill
                        // 16 bytes.
  int64_t elements;
  IndexMap<int64_t> map;
};

// Row i receives the coordinates of the i-th nonzero element, and rows beyond the last of them `fill`.
struct Table {
  void* data;
  int index_bytes;  // 4 or 8
  int64_t rows, row_stride, column_stride;
  int64_t fill;
  void* count;  // if not null, receives the number of nonzero elements, as an index
  int columns;
  Divisor<int64_t> sizes[kMaxAxes];  // of the input
};

class CpuScan {
 public:
  explicit CpuScan(const Input& input);
  int64_t count() const { return starts_.back(); }
  void write(const Table& table) const;

 private:
  int64_t words_;
  std::unique_ptr<uint64_t[]> bitmap_;
  std::vector<int64_t> starts_;  // the first row of each chunk, then the total
};

// At most this many blocks scan, so that each block of the second step can add up the counts before its own.
constexpr int kMaxChunks = 1024;
// Up to this size, one block takes both steps in a single launch.
constexpr int kSingleBlockElements = 8192;

class CudaScan {
 public:
  CudaScan(const Input& input, CudaContext& context);

  // Queues the first step and waits for its counts.
  // For a single block, the second step can run along into `roomy_table`, which has a row for every element;
  // it comes out column-major, with as many rows as the count.
  int64_t count(const Table* roomy_table = nullptr);
  // Queues the second step, and the first if count() did not.
  void write(const Table& table);

  struct Chunks {
    unsigned* bitmap;
    int64_t *block_counts, *warp_counts;
    int64_t warp_steps;
    int blocks;
  };

 private:
  const Input& input_;
  CudaContext& context_;
  Chunks chunks_;
  bool scanned_ = false;
};

}  // namespace indexops::mask
