// The launch parameters that benchmarks/tune.py searches for. These come from an H100 and serve every other card too:
// any values give the same results.
#pragma once

#include <optional>

#include "kernels/common/cuda/context.h"

namespace indexops::resize {

// How the windows of neighbouring target rows lie: rows grow, or else the windows are separate, or overlap and have few
// or many taps.
enum TileRegime { kGrowingRows, kSeparateRows, kFewSharedRows, kManySharedRows, kTileRegimes };

struct TileTuning {
  const char* name;  // the regime / the larger side's elements, of up to 16 bits or more / its pixels
  int threads;
  int bytes_per_thread;         // of global memory traffic
  int shared_bytes_per_thread;  // at most
  int row_elements;             // on the wider side
  int channels;                 // per tile, when a pixel has to be cut
  int prefetch_bytes;           // between prefetched addresses; 0 for none
};

// Whether the problem grows and rows go straight to the target, grows and they are staged, or shrinks.
enum ShortWindowRegime { kDirectRows, kStagedRows, kShrinking, kShortWindowRegimes };

struct ShortWindowTuning {
  static constexpr int kMaxTaps = 6;
  const char* name;
  // Global memory traffic, by taps from 1 on. Longer windows need more rows per thread to pay for the first ones, but
  // shared memory limits those unless they go straight to the target.
  int bytes_per_thread[kMaxTaps];
};

struct Tuning {
  TileTuning tile[kTileRegimes * 4] = {
      {"growing/32_bit/thin", 256, 192, 200, 256, 64, 64},     {"growing/32_bit/wide", 256, 224, 200, 256, 32, 64},
      {"growing/16_bit/thin", 256, 192, 200, 256, 64, 128},    {"growing/16_bit/wide", 256, 128, 240, 256, 32, 64},
      {"separate/32_bit/thin", 256, 160, 160, 256, 64, 64},    {"separate/32_bit/wide", 256, 160, 160, 256, 32, 64},
      {"separate/16_bit/thin", 128, 160, 200, 256, 64, 64},    {"separate/16_bit/wide", 256, 192, 200, 1024, 32, 0},
      {"few_shared/32_bit/thin", 128, 128, 300, 256, 64, 128}, {"few_shared/32_bit/wide", 256, 128, 200, 256, 32, 64},
      {"few_shared/16_bit/thin", 256, 160, 240, 512, 64, 128}, {"few_shared/16_bit/wide", 256, 160, 200, 1024, 64, 64},
      {"many_shared/32_bit/thin", 256, 1024, 160, 256, 32, 0}, {"many_shared/32_bit/wide", 256, 512, 400, 256, 32, 0},
      {"many_shared/16_bit/thin", 256, 256, 280, 512, 32, 0},  {"many_shared/16_bit/wide", 256, 384, 280, 256, 32, 0},
  };
  ShortWindowTuning short_window[kShortWindowRegimes] = {
      {"direct", {160, 180, 300, 480, 560, 560}},
      {"staged", {160, 160, 240, 240, 240, 240}},
      {"shrinking", {160, 160, 200, 160, 360, 200}},
  };
};

// What a kernel's plan depends on besides the problem.
struct Machine {
  const DeviceInfo& device;
  const Tuning& tuning;

  // With fewer threads than this in a launch, memory latency shows.
  int64_t filling_threads() const { return int64_t{1024} * device.multiprocessors; }
};

}  // namespace indexops::resize
