// How the GPU takes a run of like images: which kernel it gets, its tiles, and the shape of its tables.
#pragma once

#include "kernels/common/pack.h"
#include "kernels/images/images.h"

namespace indexops::images {

// One product on the tensor cores takes kStepBytes of some lines to a band of kBandOutputs.
constexpr int kBandOutputs = 8, kStepBytes = 32;
constexpr int kFragmentBytes = kBandOutputs * kStepBytes;  // one byte of each weight of a step
constexpr int kGroupLines = 32;                            // that a warp takes together
constexpr int kBlockThreads = 256;
constexpr int kResidentBandBlocks = 3;  // a fourth would cost registers that the passes need
constexpr int kMaxBlockTiles = 8, kBetweenOffset = kMaxBlockTiles * 304;  // in shared memory

// What a block of the band kernel may take, so that kResidentBandBlocks fit beside what the driver keeps of each.
inline int band_shared_bytes(const DeviceInfo& device) {
  return std::max(kMaxSharedBytes, device.shared_bytes / kResidentBandBlocks - 1024);
}

// Along the height, the tensor cores get two columns at once, so that rows lie two bytes apart.
constexpr RowLayout kPairedColumns{2, 1};

enum { kRows, kColumns };

// The taps of one axis. Without bands it serves only the plain kernel.
struct Table {
  char* memory;
  int targets;  // padded to whole bands
  int max_taps;
  int band_count, band_fragments;
  RowLayout layout;
  int alignment;  // of the first byte of a band
  bool gathers;   // its sources are a list of rows, max_taps for each target, which leaves out the unread ones

  INDEXOPS_HOST_DEVICE int* fraction_bits() const { return at<int>(0); }
  INDEXOPS_HOST_DEVICE Span* bands() const { return at<Span>(kPackBytes); }
  // [band][step][byte of the weight]
  INDEXOPS_HOST_DEVICE char* fragments() const { return reinterpret_cast<char*>(bands() + band_count); }
  INDEXOPS_HOST_DEVICE int* gathered_rows() const { return at<int>(taps_offset()); }
  // [target][tap]
  INDEXOPS_HOST_DEVICE int* weights() const { return gathered_rows() + gathers * taps(); }
  INDEXOPS_HOST_DEVICE Span* windows() const { return reinterpret_cast<Span*>(weights() + taps()); }

  int64_t bytes() const {
    return round_up(taps_offset() + (1 + gathers) * taps() * sizeof(int) + targets * sizeof(Span), kPackBytes);
  }
  INDEXOPS_HOST_DEVICE int64_t taps() const { return int64_t{targets} * max_taps; }

 private:
  template <class T>
  INDEXOPS_HOST_DEVICE T* at(int64_t offset) const {
    return reinterpret_cast<T*>(memory + offset);
  }

  INDEXOPS_HOST_DEVICE int64_t taps_offset() const {
    return kPackBytes + band_count * (sizeof(Span) + int64_t{band_fragments} * kFragmentBytes);
  }
};

// In shared memory, the steps of a tile come first, and then what lies between the passes. The result of a tile takes
// the place of its source, which is loaded in chunks of lines.
struct Tiles {
  int rows, columns, chunk_lines;
  int between_pitch, levels_offset, source_offset, source_pitch, result_pitch, shared_bytes;
};

// Images that differ only in where they lie, at even steps.
struct Run : Pixels {
  int64_t count = 1, source_step = 0, target_step = 0;  // in bytes

  template <class Word>
  INDEXOPS_HOST_DEVICE Word* target_of(int64_t image) const {
    return reinterpret_cast<Word*>(static_cast<char*>(target) + image * target_step);
  }
};

struct Task {
  Run run;
  int rows, columns;
  Table tables[2];
  // For the band kernel.
  Tiles tiles;
  Divisor<int> planes, across, down;
  const uint8_t* source_end;  // of the first image
  // For the plain kernel: the sources that the second pass reads, and where the first pass leaves them.
  Span lines;
  uint8_t* between;

  bool has_bands() const { return tables[kRows].band_count > 0; }
  int64_t tile_count() const { return has_bands() ? run.count * planes.value() * across.value() * down.value() : 0; }

  int64_t plain_elements(bool is_second) const {
    if (has_bands()) return 0;
    const int64_t first_size = run.is_height_first ? rows : columns, second_size = run.is_height_first ? columns : rows;
    return run.count * run.channels * first_size * (is_second ? second_size : lines.count());
  }
};

struct TaskSettings {
  const DeviceInfo& device;
  int weight_bytes, element_bytes;
  double total_work;  // of the whole call, which small tiles spread over the card if there is little
};

double work_of(const Run& run, const Reach& rows, const Reach& columns);

// Its tables and `between` have no memory yet.
Task plan_task(const Run& run, const Reach& rows, const Reach& columns, const TaskSettings& settings);

}  // namespace indexops::images
