// Launches the kernels that read the source: the forward pass and the grid's gradient.
#include "kernels/sample/cuda/narrow.cuh"
#include "kernels/sample/cuda/wide.cuh"

namespace indexops::sample {
namespace {

constexpr int kMaxThreadChannels = 16;
// A narrow thread takes several turns if that leaves enough threads for a few waves.
constexpr int kMaxTurns = 4, kBusyThreads = 1 << 20;

WideParams wide_params(const Params& p) {
  const int team_bits = team_bits_for(p.channels), quads = p.geometry.quads;
  return {p, team_bits, p.geometry.row_samples() == 1 ? 1 << team_bits : 1,
          Divisor<int>(ceil_div(p.channels, kTeamChannels)), Divisor<int>(quads)};
}

// No wide kernel is for doubles.
template <class Visitor>
void with_wide_variant(const Params& p, Visitor visit) {
  with_float_storage(p.source.type, [&](auto element) {
    if constexpr (!std::is_same_v<decltype(element), double>)
      with_window<float>(p, [&](auto window) { visit(element, window); });
  });
}

// `count` is that of the rows or samples of an image. `kernel_for` takes T{} and Window{}.
template <class KernelFor>
void launch_narrow(const char* name, const Params& p, int count, int thread_channels, CudaStream stream,
                   KernelFor kernel_for) {
  const int parts = ceil_div(p.channels, thread_channels);
  const int turns = std::clamp<int64_t>(int64_t{p.images} * count / kBusyThreads, 1, kMaxTurns);
  const int image_threads = std::min(count, round_up(ceil_div(count, turns), kWarpSize));
  const NarrowParams narrow{p, Divisor<int>(image_threads), thread_channels, Divisor<int>(parts)};
  const Grid grid{ceil_div(int64_t{p.images} * image_threads, kNarrowThreads) * parts, kNarrowThreads};
  with_float_storage(p.source.type, [&](auto element) {
    using Real = SumOf<decltype(element)>;
    KernelLog::record(name, sizeof(element), sizeof(Real));
    with_window<Real>(p, [&](auto window) { launch(kernel_for(element, window), grid, stream, narrow); });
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
    return with_wide_variant(p, [&](auto element, auto window) {
      launch(sample_wide_kernel<decltype(element), decltype(window)>, {blocks, kWideThreads, tile_bytes}, stream, wide);
    });
  }
  const int channels = p.geometry.row_samples() * p.geometry.quads == 1 ? kMaxThreadChannels : kThreadChannels;
  launch_narrow("sample_narrow_kernel", p, p.rows, channels, stream,
                [](auto element, auto window) { return sample_narrow_kernel<decltype(element), decltype(window)>; });
}

void run_grid_gradient(const Params& p, bool is_wide, CudaStream stream) {
  const int samples = p.images * p.image_samples();
  if (is_wide) {
    KernelLog::record("sample_wide_grid_gradient_kernel", kPackBytes, sizeof(float));
    return with_wide_variant(p, [&](auto element, auto window) {
      launch(sample_wide_grid_gradient_kernel<decltype(element), decltype(window)>,
             {ceil_div(samples, kWideThreads), kWideThreads}, stream, p);
    });
  }
  launch_narrow("sample_narrow_grid_gradient_kernel", p, p.image_samples(), p.channels, stream,
                [](auto element, auto window) {
                  return sample_narrow_grid_gradient_kernel<decltype(element), decltype(window)>;
                });
}

}  // namespace indexops::sample
