#version 460
// Runs a short program over broadcast, strided inputs: every element-wise operator, cast and copy.
// One invocation computes four elements: neighbours if VECTORS, else a workgroup's width apart.
// The program lies in specialisation constants, so the driver folds it into straight code.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/steps.glsl"

layout(local_size_x_id = 0) in;
// Always 4. As a constant of this kind it keeps the loops rolled up in the SPIR-V.
layout(constant_id = 1) const uint LANES = 4;
// Whether each operand is aligned and contiguous along the innermost axis, or REPEATS along it.
layout(constant_id = 2) const bool VECTORS = true;
layout(constant_id = 3) const uint RANK = 1;
// Whether the table is too long for the push constants, and lies at `spilled_table` instead.
layout(constant_id = 4) const bool SPILLED = false;
layout(constant_id = 5) const uint INPUT_COUNT = 1;
layout(constant_id = 6) const uint SCALAR_COUNT = 0;
layout(constant_id = 7) const uint STEP_COUNT = 0;
// The operand that is stored.
layout(constant_id = 8) const uint RESULT = 0;
layout(constant_id = 9) const uint OUTPUT_TYPE = TYPE_F32;
layout(constant_id = 10) const uint INPUT_TYPES_0 = 0;
layout(constant_id = 11) const uint INPUT_TYPES_1 = 0;
layout(constant_id = 12) const uint INPUT_TYPES_2 = 0;
layout(constant_id = 13) const uint INPUT_TYPES_3 = 0;
// From the lowest bit: the operation (6 bits), the operands' kind (2), and three operands (8 each).
layout(constant_id = 20) const uint STEPS_0 = 0;
layout(constant_id = 21) const uint STEPS_1 = 0;
layout(constant_id = 22) const uint STEPS_2 = 0;
layout(constant_id = 23) const uint STEPS_3 = 0;
layout(constant_id = 24) const uint STEPS_4 = 0;
layout(constant_id = 25) const uint STEPS_5 = 0;
layout(constant_id = 26) const uint STEPS_6 = 0;
layout(constant_id = 27) const uint STEPS_7 = 0;

layout(push_constant) uniform Arguments {
    Out target;
    In input0;
    In input1;
    In input2;
    In input3;
    In spilled_table;
    uint count;
    // The scalars; then for each axis, innermost first, its size, the output's stride and the inputs'.
    uint table[19];
};

uvec4 registers[MAX_INPUTS + MAX_STEPS];

uint from_table(uint i) {
    return SPILLED ? spilled_table.words[i] : table[min(i, 18)];
}

// Where element `index` of the output lies in an operand: 0 is the output, and the inputs follow.
uint locate(uint operand, uint index) {
    uint offset = 0;
    UNROLLED(axis, RANK) {
        uint entry = SCALAR_COUNT + axis * (INPUT_COUNT + 2), size = from_table(entry);
        uint outer = axis + 1 == RANK ? 0 : index / size;
        offset += (index - outer * size) * from_table(entry + 1 + operand);
        index = outer;
    }
    return offset;
}

uvec2 input_address(uint i) {
    return i == 0 ? uvec2(input0) : i == 1 ? uvec2(input1) : i == 2 ? uvec2(input2) : uvec2(input3);
}

uint input_flags(uint i) {
    return i == 0 ? INPUT_TYPES_0 : i == 1 ? INPUT_TYPES_1 : i == 2 ? INPUT_TYPES_2 : INPUT_TYPES_3;
}

uvec4 operand(uint which) {
    if (which >= FIRST_SCALAR) return uvec4(from_table(which - FIRST_SCALAR));
    return registers[min(which, MAX_INPUTS + MAX_STEPS - 1)];
}

void main() {
    uint spacing = VECTORS ? 1 : gl_WorkGroupSize.x;
    uint first = gl_WorkGroupID.x * gl_WorkGroupSize.x * 4 + gl_LocalInvocationID.x * (VECTORS ? 4 : 1);
    if (first >= count) return;
    bool whole_vector = VECTORS && first + 4 <= count;

    // The branch is outside the loops, so that all of an invocation's loads are in flight together.
    if (whole_vector) {
        UNROLLED(i, INPUT_COUNT) {
            uint type = input_flags(i) % REPEATS, at = locate(i + 1, first);
            if (input_flags(i) >= REPEATS) registers[i] = uvec4(load(input_address(i), type, at));
            else registers[i] = load4(input_address(i), type, at);
        }
    } else {
        UNROLLED(i, INPUT_COUNT) {
            uvec4 value = uvec4(0);
            UNROLLED(lane, LANES) {
                uint index = first + lane * spacing;
                if (index < count) value[lane] = load(input_address(i), input_flags(i) % REPEATS, locate(i + 1, index));
            }
            registers[i] = value;
        }
    }

    UNROLLED(i, STEP_COUNT) {
        uint word = i == 0 ? STEPS_0 : i == 1 ? STEPS_1 : i == 2 ? STEPS_2 : i == 3 ? STEPS_3
            : i == 4 ? STEPS_4 : i == 5 ? STEPS_5 : i == 6 ? STEPS_6 : STEPS_7;
        uvec4 a = operand((word >> 8) & 0xff), b = operand((word >> 16) & 0xff), c = operand(word >> 24);
        uvec4 value = uvec4(0);
        UNROLLED(lane, LANES) value[lane] = run_step(word & 63, (word >> 6) & 3, a[lane], b[lane], c[lane]);
        registers[MAX_INPUTS + i] = value;
    }

    uvec4 result = operand(RESULT);
    if (whole_vector) {
        store4(uvec2(target), OUTPUT_TYPE, locate(0, first), result);
    } else {
        UNROLLED(lane, LANES) {
            uint index = first + lane * spacing;
            if (index < count) store(uvec2(target), OUTPUT_TYPE, locate(0, index), result[lane]);
        }
    }
}
