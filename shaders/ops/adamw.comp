#version 460
// An AdamW step of many tensors, in place. A workgroup updates a block of one tensor, and an invocation
// ADAMW_ITEMS elements of it.
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint GRADIENT_TYPE = TYPE_F32;
layout(constant_id = 2) const bool HAS_SCALE = false;

layout(push_constant) uniform Arguments {
    // Three rows of four words for each tensor: the addresses of its values and its gradient; those of its two
    // moments; and its first workgroup, its length, and the reciprocals of the two bias corrections.
    In table;
    // What the gradients are multiplied by.
    In scale;
    uint count;
    float learning_rate, decay, epsilon;
    // 1 − β for each moment.
    float rates[2];
};

void main() {
    float factor = HAS_SCALE ? uintBitsToFloat(scale.words[0]) : 1.0;
    // Clipping gives 0 for an infinite norm.
    if (magnitude_bits(factor) == 0 || magnitude_bits(factor) >= INFINITY_BITS) return;
    InQuads rows = InQuads(uvec2(table));
    uint tensor = 0;
    for (uint step = 1u << findMSB(count); step > 0; step /= 2) {
        if (tensor + step < count && rows.items[3 * (tensor + step) + 2].x <= gl_WorkGroupID.x) tensor += step;
    }
    uvec4 own = rows.items[3 * tensor], moments = rows.items[3 * tensor + 1], sizes = rows.items[3 * tensor + 2];
    Out values = Out(own.xy), means = Out(moments.xy), squares = Out(moments.zw);
    uint first = (gl_WorkGroupID.x - sizes.x) * gl_WorkGroupSize.x * ADAMW_ITEMS + gl_LocalInvocationID.x;
    // All loads come first, so that they are in flight together.
    vec4 loaded[ADAMW_ITEMS];
    UNROLLED(i, LATE_COUNT(ADAMW_ITEMS, GRADIENT_TYPE)) {
        uint at = min(first + i * gl_WorkGroupSize.x, sizes.y - 1);
        loaded[i] = uintBitsToFloat(uvec4(values.words[at], means.words[at], squares.words[at], load(own.zw, GRADIENT_TYPE, at)));
    }
    UNROLLED(i, LATE_COUNT(ADAMW_ITEMS, GRADIENT_TYPE)) {
        uint at = first + i * gl_WorkGroupSize.x;
        if (at >= sizes.y) return;
        float g = loaded[i].w * factor;
        if (HAS_SCALE && magnitude_bits(g * g) >= INFINITY_BITS) continue;
        vec2 moved = loaded[i].yz + vec2(rates[0], rates[1]) * (vec2(g, g * g) - loaded[i].yz);
        vec2 corrected = moved * uintBitsToFloat(sizes.zw);
        float value = loaded[i].x - decay * loaded[i].x - learning_rate * corrected.x / (sqrt_c(corrected.y) + epsilon);
        values.words[at] = floatBitsToUint(value);
        means.words[at] = floatBitsToUint(moved.x);
        squares.words[at] = floatBitsToUint(moved.y);
    }
}
