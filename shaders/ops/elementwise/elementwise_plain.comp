#version 460
// The fast path of elementwise.comp: one step on up to two aligned, contiguous inputs, as most
// element-wise calls are. It has two specialisation constants and a third of the push constants, so
// a launch costs the host less.
//
// One workgroup computes a block of consecutive elements, and one invocation ITEMS of them. The
// body is in ops/elementwise/elementwise.glsl.
#include "include/prelude.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint STEP = 0;
// From the lowest bit: the types of the target and the two inputs (4 bits each), the number of
// inputs (4 bits), and ITEMS.
layout(constant_id = 2) const uint INFO = 0x41000;
const uint ROUNDED_STEPS = 0;

layout(push_constant) uniform Arguments {
    Out target;
    In input0;
    In input1;
    uint count;
    uint scalars[2];
};

const uint ITEMS = INFO >> 16, INPUT_COUNT = INFO >> 12 & 15u, STEP_COUNT = 1, RANK = 0, AXES_AT = 0;

#define OVER_STEPS(F, x) F(STEP, x)

uint step_at(uint i) { return STEP; }
uint info_of(uint i) { return INFO >> 4 * i & 15; }
uvec2 address_of(uint i) { return i == 0 ? uvec2(target) : i == 1 ? uvec2(input0) : uvec2(input1); }
uint from_table(uint i) { return scalars[min(i, 1)]; }

#include "ops/elementwise/elementwise.glsl"
