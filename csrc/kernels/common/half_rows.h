// Converts runs of float16 on the CPU. Compilers leave the instructions for that unused in a loop.
#pragma once

#include <c10/util/Half.h>

namespace indexops::cpu {

void convert(const c10::Half* from, float* to, int count);
void convert(const float* from, c10::Half* to, int count);

}  // namespace indexops::cpu
