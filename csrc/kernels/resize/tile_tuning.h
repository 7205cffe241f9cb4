// The launch parameters of the tile kernel. They were found by coordinate descent over a few hundred random
// cases on an H100, and serve every other card too: any values give the same results.
#pragma once

namespace indexops::resize {

struct TileTuning {
  int threads;
  int bytes_per_thread;         // of global memory traffic
  int shared_bytes_per_thread;  // at most
  int row_elements;             // on the wider side
  int channels;                 // per tile, when a pixel has to be cut
  int prefetch_bytes;           // between prefetched addresses; 0 for none
};

// What happens along the height.
enum Regime { kHeldRows, kSeparateRows, kFewSharedRows, kManySharedRows, kRegimes };

constexpr int kMinBlocks = 1056;  // eight for each multiprocessor

}  // namespace indexops::resize
