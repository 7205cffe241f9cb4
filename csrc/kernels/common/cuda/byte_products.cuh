// The tensor cores' product of bytes, from sm_80 on. Lane 4 * g + t holds these parts of the matrices:
//
//   A, 16 x 32   a[0]: row g, columns 4t to 4t + 3    a[1]: row g + 8    a[2], a[3]: the same, 16 columns on
//   B, 32 x 8    b.x: column g, rows 4t to 4t + 3     b.y: 16 rows on
//   C, 16 x 8    c[0], c[1]: row g, columns 2t and 2t + 1                c[2], c[3]: row g + 8
#pragma once

#include <cuda_runtime.h>

namespace indexops {

// Older cards compile the kernels that use these, but never run them.
#if __CUDA_ARCH__ >= 800
#define INDEXOPS_SM80_ASM(...) asm volatile(__VA_ARGS__)
#else
#define INDEXOPS_SM80_ASM(...) __trap()
#endif

#define INDEXOPS_MULTIPLY_BYTES(types)                                                                         \
  INDEXOPS_SM80_ASM("mma.sync.aligned.m16n8k32.row.col.s32." types                                             \
                    ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+r"(c[0]),       \
                    "+r"(c[1]), "+r"(c[2]), "+r"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), \
                    "r"(b.y))

// C += A * B.
template <bool IsASigned, bool IsBSigned>
__device__ __forceinline__ void multiply_bytes(int (&c)[4], const unsigned (&a)[4], uint2 b) {
  static_assert(!(IsASigned && IsBSigned));
  if constexpr (IsASigned) {
    INDEXOPS_MULTIPLY_BYTES("s8.u8");
  } else if constexpr (IsBSigned) {
    INDEXOPS_MULTIPLY_BYTES("u8.s8");
  } else {
    INDEXOPS_MULTIPLY_BYTES("u8.u8");
  }
}

#define INDEXOPS_LOAD_MATRICES(form)                                                                                \
  INDEXOPS_SM80_ASM("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(matrices[0]), \
                    "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3]) : "r"(row_address))

// Four matrices of 8 x 8 pairs of bytes. Lane 8 * i + r gives the shared address of row r of matrix i. Lane 4 * g + t
// gets pairs 2t and 2t + 1 of row g or, transposed, pair g of rows 2t and 2t + 1.
template <bool Transposes>
__device__ __forceinline__ void load_matrices(unsigned (&matrices)[4], unsigned row_address) {
  if constexpr (Transposes) {
    INDEXOPS_LOAD_MATRICES(".trans");
  } else {
    INDEXOPS_LOAD_MATRICES("");
  }
}

// Two numbers, each clamped to a byte, below the low half of `above`.
__device__ __forceinline__ unsigned saturated_pair(int first, int second, unsigned above = 0) {
  unsigned bytes = 0;
  INDEXOPS_SM80_ASM("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(second), "r"(first), "r"(above));
  return bytes;
}

#undef INDEXOPS_LOAD_MATRICES
#undef INDEXOPS_MULTIPLY_BYTES
#undef INDEXOPS_SM80_ASM

}  // namespace indexops
