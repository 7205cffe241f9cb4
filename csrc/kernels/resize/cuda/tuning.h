// The launch parameters of the tile and march kernels. They were found by a search over a few hundred random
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

// [regime][elements of 1 or 2 bytes][pixels of more than 8 channels]
constexpr TileTuning kTileTunings[kRegimes][2][2] = {
    {{{256, 192, 200, 256, 64, 64}, {256, 224, 200, 256, 32, 64}},
     {{256, 192, 200, 256, 64, 128}, {256, 128, 240, 256, 32, 64}}},
    {{{256, 160, 160, 256, 64, 64}, {256, 160, 160, 256, 32, 64}},
     {{128, 160, 200, 256, 64, 64}, {256, 192, 200, 1024, 32, 0}}},
    {{{128, 128, 300, 256, 64, 128}, {256, 128, 200, 256, 32, 64}},
     {{256, 160, 240, 512, 64, 128}, {256, 160, 200, 1024, 64, 64}}},
    {{{256, 1024, 160, 256, 32, 0}, {256, 512, 400, 256, 32, 0}},
     {{256, 256, 280, 512, 32, 0}, {256, 384, 280, 256, 32, 0}}},
};

constexpr int kMinBlocks = 1056;  // eight for each multiprocessor
// With fewer blocks than the first, a tile is cut while each thread has more sources than the second to read.
constexpr int kScarceBlocks = 264, kPlentyOfReads = 64;

enum MarchRegime { kPackedRows, kStagedRows, kShrinking, kMarchRegimes };

// Global memory traffic, by regime and by taps from 1 to 6 or more. Longer windows need longer runs to pay
// for their first rows, but shared memory limits a run unless its rows go straight to the target.
constexpr int kMarchBytesPerThread[kMarchRegimes][6] = {
    {160, 180, 300, 480, 560, 560}, {160, 160, 240, 240, 240, 240}, {160, 160, 200, 160, 360, 200}};
constexpr int kMarchThreads = 128;
constexpr int kMaxRunRows = 64;
constexpr int kMinMarchThreads = 1 << 17;  // in a launch
// The pick kernel needs no tables, which would not pay for fewer elements or longer axes.
constexpr int kMinPickedElements = 1 << 18, kMaxPickedSize = 1 << 16;

}  // namespace indexops::resize
