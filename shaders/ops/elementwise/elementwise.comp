#version 460
// The fused element-wise kernel: runs a short program over broadcast, strided tensors, for any
// element-wise operator, cast or copy. The program is held in specialisation constants, so the
// driver compiles it to straight-line code.
//
// One workgroup computes a block of consecutive elements, and one invocation ITEMS of them. The
// body is in ops/elementwise/elementwise.glsl.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ITEMS = 4;
// Four counts of a byte each, from the lowest: inputs, steps, axes, and words of scalars.
layout(constant_id = 2) const uint COUNTS = 0x0101;
// Whether the table is too long for the push constants, and lies at `spilled_table` instead.
layout(constant_id = 3) const bool SPILLED = false;
// Whether a result that the 16-bit target rounds to infinity is a fault.
layout(constant_id = 4) const bool DETECTS_OVERFLOW = false;
// A bit for each step whose result is rounded to its 16-bit type.
layout(constant_id = 5) const uint ROUNDED_STEPS = 0;
layout(constant_id = 10) const uint TENSOR_INFO_0 = 0;
layout(constant_id = 11) const uint TENSOR_INFO_1 = 0;
layout(constant_id = 12) const uint TENSOR_INFO_2 = 0;
layout(constant_id = 13) const uint TENSOR_INFO_3 = 0;
layout(constant_id = 14) const uint TENSOR_INFO_4 = 0;
layout(constant_id = 15) const uint TENSOR_INFO_5 = 0;
layout(constant_id = 16) const uint TENSOR_INFO_6 = 0;
layout(constant_id = 20) const uint STEPS_0 = 0;
layout(constant_id = 21) const uint STEPS_1 = 0;
layout(constant_id = 22) const uint STEPS_2 = 0;
layout(constant_id = 23) const uint STEPS_3 = 0;
layout(constant_id = 24) const uint STEPS_4 = 0;
layout(constant_id = 25) const uint STEPS_5 = 0;
layout(constant_id = 26) const uint STEPS_6 = 0;
layout(constant_id = 27) const uint STEPS_7 = 0;
layout(constant_id = 28) const uint STEPS_8 = 0;
layout(constant_id = 29) const uint STEPS_9 = 0;
layout(constant_id = 30) const uint STEPS_10 = 0;
layout(constant_id = 31) const uint STEPS_11 = 0;
layout(constant_id = 32) const uint STEPS_12 = 0;
layout(constant_id = 33) const uint STEPS_13 = 0;
layout(constant_id = 34) const uint STEPS_14 = 0;
layout(constant_id = 35) const uint STEPS_15 = 0;

layout(push_constant) uniform Arguments {
    Out target;
    In input0;
    In input1;
    In input2;
    In input3;
    In input4;
    In input5;
    In spilled_table;
    Fault fault;
    uint count;
    uint table[13];
};

const uint INPUT_COUNT = COUNTS & 255u, STEP_COUNT = COUNTS >> 8 & 255u, RANK = COUNTS >> 16 & 255u, AXES_AT = COUNTS >> 24;

#define OVER_STEPS(F, x) ( \
    F(STEPS_0, x) | F(STEPS_1, x) | F(STEPS_2, x) | F(STEPS_3, x) | \
    F(STEPS_4, x) | F(STEPS_5, x) | F(STEPS_6, x) | F(STEPS_7, x) | \
    F(STEPS_8, x) | F(STEPS_9, x) | F(STEPS_10, x) | F(STEPS_11, x) | \
    F(STEPS_12, x) | F(STEPS_13, x) | F(STEPS_14, x) | F(STEPS_15, x))

// `value` if i is n, and otherwise `other`. This is a select, because a branch would be copied into
// every inlined use.
#define AT(n, value, other) mix(other, value, i == n)

uint step_at(uint i) {
    bvec4 bits = notEqual(uvec4(i) & uvec4(1, 2, 4, 8), uvec4(0));
    uvec4 low = mix(uvec4(STEPS_0, STEPS_1, STEPS_2, STEPS_3), uvec4(STEPS_4, STEPS_5, STEPS_6, STEPS_7), bits.zzzz);
    uvec4 high = mix(uvec4(STEPS_8, STEPS_9, STEPS_10, STEPS_11), uvec4(STEPS_12, STEPS_13, STEPS_14, STEPS_15), bits.zzzz);
    uvec4 four = mix(low, high, bits.wwww);
    uvec2 two = mix(four.xy, four.zw, bits.yy);
    return mix(two.x, two.y, bits.x);
}

uint info_of(uint i) {
    return AT(0, TENSOR_INFO_0, AT(1, TENSOR_INFO_1, AT(2, TENSOR_INFO_2,
        AT(3, TENSOR_INFO_3, AT(4, TENSOR_INFO_4, AT(5, TENSOR_INFO_5, TENSOR_INFO_6))))));
}

uvec2 address_of(uint i) {
    return i == 0 ? uvec2(target) : i == 1 ? uvec2(input0) : i == 2 ? uvec2(input1) : i == 3 ? uvec2(input2)
        : i == 4 ? uvec2(input3) : i == 5 ? uvec2(input4) : uvec2(input5);
}

uint from_table(uint i) { return SPILLED ? spilled_table.words[i] : table[min(i, 12)]; }

#define MAY_DETECT_OVERFLOW
#include "ops/elementwise/elementwise.glsl"
