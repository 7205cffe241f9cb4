// The forward pass and the grid's gradient on packed pixels. Each lane works out the taps of one quad, and then the
// lanes of its team go through their quads together, each with its share of the channels.
#pragma once

#include "kernels/sample/cuda/team_tile.cuh"

namespace indexops::sample {

constexpr int kWideThreads = 128;
constexpr unsigned kNoPack = ~0u;

struct WideParams : Params {
  int team_bits;
  int team_rows;  // in the forward pass: one, or one for each lane
  Divisor<int> parts, by_quads;
};

// Where the pixels of a quad start, in packs from the start of the source.
template <class T>
__device__ __forceinline__ uint4 packs_of(const Params& p, int image, const int (&pixels)[kQuadTaps]) {
  const unsigned first = static_cast<uint64_t>(p.offset(p.source, image)) / unsigned{kPackElements<T>};
  const unsigned step = p.source.row_stride / unsigned{kPackElements<T>};
  const auto pack = [&](int tap) { return pixels[tap] < 0 ? kNoPack : first + pixels[tap] * step; };
  return {pack(0), pack(1), pack(2), pack(3)};
}

template <class T>
__device__ __forceinline__ void read_packs(const uint4* source, uint4 starts,
                                           Pack<T, kLaneChannels> (&packs)[kQuadTaps]) {
  const unsigned indices[] = {starts.x, starts.y, starts.z, starts.w};
#pragma unroll
  for (int tap = 0; tap < kQuadTaps; ++tap)
    packs[tap] = load_packs_if<Pack<T, kLaneChannels>>(indices[tap] != kNoPack, advance(source, indices[tap]));
}

template <class T, class Window>
__global__ void __launch_bounds__(kWideThreads) sample_wide_kernel(const __grid_constant__ WideParams p) {
  __shared__ uint4 block_starts[kWideThreads];
  __shared__ float4 block_weights[kWideThreads];
  extern __shared__ float4 tiles[];
  wait_for_earlier_kernels();
  const auto [part, block] = unravel(blockIdx.x, p.parts);
  const int lanes = 1 << p.team_bits, own = threadIdx.x & (lanes - 1), leader = threadIdx.x - own;
  const int team_row = (block * (kWideThreads >> p.team_bits) + (threadIdx.x >> p.team_bits)) * p.team_rows;
  const int first_channel = part * kTeamChannels, channel = first_channel + own * kLaneChannels,
            all_rows = p.images * p.rows;
  const bool has_channels = channel < p.channels;
  const uint4* const source =
      static_cast<const uint4*>(p.source.data) + (has_channels ? channel / unsigned{kPackElements<T>} : 0);
  const TeamTile tile(tiles, p.channels);
  const int row_quads = Window::options(p).quads * Window::row_samples(p), team_quads = p.team_rows * row_quads;

  float sums[kLaneChannels] = {};
  int tile_row = leader, quads_left = row_quads;
#pragma unroll 1
  for (int first = 0; first < team_quads; first += lanes) {
    const int index = min(first + own, team_quads - 1);
    const auto [quad, column, row_in_team] = Window::kIsPlain
                                                 ? std::make_tuple(index & (row_quads - 1), 0, index >> (row_quads - 1))
                                                 : unravel(index, p.by_quads, p.by_row_samples);
    const auto [row, image] = unravel(min(team_row + row_in_team, all_rows - 1), p.by_rows);
    const Sample<float, Window> sample(p, image, row, column);
    const QuadTaps<float, Window::kIsCubic> taps(sample.options, sample.level, sample.place, quad);
    __syncwarp();
    block_starts[threadIdx.x] = packs_of<T>(p, image, taps.pixels);
    block_weights[threadIdx.x] =
        bit_cast<float4>(Pack<float, 4>{{taps.weights[0], taps.weights[1], taps.weights[2], taps.weights[3]}});
    __syncwarp();
#pragma unroll 1
    for (int turn = leader, end = leader + min(lanes, team_quads - first); turn < end; ++turn) {
      Pack<T, kLaneChannels> packs[kQuadTaps];
      read_packs<T>(source, block_starts[turn], packs);
      const auto weights = bit_cast<Pack<float, 4>>(block_weights[turn]);
#pragma unroll
      for (int i = 0; i < kQuadTaps * kLaneChannels; ++i)
        sums[i % kLaneChannels] +=
            weights.values[i / kLaneChannels] * widen<float>(packs[i / kLaneChannels], i % kLaneChannels);
      if (--quads_left > 0 || p.team_rows < lanes) continue;
      if (has_channels) tile.put(tile_row++, own * kLaneChannels, sums);
      for (float& sum : sums) sum = 0;
      quads_left = row_quads;
    }
  }

  __syncwarp();
  const bool has_tile = p.team_rows == lanes;
  const auto [row, image] = unravel(team_row + (has_tile ? own : 0), p.by_rows);
  if (image >= p.images) return;
  const int64_t result = p.offset(p.result, image, row, first_channel);
  if (has_tile) {
    tile.write_row(threadIdx.x, p.result, result, 0, min(int{kTeamChannels}, p.channels - first_channel), 1);
  } else {
    write(p.result, result + p.result.of_column(own * kLaneChannels), p.result.column_stride, sums,
          p.channels - channel);
  }
}

// A lane's channels of a packed matrix of any type.
__device__ __forceinline__ void read_channels(const Matrix& matrix, int64_t offset, float (&values)[kLaneChannels]) {
  with_element<float>(matrix.type, [&](auto element) {
    using T = decltype(element);
    const auto pack = load_packs_if<Pack<T, kLaneChannels>>(true, static_cast<const T*>(matrix.data) + offset);
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) values[i] = widen<float>(pack, i);
  });
}

// Lane i of a team of four gets the team's sum of values[i].
__device__ __forceinline__ float team_total(const float (&values)[kQuadTaps]) {
  const auto exchange = [](int bit, float of_low, float of_high) {
    const bool is_high = threadIdx.x & bit;
    return (is_high ? of_high : of_low) + __shfl_xor_sync(kWholeWarp, is_high ? of_low : of_high, bit);
  };
  const float first = exchange(1, values[0], values[1]), second = exchange(1, values[2], values[3]);
  return exchange(2, first, second);
}

template <class T, class Window>
__global__ void __launch_bounds__(kWideThreads) sample_wide_grid_gradient_kernel(const __grid_constant__ Params p) {
  __shared__ uint4 block_starts[kWideThreads];
  __shared__ int64_t block_rows[kWideThreads];
  __shared__ Pack<float, kQuadTaps> block_products[kWideThreads];
  wait_for_earlier_kernels();
  static_assert(kTeamChannels == kQuadTaps * kLaneChannels, "a team has a lane for each tap");
  const int own = threadIdx.x % kQuadTaps, leader = threadIdx.x - own;
  const int index = blockIdx.x * kWideThreads + threadIdx.x, samples = p.images * p.image_samples();
  const auto sample = Sample<float, Window>::at(p, min(index, samples - 1));
  block_rows[threadIdx.x] = p.offset(p.result, sample.image, sample.row);
  float by_fraction[kAxes] = {};
#pragma unroll 1
  for (int quad = 0; quad < sample.options.quads; ++quad) {
    const QuadTaps<float, Window::kIsCubic> taps(sample.options, sample.level, sample.place, quad);
    block_starts[threadIdx.x] = packs_of<T>(p, sample.image, taps.pixels);
    __syncwarp();
#pragma unroll 1
    for (int turn = leader; turn < leader + kQuadTaps; ++turn) {
      const uint4 starts = block_starts[turn];
      const int64_t row = block_rows[turn];
      float products[kQuadTaps] = {};
#pragma unroll 1
      for (unsigned channel = own * kLaneChannels; channel < p.channels; channel += kTeamChannels) {
        Pack<T, kLaneChannels> packs[kQuadTaps];
        float upstream[kLaneChannels];
        read_packs<T>(advance(static_cast<const uint4*>(p.source.data), channel / kPackElements<T>), starts, packs);
        read_channels(p.result, row + channel, upstream);
#pragma unroll
        for (int i = 0; i < kQuadTaps * kLaneChannels; ++i)
          products[i / kLaneChannels] +=
              upstream[i % kLaneChannels] * widen<float>(packs[i / kLaneChannels], i % kLaneChannels);
      }
      block_products[turn].values[own] = team_total(products);
    }
    __syncwarp();
    taps.add_gradient(block_products[threadIdx.x].values, by_fraction);
  }
  if (index < samples) sample.write_gradients(p, by_fraction);
}

}  // namespace indexops::sample
