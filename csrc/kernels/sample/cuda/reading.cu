// Launches the kernels that read the source: the forward pass and the grid's gradient.
#include "kernels/sample/cuda/narrow.cuh"
#include "kernels/sample/cuda/wide.cuh"

namespace indexops::sample {
namespace {

constexpr int kMaxThreadChannels = 16;

WideParams wide_params(const Params& p) {
  const int team_bits = team_bits_for(p.channels), quads = p.geometry.quads;
  return {p, team_bits, p.geometry.row_samples() == 1 ? 1 << team_bits : 1,
          Divisor<int>(ceil_div(p.channels, kTeamChannels)), Divisor<int>(quads)};
}

// No wide kernel is for doubles.
template <class Visitor>
void with_wide_variant(const Params& p, Visitor visit) {
  with_variant(p, p.source, [&](auto element, auto is_cubic) {
    if constexpr (!std::is_same_v<decltype(element), double>) visit(element, is_cubic);
  });
}

}  // namespace

void run_forward(const Params& p, bool is_wide, CudaStream stream) {
  const int64_t rows = int64_t{p.images} * p.rows;
  if (is_wide) {
    const WideParams wide = wide_params(p);
    const int64_t blocks = ceil_div(rows, (kWideThreads >> wide.team_bits) * wide.team_rows) * wide.parts.value();
    const int tile_bytes =
        (wide.team_rows >> wide.team_bits) * kWideThreads * TeamTile::pitch_for(p.channels) * sizeof(float4);
    KernelLog::record("sample_wide_kernel", kPackBytes, sizeof(float));
    return with_wide_variant(p, [&](auto element, auto is_cubic) {
      launch(sample_wide_kernel<decltype(element), is_cubic>, {blocks, kWideThreads, tile_bytes}, stream, wide);
    });
  }
  const int channels = p.geometry.row_samples() * p.geometry.quads == 1 ? kMaxThreadChannels : kThreadChannels;
  const NarrowParams narrow{p, channels, Divisor<int>(ceil_div(p.channels, channels))};
  with_variant(p, p.source, [&](auto element, auto is_cubic) {
    KernelLog::record("sample_narrow_kernel", p.source.element_bytes(), sizeof(SumOf<decltype(element)>));
    launch(sample_narrow_kernel<decltype(element), is_cubic>,
           {ceil_div(rows, kNarrowThreads) * narrow.parts.value(), kNarrowThreads}, stream, narrow);
  });
}

void run_grid_gradient(const Params& p, bool is_wide, CudaStream stream) {
  const int samples = p.images * p.image_samples();
  if (is_wide) {
    KernelLog::record("sample_wide_grid_gradient_kernel", kPackBytes, sizeof(float));
    return with_wide_variant(p, [&](auto element, auto is_cubic) {
      launch(sample_wide_grid_gradient_kernel<decltype(element), is_cubic>,
             {ceil_div(samples, kWideThreads), kWideThreads}, stream, p);
    });
  }
  with_variant(p, p.source, [&](auto element, auto is_cubic) {
    KernelLog::record("sample_narrow_grid_gradient_kernel", p.source.element_bytes(), sizeof(SumOf<decltype(element)>));
    launch(sample_narrow_grid_gradient_kernel<decltype(element), is_cubic>,
           {ceil_div(samples, kNarrowThreads), kNarrowThreads}, stream, p);
  });
}

}  // namespace indexops::sample
