#version 460
// im2col along the last axis alone: the taps of each window become its channels, padded with zeros to whole
// runs of eight. The source has any strides and float type, and the result is dense and channels-last.
//
// An invocation writes one run, and a workgroup shares nothing.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/divisor.glsl"
#include "include/fault.glsl"
#include "include/vectors.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint INPUT_TYPE = TYPE_F32;
layout(constant_id = 2) const uint OUTPUT_TYPE = TYPE_F16;
layout(constant_id = 3) const bool DETECTS_OVERFLOW = false;

layout(push_constant) uniform Arguments {
    In source;
    Out target;
    Fault fault;
    uint count, width, taps, stride, dilation, padding;
    uint source_strides[5];
    // Divisors.
    uint channels[3], runs[3], windows[3], height[3], depth[3];
};

#include "include/overflow.glsl"

void main() {
    uint id = gl_GlobalInvocationID.x, image = id;
    if (id >= count) return;
    uint tap = 8 * divmod(image, divisor(runs)), channel = divmod(tap, divisor(channels));
    uint left = divmod(image, divisor(windows)) * stride - padding;
    uint start = divmod(image, divisor(height)) * source_strides[3];
    start += divmod(image, divisor(depth)) * source_strides[2];
    start += image * source_strides[0];

    float values[8];
    UNROLLED(e, LATE_COUNT(8, INPUT_TYPE)) {
        uint x = left + tap * dilation;
        bool inside = tap < taps && x < width;
        float value = load_float(source, INPUT_TYPE, inside ? start + channel * source_strides[1] + x * source_strides[4] : 0);
        values[e] = inside ? value : 0.0;
        if (DETECTS_OVERFLOW) track_overflow(OUTPUT_TYPE, values[e]);
        bool wraps = ++channel == channels[0];
        tap += uint(wraps);
        channel = wraps ? 0 : channel;
    }
    store_vector(uvec2(target), OUTPUT_TYPE, 8, 8 * id, rounded_vector(values, OUTPUT_TYPE, 8));
    if (DETECTS_OVERFLOW) report_overflow(OUTPUT_TYPE);
}
