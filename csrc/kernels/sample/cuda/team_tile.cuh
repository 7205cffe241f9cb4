// The sums of a wide kernel lie along the channels, and a planar target wants them along the rows.
#pragma once

#include "kernels/sample/cuda/params.cuh"

namespace indexops::sample {

// In shared memory, with room for a row for each thread of a team.
class TeamTile {
 public:
  // Of a row, in quads of floats. It is odd, so that the banks are free of conflicts in both directions.
  __host__ __device__ static int pitch_for(int channels) {
    return ceil_div(std::min(channels, int{kTeamChannels}), 8) * 2 + 1;
  }

  __device__ TeamTile(float4* memory, int channels) : memory_(memory), pitch_(pitch_for(channels)) {}

  template <int N>
  __device__ void put(int row, int channel, const float (&sums)[N]) const {
#pragma unroll
    for (int i = 0; i < N; i += 4)
      memory_[row * pitch_ + ((channel + i) >> 2)] = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
  }

  // Every `every`th quad of channels of one row, from `channel` up to `end`. `offset` is that of channel 0.
  __device__ void write_row(int row, const Matrix& target, int64_t offset, int channel, int end, int every) const {
#pragma unroll 1
    for (; channel < end; channel += 4 * every) {
      const float4 sums = memory_[row * pitch_ + (channel >> 2)];
      write<float, 4>(target, offset + target.of_column(channel), target.column_stride,
                      {sums.x, sums.y, sums.z, sums.w}, end - channel);
    }
  }

 private:
  float4* const memory_;
  const int pitch_;
};

}  // namespace indexops::sample
