#version 460
// Gives every `stride`-th weight of each line, or its level, scale or zero point. One invocation stores one
// element. The grid is (elements of a line, lines), and a workgroup shares nothing.
//
// variant narrow: NARROW
#include "include/prelude.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint PART = UNPACK_WEIGHTS;
layout(constant_id = 2) const uint OUTPUT_TYPE = TYPE_F32;
layout(push_constant) uniform Arguments {
    In weights;
    Out target;
    uint len, pitch, group_shift, count, stride;
};

#define LINE_LEN len
#include "ops/quantized/blocks.glsl"

void main() {
    uint line = gl_WorkGroupID.y, index = gl_GlobalInvocationID.x, at = index * stride, quad = at % BLOCK_LEN / 4;
    if (index >= count) return;
    uvec3 words = load_quad(line, at);
    Parameters parameters = load_parameters(line, at / BLOCK_LEN);
    Affine affine = affine_of(parameters, quad / 4);
    uint value = floatBitsToUint(PART == UNPACK_SCALES ? affine.scale : affine.zero_point);
    if (PART == UNPACK_WEIGHTS) value = floatBitsToUint(dequantized(words.xy, words.z, parameters, quad)[at % 4]);
    if (PART == UNPACK_LEVELS) value = levels_in(words.x, words.z, quad) >> at % 4 * 8;
    store(uvec2(target), OUTPUT_TYPE, line * count + index, value);
}
