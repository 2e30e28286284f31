#version 460
// Depthwise convolution or its transpose, and others in which each output reads only a few channels. An
// invocation computes TILE_0 × TILE_1 positions of CHANNELS channels, going through the taps block by
// block; a small filter is one block. A workgroup shares nothing.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/fault.glsl"
#include "include/divisor.glsl"
#include "include/vectors.glsl"
#include "ops/conv/depthwise.glsl"

// CHANNELS if a tap's weights are a vector, and else 1.
layout(constant_id = 18) const uint WEIGHT_WIDTH = 1;

layout(push_constant) uniform Arguments {
    In source;
    In weights;
    Out target;
    In bias;
    In residual;
    Fault fault;
    Plan plan;
    uint source_strides[5];
    // By group, by the channels written and read in it, and by taps. Reversed taps have negative ones.
    uint weight_start, weight_strides[6];
    uint count, channels_last;
};

#include "include/epilogue.glsl"

float sums[TILE_SIZE], block[BLOCK_SIZE];

void load_block(Line lines[3], uint start, uvec3 tap) {
    UNROLLED(ty, TAPS_0) UNROLLED(tx, TAPS_1) UNROLLED(i, CHANNELS / WEIGHT_WIDTH) {
        uint y = RAGGED_0 ? min(tap.y + ty, lines[1].taps - 1) : tap.y + ty;
        uint x = RAGGED_1 ? min(tap.z + tx, lines[2].taps - 1) : tap.z + tx;
        uint at = start + i * weight_strides[0] + y * weight_strides[4] + x * weight_strides[5];
        Vector vector = load_vector(uvec2(weights), INPUT_TYPE, WEIGHT_WIDTH, at);
        UNROLLED(e, WEIGHT_WIDTH) block[(ty * TAPS_1 + tx) * CHANNELS + i + e] = float_in(vector, INPUT_TYPE, e);
    }
}

void store_tile(Line lines[3], uint image, uint channel, uvec3 position) {
    uint channels = plan.channel_runs.value * CHANNELS;
    uint positions = lines[0].positions * lines[1].positions * lines[2].positions;
    uint pitch = channels_last != 0 ? channels : 1;
    uint start = image * channels * positions + (channels_last != 0 ? channel : channel * positions);
    Vector biases = HAS_BIAS ? load_vector(uvec2(bias), BIAS_TYPE, CHANNELS, channel) : ZERO_VECTOR;
    UNROLLED(r, TILE_0) UNROLLED(i, TILE_RUNS) {
        uint y = position.y + r * lines[1].spacing.value;
        uint x = position.z + i * (TILE_WIDTH / CHANNELS) * lines[2].spacing.value;
        uint at = start + ((position.x * lines[1].positions + y) * lines[2].positions + x) * pitch;
        bool inside = y < lines[1].positions && x < lines[2].positions;
        Vector residuals = HAS_RESIDUAL || HAS_LATE_RESIDUAL
            ? load_vector_or_zeros(residual, RESIDUAL_TYPE, TILE_WIDTH, at, inside) : ZERO_VECTOR;
        float values[8];
        UNROLLED(e, TILE_WIDTH) {
            float sum = sums[(r * TILE_RUNS + i) * TILE_WIDTH + e];
            if (HAS_BIAS) sum += float_in(biases, BIAS_TYPE, e % CHANNELS);
            if (HAS_RESIDUAL) sum += float_in(residuals, RESIDUAL_TYPE, e);
            values[e] = activate(sum);
            if (HAS_LATE_RESIDUAL) values[e] += float_in(residuals, RESIDUAL_TYPE, e);
            tracked(inside ? values[e] : 0.0);
        }
        if (inside) store_vector(
            uvec2(target), OUTPUT_TYPE, TILE_WIDTH, at, rounded_vector(values, OUTPUT_TYPE, TILE_WIDTH));
    }
}

void main() {
    uint id = gl_GlobalInvocationID.x;
    if (id >= count) return;
    Line lines[3] = Line[3](plan.lines[0], plan.lines[1], plan.lines[2]);
    uvec3 position;
    uint channel;
    if (channels_last != 0) {
        // Rows come before columns, since flat tiles share more of their patches that way.
        channel = divmod(id, plan.channel_runs) * CHANNELS;
        position.y = take_tile(id, lines[1], TILE_0);
        position.z = take_tile(id, lines[2], TILE_1);
        position.x = divmod(id, lines[0].tiles);
    } else {
        position.z = take_tile(id, lines[2], TILE_1);
        position.y = take_tile(id, lines[1], TILE_0);
        position.x = divmod(id, lines[0].tiles);
        channel = divmod(id, plan.channel_runs) * CHANNELS;
    }
    uint group = channel, in_group = divmod(group, plan.written), read = plan.read;
    uint filter_start = weight_start + group * weight_strides[0] + in_group * weight_strides[1];

    UNROLLED(i, TILE_SIZE) sums[i] = 0.0;
    uvec3 tap = uvec3(0);
    for (uint c = 0; c < read;) {
        uvec3 start = patch_start(lines, position, tap);
        if (start.x < lines[0].source) {
            uint plane = id * source_strides[0] + (group * read + c) * source_strides[1] + start.x * source_strides[2];
            load_block(lines, filter_start + c * weight_strides[2] + tap.x * weight_strides[3], tap);
            UNROLLED(row, PATCH_ROWS) {
                load_patch_row(source, source_strides, lines, plane, start, row);
                EACH_PRODUCT(lines, tap, row, sums[in_tile] = fma(value, block[in_block], sums[in_tile]))
            }
        }
        tap.z += TAPS_1;
        if (tap.z >= lines[2].taps) tap.yz = uvec2(tap.y + TAPS_0, 0);
        if (tap.y >= lines[1].taps) tap.xy = uvec2(tap.x + 1, 0);
        if (tap.x >= lines[0].taps) tap.x = 0, c++;
    }
    store_tile(lines, id, channel, position);
    end_epilogue();
}
