#version 460
// Direct convolution, or its transpose. An invocation computes one position of TILE_FILTERS neighbouring
// output channels of one group, in TILE_IMAGES images that reuse the same weights. A workgroup shares
// nothing.
//
// The weights are packed as [tap, channel, group, filter], where channels are read and filters are written.
// The grid's y and z are split-K, over the channels and over the taps: each split writes a result of its
// own.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/fault.glsl"
#include "include/divisor.glsl"
#include "include/window.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint INPUT_TYPE = TYPE_F32;
layout(constant_id = 2) const uint OUTPUT_TYPE = TYPE_F32;
layout(constant_id = 3) const uint TILE_IMAGES = 1;
layout(constant_id = 4) const uint TILE_FILTERS = 4;
// The channels that one access reads: 1, or 4 if they lie in aligned vectors.
layout(constant_id = 5) const uint STEP = 1;
// Whether each group's filters are whole vectors of 4.
layout(constant_id = 6) const bool FILTER_VECTORS = false;
layout(constant_id = 7) const bool TRANSPOSED = false;
// Whether the weights are [filter, tap, channel] instead, with one group. STEP is then 4.
layout(constant_id = 8) const bool WEIGHTS_ALONG_K = false;

layout(push_constant) uniform Arguments {
    In source;
    In weights;
    Out target;
    In bias;
    In residual;
    Fault fault;
    Axes axes;
    uint source_strides[5];
    uint count, batch, groups, channels, filters, channels_last;
    uint channels_per_split, taps_per_split;
    // The tiles of filters in one group, as a Divisor.
    uint tiles[3];
};

#include "include/epilogue.glsl"

float sums[TILE_IMAGES * TILE_FILTERS];

Divisor target_size(uint axis) { return TRANSPOSED ? axes.items[axis].image : axes.items[axis].windows; }

uvec3 take_position(inout uint id) {
    uvec3 position;
    UNROLLED(i, 3) position[2 - i] = divmod(id, target_size(2 - i));
    return position;
}

void main() {
    uint id = gl_GlobalInvocationID.x;
    if (id >= count) return;
    // Neighbouring invocations write neighbouring elements.
    uvec3 position;
    if (channels_last == 0) position = take_position(id);
    uint first_filter = divmod(id, divisor(tiles)) * TILE_FILTERS, group = id % groups;
    id /= groups;
    if (channels_last != 0) position = take_position(id);
    uint first_image = id * TILE_IMAGES, all_filters = groups * filters;

    TapRange ranges[3];
    UNROLLED(i, 3) {
        ranges[i] = TRANSPOSED ? taps_on_element(axes.items[i], position[i]) : taps_in_window(axes.items[i], position[i]);
    }
    // Images and filters past the end repeat the last, and are not stored.
    uint starts[TILE_IMAGES];
    UNROLLED(n, TILE_IMAGES) {
        starts[n] = min(first_image + n, batch - 1) * source_strides[0] + group * channels * source_strides[1];
    }
    UNROLLED(i, TILE_IMAGES * TILE_FILTERS) sums[i] = 0.0;

    uint first_channel = gl_WorkGroupID.y * channels_per_split;
    uint end_channel = min(first_channel + channels_per_split, channels);
    uint rows = axes.items[1].taps.value, columns = axes.items[2].taps.value;
    for (Cursor c = start_cursor(ranges, gl_WorkGroupID.z, taps_per_split); c.left > 0; advance(c)) {
        uvec3 tap = taps_at(ranges, c);
        uint offset = offset_of(positions_at(ranges, c), source_strides);
        uint tap_line = ((tap.x * rows + tap.y) * columns + tap.z) * channels;
        for (uint channel = first_channel; channel < end_channel; channel += STEP) {
            vec4 values[TILE_IMAGES];
            UNROLLED(n, TILE_IMAGES) {
                uint at = starts[n] + offset + channel * source_strides[1];
                values[n] = STEP == 4 ? uintBitsToFloat(load4(uvec2(source), INPUT_TYPE, at))
                                      : vec4(load_float(source, INPUT_TYPE, at));
            }
            if (WEIGHTS_ALONG_K) UNROLLED(f, TILE_FILTERS) {
                uint start = min(first_filter + f, filters - 1) * axes.items[0].taps.value * rows * columns * channels;
                vec4 factors = uintBitsToFloat(load4(uvec2(weights), INPUT_TYPE, start + tap_line + channel));
                UNROLLED(n, TILE_IMAGES) UNROLLED(s, STEP) {
                    sums[n * TILE_FILTERS + f] = fma(values[n][s], factors[s], sums[n * TILE_FILTERS + f]);
                }
            } else UNROLLED(s, STEP) {
                uint line = (tap_line + channel + s) * all_filters + group * filters;
                vec4 factors;
                UNROLLED(f, TILE_FILTERS) {
                    if (!FILTER_VECTORS) {
                        factors[f % 4] = load_float(weights, INPUT_TYPE, line + min(first_filter + f, filters - 1));
                    } else if (f % 4 == 0) {
                        uint at = line + min(first_filter + f, filters - 4);
                        factors = uintBitsToFloat(load4(uvec2(weights), INPUT_TYPE, at));
                    }
                    UNROLLED(n, TILE_IMAGES) {
                        sums[n * TILE_FILTERS + f] = fma(values[n][s], factors[f % 4], sums[n * TILE_FILTERS + f]);
                    }
                }
            }
        }
    }

    uint positions = target_size(0).value * target_size(1).value * target_size(2).value;
    uint place = (position.x * target_size(1).value + position.y) * target_size(2).value + position.z;
    uint split = gl_WorkGroupID.z * gl_NumWorkGroups.y + gl_WorkGroupID.y;
    UNROLLED(n, TILE_IMAGES) UNROLLED(f, TILE_FILTERS) {
        uint image = first_image + n, channel = group * filters + first_filter + f, i = n * TILE_FILTERS + f;
        if (image < batch && first_filter + f < filters) {
            uint at = (split * batch + image) * positions * all_filters
                + (channels_last != 0 ? place * all_filters + channel : channel * positions + place);
            if (!FILTER_VECTORS || channels_last == 0) {
                store_float(target, OUTPUT_TYPE, at, finish(sums[i], channel, at));
            } else if (f % 4 == 0) {
                vec4 four;
                UNROLLED(j, 4) four[j] = sums[i + j];
                store4(uvec2(target), OUTPUT_TYPE, at, floatBitsToUint(finish4(four, channel, true, at)));
            }
        }
    }
    end_epilogue();
}
