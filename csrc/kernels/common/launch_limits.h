// Limits that planners, which include no CUDA header, have to respect.
#pragma once

namespace indexops {

constexpr int kMaxSharedBytes = 48 * 1024;  // per block: what every card grants without an opt-in

}  // namespace indexops
