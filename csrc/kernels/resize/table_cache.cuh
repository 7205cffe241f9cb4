#pragma once

#include <array>

#include "kernels/resize/resize.h"

namespace indexops::resize {

// Windows longer than this are summed by many threads together, and their tables are ordered by target.
constexpr int kMaxTileTaps = 160;

inline bool is_long(const AxisMap& map) { return map.max_taps() > kMaxTileTaps; }

// Device tables of three axes, valid for work queued on the context's stream during this call.
template <class Real>
std::array<TapTable<Real>, kAxes> device_tables(const AxisMap* axes, cuda::Context& context);

}  // namespace indexops::resize
