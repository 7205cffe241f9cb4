// Each pixel gathers from the runs of the cells whose windows hold it, so the sums have one writer and a fixed order.
//
// A long run is summed beforehand in chunks of positions, for all the taps of its cell at once. The sums of whole
// chunks are added up in a tree, in place, so a pixel never has many terms.
#include "kernels/sample/cuda/runs.cuh"
#include "kernels/sample/cuda/team_tile.cuh"

namespace indexops::sample {
namespace {

constexpr int kThreads = 128;
constexpr int kBranchBits = 5;  // of the tree

struct GatherParams : Params {
  Runs runs;
  int team_bits, part_channels;
  Divisor<int> parts, by_pixels;
  Divisor<int> by_widths[kMaxLevels], by_heights[kMaxLevels];
  // [chunk][slot][tap][channel]. Slot 0 is for the long run at a chunk's start, and slot 1 for one that starts inside.
  void* partials;
  int chunk_bits, slot_sums, padded_channels;
  int tree_bits;  // a node of the level that is being built has 2^tree_bits chunks

  template <class Real>
  __device__ Real* partial(int chunk, int slot) const {
    return static_cast<Real*>(partials) + (int64_t{chunk} * 2 + slot) * slot_sums;
  }

  __device__ bool is_long(Run run) const { return run.count() >= 1 << chunk_bits; }

  __device__ Run run_of(unsigned key) const {
    const int cell = runs.cell_of(key);
    return cell == geometry.cells ? Run{}
                                  : load_readonly<Run>(runs.of_cells + (key >> runs.cell_bits) * geometry.cells + cell);
  }
};

// The channels that one thread takes of the rows of the result's gradient.
template <class T, bool IsWide>
struct Rows {
  using Real = SumOf<T>;
  static constexpr bool kIsWide = IsWide;
  static constexpr int kCount = IsWide ? kLaneChannels : kThreadChannels;
  using Loaded = Pack<T, kCount>;

  const Matrix& matrix;
  const T* first;
  int channels;

  __device__ Rows(const Params& p, int image, int channel)
      : matrix(p.result),
        first(static_cast<const T*>(matrix.data) + p.offset(matrix, image, 0, channel)),
        channels(p.channels - channel) {}

  // Zeros unless it is wanted.
  __device__ Loaded load(int row, bool is_wanted) const {
    if constexpr (IsWide) {
      return load_packs_if<Loaded>(is_wanted, advance(first, row, matrix.row_bytes<T>()));
    } else {
      Loaded values{};
      const T* element = advance(first, row, matrix.row_bytes<T>());
#pragma unroll
      for (int i = 0; i < kCount; ++i, element += matrix.column_stride) {
        if (is_wanted && (i == 0 || i < channels)) values.values[i] = load_readonly<T>(element);
      }
      return values;
    }
  }
};

template <class Real, int N, class Loaded>
__device__ __forceinline__ void add_row(Real (&sums)[N], Real weight, const Loaded& row) {
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] += weight * widen<Real>(row, i);
}

// A team, and the channels of this one of its threads.
struct Member {
  int team, first_channel, channel;

  __device__ Member(const GatherParams& p, int count) {
    const auto [part, block] = unravel(blockIdx.x, p.parts);
    team = block * (kThreads >> p.team_bits) + (threadIdx.x >> p.team_bits);
    first_channel = part * p.part_channels;
    channel = first_channel + (threadIdx.x & ((1 << p.team_bits) - 1)) * count;
  }
};

template <class Rows, bool IsCubic, class Real = typename Rows::Real>
__global__ void __launch_bounds__(kThreads) sample_chunks_kernel(const __grid_constant__ GatherParams p) {
  constexpr int kCount = Rows::kCount;
  wait_for_earlier_kernels();
  const Member member(p, kCount);
  const int chunk = member.team;
  if (chunk > (p.runs.positions - 1) >> p.chunk_bits || member.channel >= p.channels) return;
  const int start = chunk << p.chunk_bits, stop = min(start + (1 << p.chunk_bits), p.runs.positions);
  const unsigned keys[] = {p.runs.keys[start], p.runs.keys[stop - 1]};
#pragma unroll 1
  for (int slot = 0; slot < 1 + (keys[0] != keys[1]); ++slot) {
    const unsigned key = slot ? keys[1] : keys[0];
    const Run run = p.run_of(key);
    if (!p.is_long(run)) continue;
    const Rows rows(p, key >> p.runs.cell_bits, member.channel);
    // Only a cubic window's weights depend on where it lies, and those have a single level.
    const Level& level = p.geometry.levels[0];
    int first[kAxes] = {};
    for (int axis = 0, rest = p.runs.cell_of(key); IsCubic && axis < kAxes; ++axis) {
      const int margin = p.geometry.margins[axis], cells = level.sizes[axis] + margin;
      first[axis] = rest % cells - margin;
      rest /= cells;
    }
#pragma unroll 1
    for (int index = 0; index < p.geometry.quads; ++index) {
      const Quad<Real, IsCubic> quad(p.geometry, index);
      typename Quad<Real, IsCubic>::Weigher weighers[kQuadTaps];
#pragma unroll
      for (int tap = 0; tap < kQuadTaps; ++tap) weighers[tap] = quad.weigher(level, first, tap);
      Pack<Real, kCount> sums[kQuadTaps] = {};
      const int end = min(run.end, stop);
#pragma unroll 2
      for (int position = max(run.first, start); position < end; ++position) {
        const Record<Real> record = p.runs.record<Real>(position, true);
        const auto row = rows.load(record.row, true);
#pragma unroll
        for (int tap = 0; tap < kQuadTaps; ++tap) add_row(sums[tap].values, weighers[tap](record.fractions), row);
      }
      Real* const partial = p.partial<Real>(chunk, slot) + member.channel;
#pragma unroll
      for (int tap = 0; tap < kQuadTaps; ++tap)
        *reinterpret_cast<Pack<Real, kCount>*>(partial + (index * kQuadTaps + tap) * p.padded_channels) = sums[tap];
    }
  }
}

// A block takes one node, if a single run fills it, and leaves its sums in the place of its first chunk's.
template <class Real>
__global__ void __launch_bounds__(kThreads) sample_tree_kernel(const __grid_constant__ GatherParams p) {
  wait_for_earlier_kernels();
  const int chunk = blockIdx.x << p.tree_bits, start = chunk << p.chunk_bits;
  if (p.run_of(p.runs.keys[start]).end - start < 1 << (p.tree_bits + p.chunk_bits)) return;
  for (int i = threadIdx.x; i < p.slot_sums; i += kThreads) {
    Real sum = 0;
#pragma unroll 8
    for (int branch = 0; branch < 1 << kBranchBits; ++branch)
      sum += p.partial<Real>(chunk + (branch << (p.tree_bits - kBranchBits)), 0)[i];
    p.partial<Real>(chunk, 0)[i] = sum;
  }
}

// `offset` is that of the tap and the channel within a slot.
template <class Real, int N>
__device__ __forceinline__ void add_long_run(const GatherParams& p, Run run, int offset, Real (&sums)[N]) {
  const int whole_end = run.end >> p.chunk_bits, last = (run.end - 1) >> p.chunk_bits;
  int chunk = run.first >> p.chunk_bits, slot = chunk << p.chunk_bits != run.first;
#pragma unroll 1
  for (; chunk <= last; slot = 0) {
    const auto part = *reinterpret_cast<const Pack<Real, N>*>(p.partial<Real>(chunk, slot) + offset);
    add_row(sums, Real(1), part);
    // The largest node that starts here and lies inside the run.
    int node = 1;
    while (!slot && (chunk & ((node << kBranchBits) - 1)) == 0 && chunk + (node << kBranchBits) <= whole_end)
      node <<= kBranchBits;
    chunk += node;
  }
}

template <class Rows, bool IsCubic, class Real = typename Rows::Real>
__device__ __forceinline__ void gather(const GatherParams& p, int image, int pixel, int channel,
                                       Real (&sums)[Rows::kCount]) {
  const Geometry& geometry = p.geometry;
  int level_index = 0;
  while (level_index + 1 < geometry.level_count && pixel >= geometry.levels[level_index + 1].first_pixel) ++level_index;
  const Level& level = geometry.levels[level_index];
  const auto [x, y, z] = unravel(pixel - level.first_pixel, p.by_widths[level_index], p.by_heights[level_index]);
  const int margin = geometry.margins[0], cells_across = level.sizes[0] + margin, cells_down = level.sizes[1] + margin;
  const Run* const own_cell =
      p.runs.of_cells + (image * geometry.cells + level.first_cell +
                         ((z + geometry.margins[2]) * cells_down + y + margin) * cells_across + x + margin);
  const Rows rows(p, image, channel);
#pragma unroll 1
  for (int index = 0; index < geometry.quads; ++index) {
    // The four cells for which this pixel is one of this quad's taps.
    const Quad<Real, IsCubic> quad(geometry, index);
    typename Quad<Real, IsCubic>::Weigher weighers[kQuadTaps];
    Run runs[kQuadTaps];
#pragma unroll
    for (int tap = 0; tap < kQuadTaps; ++tap) {
      const int back[] = {quad.place(tap, 0), quad.place(tap, 1), quad.place(tap, 2)};
      runs[tap] = quad.has(tap)
                      ? load_readonly<Run>(own_cell - ((back[2] * cells_down + back[1]) * cells_across + back[0]))
                      : Run{};
      weighers[tap] = quad.weigher(level, {x - back[0], y - back[1], z - back[2]}, tap);
    }
    int steps = 0;
#pragma unroll
    for (int tap = 0; tap < kQuadTaps; ++tap) {
      if (p.is_long(runs[tap])) {
        add_long_run(p, runs[tap], (index * kQuadTaps + tap) * p.padded_channels + channel, sums);
        runs[tap] = {};
      }
      steps = max(steps, runs[tap].count());
    }
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      Record<Real> records[kQuadTaps];
      typename Rows::Loaded loaded[kQuadTaps];
#pragma unroll
      for (int tap = 0; tap < kQuadTaps; ++tap)
        records[tap] = p.runs.record<Real>(runs[tap].first + step, step < runs[tap].count());
#pragma unroll
      for (int tap = 0; tap < kQuadTaps; ++tap) loaded[tap] = rows.load(records[tap].row, step < runs[tap].count());
#pragma unroll
      for (int tap = 0; tap < kQuadTaps; ++tap) add_row(sums, weighers[tap](records[tap].fractions), loaded[tap]);
    }
  }
}

template <class Rows, bool IsCubic, class Real = typename Rows::Real>
__global__ void __launch_bounds__(kThreads) sample_gather_kernel(const __grid_constant__ GatherParams p) {
  constexpr int kCount = Rows::kCount;
  wait_for_earlier_kernels();
  const Member member(p, kCount);
  const Matrix& target = p.source_gradient;
  const auto [pixel, image] = unravel(member.team, p.by_pixels);
  const bool has_work = image < p.images && member.channel < p.channels;
  Real sums[kCount] = {};
  if (has_work) gather<Rows, IsCubic>(p, image, pixel, member.channel, sums);

  if constexpr (Rows::kIsWide) {
    if (target.column_stride != 1 && p.team_bits > 0) {
      __shared__ float4 memory[kThreads / 2 * (2 * kCount / 4 + 1)];  // the smallest teams need the most
      const TeamTile tile(memory, p.channels);
      const int teams = kThreads >> p.team_bits, own_team = threadIdx.x >> p.team_bits, row = threadIdx.x & (teams - 1);
      if (has_work) tile.put(own_team, member.channel - member.first_channel, sums);
      __syncthreads();
      const auto [row_pixel, row_image] = unravel(member.team - own_team + row, p.by_pixels);
      if (row_image >= p.images) return;
      return tile.write_row(row, target, p.offset(target, row_image, row_pixel, member.first_channel),
                            threadIdx.x / teams * 4, min(int{kTeamChannels}, p.channels - member.first_channel),
                            1 << p.team_bits);
    }
  }
  if (has_work)
    write(target, p.offset(target, image, pixel, member.channel), target.column_stride, sums,
          p.channels - member.channel);
}

template <class Rows, bool IsCubic, class Real = typename Rows::Real>
void sum_runs(GatherParams& p, CudaContext& context) {
  const auto grid_for = [&](int64_t teams) {
    return Grid{ceil_div(teams, kThreads >> p.team_bits) * p.parts.value(), kThreads};
  };
  p.padded_channels = round_up(p.channels, Rows::kCount);
  p.slot_sums = p.geometry.quads * kQuadTaps * p.padded_channels;
  if (p.image_samples() >> p.chunk_bits > 0) {
    const int chunks = ceil_div(p.runs.positions, 1 << p.chunk_bits);
    p.partials = context.scratch(2 * sizeof(Real) * chunks * p.slot_sums);
    launch(sample_chunks_kernel<Rows, IsCubic>, grid_for(chunks), context.stream, p);
    for (p.tree_bits = kBranchBits; int64_t{p.image_samples()} >> (p.chunk_bits + p.tree_bits) > 0;
         p.tree_bits += kBranchBits)
      launch(sample_tree_kernel<Real>, {p.runs.positions >> (p.chunk_bits + p.tree_bits), kThreads}, context.stream, p);
  }
  KernelLog::record("sample_gather_kernel", Rows::kIsWide ? kPackBytes : p.result.element_bytes(), sizeof(Real));
  launch(sample_gather_kernel<Rows, IsCubic>, grid_for(int64_t{p.images} * p.geometry.pixels), context.stream, p);
}

}  // namespace

void gather_source_gradient(const Params& problem, bool is_wide, CudaContext& context) {
  const Geometry& geometry = problem.geometry;
  const int part_channels = is_wide ? kTeamChannels : kThreadChannels;
  GatherParams p{problem,
                 sort_samples(problem, context),
                 is_wide ? team_bits_for(problem.channels) : 0,
                 part_channels,
                 Divisor<int>(ceil_div(problem.channels, part_channels)),
                 Divisor<int>(geometry.pixels)};
  for (int level = 0; level < geometry.level_count; ++level) {
    p.by_widths[level] = Divisor<int>(geometry.levels[level].sizes[0]);
    p.by_heights[level] = Divisor<int>(geometry.levels[level].sizes[1]);
  }
  p.chunk_bits = chunk_bits_of(geometry);
  with_float_storage(p.result.type, [&](auto element) {
    using T = decltype(element);
    const auto sum = [&](auto is_wide_rows) {
      using Read = Rows<T, is_wide_rows>;
      geometry.mode == Mode::kCubic ? sum_runs<Read, true>(p, context) : sum_runs<Read, false>(p, context);
    };
    is_wide ? sum(std::bool_constant<!std::is_same_v<T, double>>{}) : sum(std::false_type{});
  });
}

}  // namespace indexops::sample
