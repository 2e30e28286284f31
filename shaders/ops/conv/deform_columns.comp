#version 460
// The im2col of a deformable convolution, as [batch, channels, taps, positions]. One invocation
// samples one tap of one position, in up to CHANNELS channels that share their offsets.
//
// variant narrow: NARROW
#include "include/prelude.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint DTYPE = TYPE_F32;
layout(constant_id = 2) const uint OFFSET_TYPE = TYPE_F32;
layout(constant_id = 3) const uint MASK_TYPE = TYPE_F32;
layout(constant_id = 4) const bool MASKED = false;
layout(constant_id = 5) const uint CHANNELS = 8;
layout(push_constant) uniform Arguments {
    // The offsets are [batch, groups, taps, 2, positions], and the mask [batch, groups, taps, positions].
    In source, offsets, mask;
    Out target;
    uint count, groups, group_channels, taps, taps_x, positions, positions_x;
    uint strides[4];
    // Each along y and then x.
    uint sides[2], steps[2], dilations[2], paddings[2];
};

#include "include/elements.glsl"
#include "include/math.glsl"

void main() {
    uint item = gl_GlobalInvocationID.x, runs = (group_channels + CHANNELS - 1) / CHANNELS;
    if (item >= count) return;
    uint position = item % positions, tap = item / positions % taps, run = item / (positions * taps);
    // The group is counted through all images.
    uint first = run % runs * CHANNELS, group = run / runs, entry = group * taps + tap;
    uvec2 window = uvec2(position / positions_x, position % positions_x), within = uvec2(tap / taps_x, tap % taps_x);

    // By axis, for the pixels before and after the sample.
    uvec2 places[2];
    vec2 weights[2];
    bvec2 inside[2];
    bool has_nan = false;
    UNROLLED(axis, 2) {
        float offset = load_float(offsets, OFFSET_TYPE, (2 * entry + axis) * positions + position);
        float place = float(int(window[axis] * steps[axis] + within[axis] * dilations[axis] - paddings[axis])) + offset;
        has_nan = has_nan || is_nan(offset);
        place = is_nan(offset) ? 0.0 : clamp(place, -2.0, float(sides[axis]));
        uvec2 pixels = uint(int(floor(place))) + uvec2(0, 1);
        inside[axis] = lessThan(pixels, uvec2(sides[axis]));
        places[axis] = mix(uvec2(0), pixels, inside[axis]) * strides[2 + axis];
        weights[axis] = vec2(1.0 - (place - floor(place)), place - floor(place));
    }
    float factor = has_nan ? NAN : MASKED ? load_float(mask, MASK_TYPE, entry * positions + position) : 1.0;

    for (uint channel = first; channel < min(first + CHANNELS, group_channels); channel++) {
        uint plane = group / groups * strides[0] + (group % groups * group_channels + channel) * strides[1];
        float sum = 0.0;
        UNROLLED(corner, 4) {
            uint y = corner / 2, x = corner % 2;
            float value = load_float(source, DTYPE, plane + places[0][y] + places[1][x]);
            sum += inside[0][y] && inside[1][x] ? weights[0][y] * weights[1][x] * value : 0.0;
        }
        store_float(target, DTYPE, ((group * group_channels + channel) * taps + tap) * positions + position, sum * factor);
    }
}
