#version 460
// Finds what a mask really does, so that attention can skip the tiles that it hides and need not read it
// for the tiles that it leaves alone. A causal or a padding mask thus costs what it would as an option,
// however it was computed.
//
// A workgroup takes EXTENT_ROWS rows of one batch entry, and an invocation some keys of all those rows. The
// result is a pair for each workgroup: no key below the first number is changed in any row, and none from
// the second on has any weight.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint MASK_KIND = MASK_BOOL;
layout(constant_id = 2) const uint MASK_TYPE = TYPE_F32;

layout(push_constant) uniform Arguments {
    In mask;
    Out extents;
    uint rows, keys;
    // By batch, query and key.
    uint strides[3];
};

// Exporters hide a key by adding f32's lowest number. It then has no weight beside an open key, but a
// row that has none gives all its keys the same.
const float HIDDEN = -1e30, OPEN = -1e20;

shared uint unmasked_end, visible_end, open_rows;

void main() {
    if (gl_LocalInvocationID.x == 0) {
        unmasked_end = keys;
        visible_end = 0;
        open_rows = 0;
    }
    barrier();
    uint first_changed = keys, end = 0, open = 0;
    for (uint key = gl_LocalInvocationID.x; key < keys; key += gl_WorkGroupSize.x) {
        UNROLLED(i, LATE_COUNT(EXTENT_ROWS, MASK_KIND)) {
            uint row = min(gl_WorkGroupID.x * EXTENT_ROWS + i, rows - 1);
            uint at = gl_WorkGroupID.y * strides[0] + row * strides[1] + key * strides[2];
            float bias = MASK_KIND == MASK_ADDITIVE ? load_float(mask, MASK_TYPE, at)
                : load(uvec2(mask), TYPE_U8, at) != 0 ? 0.0 : HIDDEN;
            first_changed = min(first_changed, magnitude_bits(bias) != 0 ? key : keys);
            end = max(end, is_nan(bias) || bias > HIDDEN ? key + 1 : 0);
            open |= uint(bias > OPEN) << i;
        }
    }
    atomicMin(unmasked_end, first_changed);
    atomicMax(visible_end, end);
    atomicOr(open_rows, open);
    barrier();
    if (gl_LocalInvocationID.x == 0) {
        Pairs(extents).items[gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x] =
            uvec2(unmasked_end, open_rows == (1u << EXTENT_ROWS) - 1 ? visible_end : keys);
    }
}
