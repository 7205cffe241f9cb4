#include "kernels/mask/cuda/bitmap_scan.cuh"

namespace indexops::mask {

template <class Word>
__global__ void __launch_bounds__(kThreads) mask_scan_kernel(const __grid_constant__ ScanParams p) {
  wait_for_earlier_kernels();
  scan<Word>(p);
}

void launch_scan(const ScanParams& p, CudaStream stream) {
  KernelLog::record("mask_scan_kernel", p.pack_bytes());
  with_word(p.input.word_bytes,
            [&](auto word) { launch(mask_scan_kernel<decltype(word)>, {p.chunks.blocks, kThreads}, stream, p); });
}

}  // namespace indexops::mask
