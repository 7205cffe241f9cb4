// The source's gradient without a sort. A block owns a few channels of one tile, and adds the samples that are listed
// for it into exact sums.
//
// A crowded tile is shared out among the blocks of a second launch. Each share has whole stretches, so its sums do not
// depend on the order of the lists, and the block that finishes last adds up the shares in order.
#include "kernels/sample/cuda/exact_sum.cuh"
#include "kernels/sample/cuda/tile_lists.cuh"

namespace indexops::sample {
namespace {

constexpr int kTileSums = 5632;      // which all but fill the shared memory
constexpr int kMinTilePixels = 256;  // so that a window reaches at most two tiles along an axis
constexpr int kMinStretchSamples = 1024, kMaxShareEntries = 8192;
constexpr int kResidentBlocks = 4, kWantedBlocks = 512;

struct Share {
  int job, index;  // a job is a block of the first launch
  int finished;    // in the first share of a job, how many of them are
};

struct ScatterParams : ListParams {
  int part_channels, tile_pixels, share_entries;
  Divisor<int> parts;
  Share* shares;
  float* share_sums;  // [share][sum]
};

struct Tile {
  int image, index, channel, channels;
  int origin[kAxes];
  Level box;  // its pixels are numbered as in a whole tile, even at the image's edge

  __device__ Tile(const ScatterParams& p, int job) {
    const auto [part, own_index, own_image] = unravel(job, p.parts, p.tiles);
    const auto [x, y, z] = unravel(own_index, p.tile_counts[0], p.tile_counts[1]);
    image = own_image, index = own_index;
    channel = part * p.part_channels, channels = min(p.part_channels, p.channels - channel);
    box = {{p.tile_sizes[0].value(), p.tile_sizes[1].value(), p.tile_sizes[2].value()}};
    origin[0] = x * box.sizes[0], origin[1] = y * box.sizes[1], origin[2] = z * box.sizes[2];
  }

  // Writes total_of(sum) for each of its sums.
  template <class TotalOf>
  __device__ void write_out(const ScatterParams& p, TotalOf total_of) const {
    const Matrix& target = p.source_gradient;
    const int (&sizes)[kAxes] = p.geometry.levels[0].sizes;
#pragma unroll 1
    for (int pixel = threadIdx.x; pixel < p.tile_pixels; pixel += kTileThreads) {
      auto [x, y, z] = unravel(pixel, p.tile_sizes[0], p.tile_sizes[1]);
      x += origin[0], y += origin[1], z += origin[2];
      if (x >= sizes[0] || y >= sizes[1] || z >= sizes[2]) continue;
      float totals[kThreadChannels];
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i) totals[i] = i < channels ? total_of(i * p.tile_pixels + pixel) : 0;
      write(target, p.offset(target, image, (z * sizes[1] + y) * sizes[0] + x, channel), target.column_stride, totals,
            channels);
    }
  }
};

// The entries of one tile in all the stretches, end to end.
struct TileEntries {
  int firsts[kMaxStretches + 1];  // of each stretch in that order, and the total
  int shifts[kMaxStretches];      // from there to the entries of the image
  TileScan::TempStorage scan;

  // Returns their number.
  __device__ int collect(const ScatterParams& p, const Tile& tile) {
    const int stretch = threadIdx.x;
    int start = 0, end = 0, first, total;
    if (stretch < p.stretches.value()) {
      const int* const starts =
          p.starts + ((int64_t{tile.image} * p.stretches.value() + stretch) * (p.tiles.value() + 1) + tile.index);
      start = starts[0], end = starts[1];
    }
    TileScan(scan).ExclusiveSum(end - start, first, total);
    firsts[stretch] = first;
    if (stretch == 0) firsts[kMaxStretches] = total;
    shifts[stretch] = stretch * p.stretch_entries + start - first;
    __syncthreads();
    return total;
  }

  __device__ int stretch_of(int entry) const {
    int stretch = 0;
#pragma unroll
    for (int step = kMaxStretches / 2; step > 0; step /= 2) stretch += firsts[stretch + step] <= entry ? step : 0;
    return stretch;
  }

  // `stretch` must not lie after that of the entry, and moves there.
  __device__ int row_of(const ScatterParams& p, const Tile& tile, int entry, int& stretch) const {
    while (firsts[stretch + 1] <= entry) ++stretch;
    const uint16_t* const of_image = p.entries + int64_t{tile.image} * p.stretches.value() * p.stretch_entries;
    return stretch * p.stretch_samples + of_image[entry + shifts[stretch]];
  }
};

struct TileMemory {
  unsigned highs[kTileSums];
  int lows[kTileSums];
  TileEntries entries;

  __device__ ExactSum sum(int index) { return {highs + index, lows + index}; }
};

// Calls visit(sums, terms), with one of each for every channel, for the taps that a sample has in the tile.
template <int Channels, class Window, class Visitor>
__device__ __forceinline__ void for_each_tap(const ScatterParams& p, const Tile& tile, TileMemory& memory,
                                             const Sample<float, Window>& sample,
                                             const float (&upstream)[kThreadChannels], Visitor visit) {
  const int (&first)[kAxes] = sample.place.first;
  const int in_tile[] = {first[0] - tile.origin[0], first[1] - tile.origin[1],
                         sample.options.rank == 3 ? first[2] - tile.origin[2] : 0};
#pragma unroll 1
  for (int index = 0; index < sample.options.quads; ++index) {
    const Quad<float, Window::kIsCubic> quad(sample.options, index);
#pragma unroll
    for (int tap = 0; tap < kQuadTaps; ++tap) {
      const int pixel = quad.pixel(tile.box, in_tile, tap);
      if (pixel < 0) continue;
      const float weight = quad.weigher(sample.level, first, tap)(sample.place.fractions);
      ExactSum sums[Channels];
      float terms[Channels];
#pragma unroll
      for (int i = 0; i < Channels; ++i)
        sums[i] = memory.sum(i * p.tile_pixels + pixel), terms[i] = weight * upstream[i];
      visit(sums, terms);
    }
  }
}

// Adds up the entries from `first` to `end`, of which each warp takes a range. It goes through them twice, to announce
// their terms and to add them.
template <class Window>
__device__ __forceinline__ void add_up(const ScatterParams& p, const Tile& tile, TileMemory& memory, int first,
                                       int end) {
  const int warp_entries = ceil_div(end - first, kTileThreads) * kWarpSize;
  first += threadIdx.x / kWarpSize * warp_entries;
  end = min(end, first + warp_entries);
  first += threadIdx.x % kWarpSize;
  const int first_stretch = memory.entries.stretch_of(first);
  for (int i = threadIdx.x; i < tile.channels * p.tile_pixels; i += kTileThreads) memory.sum(i).clear();
#pragma unroll 1
  for (int adds = 0; adds < 2; ++adds) {
    int entry = first, stretch = first_stretch;
    const auto read_row = [&] { return entry < end ? memory.entries.row_of(p, tile, entry, stretch) : -1; };
    int row = read_row();
    __syncthreads();
#pragma unroll 1
    for (int next_row; row >= 0; row = next_row) {
      entry += kWarpSize;
      next_row = read_row();
      float upstream[kThreadChannels];
      read_columns(p.result, p.offset(p.result, tile.image, row, tile.channel), upstream, tile.channels);
      const Sample<float, Window> sample(p, tile.image, row, 0);
      with_thread_channels(tile.channels, [&](auto channels) {
        const auto for_each = [&](auto visit) { for_each_tap<channels>(p, tile, memory, sample, upstream, visit); };
        if (adds) {
          for_each([](auto& sums, auto& terms) { ExactSum::add(sums, terms); });
        } else {
          for_each([](auto& sums, auto& terms) { ExactSum::announce(sums, terms); });
        }
      });
    }
  }
  __syncthreads();
}

template <class Window>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks)
    sample_scatter_kernel(const __grid_constant__ ScatterParams p) {
  __shared__ TileMemory memory;
  __shared__ int first_share;
  wait_for_earlier_kernels();
  const Tile tile(p, blockIdx.x);
  const int entries = memory.entries.collect(p, tile);
  if (entries <= p.share_entries) {
    add_up<Window>(p, tile, memory, 0, entries);
    return tile.write_out(p, [&](int sum) { return memory.sum(sum).total(); });
  }
  const int shares = ceil_div(entries, p.share_entries);
  if (threadIdx.x == 0) first_share = atomicAdd(p.share_count, shares);
  __syncthreads();
  for (int i = threadIdx.x; i < shares; i += kTileThreads)
    p.shares[first_share + i] = {static_cast<int>(blockIdx.x), i};
}

template <class Window>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks)
    sample_scatter_shares_kernel(const __grid_constant__ ScatterParams p) {
  __shared__ TileMemory memory;
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int slot = blockIdx.x, slots = *p.share_count; slot < slots; slot += gridDim.x) {
    const int index = p.shares[slot].index, first_slot = slot - index;
    const Tile tile(p, p.shares[slot].job);
    const int entries = memory.entries.collect(p, tile), shares = ceil_div(entries, p.share_entries);
    const int sums = p.part_channels * p.tile_pixels;
    const auto first_of = [&](int share) {
      return share < shares ? memory.entries.firsts[memory.entries.stretch_of(share * p.share_entries)] : entries;
    };
    add_up<Window>(p, tile, memory, first_of(index), first_of(index + 1));
    for (int i = threadIdx.x; i < tile.channels * p.tile_pixels; i += kTileThreads)
      p.share_sums[int64_t{slot} * sums + i] = memory.sum(i).total();
    __threadfence();
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(&p.shares[first_slot].finished, 1) == shares - 1)) continue;
    __threadfence();
    tile.write_out(p, [&](int sum) {
      float total = 0;
#pragma unroll 8
      for (int i = 0; i < shares; ++i) total += __ldcg(p.share_sums + int64_t{first_slot + i} * sums + sum);
      return total;
    });
  }
}

// Tiles are cut along their longest side until they fit. They stay wider than high, as samples tend to run along rows.
void cut_tiles(ScatterParams& p, int max_pixels) {
  const int (&sides)[kAxes] = p.geometry.levels[0].sizes;
  int sizes[] = {std::min(sides[0], max_pixels), std::min(sides[1], max_pixels), std::min(sides[2], max_pixels)};
  while (int64_t{sizes[0]} * sizes[1] * sizes[2] > max_pixels) {
    const int outer = sizes[1] >= sizes[2] ? 1 : 2, axis = sizes[0] > 3 * sizes[outer] ? 0 : outer;
    sizes[axis] = even_part(sides[axis], sizes[axis] - 1);
  }
  int tiles = 1;
  for (int axis = 0; axis < kAxes; ++axis) {
    p.tile_sizes[axis] = Divisor<int>(sizes[axis]);
    p.tile_counts[axis] = Divisor<int>(ceil_div(sides[axis], sizes[axis]));
    tiles *= p.tile_counts[axis].value();
  }
  p.tiles = Divisor<int>(tiles);
  p.tile_pixels = sizes[0] * sizes[1] * sizes[2];
}

ScatterParams plan(const Problem& problem) {
  ScatterParams p{{Params(problem)}};
  p.part_channels = even_part(p.channels, kThreadChannels);
  p.parts = Divisor<int>(ceil_div(p.channels, p.part_channels));
  // A small call is spread over more blocks. A tile is meant to have half a share of samples.
  p.share_entries = std::clamp<int64_t>(int64_t{p.images} * p.parts.value() * p.rows * 2 / kWantedBlocks,
                                        kMinStretchSamples, kMaxShareEntries);
  const int64_t tile_pixels = int64_t{p.geometry.pixels} * (p.share_entries / 2) / p.rows;
  cut_tiles(p, std::clamp<int64_t>(tile_pixels, kMinTilePixels, kTileSums / p.part_channels));
  // A stretch has a few samples for each tile, or its counters would be most of the work.
  const int samples =
      std::max({kMinStretchSamples, ceil_div(p.rows, kMaxStretches), 4 * std::min(p.tiles.value(), kNoTile)});
  p.stretch_samples = std::min(p.rows, round_up(samples, kWarpSize));
  p.share_entries = std::max(p.share_entries, p.stretch_samples);  // or most shares would be empty
  p.stretches = Divisor<int>(ceil_div(p.rows, p.stretch_samples));
  p.stretch_entries = p.stretch_samples;
  for (int axis = 0; axis < kAxes; ++axis)
    p.stretch_entries <<= p.tile_counts[axis].value() > 1 && p.geometry.margins[axis] > 0;
  return p;
}

int64_t max_shares(const ScatterParams& p) {
  if (p.rows <= p.share_entries) return 0;
  const int64_t whole = int64_t{p.stretches.value()} * p.stretch_entries / p.share_entries;
  return (whole + std::min<int64_t>(whole, p.tiles.value())) * p.images * p.parts.value();
}

}  // namespace

bool fits_tiles(const Problem& problem) {
  return !problem.weights.data && problem.grid.type != ElementType::kDouble &&
         problem.rows <= kMaxStretches * kMaxStretchSamples && plan(problem).tiles.value() < kNoTile;
}

void scatter_source_gradient(const Params& problem, CudaContext& context) {
  ScatterParams p = plan(problem);
  const int64_t stretches = int64_t{p.images} * p.stretches.value(), shares = max_shares(p);
  const int tiles = p.tiles.value();
  p.codes =
      static_cast<uint16_t*>(context.scratch(sizeof(uint16_t) * stretches * (p.stretch_samples + p.stretch_entries)));
  p.entries = p.codes + stretches * p.stretch_samples;
  p.share_count = static_cast<int*>(context.scratch(sizeof(int) * (1 + stretches * (tiles + 1))));
  p.starts = p.share_count + 1;
  p.shares =
      static_cast<Share*>(context.scratch(shares * (sizeof(Share) + sizeof(float) * p.part_channels * p.tile_pixels)));
  p.share_sums = reinterpret_cast<float*>(p.shares + shares);
  KernelLog::record("sample_scatter_kernel", p.result.element_bytes(), sizeof(float));
  with_window<float>(p, [&](auto window) {
    using Window = decltype(window);
    if constexpr (Window::kIsPlain || Window::kIsCubic) {
      launch<ListParams>(sample_lists_kernel<Window>, {stretches, kTileThreads, (tiles + 1) * int{sizeof(int)}},
                         context.stream, p);
      launch(sample_scatter_kernel<Window>, {int64_t{p.images} * tiles * p.parts.value(), kTileThreads}, context.stream,
             p);
      if (shares == 0) return;
      launch(sample_scatter_shares_kernel<Window>,
             {std::min<int64_t>(shares, kResidentBlocks * context.device_info.multiprocessors), kTileThreads},
             context.stream, p);
    }
  });
}

}  // namespace indexops::sample
