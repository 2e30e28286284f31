// The body of the element-wise kernels. One invocation runs the program on ITEMS elements. They are
// adjacent if the target allows vector stores, and otherwise a workgroup's width apart, so that the
// scalar accesses are coalesced.
//
// The including shader defines ITEMS, INPUT_COUNT, STEP_COUNT, RANK, AXES_AT, OVER_STEPS, `count`,
// and:
// - step_at(i), the program's i-th step, encoded as steps.glsl describes;
// - address_of(tensor), where tensor 0 is the target and the inputs follow;
// - info_of(tensor). From the lowest bit: the type (4 bits), an ACCESS_ code (4 bits), and 1 + the
//   index of its strides in the table, or 0 if it is contiguous;
// - from_table(i), a word of the table. That holds the scalars, then from AXES_AT each inner axis's
//   size and Divisor multiplier, and then the strides.
//
// If it defines MAY_DETECT_OVERFLOW, it also has DETECTS_OVERFLOW and `fault`.
#include "include/divisor.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "ops/elementwise/packs.glsl"
#include "include/trigonometry.glsl"
#include "include/wide.glsl"
#include "ops/elementwise/steps.glsl"
#ifdef MAY_DETECT_OVERFLOW
#include "include/overflow.glsl"
#endif

uint type_of(uint info) { return info & 15; }
uint access_of(uint info) { return info >> 4 & 15; }
// Only a contiguous tensor can end inside a pack. A strided one gets vector accesses only if each
// of its rows is whole packs.
bool may_end_mid_pack(uint info) { return info >> 4 == ACCESS_VECTOR; }

// The Divisor's shift is computed and not stored, so that more tables fit in the push constants.
Divisor size_along(uint axis) {
    uint size = from_table(AXES_AT + 2 * axis);
    return Divisor(size, from_table(AXES_AT + 2 * axis + 1), findMSB(size - 1) + 1);
}

// The offset in a tensor of the element with this flat index.
uint offset_of(uint info, uint index) {
    uint strides = info >> 8, offset = 0, rest = index;
    UNROLLED(axis, RANK) {
        uint coordinate = rest;
        if (axis + 1 < RANK) coordinate = divmod(rest, size_along(axis));
        if (strides != 0) offset += coordinate * from_table(strides - 1 + axis);
    }
    return strides == 0 ? index : offset;
}

// NVIDIA's compiler seldom unrolls one loop of more than eight steps, and the program then runs as if interpreted,
// over ten times as slowly. It does unroll two nested loops, if their body has few branches. A loop of two or
// three it may unroll too late to keep `registers` out of memory, so those are padded.
const uint PARTS = (STEP_COUNT + 7) / 8;
const uint PART_STEPS = STEP_COUNT == 2 || STEP_COUNT == 3 ? 4 : (STEP_COUNT + PARTS - 1) / PARTS;

Pack packs[INPUT_COUNT + 1];
// Each tensor's elements. The target's are the results.
uvec2 values[(INPUT_COUNT + 1) * ITEMS];
uvec2 registers[MAX_INPUTS + STEP_COUNT];

uvec2 operand(uint which, uint index) {
    uint at = max(which, FIRST_SCALAR) - FIRST_SCALAR;
    uvec2 held = mix(registers[min(which, MAX_INPUTS + STEP_COUNT - 1)], uvec2(index, 0), bvec2(which == ELEMENT_INDEX));
    return mix(held, uvec2(from_table(at), from_table(at + 1)), bvec2(which >= FIRST_SCALAR));
}

Pack pack_results(uint type) {
    Pack pack = Pack(uint[8](0, 0, 0, 0, 0, 0, 0, 0));
    uint size = size_of(type);
    if (type == TYPE_F16 && PACKS_HALVES_EXACTLY) {
        UNROLLED(i, ITEMS / 2) pack.words[i] = packHalf2x16(uintBitsToFloat(uvec2(values[2 * i].x, values[2 * i + 1].x)));
    } else {
        UNROLLED(item, ITEMS) {
            uint at = item * size / 4 % 8, bits = narrow(type, values[item].x);
            pack.words[at] |= (size == 1 ? bits & 0xff : bits) << item * size % 4 * 8;
            if (size == 8) pack.words[at | 1] = values[item].y;
        }
    }
    return pack;
}

void main() {
    uint target_info = info_of(0), target_type = type_of(target_info);
    bool vectorized = access_of(target_info) == ACCESS_VECTOR;
    uint spacing = vectorized ? 1 : gl_WorkGroupSize.x;
    uint first = gl_WorkGroupID.x * gl_WorkGroupSize.x * ITEMS + gl_LocalInvocationID.x * (vectorized ? ITEMS : 1);
    if (first >= count) return;
    bool whole = first + ITEMS <= count;

    // Nothing is unpacked before all loads have started, so that they are in flight together.
    if (whole) {
        UNROLLED(i, INPUT_COUNT) {
            uint info = info_of(i + 1);
            if (access_of(info) == ACCESS_VECTOR) {
                load_pack(address_of(i + 1), type_of(info), offset_of(info, first), packs[i]);
            }
        }
    } else {
        UNROLLED(i, INPUT_COUNT) {
            uint info = info_of(i + 1);
            if (may_end_mid_pack(info)) load_partial_pack(address_of(i + 1), type_of(info), first, count - first, packs[i]);
        }
    }
    UNROLLED(i, INPUT_COUNT * ITEMS) {
        uint tensor = 1 + i / ITEMS, item = i % ITEMS, info = info_of(tensor), access = access_of(info);
        if (access == ACCESS_SCALAR || (access == ACCESS_BROADCAST && item == 0)) {
            uint index = min(first + item * spacing, count - 1);
            values[ITEMS + i] = load_wide(address_of(tensor), type_of(info), offset_of(info, index));
        }
    }

    UNROLLED(item, ITEMS) {
        UNROLLED(i, INPUT_COUNT) {
            uint info = info_of(i + 1), access = access_of(info);
            uint at = (i + 1) * ITEMS + (access == ACCESS_BROADCAST ? 0 : item);
            registers[i] = access == ACCESS_VECTOR ? unpack(packs[i], type_of(info), item) : values[at];
        }
        UNROLLED(part, PARTS) UNROLLED(in_part, PART_STEPS) {
            uint i = part * PART_STEPS + in_part;
            if (i >= STEP_COUNT) continue;
            uint step = step_at(i), index = first + item * spacing;
            uvec2 a = operand(step >> 11 & 127, index), b = operand(step >> 18 & 127, index), c = operand(step >> 25, index);
            uvec2 result = run_step(step, a, b, c, i + 1 == STEP_COUNT ? target_type : TYPE_U32);
            if (ROUNDED_STEPS != 0 && (ROUNDED_STEPS >> i & 1) != 0) result.x = rounded_to(step >> 7 & 15, result.x);
            registers[MAX_INPUTS + i] = result;
        }
        values[item] = registers[MAX_INPUTS + STEP_COUNT - 1];
    }
#ifdef MAY_DETECT_OVERFLOW
    if (DETECTS_OVERFLOW) {
        UNROLLED(item, ITEMS) {
            track_overflow(target_type, uintBitsToFloat(first + item * spacing < count ? values[item].x : 0));
        }
        report_overflow(target_type);
    }
#endif

    if (vectorized) {
        Pack pack = pack_results(target_type);
        if (whole) store_pack(address_of(0), target_type, offset_of(target_info, first), pack);
        else if (may_end_mid_pack(target_info)) store_partial_pack(address_of(0), target_type, first, count - first, pack);
    } else {
        UNROLLED(item, ITEMS) {
            uint index = first + item * spacing;
            if (index < count) store_wide(address_of(0), target_type, offset_of(target_info, index), values[item]);
        }
    }
}
