#version 460
// GEMM by quantised weights on cooperative matrices. A workgroup computes one TILE_M × TILE_N tile of C.
//
// option bf16: BF16
#include "include/fragments.glsl"
#include "ops/quantized/operands.glsl"
#include "ops/gemm/mainloop_coopmat.glsl"
