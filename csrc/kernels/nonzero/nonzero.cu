// Each warp owns a stretch of the input, which it takes in steps of 1024 elements, one bitmap word per lane.
// No block waits for another and nothing needs zeroing first, so a call is two launches, or one for one
// block.
#include <algorithm>

#include "kernels/common/packs.cuh"
#include "kernels/nonzero/nonzero.h"

namespace indexops::nonzero {
namespace {

using namespace cuda;

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kStepElements = kWarpSize * 32;
constexpr int kSingleBlockBytes = 16 * 1024;  // of input; a second launch costs more than this takes
constexpr int kFillRowsPerBlock = 8192;
constexpr int kPollsPerQuery = 1 << 14;

using Chunks = CudaScan::Chunks;

struct ScanParams {
  Input input;
  Chunks chunks;
  volatile int64_t* host_counts;
};
struct WriteParams {
  Table table;
  Chunks chunks;
  int64_t elements;
};
struct FusedParams {
  ScanParams scan;
  WriteParams write;
};

__device__ __forceinline__ int64_t warp_sum(int64_t value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  return value;
}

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
  const auto registers = bit_cast<Pack<unsigned, 4>>(pack), masks = bit_cast<Pack<unsigned, 4>>(significant);
  unsigned bits = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned value = registers.values[i] & masks.values[i];
    if constexpr (sizeof(Word) == 1) {
      bits |= nonzero_bytes(value) << (4 * i);
    } else if constexpr (sizeof(Word) == 2) {
      bits |= (((value & 0xffff) != 0) | (value > 0xffff) << 1) << (2 * i);
    } else {
      bits |= (value != 0) << (4 * i / sizeof(Word));
    }
  }
  return bits;
}

template <class Word>
__device__ __forceinline__ void scan(const ScanParams& p) {
  constexpr int kWords = kPackWords<Word>, kLanesPerBitmapWord = 32 / kWords,
                kAhead = sizeof(Word) == 1 ? 2 : 4;
  __shared__ int64_t warp_counts[kWarps];
  const int lane = threadIdx.x % kWarpSize;
  const Stretch stretch(p.chunks, p.input.elements);
  int64_t count = 0;
#pragma unroll 1
  for (int64_t first = stretch.first * kStepElements + lane * kWords; first < stretch.end * kStepElements;
       first += kAhead * kWarpSize * kWords) {
    FullPack<Word> packs[kAhead] = {};
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int64_t position = first + i * kWarpSize * kWords,
                    inside = min(p.input.elements - position, int64_t{kWords});
      if (inside > 0)
        packs[i] = load_pack(static_cast<const Word*>(p.input.data), p.input.map, position, inside);
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      unsigned bits = nonzero_bits<Word>(packs[i], p.input.significant);
      count += __popc(bits);
#pragma unroll
      for (int lanes = 1; lanes < kLanesPerBitmapWord; lanes *= 2)
        bits |= __shfl_down_sync(kWholeWarp, bits, lanes) << (lanes * kWords);
      if (lane % kLanesPerBitmapWord == 0) p.chunks.bitmap[(first + i * kWarpSize * kWords) >> 5] = bits;
    }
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

__device__ __forceinline__ void write(const WriteParams& p) {
  // The set bits of a step are listed here first, so that adjacent lanes write adjacent rows.
  __shared__ uint16_t all_hits[kWarps][kStepElements];
  uint16_t* hits = all_hits[threadIdx.x / kWarpSize];
  const Table& table = p.table;
  const int lane = threadIdx.x % kWarpSize;
  const Stretch stretch(p.chunks, p.elements);
  const auto bitmap_word = [&](int64_t step) {
    return step < stretch.end ? p.chunks.bitmap[step * kWarpSize + lane] : 0;
  };
  unsigned next_bits = bitmap_word(stretch.first);
  const Counts counts(p.chunks);
  int64_t row = counts.before;
#pragma unroll 1
  for (int64_t step = stretch.first; step < stretch.end && row < table.rows; ++step) {
    unsigned bits = next_bits;
    next_bits = bitmap_word(step + 1);
    if (!__any_sync(kWholeWarp, bits)) continue;
    int slot = __popc(bits);
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int lower = __shfl_up_sync(kWholeWarp, slot, distance);
      if (lane >= distance) slot += lower;
    }
    const int found = __shfl_sync(kWholeWarp, slot, kWarpSize - 1);
    while (bits) {
      const int bit = 31 - __clz(bits);
      hits[--slot] = lane * 32 + bit;
      bits ^= 1u << bit;
    }
    __syncwarp();
    const int wanted = min(int64_t{found}, table.rows - row);
    // Starting on a multiple of 32 rows keeps a warp's stores on whole cache lines.
#pragma unroll 1
    for (int i = lane - static_cast<int>(row % kWarpSize); i < wanted; i += kWarpSize) {
      if (i < 0) continue;
      int64_t position = step * kStepElements + hits[i];
      const int64_t offset = (row + i) * table.row_stride;
#pragma unroll 1
      for (int column = table.columns - 1; column > 0; --column) {
        store_index(table, table.data, offset + column * table.column_stride,
                    table.sizes[column].peel(position));
      }
      if (table.columns > 0) store_index(table, table.data, offset, position);
    }
    __syncwarp();
    row += found;
  }
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  for (row = counts.total + thread; row < table.rows; row += int64_t{gridDim.x} * kThreads) {
    for (int column = 0; column < table.columns; ++column) {
      store_index(table, table.data, row * table.row_stride + column * table.column_stride, table.fill);
    }
  }
  if (thread == 0 && table.count) store_index(table, table.count, 0, counts.total);
}

template <class Word>
__global__ void __launch_bounds__(kThreads) nonzero_scan_kernel(const __grid_constant__ ScanParams p) {
  scan<Word>(p);
}

__global__ void __launch_bounds__(kThreads, 8) nonzero_write_kernel(const __grid_constant__ WriteParams p) {
  write(p);
}

template <class Word>
__global__ void __launch_bounds__(kThreads)
    nonzero_single_block_kernel(const __grid_constant__ FusedParams p) {
  scan<Word>(p.scan);
  __syncthreads();
  write(p.write);
}

void log_scan(const char* kernel, const Input& input) {
  KernelLog::note(kernel, input.map.stride() == 1 && address_of(input.data) % kPackBytes == 0 ? kPackBytes : input.word_bytes);
}

void launch_scan(const ScanParams& p, cudaStream_t stream) {
log_scan("nonzero_scan_kernel", p.input);
  with_word(p.input.word_bytes, [&](auto word) {
    launch(nonzero_scan_kernel<decltype(word)>, p.chunks.blocks, kThreads, 0, stream, p);
  });
}

}  // namespace

CudaScan::CudaScan(const Input& input, Context& context) : input_(input), context_(context) {
  const int64_t steps = std::max<int64_t>(1, ceil_div(input.elements, kStepElements));
  chunks_.warp_steps = ceil_div(steps, kMaxChunks * kWarps);
  chunks_.blocks = ceil_div(steps, chunks_.warp_steps * kWarps);
  const size_t counts = chunks_.blocks * (1 + kWarps);
  chunks_.block_counts = static_cast<int64_t*>(
      context.scratch(round_up(counts, 16) * sizeof(int64_t) + steps * kStepElements / 8));
  chunks_.warp_counts = chunks_.block_counts + chunks_.blocks;
  chunks_.bitmap = reinterpret_cast<unsigned*>(chunks_.block_counts + round_up(counts, 16));
}

// Polling pinned memory spares a copy and a stream synchronisation, which are most of the time of a small
// call.
int64_t CudaScan::count(volatile int64_t* pinned) {
  cudaStreamCaptureStatus capture;
  check(cudaStreamIsCapturing(context_.stream, &capture));
  if (capture != cudaStreamCaptureStatusNone) {
    throw std::runtime_error(
        "nonzero: its size depends on the data, so a CUDA graph cannot capture it; use nonzero_static or "
        "nonzero_bounded");
  }
  std::fill_n(pinned, chunks_.blocks, -1);
  launch_scan({input_, chunks_, pinned}, context_.stream);
  scanned_ = true;
  int64_t total = 0;
  for (int block = 0; block < chunks_.blocks; ++block) {
    for (int polls = 1; pinned[block] < 0; ++polls) {
      if (polls < kPollsPerQuery) continue;
      polls = 0;
      // After a failed kernel the count never comes.
      const cudaError_t status = cudaStreamQuery(context_.stream);
      if (status == cudaErrorNotReady) {
        cudaGetLastError();
      } else {
        check(status == cudaSuccess && pinned[block] < 0 ? cudaErrorUnknown : status);
      }
    }
    total += pinned[block];
  }
  return total;
}

void CudaScan::write(const Table& table) {
  const int64_t fill_blocks =
      scanned_ ? 1 : std::min<int64_t>(ceil_div(table.rows, kFillRowsPerBlock), kMaxChunks);
  if (!scanned_ && fill_blocks <= 1 && input_.elements * input_.word_bytes <= kSingleBlockBytes) {
    chunks_.warp_steps *= chunks_.blocks;
    chunks_.blocks = 1;
    log_scan("nonzero_single_block_kernel", input_);
const FusedParams p{{input_, chunks_, nullptr}, {table, chunks_, input_.elements}};
    return with_word(input_.word_bytes, [&](auto word) {
      launch(nonzero_single_block_kernel<decltype(word)>, 1, kThreads, 0, context_.stream, p);
    });
  }
  if (!scanned_) launch_scan({input_, chunks_, nullptr}, context_.stream);
  KernelLog::note("nonzero_write_kernel", table.index_bytes);
launch(nonzero_write_kernel, std::max<int64_t>(chunks_.blocks, fill_blocks), kThreads, 0, context_.stream,
         WriteParams{table, chunks_, input_.elements});
}

}  // namespace indexops::nonzero
