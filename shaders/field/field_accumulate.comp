#version 460
// Adds the sum of `source`'s parts to a gradient, and sets `overflow` if any sum overflows. SPLITS
// invocations share the parts of one element, and a workgroup does consecutive elements.
//
// variant narrow: NARROW
#include "field/common.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ELEMENT_TYPE = TYPE_F32;
layout(constant_id = 2) const uint SPLITS = 1;
const uint ELEMENTS = gl_WorkGroupSize.x / SPLITS, IN_FLIGHT = SPLITS > 1 ? 8 : 1;

layout(push_constant) uniform Arguments {
    // [parts, count]
    In source;
    Out gradient;
    Out overflow;
    uint count, parts;
};

shared float partial[SPLITS > 1 ? gl_WorkGroupSize.x : 1];

void main() {
    uint id = gl_LocalInvocationID.x, split = id / ELEMENTS, at = gl_WorkGroupID.x * ELEMENTS + id % ELEMENTS;
    float sum = 0.0;
    for (uint first = split; first < parts; first += IN_FLIGHT * SPLITS) UNROLLED(i, IN_FLIGHT) {
        uint part = first + i * SPLITS;
        float term = load_float(source, ELEMENT_TYPE, min(part, parts - 1) * count + min(at, count - 1));
        sum += part < parts ? term : 0.0;
    }
    if (SPLITS > 1) {
        partial[id] = sum;
        barrier();
        if (split == 0) UNROLLED(other, SPLITS - 1) sum += partial[id + (other + 1) * ELEMENTS];
    }
    if (split > 0 || at >= count) return;
    sum += uintBitsToFloat(gradient.words[at]);
    gradient.words[at] = floatBitsToUint(sum);
    if (magnitude_bits(sum) >= OVERFLOWING_BITS) atomicMax(overflow.words[0], 1);
}
