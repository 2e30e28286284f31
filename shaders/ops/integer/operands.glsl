// The operands and the result of integer_gemm.comp.
//
// A is gathered through its strides, as a convolution's windows or as a plain matrix. B is [groups, N, K],
// contiguous. A group is one of a convolution's, or one matrix of a batch. Both are made signed as they
// are loaded, and so are their zero points.
layout(constant_id = 10) const uint A_TYPE = TYPE_U8;
layout(constant_id = 11) const uint B_TYPE = TYPE_I8;
// i32 for the sums, f32 for those times the scales, or a byte for that rounded and shifted.
layout(constant_id = 12) const uint OUTPUT_TYPE = TYPE_I32;
layout(constant_id = 13) const uint A_ZERO_POINTS = COUNT_NONE;
layout(constant_id = 14) const uint B_ZERO_POINTS = COUNT_NONE;
layout(constant_id = 15) const uint SCALE_COUNT = COUNT_NONE;
layout(constant_id = 16) const bool HAS_INPUT_SCALE = false;
layout(constant_id = 17) const bool HAS_INTEGER_BIAS = false;
// A convolution's result is channels-last.
layout(constant_id = 18) const bool IS_CONV = false;
// A convolution's `channels`, by which each load divides.
layout(constant_id = 19) const uint CONV_CHANNELS = 1;
// The taps, strides, dilations and padding of its three axes.
layout(constant_id = 20) const uint WINDOW_0 = 1;
layout(constant_id = 21) const uint WINDOW_1 = 1;
layout(constant_id = 22) const uint WINDOW_2 = 1;
layout(constant_id = 23) const uint WINDOW_3 = 1;
layout(constant_id = 24) const uint WINDOW_4 = 1;
layout(constant_id = 25) const uint WINDOW_5 = 1;
layout(constant_id = 26) const uint WINDOW_6 = 1;
layout(constant_id = 27) const uint WINDOW_7 = 1;
layout(constant_id = 28) const uint WINDOW_8 = 1;
layout(constant_id = 29) const uint WINDOW_9 = 0;
layout(constant_id = 30) const uint WINDOW_10 = 0;
layout(constant_id = 31) const uint WINDOW_11 = 0;
const uint TAPS = WINDOW_0 * WINDOW_1 * WINDOW_2;

layout(push_constant) uniform Arguments {
    In a;
    In b;
    Out c;
    In a_zeros;
    In b_zeros;
    In scales;
    In input_scale;
    In bias;
    // Or the result's zero point.
    In residual;
    // K is TAPS × `channels`.
    uint m, n, channels;
    uint image[3], windows[3];
    // By image, channel and the three axes. A matrix has its batch, its K and its rows in the first, second and last.
    uint strides[5];
};

// Floats are stored as f32, which has no overflow to report.
#define fault Fault(uvec2(0))
#include "include/epilogue.glsl"

const uint EACH_BYTE = 0x01010101;

uint sign_flip(uint type) { return type == TYPE_U8 ? 0x80 * EACH_BYTE : 0; }

int zero_point(In all, uint count, uint type, uint index) {
    int given = count == COUNT_NONE ? 0 : int(load(uvec2(all), type, count == COUNT_EACH ? index : 0));
    return type == TYPE_U8 ? given - 128 : given;
}

int a_zero(uint group, uint row) { return zero_point(a_zeros, A_ZERO_POINTS, A_TYPE, group * m + min(row, m - 1)); }
int b_zero(uint group, uint column) { return zero_point(b_zeros, B_ZERO_POINTS, B_TYPE, group * n + min(column, n - 1)); }

// A row of A: where its image's channels start, and its first tap, which padding may put below 0.
struct Row { uint start; uvec3 corner; };

Row row_of(uint group, uint row) {
    row = min(row, m - 1);
    if (!IS_CONV) return Row(group * strides[0] + row * strides[4], uvec3(0));
    uvec3 size = uvec3(windows[0], windows[1], windows[2]);
    uvec3 window = uvec3(row / size.z / size.y, row / size.z, row) % size;
    return Row(row / (size.x * size.y * size.z) * strides[0] + group * channels * strides[1],
        window * uvec3(WINDOW_3, WINDOW_4, WINDOW_5) - uvec3(WINDOW_9, WINDOW_10, WINDOW_11));
}

// The index in A of a row's element `k_at`, or ~0 if that is padding.
uint a_index(Row row, uint k_at) {
    if (!IS_CONV) return row.start + k_at * strides[1];
    uint tap = TAPS == 1 ? 0 : k_at / CONV_CHANNELS;
    uvec3 taps = uvec3(tap / WINDOW_2 / WINDOW_1, tap / WINDOW_2 % WINDOW_1, tap % WINDOW_2);
    uvec3 at = row.corner + taps * uvec3(WINDOW_6, WINDOW_7, WINDOW_8);
    uint index = row.start + (k_at - tap * CONV_CHANNELS) * strides[1] + at.x * strides[2] + at.y * strides[3] + at.z * strides[4];
    return all(lessThan(at, uvec3(image[0], image[1], image[2]))) ? index : ~0u;
}

uint result_index(uint group, uvec2 at) { return IS_CONV ? (at.x * GROUPS + group) * n + at.y : (group * m + at.x) * n + at.y; }

// What a result needs from memory. It is loaded apart from its use, so that nothing has to wait for it.
struct Ending { int bias, zero_point; float scale, addend; };

Ending load_ending(uint group, uvec2 at) {
    at = min(at, uvec2(m, n) - 1);
    uint channel = IS_CONV ? group * n + at.y : at.y;
    Ending ending = Ending(HAS_INTEGER_BIAS ? int(bias.words[channel]) : 0, 0, 0.0, 0.0);
    if (OUTPUT_TYPE == TYPE_I32) return ending;
    ending.scale = uintBitsToFloat(scales.words[SCALE_COUNT == COUNT_EACH ? channel : 0]);
    if (HAS_INPUT_SCALE) ending.scale *= uintBitsToFloat(input_scale.words[0]);
    if (OUTPUT_TYPE == TYPE_F32) ending.addend = addend(channel, result_index(group, at));
    else ending.zero_point = int(load(uvec2(residual), OUTPUT_TYPE, 0));
    return ending;
}

void store_sum(uint group, uvec2 at, int sum, Ending ending) {
    if (at.x >= m || at.y >= n) return;
    uint index = result_index(group, at), value = uint(sum + ending.bias);
    precise float scaled = float(int(value)) * ending.scale;
    if (OUTPUT_TYPE == TYPE_F32) {
        float result = activate(HAS_ADDENDS ? scaled + ending.addend : scaled);
        value = floatBitsToUint(HAS_LATE_RESIDUAL ? result + load_float(residual, RESIDUAL_TYPE, index) : result);
    } else if (OUTPUT_TYPE != TYPE_I32) {
        int lowest = OUTPUT_TYPE == TYPE_I8 ? -128 : 0;
        int level = int(roundEven(clamp(is_nan(scaled) ? 0.0 : scaled, -512.0, 512.0))) + ending.zero_point;
        value = uint(clamp(level, lowest, lowest + 255));
    }
    store(uvec2(c), OUTPUT_TYPE, index, value);
}
