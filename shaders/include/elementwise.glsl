// The body of the element-wise kernels. One invocation runs the program on LANES elements:
// neighbours if the target can be stored in packs, and else ones that are a workgroup's width apart.
//
// The shader defines LANES, INPUT_COUNT, STEP_COUNT, RANK, AXES_AT, OVER_STEPS, `count`, and:
// - step_at(i);
// - address_of(tensor), where tensor 0 is the target and the inputs follow;
// - form_of(tensor). From the lowest bit: the type (4 bits), its REACH (4), and one more than the
//   place of its strides in the table, or 0 if the n-th element simply lies at n;
// - from_table(i): the scalars, from AXES_AT each inner axis's size and multiplier, and the strides.
#include "include/divisor.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/packs.glsl"
#include "include/trigonometry.glsl"
#include "include/wide.glsl"
#include "include/steps.glsl"

uint type_of(uint tensor) { return form_of(tensor) & 15; }
uint reach_of(uint tensor) { return form_of(tensor) >> 4 & 15; }

// The shift is left out of the table, so that more tables fit in the push constants.
Divisor size_along(uint axis) {
    uint size = from_table(AXES_AT + 2 * axis);
    return Divisor(size, from_table(AXES_AT + 2 * axis + 1), findMSB(size - 1) + 1);
}

uint locate(uint tensor, uint index) {
    uint strides = form_of(tensor) >> 8, offset = 0, rest = index;
    UNROLLED(axis, RANK) {
        uint place = rest;
        if (axis + 1 < RANK) place = take(rest, size_along(axis));
        if (strides != 0) offset += place * from_table(strides - 1 + axis);
    }
    return strides == 0 ? index : offset;
}

Pack packs[INPUT_COUNT + 1];
// Each tensor's elements. The target's are the results.
uvec2 values[(INPUT_COUNT + 1) * LANES];
uvec2 registers[MAX_INPUTS + STEP_COUNT];

uvec2 operand(uint which, uint index) {
    if (which >= FIRST_SCALAR) return uvec2(from_table(which - FIRST_SCALAR), from_table(which - FIRST_SCALAR + 1));
    return which == ELEMENT_INDEX ? uvec2(index, 0) : registers[min(which, MAX_INPUTS + STEP_COUNT - 1)];
}

Pack pack_results(uint type) {
    Pack pack = Pack(uint[8](0, 0, 0, 0, 0, 0, 0, 0));
    uint size = size_of(type);
    if (type == TYPE_F16 && packs_halves_exactly()) {
        UNROLLED(i, LANES / 2) pack.words[i] = packHalf2x16(uintBitsToFloat(uvec2(values[2 * i].x, values[2 * i + 1].x)));
    } else {
        UNROLLED(lane, LANES) {
            uint at = lane * size / 4 % 8, bits = narrow(type, values[lane].x);
            pack.words[at] |= (size == 1 ? bits & 0xff : bits) << lane * size % 4 * 8;
            if (size == 8) pack.words[at | 1] = values[lane].y;
        }
    }
    return pack;
}

void main() {
    bool in_packs = reach_of(0) == REACH_PACK;
    uint spacing = in_packs ? 1 : gl_WorkGroupSize.x;
    uint first = gl_WorkGroupID.x * gl_WorkGroupSize.x * LANES + gl_LocalInvocationID.x * (in_packs ? LANES : 1);
    if (first >= count) return;
    bool whole = first + LANES <= count;

    // Nothing is unpacked before all loads have started, so that they are in flight together.
    if (whole) {
        UNROLLED(i, INPUT_COUNT) {
            if (reach_of(i + 1) == REACH_PACK) load_pack(address_of(i + 1), type_of(i + 1), locate(i + 1, first), packs[i]);
        }
    } else {
        // Only a tensor without gaps can end in a partial pack.
        UNROLLED(i, INPUT_COUNT) {
            if (form_of(i + 1) >> 4 == 0) load_partial_pack(address_of(i + 1), type_of(i + 1), first, count - first, packs[i]);
        }
    }
    UNROLLED(i, INPUT_COUNT * LANES) {
        uint tensor = 1 + i / LANES, lane = i % LANES, reach = reach_of(tensor);
        if (reach == REACH_EACH || (reach == REACH_ONE && lane == 0)) {
            uint index = min(first + lane * spacing, count - 1);
            values[LANES + i] = load_wide(address_of(tensor), type_of(tensor), locate(tensor, index));
        }
    }

    UNROLLED(lane, LANES) {
        UNROLLED(i, INPUT_COUNT) {
            uint reach = reach_of(i + 1), at = (i + 1) * LANES + (reach == REACH_ONE ? 0 : lane);
            registers[i] = reach == REACH_PACK ? unpack(packs[i], type_of(i + 1), lane) : values[at];
        }
        UNROLLED(i, STEP_COUNT) {
            uint step = step_at(i), index = first + lane * spacing;
            uvec2 a = operand(step >> 11 & 127, index), b = operand(step >> 18 & 127, index), c = operand(step >> 25, index);
            registers[MAX_INPUTS + i] = run_step(step, a, b, c, i + 1 == STEP_COUNT ? type_of(0) : TYPE_U32);
        }
        values[lane] = registers[MAX_INPUTS + STEP_COUNT - 1];
    }

    if (in_packs) {
        Pack pack = pack_results(type_of(0));
        if (whole) store_pack(address_of(0), type_of(0), locate(0, first), pack);
        else if (form_of(0) >> 4 == 0) store_partial_pack(address_of(0), type_of(0), first, count - first, pack);
    } else {
        UNROLLED(lane, LANES) {
            uint index = first + lane * spacing;
            if (index < count) store_wide(address_of(0), type_of(0), locate(0, index), values[lane]);
        }
    }
}
