// The GEMM operand loader for convolution: implicit GEMM. A is the im2col matrix, which is gathered while
// it is loaded and never stored. M counts the output's pixels, N one group's filters, and K the taps times
// one group's channels, with the channels innermost. The batch is the groups.
//
// The input is channels-last, with `pitch` elements from pixel to pixel, and the weights are dense and
// channels-last. A group's channels are a whole number of runs. Axes are x, y, z, from the innermost.
#include "include/fault.glsl"
#include "ops/gemm/gemm.glsl"

// Tap t of output pixel p reads the input at p · STRIDE + ORIGIN + t · DILATION.
layout(constant_id = 10) const int STRIDE_0 = 1;
layout(constant_id = 11) const int STRIDE_1 = 1;
layout(constant_id = 12) const int STRIDE_2 = 1;
layout(constant_id = 13) const int ORIGIN_0 = 0;
layout(constant_id = 14) const int ORIGIN_1 = 0;
layout(constant_id = 15) const int ORIGIN_2 = 0;
layout(constant_id = 16) const int DILATION_0 = 1;
layout(constant_id = 17) const int DILATION_1 = 1;
layout(constant_id = 18) const int DILATION_2 = 1;
// Whether z has more than one pixel or tap.
layout(constant_id = 19) const bool HAS_Z = false;
// If the weights are only some taps of larger filters, as for a phase of a transposed convolution: the taps of
// those filters, and how many lie between neighbours along each axis. Otherwise 0.
layout(constant_id = 20) const uint FILTER_TAPS = 0;
layout(constant_id = 21) const uint TAP_STEP_0 = 0;
layout(constant_id = 22) const uint TAP_STEP_1 = 0;
layout(constant_id = 23) const uint TAP_STEP_2 = 0;
const bool A_ALONG_K = true, B_ALONG_K = true;

layout(push_constant) uniform Arguments {
    In a;
    In b;
    Out c;
    In bias;
    In residual;
    Fault fault;
    uint m, n, k;
    uint k_per_split, split_stride;
    uint channels, pitch;
    uint input_size[3], output_size[3], taps[2];
    // By x, y, z, image and channel.
    uint output_strides[5];
};

#include "ops/gemm/matrix_operand.glsl"

// For each row of the tile: where its first tap lies in the input, as x, y, z and as a run; and where
// its outputs start.
shared ivec4 windows[TILE_M];
shared uint output_starts[TILE_M];

Operand right;

int run_of(ivec3 pixel) {
    return ((pixel.z * int(input_size[1]) + pixel.y) * int(input_size[0]) + pixel.x) * int(pitch / RUN);
}

void start_tile() {
    tile_origin = find_tile(m, n, TILE_M, TILE_N);
    k_start = gl_WorkGroupID.z * k_per_split;
    k_end = min(k_start + k_per_split, k);
    uint group = gl_WorkGroupID.y;
    right = Operand(uvec2(b), true, true, group * n * k, k, tile_origin.y, TILE_N, n);
    for (uint row = gl_LocalInvocationID.x; row < TILE_M; row += THREADS) {
        uint image = min(tile_origin.x + row, m - 1), start = gl_WorkGroupID.z * split_stride;
        ivec3 pixel = ivec3(0);
        UNROLLED(axis, HAS_Z ? 3 : 2) {
            pixel[axis] = int(image % output_size[axis]);
            image /= output_size[axis];
            start += pixel[axis] * output_strides[axis];
        }
        pixel = pixel * ivec3(STRIDE_0, STRIDE_1, STRIDE_2) + ivec3(ORIGIN_0, ORIGIN_1, ORIGIN_2);
        windows[row] = ivec4(pixel, run_of(pixel + ivec3(0, 0, image * input_size[2])) + group * channels / RUN);
        output_starts[row] = start + image * output_strides[3];
    }
    barrier();
}

// The tap along each axis, and the channel. All of an invocation's runs in a step have the same k, so the
// compiler divides only once.
uvec4 tap_at(uint k_at) {
    uint tap = k_at / channels, line = tap / taps[0], plane = HAS_Z ? line / taps[1] : 0;
    return uvec4(tap - line * taps[0], line - plane * taps[1], plane, k_at - tap * channels);
}

uvec4 fetch_a(uint i, uint k_at, uint guard) {
    uvec2 place = place_in_tile(true, TILE_M, i);
    k_at += place.y;
    uvec4 tap = tap_at(k_at);
    ivec3 step = ivec3(tap) * ivec3(DILATION_0, DILATION_1, DILATION_2);
    uvec4 at = uvec4(windows[place.x] + ivec4(step, run_of(step) + tap.w / RUN));
    bvec4 inside = bvec4(at.x < input_size[0], at.y < input_size[1], !HAS_Z || at.z < input_size[2],
        guard == UNGUARDED || k_at < k_end);
    return all(inside) ? load_run(uvec2(a), at.w) : uvec4(0);
}

uvec4 fetch_b(uint i, uint k_at, uint guard) {
    if (FILTER_TAPS == 0) return fetch(right, i, k_at, guard);
    uvec2 place = place_in_tile(true, TILE_N, i);
    k_at += place.y;
    uvec4 tap = tap_at(k_at);
    uint line = min(tile_origin.y + place.x, n - 1) * FILTER_TAPS + tap.x * TAP_STEP_0 + tap.y * TAP_STEP_1 + tap.z * TAP_STEP_2;
    return guard == UNGUARDED || k_at < k_end ? load_run(uvec2(b), (line * channels + tap.w) / RUN) : uvec4(0);
}

uint channel_of(uint column) { return gl_WorkGroupID.y * n + tile_origin.y + column; }

uint output_index(uvec2 at) {
    return output_starts[at.x] + channel_of(at.y) * (OUTPUT_VECTORS && !COLUMN_MAJOR_C ? 1 : output_strides[4]);
}
