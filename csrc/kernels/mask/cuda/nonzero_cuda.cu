// Each warp owns a stretch of the input, which it takes in steps of 1024 elements, one bitmap word per lane.
// No block waits for another and nothing needs zeroing first, so a call is two launches, or one for one
// block.
#include <algorithm>

#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/pinned_results.cuh"
#include "kernels/common/cuda/small_divisor.cuh"
#include "kernels/common/cuda/strided_load.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/mask/nonzero.h"

namespace indexops::mask {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kStepElements = kWarpSize * 32;
constexpr int kListElements = 16 * kStepElements;  // the most that one list of hits spans
constexpr int kListSlack = 512;                    // a list this long still takes another step
static_assert(kSingleBlockElements == kWarps * kStepElements);
constexpr int kFillRowsPerBlock = 8192;

using Chunks = CudaScan::Chunks;

struct ScanParams {
  Input input;
  Chunks chunks;
  volatile int64_t* host_counts;
  bool dense = input.map.is_dense() && is_aligned(input.data);
};
struct WriteParams {
  Table table;
  Chunks chunks;
  int64_t elements;
  bool table_fits_count = false;  // its columns are as long as the count, and nothing is filled
};
struct FusedParams {
  ScanParams scan;
  WriteParams write;
};

// The steps [first, end) of this warp.
struct Stretch {
  int64_t first, end;
  __device__ Stretch(const Chunks& chunks, int64_t elements) {
    first = (int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpSize) * chunks.warp_steps;
    end = min(first + chunks.warp_steps, ceil_div(elements, kStepElements));
  }
};

template <class Word>
__device__ __forceinline__ unsigned nonzero_bits(FullPack<Word> pack, Word128 significant) {
  auto registers = bit_cast<Pack<unsigned, 4>>(pack), masks = bit_cast<Pack<unsigned, 4>>(significant);
#pragma unroll
  for (int i = 0; i < 4; ++i) registers.values[i] &= masks.values[i];
  if constexpr (sizeof(Word) == 1) return nonzero_bytes(registers);
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned value = registers.values[i];
    if constexpr (sizeof(Word) == 2) {
      bits |= (((value & 0xffff) != 0) | (value > 0xffff) << 1) << (2 * i);
    } else {
      bits |= (value != 0) << (4 * i / sizeof(Word));
    }
  }
  return bits;
}

// Turns Ahead packs per lane, from `first` on, into bitmap words, and returns this lane's count.
template <class Word, int Ahead, class Load>
__device__ __forceinline__ int scan_packs(const ScanParams& p, int64_t first, Load load) {
  constexpr int kWords = kPackWords<Word>, kLanesPerBitmapWord = 32 / kWords;
  const int lane = threadIdx.x % kWarpSize;
  FullPack<Word> packs[Ahead];
#pragma unroll
  for (int i = 0; i < Ahead; ++i) packs[i] = load(first + (i * kWarpSize + lane) * kWords);
  unsigned* bitmap = p.chunks.bitmap + (first >> 5) + lane / kLanesPerBitmapWord;
  int count = 0;
#pragma unroll
  for (int i = 0; i < Ahead; ++i) {
    unsigned bits = nonzero_bits<Word>(packs[i], p.input.significant);
    count += __popc(bits);
#pragma unroll
    for (int lanes = 1; lanes < kLanesPerBitmapWord; lanes *= 2)
      bits |= __shfl_down_sync(kWholeWarp, bits, lanes) << (lanes * kWords);
    if (lane % kLanesPerBitmapWord == 0) bitmap[i * kWords] = bits;
  }
  return count;
}

template <class Word>
__device__ __forceinline__ void scan(const ScanParams& p) {
  constexpr int kWarpWords = kWarpSize * kPackWords<Word>, kDenseAhead = 4,
                kAhead = sizeof(Word) == 1 ? 1 : 2;
  __shared__ int64_t warp_counts[kWarps];
  const int lane = threadIdx.x % kWarpSize;
  const Word* data = static_cast<const Word*>(p.input.data);
  const Stretch stretch(p.chunks, p.input.elements);
  const int64_t end = stretch.end * kStepElements, dense_end = p.dense ? min(end, p.input.elements) : 0;
  int64_t count = 0, first = stretch.first * kStepElements;
#pragma unroll 1
  for (; first + kDenseAhead * kWarpWords <= dense_end; first += kDenseAhead * kWarpWords) {
    count += scan_packs<Word, kDenseAhead>(
        p, first, [&](int64_t position) { return load_readonly<FullPack<Word>>(data + position); });
  }
#pragma unroll 1
  for (; first < end; first += kAhead * kWarpWords) {
    count += scan_packs<Word, kAhead>(p, first, [&](int64_t position) {
      return position < p.input.elements ? load_pack(data, p.input.map, position, p.input.elements)
                                         : FullPack<Word>{};
    });
  }
  count = warp_sum(count);
  if (lane == 0) warp_counts[threadIdx.x / kWarpSize] = count;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  if (lane < kWarps) p.chunks.warp_counts[blockIdx.x * kWarps + lane] = warp_counts[lane];
  count = warp_sum(lane < kWarps ? warp_counts[lane] : 0);
  if (lane > 0) return;
  p.chunks.block_counts[blockIdx.x] = count;
  if (p.host_counts) p.host_counts[blockIdx.x] = count;
}

__device__ __forceinline__ void store_index(const Table& table, void* data, int64_t offset, int64_t value) {
  if (table.index_bytes == 8) {
    static_cast<int64_t*>(data)[offset] = value;
  } else {
    static_cast<int32_t*>(data)[offset] = value;
  }
}

// The nonzero elements before this warp's stretch, and in all.
struct Counts {
  int64_t before = 0, total = 0;

  __device__ explicit Counts(const Chunks& chunks) {
    __shared__ int64_t partial[2][kWarps];
    const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    const int64_t earlier_warp =
        lane < warp && blockIdx.x < chunks.blocks ? chunks.warp_counts[blockIdx.x * kWarps + lane] : 0;
#pragma unroll
    for (int i = 0; i < kMaxChunks / kThreads; ++i) {
      const int block = i * kThreads + threadIdx.x;
      const int64_t count = block < chunks.blocks ? chunks.block_counts[block] : 0;
      total += count;
      if (block < blockIdx.x) before += count;
    }
    before = warp_sum(before);
    total = warp_sum(total);
    if (lane == 0) partial[0][warp] = before, partial[1][warp] = total;
    __syncthreads();
    before = warp_sum(earlier_warp + (lane < kWarps ? partial[0][lane] : 0));
    total = warp_sum(lane < kWarps ? partial[1][lane] : 0);
  }
};

// Writes the coordinates of base + hits[i] to the rows from `row` on. It goes column by column, like a long
// addition: a hit is added to the base's coordinate, and the carry takes its place for the next column.
template <class Index>
__device__ __forceinline__ void write_rows(const Table& table, int64_t column_stride, uint16_t* hits,
                                           int count, int64_t base, int64_t row) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll 1
  for (int column = table.columns - 1; column >= 0; --column) {
    const int64_t size = table.sizes[column].value(),
                  start = column > 0 ? table.sizes[column].peel(base) : base;
    Index* cells = static_cast<Index*>(table.data) + row * table.row_stride + column * column_stride;
    // Lanes are shifted so that a warp's stores cover whole cache lines.
    int i = lane - static_cast<int>(reinterpret_cast<uintptr_t>(cells) / sizeof(Index) % kWarpSize);
    if (i < 0 && count <= kWarpSize) i += kWarpSize;
    cells += i * table.row_stride;
    const auto for_each_hit = [&](auto write) {
#pragma unroll 1
      for (; i < count; i += kWarpSize, cells += kWarpSize * table.row_stride) {
        if (i >= 0) write();
      }
    };
    if (column == 0) {
      for_each_hit([&] { *cells = start + hits[i]; });
    } else if (size > kListElements) {
      const int room = min(size - start, int64_t{2 * kListElements});
      for_each_hit([&] {
        const int hit = hits[i];
        *cells = hit < room ? start + hit : hit - room;
        hits[i] = hit >= room;
      });
    } else {
      const SmallDivisor divisor(size);
      for_each_hit([&] {
        int carry = static_cast<int>(start) + hits[i];
        *cells = divisor.peel(carry);
        hits[i] = carry;
      });
    }
    __syncwarp();
  }
}

// Lists the set bits of a step, in order, and returns their number.
__device__ __forceinline__ int list_hits(uint16_t* hits, unsigned bits, int first_position) {
  const int lane = threadIdx.x % kWarpSize;
  int end = __popc(bits);
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kWholeWarp, end, distance);
    if (lane >= distance) end += lower;
  }
#pragma unroll 1
  for (uint16_t* slot = hits + end; bits;) {
    const int bit = 31 - __clz(bits);
    *--slot = first_position + lane * 32 + bit;
    bits ^= 1u << bit;
  }
  return __shfl_sync(kWholeWarp, end, kWarpSize - 1);
}

__device__ __forceinline__ void fill_rows(const Table& table, int64_t first_row) {
#pragma unroll 1
  for (int64_t row = first_row; row < table.rows; row += int64_t{gridDim.x} * kThreads) {
#pragma unroll 1
    for (int column = 0; column < table.columns; ++column) {
      store_index(table, table.data, row * table.row_stride + column * table.column_stride, table.fill);
    }
  }
}

__device__ __forceinline__ void write(const WriteParams& p) {
  // The set bits of a few steps are listed here first, so that adjacent lanes write adjacent rows.
  __shared__ uint16_t all_hits[kWarps][kStepElements + kListSlack];
  uint16_t* hits = all_hits[threadIdx.x / kWarpSize];
  const Table& table = p.table;
  const int lane = threadIdx.x % kWarpSize;
  const Stretch stretch(p.chunks, p.elements);
  const int steps = max(stretch.end - stretch.first, int64_t{0});
  const unsigned* bitmap = p.chunks.bitmap + stretch.first * kWarpSize + lane;
  unsigned bits = steps > 0 ? *bitmap : 0;
  const Counts counts(p.chunks);
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread == 0 && table.count) store_index(table, table.count, 0, counts.total);
  if (!p.table_fits_count) fill_rows(table, counts.total + thread);

  const int64_t column_stride = p.table_fits_count ? counts.total : table.column_stride;
  int64_t row = counts.before;
#pragma unroll 1
  for (int step = 0; step < steps && row < table.rows;) {
    const int first_step = step;
    int listed = 0;
#pragma unroll 1
    for (; step < min(steps, first_step + kListElements / kStepElements) && listed <= kListSlack; ++step) {
      const unsigned next_bits = step + 1 < steps ? *(bitmap += kWarpSize) : 0;
      if (__any_sync(kWholeWarp, bits))
        listed += list_hits(hits + listed, bits, (step - first_step) * kStepElements);
      bits = next_bits;
    }
    if (listed == 0) continue;
    __syncwarp();
    const int wanted = min(int64_t{listed}, table.rows - row);
    const int64_t base = (stretch.first + first_step) * kStepElements;
    if (table.index_bytes == 8) {
      write_rows<int64_t>(table, column_stride, hits, wanted, base, row);
    } else {
      write_rows<int32_t>(table, column_stride, hits, wanted, base, row);
    }
    row += listed;
  }
}

template <class Word>
__global__ void __launch_bounds__(kThreads) nonzero_scan_kernel(const __grid_constant__ ScanParams p) {
  wait_for_earlier_kernels();
  scan<Word>(p);
}

__global__ void __launch_bounds__(kThreads, resident_blocks(8, kThreads))
    nonzero_write_kernel(const __grid_constant__ WriteParams p) {
  wait_for_earlier_kernels();
  write(p);
}

template <class Word>
__global__ void __launch_bounds__(kThreads)
    nonzero_single_block_kernel(const __grid_constant__ FusedParams p) {
  wait_for_earlier_kernels();
  scan<Word>(p.scan);
  __syncthreads();
  write(p.write);
}

void log_scan(const char* kernel, const ScanParams& p) {
  KernelLog::record(kernel, p.dense ? kPackBytes : p.input.word_bytes);
}

void launch_single_block(const FusedParams& p, CudaStream stream) {
  log_scan("nonzero_single_block_kernel", p.scan);
  with_word(p.scan.input.word_bytes, [&](auto word) {
    launch(nonzero_single_block_kernel<decltype(word)>, 1, kThreads, 0, stream, p);
  });
}

void launch_scan(const ScanParams& p, CudaStream stream) {
  log_scan("nonzero_scan_kernel", p);
  with_word(p.input.word_bytes, [&](auto word) {
    launch(nonzero_scan_kernel<decltype(word)>, p.chunks.blocks, kThreads, 0, stream, p);
  });
}

}  // namespace

CudaScan::CudaScan(const Input& input, CudaContext& context) : input_(input), context_(context) {
  const int64_t steps = std::max<int64_t>(1, ceil_div(input.elements, kStepElements));
  chunks_.warp_steps = ceil_div(steps, kMaxChunks * kWarps);
  chunks_.blocks = ceil_div(steps, chunks_.warp_steps * kWarps);
  const size_t counts = chunks_.blocks * (1 + kWarps);
  chunks_.block_counts = static_cast<int64_t*>(
      context.scratch(round_up(counts, 16) * sizeof(int64_t) + steps * kStepElements / 8));
  chunks_.warp_counts = chunks_.block_counts + chunks_.blocks;
  chunks_.bitmap = reinterpret_cast<unsigned*>(chunks_.block_counts + round_up(counts, 16));
}

int64_t CudaScan::count(const Table* roomy_table) {
  if (is_capturing(context_.stream)) {
    throw std::runtime_error(
        "nonzero: its size depends on the data, so a CUDA graph cannot capture it; use nonzero_static or "
        "nonzero_bounded");
  }
  const PinnedResults counts(context_, chunks_.blocks);
  if (roomy_table) {
    launch_single_block({{input_, chunks_, counts.slots()}, {*roomy_table, chunks_, input_.elements, true}},
                        context_.stream);
  } else {
    launch_scan({input_, chunks_, counts.slots()}, context_.stream);
  }
  scanned_ = true;
  int64_t total = 0;
  for (int block = 0; block < chunks_.blocks; ++block) total += counts.wait_for(block);
  return total;
}

void CudaScan::write(const Table& table) {
  const int64_t fill_blocks =
      scanned_ ? 1 : std::min<int64_t>(ceil_div(table.rows, kFillRowsPerBlock), kMaxChunks);
  if (!scanned_ && fill_blocks <= 1 && input_.elements <= kSingleBlockElements) {
    return launch_single_block({{input_, chunks_, nullptr}, {table, chunks_, input_.elements}},
                               context_.stream);
  }
  if (!scanned_) launch_scan({input_, chunks_, nullptr}, context_.stream);
  KernelLog::record("nonzero_write_kernel", table.index_bytes);
  launch(nonzero_write_kernel, std::max<int64_t>(chunks_.blocks, fill_blocks), kThreads, 0, context_.stream,
         WriteParams{table, chunks_, input_.elements});
}

}  // namespace indexops::mask
