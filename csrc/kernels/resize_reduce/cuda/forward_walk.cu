// The loss and the argmax. A thread takes a few rows of one cell at one target column and walks through the
// classes, so that four loads serve all of its rows. The loss keeps a running maximum, as in an online
// softmax.
#include "kernels/common/cuda/launch.cuh"
#include "kernels/common/cuda/memory.cuh"
#include "kernels/common/cuda/pinned_results.cuh"
#include "kernels/common/cuda/warp.cuh"
#include "kernels/resize_reduce/cuda/sampler.cuh"

namespace indexops::resize_reduce {
namespace {

constexpr int kThreads = 128;
constexpr int kRows = 4;
constexpr int kClassesAtOnce = 4;
constexpr int kPrefetchClasses = 8;
constexpr int kWideThreads = 512;
constexpr int kMaxCheckBlocks = 512;

template <class Real>
struct WalkParams {
  DeviceScores<Real> scores;
  Divisor<int64_t> columns;
  Divisor<int> shares;  // threads per cell and column
  Divisor<int> cells, slices;
  int64_t threads;

  WalkParams(const Scores& plain, CudaContext& context) : scores(plain, context) {
    const AxisMap& height = plain.axes[kHeight];
    columns = Divisor<int64_t>(plain.axes[kWidth].target_size());
    shares = Divisor<int>(ceil_div(ceil_div(height.target_size(), height.source_size()), kRows));
    cells = Divisor<int>(height.source_size());
    slices = Divisor<int>(plain.axes[kDepth].target_size());
    threads = plain.batch * slices.value() * cells.value() * shares.value() * columns.value();
  }

  int64_t blocks() const { return ceil_div(threads, kThreads); }
};

// Up to kRows target pixels, one below the other, between the same two source rows.
template <class T, bool HasDepth>
struct Strip {
  using Real = RealFor<T>;
  const ColumnSampler<T, HasDepth>& sample;
  const T *upper, *lower;
  int64_t class_stride, first_pixel;
  int rows;
  Pack<Real, 2> weights[kRows];

  __device__ Pack<Real, 2> ends(int label) const {
    return {{sample(upper + label * class_stride), sample(lower + label * class_stride)}};
  }
  // Calls visit(first, ends) for groups of classes. The last is filled up with -inf.
  template <class Visitor>
  __device__ __forceinline__ void for_each_group(int classes, Visitor visit) const {
    const T *above = upper, *below = lower;
    Pack<Real, 2> ends[kClassesAtOnce];
    int first = 0;
#pragma unroll 1
    for (; first + kClassesAtOnce <= classes; first += kClassesAtOnce) {
      // With the classes in separate planes, every group would otherwise wait for memory.
      if (const int ahead = kPrefetchClasses + threadIdx.x % kClassesAtOnce; first + ahead < classes) {
        prefetch(below + ahead * class_stride);
        prefetch(above + ahead * class_stride);
      }
#pragma unroll
      for (int i = 0; i < kClassesAtOnce; ++i, above += class_stride, below += class_stride)
        ends[i] = {{sample(above), sample(below)}};
      visit(first, ends);
    }
    if (first == classes) return;
#pragma unroll
    for (int i = 0; i < kClassesAtOnce; ++i, above += class_stride, below += class_stride) {
      ends[i] = {{-INFINITY, -INFINITY}};
      if (first + i < classes) ends[i] = {{sample(above), sample(below)}};
    }
    visit(first, ends);
  }

  __device__ Real score(int row, Pack<Real, 2> ends) const {
    return mix_rows(weights[row].values[0], ends.values[0], weights[row].values[1], ends.values[1]);
  }
};

template <class T, bool HasDepth, class Visitor>
__device__ __forceinline__ void for_each_strip(const WalkParams<RealFor<T>>& p, Visitor visit) {
  int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= p.threads) return;
  const auto& scores = p.scores;
  const int x = p.columns.peel(thread);
  int image = thread;
  const int share = p.shares.peel(image), k = p.cells.peel(image), z = p.slices.peel(image);
  const Cell<RealFor<T>> cell(scores.axes[kHeight], scores.readers[kHeight], k);
  const ColumnSampler<T, HasDepth> sample(scores, image, z, x);
#pragma unroll 1
  for (int row = cell.first_row + share * kRows; row < cell.end_row; row += p.shares.value() * kRows) {
    Strip<T, HasDepth> strip{sample,
                             sample.row(scores, k),
                             sample.row(scores, cell.lower),
                             scores.data.channel_stride,
                             scores.pixel_at(image, z, row, x),
                             min(kRows, cell.end_row - row)};
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      strip.weights[i] = row_weights(scores.taps[kHeight], min(row + i, cell.end_row - 1));
    visit(strip);
  }
}

template <class Real>
struct ArgmaxParams : WalkParams<Real> {
  int64_t* labels;
};

template <class T, bool HasDepth>
__global__ void __launch_bounds__(kThreads)
    resize_argmax_kernel(const __grid_constant__ ArgmaxParams<RealFor<T>> p) {
  wait_for_earlier_kernels();
  using Real = RealFor<T>;
  for_each_strip<T, HasDepth>(p, [&](const Strip<T, HasDepth>& strip) {
    Real best[kRows];
    int labels[kRows] = {};
    for (Real& score : best) score = -INFINITY;
    const int classes = p.scores.classes;
    strip.for_each_group(classes, [&](int first, const auto& ends) {
#pragma unroll
      for (int i = 0; i < kClassesAtOnce; ++i) {
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const Real score = strip.score(row, ends[i]);
          if (beats(score, best[row])) best[row] = score, labels[row] = first + i;
        }
      }
    });
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row < strip.rows) p.labels[strip.first_pixel + row * p.columns.value()] = labels[row];
    }
  });
}

// Adds up pairs in a fixed order; the result is in thread 0.
template <class Real>
__device__ __forceinline__ Pack<Real, 2> block_sum(Pack<Real, 2> pair) {
  __shared__ Pack<Real, 2> warp_sums[kWideThreads / kWarpSize];
  for (Real& value : pair.values) value = warp_sum(value);
  if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize] = pair;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < blockDim.x / kWarpSize; ++warp) {
    for (int i = 0; i < 2; ++i) pair.values[i] += warp_sums[warp].values[i];
  }
  return pair;
}

template <class Real>
struct LossParams : WalkParams<Real> {
  Criterion criterion;
  LossOutputs outputs;
  Pack<Real, 2>* block_sums;
};

template <class T, bool HasDepth, bool Smooths>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 || HasDepth ? 4 : 8)
    resize_loss_kernel(const __grid_constant__ LossParams<RealFor<T>> p) {
  wait_for_earlier_kernels();
  using Real = RealFor<T>;
  const int classes = p.scores.classes;
  const Terms<Real> terms(p.criterion, classes);
  Pack<Real, 2> totals{};
  for_each_strip<T, HasDepth>(p, [&](const Strip<T, HasDepth>& strip) {
    Real largest[kRows], sums[kRows] = {};
    for (Real& score : largest) score = std::numeric_limits<Real>::lowest();
    Pack<Real, 2> weighted_ends{};
    strip.for_each_group(classes, [&](int first, const auto& ends) {
#pragma unroll
      for (int i = 0; Smooths && i < kClassesAtOnce; ++i) {
        if (first + i >= classes) break;
        const Real weight = terms.weight(first + i);
        for (int end = 0; end < 2; ++end) weighted_ends.values[end] += weight * ends[i].values[end];
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        Real scores[kClassesAtOnce], top = largest[row];
#pragma unroll
        for (int i = 0; i < kClassesAtOnce; ++i) top = fmax(top, scores[i] = strip.score(row, ends[i]));
        sums[row] *= power_of_two((largest[row] - top) * Real(kBitsPerUnit));
        largest[row] = top;
#pragma unroll
        for (int i = 0; i < kClassesAtOnce; ++i)
          sums[row] += power_of_two((scores[i] - top) * Real(kBitsPerUnit));
      }
    });

    // Without branches, so that the loads of all rows overlap. A row past the strip's end repeats the last.
    int labels[kRows];
    bool valid[kRows];
    Pack<Real, 2> at_labels[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int64_t label =
          __ldg(p.criterion.labels + strip.first_pixel + min(row, strip.rows - 1) * p.columns.value());
      valid[row] = p.criterion.is_valid(label, classes);
      labels[row] = label == p.criterion.ignore_index ? -1 : valid[row] ? label : 0;
      at_labels[row] = strip.ends(max(labels[row], 0));
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (row >= strip.rows) break;
      const int64_t pixel = strip.first_pixel + row * p.columns.value();
      const SoftmaxStats<Real> note =
          terms.note(labels[row], largest[row], valid[row] ? logarithm(sums[row]) : NAN);
      Real loss = 0;
      if (labels[row] >= 0) {
        loss =
            terms.loss(note, strip.score(row, at_labels[row]), Smooths ? strip.score(row, weighted_ends) : 0);
        totals.values[1] += terms.weight(labels[row]);
      }
      totals.values[0] += loss;
      static_cast<SoftmaxStats<Real>*>(p.outputs.notes)[pixel] = note;
      if (p.outputs.reduction == Reduction::kNone) static_cast<Real*>(p.outputs.loss)[pixel] = loss;
    }
  });
  totals = block_sum(totals);
  if (threadIdx.x == 0) p.block_sums[blockIdx.x] = totals;
}

template <class Real>
struct TotalParams {
  const Pack<Real, 2>* block_sums;
  int64_t count;
  LossOutputs outputs;
};

template <class Real>
__global__ void loss_total_kernel(const TotalParams<Real> p) {
  wait_for_earlier_kernels();
  Pack<double, 2> sums{};
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < p.count; i += kWideThreads) {
    const Pack<Real, 2> pair = p.block_sums[i];
    for (int j = 0; j < 2; ++j) sums.values[j] += pair.values[j];
  }
  sums = block_sum(sums);
  if (threadIdx.x == 0) p.outputs.template finish<Real>(sums.values[0], sums.values[1]);
}

struct CheckParams {
  Criterion criterion;
  int classes;
  int64_t pixels;
  volatile int64_t* findings;  // per block: 1 + the index of a label out of range, or 0
};

__global__ void check_labels_kernel(const CheckParams p) {
  wait_for_earlier_kernels();
  __shared__ unsigned long long finding;
  if (threadIdx.x == 0) finding = 0;
  __syncthreads();
  int64_t own = 0;
#pragma unroll 4
  for (int64_t i = int64_t{blockIdx.x} * kWideThreads + threadIdx.x; i < p.pixels;
       i += int64_t{gridDim.x} * kWideThreads) {
    if (!p.criterion.is_valid(__ldg(p.criterion.labels + i), p.classes)) own = i + 1;
  }
  if (own > 0) atomicMax(&finding, static_cast<unsigned long long>(own));
  __syncthreads();
  if (threadIdx.x == 0) p.findings[blockIdx.x] = finding;
}

void launch_loss(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs,
                 CudaContext& context) {
  with_score_type(scores, [&](auto sample, auto has_depth) {
    using Real = RealFor<decltype(sample)>;
    LossParams<Real> p{{scores, context}, criterion, outputs};
    p.block_sums = static_cast<Pack<Real, 2>*>(context.scratch(p.blocks() * sizeof(Pack<Real, 2>)));
    KernelLog::record("resize_loss_kernel", sizeof(sample), sizeof(Real));
    launch(criterion.smoothing > 0 ? resize_loss_kernel<decltype(sample), has_depth, true>
                                   : resize_loss_kernel<decltype(sample), has_depth, false>,
           p.blocks(), kThreads, 0, context.stream, p);
    launch(loss_total_kernel<Real>, 1, kWideThreads, 0, context.stream,
           TotalParams<Real>{p.block_sums, p.blocks(), outputs});
  });
}

}  // namespace

void argmax_cuda(const Scores& scores, int64_t* labels, CudaContext& context) {
  with_score_type(scores, [&](auto sample, auto has_depth) {
    const ArgmaxParams<RealFor<decltype(sample)>> p{{scores, context}, labels};
    KernelLog::record("resize_argmax_kernel", sizeof(sample), sizeof(RealFor<decltype(sample)>));
    launch(resize_argmax_kernel<decltype(sample), has_depth>, p.blocks(), kThreads, 0, context.stream, p);
  });
}

// The labels are checked by a kernel of their own, so that the host waits for that one only, not for the
// loss.
int64_t loss_cuda(const Scores& scores, const Criterion& criterion, const LossOutputs& outputs,
                  CudaContext& context) {
  if (is_capturing(context.stream)) return launch_loss(scores, criterion, outputs, context), -1;
  const int blocks = std::min<int64_t>(ceil_div(scores.pixels(), 8 * kWideThreads), kMaxCheckBlocks);
  PinnedResults findings(context, blocks);
  launch(check_labels_kernel, blocks, kWideThreads, 0, context.stream,
         CheckParams{criterion, scores.classes, scores.pixels(), findings.slots()});
  launch_loss(scores, criterion, outputs, context);
  int64_t finding = 0;
  for (int block = 0; block < blocks; ++block) finding = std::max(finding, findings.wait_for(block));
  return finding - 1;
}

}  // namespace indexops::resize_reduce
