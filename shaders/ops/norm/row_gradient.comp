#version 460
// The gradient of softmax, log-softmax, layer norm or RMS norm by its input, for contiguous rows.
// `threads_per_row` invocations share a row, and read it two or three times, from the cache after the first.
//
// variant fast: NARROW SUBGROUPS
#include "include/prelude.glsl"
#include "include/math.glsl"
#include "ops/norm/gradient.glsl"

layout(constant_id = 4) const uint NORM = NORM_SOFTMAX;
layout(constant_id = 5) const bool HAS_WEIGHT = false;
layout(constant_id = 6) const uint WEIGHT_TYPE = TYPE_F32;

layout(push_constant) uniform Arguments {
    // A softmax's result, or a norm's input.
    In source;
    In gradient;
    In weight;
    Out target;
    // A norm's mean for each row, and then the reciprocal of its deviation for each.
    Out statistics;
    uint rows, len, threads_per_row;
    float epsilon;
};

#define STATE vec4
vec4 combine(uint operation, vec4 a, vec4 b) { return a + b; }
#include "include/row_reduce.glsl"

const bool IS_SOFTMAX = NORM == NORM_SOFTMAX || NORM == NORM_LOG_SOFTMAX;

float total(vec4 vector) { return (vector.x + vector.y) + (vector.z + vector.w); }

vec4 weighted_gradient(uint base, uint at) {
    vec4 vector = fetch(gradient, GRADIENT_TYPE, base + at);
    return HAS_WEIGHT ? vector * fetch(weight, WEIGHT_TYPE, at) : vector;
}

#define FOR_OWN(at) for (uint at = first; at < len; at += threads_per_row * WIDTH)

void main() {
    uint unclamped_row = row_of_thread(threads_per_row, 1), row = min(unclamped_row, rows - 1);
    uint base = row * len, first = thread_in_row(threads_per_row, 1) * WIDTH;
    float mean = 0.0;
    if (NORM == NORM_MEAN_VARIANCE) {
        FOR_OWN(at) mean += total(fetch(source, SOURCE_TYPE, base + at));
        mean = row_reduce(REDUCE_SUM, vec4(mean), threads_per_row, 1).x / float(len);
    }
    // Of the gradient, of its product with the centred source, and of that one's square.
    vec4 sums = vec4(0.0);
    FOR_OWN(at) {
        vec4 x = only_inside(fetch(source, SOURCE_TYPE, base + at) - mean), g = weighted_gradient(base, at);
        sums.xyz += vec3(total(g), dot(g, x), dot(x, x));
    }
    sums = row_reduce(REDUCE_SUM, sums, threads_per_row, 1);
    if (unclamped_row >= rows) return;
    float scale = rsqrt_c(sums.z / float(len) + epsilon);
    float shift = NORM == NORM_RMS ? 0.0 : sums.x / float(len), slope = sums.y / float(len) * scale;
    if (!IS_SOFTMAX && first == 0) {
        statistics.words[row] = floatBitsToUint(mean);
        statistics.words[rows + row] = floatBitsToUint(scale);
    }
    FOR_OWN(at) {
        vec4 x = fetch(source, SOURCE_TYPE, base + at), g = weighted_gradient(base, at), result;
        if (NORM == NORM_LOG_SOFTMAX) UNROLLED(c, WIDTH) result[c] = g[c] - exp_c(x[c]) * sums.x;
        else result = IS_SOFTMAX ? x * (g - sums.y) : scale * (g - shift - (x - mean) * scale * slope);
        put(target, GRADIENT_TYPE, base + at, result);
    }
}
