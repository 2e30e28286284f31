#version 460
// ONNX's DynamicQuantizeLinear of f32. A workgroup finds the range of its share of the elements, or of the
// ranges that an earlier dispatch found, or both; and then stores that range, or quantises its share.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"

layout(local_size_x_id = 0) in;
// With both, the dispatch is one workgroup.
layout(constant_id = 1) const bool MEASURES = true;
layout(constant_id = 2) const bool QUANTIZES = true;
layout(push_constant) uniform Arguments {
    // Aligned, and padded by zeros to `quads` of four elements.
    In source;
    In ranges;
    // The levels, or else a range for each workgroup.
    Out target;
    Out scale;
    Out zero_point;
    uint quads, workgroups;
};

// The greatest of −x, and of x. Both are at least 0, so as bits they keep their order, and NaN wins.
shared uint extremes[2];

float quotient(float x, float y) { return nearest_quotient(x, y, x / y); }

uint level(float x, float step, float zero) {
    float rounded = roundEven(quotient(x, step)) + zero;
    return is_nan(rounded) ? 0 : uint(clamp(rounded, 0.0, 255.0));
}

void main() {
    const uint FOUR = LATE_COUNT(4, gl_WorkGroupSize.x);
    uint id = gl_LocalInvocationID.x, all = workgroups * gl_WorkGroupSize.x;
    if (id < 2) extremes[id] = 0;
    barrier();
    uvec2 own = uvec2(0);
    if (MEASURES) for (uint at = gl_GlobalInvocationID.x; at < quads; at += all) {
        uvec4 bits = InQuads(source).items[at];
        UNROLLED(i, FOUR) own = max(own, bits[i] >> 31 != 0 ? uvec2(bits[i] & 0x7fffffff, 0) : uvec2(0, bits[i]));
    }
    else for (uint at = id; at < workgroups; at += gl_WorkGroupSize.x) own = max(own, InPairs(ranges).items[at]);
    atomicMax(extremes[0], own.x);
    atomicMax(extremes[1], own.y);
    barrier();
    if (!QUANTIZES) {
        if (id < 2) target.words[2 * gl_WorkGroupID.x + id] = extremes[id];
        return;
    }

    float below = uintBitsToFloat(extremes[0]), range = below + uintBitsToFloat(extremes[1]);
    float step = quotient(range == 0.0 ? 1.0 : range, 255.0);
    uint zero = level(below, step, 0.0);
    if (gl_GlobalInvocationID.x == 0) {
        scale.words[0] = floatBitsToUint(step);
        store(uvec2(zero_point), TYPE_U8, 0, zero);
    }
    for (uint at = gl_GlobalInvocationID.x; at < quads; at += all) {
        vec4 x = uintBitsToFloat(InQuads(source).items[at]);
        uint word = 0;
        UNROLLED(i, FOUR) word |= level(x[i], step, float(zero)) << 8 * i;
        target.words[at] = word;
    }
}
