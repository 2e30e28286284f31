#version 460
// Reduces one strided axis. A workgroup takes one chunk of that axis (the grid's y) for several
// outputs (x). `lanes` invocations share an output: each walks its part, and a tree joins them.
// Chunks write their results side by side, and another pass reduces those.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint REDUCTION = REDUCE_SUM;
layout(constant_id = 2) const uint INPUT_TYPE = TYPE_F32;
layout(constant_id = 3) const uint OUTPUT_TYPE = TYPE_F32;
// Whether the extreme's index is written too, and whether an earlier pass gave the inputs theirs.
layout(constant_id = 4) const bool WRITES_INDICES = false;
layout(constant_id = 5) const bool READS_INDICES = false;

layout(push_constant) uniform Arguments {
    In source;
    In source_indices;
    Out target;
    Out target_indices;
    // The outputs have two axes: how many there are, the inner size, and the source's strides.
    uint outputs, inner, outer_stride, inner_stride;
    uint len, stride, chunk;
    // Powers of two. Neighbouring invocations go along whichever axis is closer in memory.
    uint lanes, lane_spacing;
    // What a float sum is divided by.
    float divisor;
};

// The index of a partial result that has seen no element yet.
const uint NOTHING = 0xffffffffu;

// A value and its index.
shared uvec2 partials[gl_WorkGroupSize.x];

// Maps values to integers that rank as the reduction does. NaN beats everything.
uint rank_of(uint value) {
    uint kind = kind_of(INPUT_TYPE), rising = kind == KIND_INT ? value ^ SIGN_BIT : value;
    if (kind == KIND_FLOAT) {
        if (is_nan(uintBitsToFloat(value))) return 0xffffffffu;
        rising = value > SIGN_BIT ? ~value : value | SIGN_BIT;
    }
    return REDUCTION == REDUCE_MAX ? rising : ~rising;
}

uvec2 combine(uvec2 a, uvec2 b) {
    if (REDUCTION == REDUCE_SUM) {
        bool floats = kind_of(INPUT_TYPE) == KIND_FLOAT;
        return uvec2(floats ? floatBitsToUint(uintBitsToFloat(a.x) + uintBitsToFloat(b.x)) : a.x + b.x, 0);
    }
    uint a_rank = rank_of(a.x), b_rank = rank_of(b.x);
    bool b_wins = b_rank > a_rank || (b_rank == a_rank && b.y < a.y);
    return a.y == NOTHING || (b.y != NOTHING && b_wins) ? b : a;
}

void main() {
    uint id = gl_LocalInvocationID.x, together = gl_WorkGroupSize.x / lanes;
    uint lane = id / lane_spacing % lanes;
    uint index = gl_WorkGroupID.x * together + (lane_spacing == 1 ? id / lanes : id % together);
    uint start = gl_WorkGroupID.y * chunk, end = index < outputs ? min(start + chunk, len) : 0;
    uint base = index / inner * outer_stride + index % inner * inner_stride;

    uvec2 result = uvec2(0, NOTHING);
    for (uint i = start + lane; i < end; i += lanes) {
        uint at = base + i * stride;
        uint position = READS_INDICES ? source_indices.words[at] : i;
        result = combine(result, uvec2(load(uvec2(source), INPUT_TYPE, at), position));
    }

    partials[id] = result;
    for (uint span = lanes / 2; span > 0; span /= 2) {
        barrier();
        if (lane < span) {
            result = combine(result, partials[id + span * lane_spacing]);
            partials[id] = result;
        }
    }

    if (lane != 0 || index >= outputs) return;
    if (REDUCTION == REDUCE_SUM && kind_of(INPUT_TYPE) == KIND_FLOAT && divisor != 1.0) {
        result.x = divisor == 0.0 ? NAN_BITS : floatBitsToUint(uintBitsToFloat(result.x) / divisor);
    }
    uint at = gl_WorkGroupID.y * outputs + index;
    store(uvec2(target), OUTPUT_TYPE, at, result.x);
    if (WRITES_INDICES) target_indices.words[at] = result.y;
}
