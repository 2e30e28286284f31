#version 460
// The second half of squeeze-and-excite. A workgroup adds up the hidden units of its image, computes the
// gates of its own channels from them, and scales its pixels.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/fault.glsl"

layout(constant_id = 3) const uint OUTPUT_TYPE = TYPE_F16;
layout(constant_id = 4) const bool DETECTS_OVERFLOW = false;
// Whether the gate is clamp(slope · x + offset, 0, 1), and not the sigmoid.
layout(constant_id = 5) const bool HARD_GATE = false;

layout(push_constant) uniform Arguments {
    In source;
    // [image, part, hidden].
    In parts;
    In hidden_bias;
    // [hidden, channel].
    In weights;
    In gate_bias;
    Out target;
    Fault fault;
    uint pixels, chunk, channels, runs, hidden, part_count;
    float slope, offset;
};

#include "include/activation.glsl"
#include "include/overflow.glsl"
#include "engine/squeeze_excite.glsl"

void find_gates() {
    uint id = gl_LocalInvocationID.x;
    // Loaded first, so that they are in flight with the parts.
    float own_hidden_bias = uintBitsToFloat(hidden_bias.words[min(id, hidden - 1)]);
    float own_gate_bias = uintBitsToFloat(gate_bias.words[first_channel() + min(id, slice_channels() - 1)]);
    uint start = gl_WorkGroupID.z * part_count * hidden;
    sum_columns(Matrix(uvec2(parts), false, start, hidden, part_count, hidden), NO_FACTORS, OF_HIDDEN);
    for (uint unit = id; unit < hidden; unit += THREADS) {
        float bias = unit == id ? own_hidden_bias : uintBitsToFloat(hidden_bias.words[unit]);
        values[OF_HIDDEN + unit] = activate(values[OF_HIDDEN + unit] + bias);
    }
    barrier();
    sum_columns(Matrix(uvec2(weights), false, first_channel(), channels, hidden, slice_channels()), OF_HIDDEN, OF_CHANNELS);
    if (id < slice_channels()) {
        float sum = values[OF_CHANNELS + id] + own_gate_bias;
        values[OF_CHANNELS + id] = HARD_GATE ? clamp_c(slope * sum + offset, 0.0, 1.0) : sigmoid(sum);
    }
    barrier();
}

void main() {
    Vector loaded[PIXEL_LOADS];
    UNROLLED(i, PIXEL_LOADS) loaded[i] = load_pixel(first_pixel() + i * pixel_step());
    find_gates();
    float gates[WIDTH];
    UNROLLED(e, WIDTH) gates[e] = values[OF_CHANNELS + own_channel() + e];
    for (uint first = first_pixel(); first < end_pixel(); first += PIXEL_LOADS * pixel_step()) {
        UNROLLED(i, PIXEL_LOADS) {
            uint pixel = first + i * pixel_step();
            float scaled[8];
            UNROLLED(e, WIDTH) scaled[e] = float_in(loaded[i], INPUT_TYPE, e) * gates[e];
            if (DETECTS_OVERFLOW) UNROLLED(e, WIDTH) track_overflow(OUTPUT_TYPE, scaled[e]);
            loaded[i] = load_pixel(pixel + PIXEL_LOADS * pixel_step());
            if (pixel >= end_pixel()) continue;
            store_vector(uvec2(target), OUTPUT_TYPE, WIDTH, index_of(pixel), rounded_vector(scaled, OUTPUT_TYPE, WIDTH));
        }
    }
    if (DETECTS_OVERFLOW) report_overflow(OUTPUT_TYPE);
}
