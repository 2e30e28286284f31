#version 460
// GEMM by quantised weights in f32 arithmetic, for any device. A workgroup computes one TILE_M × TILE_N tile of C.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "ops/quantized/operands.glsl"
#include "ops/gemm/mainloop_tiled.glsl"
