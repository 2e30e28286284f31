#version 460
// The second half of split-K: adds up the f32 partial results of all splits in a fixed order, applies the
// epilogue, and stores the result. One invocation computes WIDTH neighbouring outputs, and a workgroup
// shares nothing.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OUTPUT_TYPE = TYPE_F32;
// 4 or 1.
layout(constant_id = 2) const uint WIDTH = 4;
// Whether the target is rows of `row` elements that are `pitch` apart. The partial results are always dense.
layout(constant_id = 3) const bool HAS_GAPS = false;
layout(push_constant) uniform Arguments {
    In partial;
    Out target;
    In bias;
    In residual;
    Fault fault;
    uint count, splits, channels, channel_stride, row, pitch;
};

#include "include/epilogue.glsl"

vec4 from_split(uint split, uint first) {
    uint at = split * count + first;
    return uintBitsToFloat(WIDTH == 4 ? load4(uvec2(partial), TYPE_F32, at) : uvec4(partial.words[at]));
}

void main() {
    uint first = gl_GlobalInvocationID.x * WIDTH, split = 0;
    if (first >= count) return;
    vec4 sums = vec4(0.0);
    // Four loads are in flight together.
    for (; split + 4 <= splits; split += 4) {
        sums += (from_split(split, first) + from_split(split + 1, first))
            + (from_split(split + 2, first) + from_split(split + 3, first));
    }
    for (; split < splits; split++) sums += from_split(split, first);
    uint at = HAS_GAPS ? first / row * pitch + first % row : first;
    UNROLLED(i, WIDTH) sums[i] = finish(sums[i], (first + i) / channel_stride % channels, at + i);
    if (WIDTH == 4) store4(uvec2(target), OUTPUT_TYPE, at, floatBitsToUint(sums));
    else store_float(target, OUTPUT_TYPE, at, sums.x);
    end_epilogue();
}
