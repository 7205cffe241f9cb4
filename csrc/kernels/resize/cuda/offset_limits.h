// Limits that several kernels share.
#pragma once

#include <cstdint>

namespace indexops::resize {

// Offsets along a block's row are 32-bit, which holds for strides up to these.
constexpr int64_t kMaxRowOffset = 1 << 29;
constexpr int64_t kMaxPixelStride = 1 << 18;  // of the source
constexpr int64_t kMaxChannelStride = 1 << 22;

}  // namespace indexops::resize
