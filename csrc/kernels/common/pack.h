// Storage types for kernels that only move bits: one instance per element size serves every dtype.
#pragma once

#include <cstdint>
#include <type_traits>

namespace indexops {

// N adjacent values that move as one aligned access.
template <class T, int N>
struct alignas(sizeof(T) * N > 16 ? 16 : sizeof(T) * N) Pack {
  T values[N];
};

constexpr int kPackBytes = 16;

struct alignas(16) Word128 {
  uint64_t low, high;
};

template <class Visitor>
void with_word(int bytes, Visitor&& visit) {
  switch (bytes) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    case 8:
      return visit(uint64_t{});
    default:
      return visit(Word128{});
  }
}

template <int Value>
using Constant = std::integral_constant<int, Value>;

}  // namespace indexops
