#version 460
// The first half of squeeze-and-excite. The mean and the first layer are both linear, so a workgroup can take
// its own pixels and channels through both. It writes its part of each hidden unit's sum.
//
// variant narrow: NARROW
#include "include/prelude.glsl"

layout(push_constant) uniform Arguments {
    In source;
    // [channel, hidden].
    In weights;
    // [image, chunk, slice, hidden].
    Out parts;
    uint pixels, chunk, channels, runs, hidden, chunks, slices;
};

#include "engine/squeeze_excite.glsl"

void main() {
    float sums[WIDTH];
    UNROLLED(e, WIDTH) sums[e] = 0.0;
    for (uint pixel = first_pixel(); pixel < end_pixel(); pixel += PIXEL_LOADS * pixel_step()) {
        Vector loaded[PIXEL_LOADS];
        UNROLLED(i, PIXEL_LOADS) loaded[i] = load_pixel(pixel + i * pixel_step());
        UNROLLED(i, PIXEL_LOADS) UNROLLED(e, WIDTH) sums[e] += float_in(loaded[i], INPUT_TYPE, e);
    }
    uint id = gl_LocalInvocationID.x;
    UNROLLED(e, WIDTH) values[OF_HIDDEN + id * WIDTH + e] = sums[e] / float(pixels);
    barrier();
    sum_columns(Matrix(uvec2(0), true, OF_HIDDEN, runs * WIDTH, pixel_step(), slice_channels()), NO_FACTORS, OF_CHANNELS);
    sum_columns(Matrix(uvec2(weights), false, first_channel() * hidden, hidden, slice_channels(), hidden), OF_CHANNELS, OF_HIDDEN);
    uint part = (gl_WorkGroupID.z * chunks + gl_WorkGroupID.y) * slices + gl_WorkGroupID.x;
    for (uint unit = id; unit < hidden; unit += THREADS) {
        parts.words[part * hidden + unit] = floatBitsToUint(values[OF_HIDDEN + unit]);
    }
}
