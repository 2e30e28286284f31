#version 460
// Single-pass softmax, log-softmax, layer norm and RMS norm along the middle axis of [outer, len,
// inner].
//
// One workgroup normalises as many rows as it has invocations for; see include/row_threads.glsl.
// One invocation holds ITEMS vec4s of its row in registers, so every element is read once. Longer
// rows take two passes: reduce.comp and then normalize_apply.comp.
//
// variant fast: NARROW SUBGROUPS
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint NORM = NORM_SOFTMAX;
layout(constant_id = 2) const uint ELEMENT_TYPE = TYPE_F32;
layout(constant_id = 3) const uint AFFINE_TYPE = TYPE_F32;
layout(constant_id = 4) const uint ITEMS = 4;
// Whether a vec4 is one aligned access. If not, its elements are `threads_per_row` apart.
layout(constant_id = 5) const bool VECTORIZED = true;
// Whether the workgroup's rows are staged in shared memory, which coalesces the accesses to very
// short rows. Each row then has one invocation.
layout(constant_id = 6) const bool STAGED = false;
layout(constant_id = 7) const bool HAS_RESIDUAL = false;
layout(constant_id = 8) const bool HAS_WEIGHT = false;
layout(constant_id = 9) const bool HAS_BIAS = false;
layout(constant_id = 10) const uint OUTPUT_TYPE = TYPE_F32;
layout(constant_id = 11) const bool DETECTS_OVERFLOW = false;
// Whether the softmax of a fully masked row is NaN, and not zeros.
layout(constant_id = 12) const bool MASKED_IS_NAN = false;
// Whether the weight and the bias are loaded with the row. That takes registers, and saves a wait for memory.
layout(constant_id = 13) const bool PREFETCHES_AFFINE = false;

layout(push_constant) uniform Arguments {
    In source;
    In residual;
    In weight;
    In bias;
    Out target;
    Fault fault;
    uint rows, len, inner;
    uint threads_per_row, thread_stride;
    float epsilon;
};

#include "include/overflow.glsl"

#define STATE float
float combine(uint operation, float a, float b) { return operation == REDUCE_SUM ? a + b : max(a, b); }
#include "include/row_threads.glsl"
#include "include/row_reduce.glsl"

const uint STAGE_SIZE = STAGED ? gl_WorkGroupSize.x * ITEMS * 4 : 1;
shared float stage[STAGE_SIZE];

// The positions in the row of this invocation's `k`-th vec4.
uvec4 positions(uint k) {
    uint thread = thread_in_row(threads_per_row, thread_stride);
    return VECTORIZED ? 4 * (thread + k * threads_per_row) + uvec4(0, 1, 2, 3)
        : thread + (4 * k + uvec4(0, 1, 2, 3)) * threads_per_row;
}

bvec4 inside(uint k) { return VECTORIZED ? bvec4(positions(k).x < len) : lessThan(positions(k), uvec4(len)); }

// Loads past the end are clamped, because a branch would keep them from being in flight together.
vec4 fetch(In from, uint type, uint base, uint stride, uint k) {
    if (VECTORIZED) return uintBitsToFloat(load4(uvec2(from), type, base + min(positions(k).x, len - 4)));
    uvec4 at = base + min(positions(k), len - 1) * stride;
    vec4 vector;
    UNROLLED(c, 4) vector[c] = load_float(from, type, at[c]);
    return vector;
}

float reduce_row(uint operation, vec4 vector) {
    return row_reduce(
        operation, combine(operation, combine(operation, vector.x, vector.y), combine(operation, vector.z, vector.w)),
        threads_per_row, thread_stride);
}

vec4 values[ITEMS];

void softmax() {
    // Starting from a finite maximum turns a fully masked row (all -∞) into zeros, and not into
    // NaN.
    vec4 maxima = vec4(-LARGEST), sums = vec4(0.0);
    UNROLLED(k, ITEMS) maxima = max(maxima, values[k]);
    float row_max = reduce_row(REDUCE_MIN_MAX, maxima);
    UNROLLED(k, ITEMS) {
        precise vec4 shifted = values[k] - row_max;
        vec4 exponentials;
        UNROLLED(c, 4) exponentials[c] = exp_c(shifted[c]);
        sums += mix(vec4(0.0), exponentials, inside(k));
        values[k] = NORM == NORM_SOFTMAX ? exponentials : shifted;
    }
    float sum = maximum(reduce_row(REDUCE_SUM, sums), SMALLEST_NORMAL);
    // Only a fully masked row sums to less than 1, since the maximum itself contributes exp(0).
    if (MASKED_IS_NAN && sum < 0.5) sum = NAN;
    float normalizer = NORM == NORM_SOFTMAX ? 1.0 / sum : log_c(sum);
    UNROLLED(k, ITEMS) values[k] = NORM == NORM_SOFTMAX ? values[k] * normalizer : values[k] - normalizer;
}

// The variance is summed around the mean, so a large offset does not cancel it.
void standardize() {
    vec4 sums = vec4(0.0), squares = vec4(0.0), weights[ITEMS], biases[ITEMS];
    if (PREFETCHES_AFFINE) UNROLLED(k, ITEMS) {
        if (HAS_WEIGHT) weights[k] = fetch(weight, AFFINE_TYPE, 0, 1, k);
        if (HAS_BIAS) biases[k] = fetch(bias, AFFINE_TYPE, 0, 1, k);
    }
    if (NORM == NORM_MEAN_VARIANCE) {
        UNROLLED(k, ITEMS) sums += mix(vec4(0.0), values[k], inside(k));
        float mean = reduce_row(REDUCE_SUM, sums) / float(len);
        UNROLLED(k, ITEMS) values[k] -= mean;
    }
    UNROLLED(k, ITEMS) squares += mix(vec4(0.0), values[k] * values[k], inside(k));
    float scale = rsqrt_c(reduce_row(REDUCE_SUM, squares) / float(len) + epsilon);
    UNROLLED(k, ITEMS) {
        values[k] *= scale;
        if (HAS_WEIGHT) values[k] *= PREFETCHES_AFFINE ? weights[k] : fetch(weight, AFFINE_TYPE, 0, 1, k);
        if (HAS_BIAS) values[k] += PREFETCHES_AFFINE ? biases[k] : fetch(bias, AFFINE_TYPE, 0, 1, k);
    }
}

void main() {
    uint id = local_id(), unclamped_row = row_of_thread(threads_per_row, thread_stride), row = min(unclamped_row, rows - 1);
    uint base = row * len;
    if (!VECTORIZED && inner > 1) base = row / inner * len * inner + row % inner;
    uint stage_start = gl_WorkGroupID.x * gl_WorkGroupSize.x * len;
    uint stage_len = min(gl_WorkGroupSize.x * len, rows * len - stage_start);

    if (STAGED) {
        UNROLLED(k, 4 * ITEMS) {
            uint i = id + k * gl_WorkGroupSize.x, at = stage_start + min(i, stage_len - 1);
            float value = load_float(source, ELEMENT_TYPE, at);
            stage[i] = HAS_RESIDUAL ? value + load_float(residual, ELEMENT_TYPE, at) : value;
        }
        barrier();
        UNROLLED(k, ITEMS) UNROLLED(c, 4) values[k][c] = stage[id * len + min(4 * k + c, len - 1)];
    } else {
        UNROLLED(k, ITEMS) {
            values[k] = fetch(source, ELEMENT_TYPE, base, inner, k);
            if (HAS_RESIDUAL) values[k] += fetch(residual, ELEMENT_TYPE, base, inner, k);
        }
    }

    if (NORM == NORM_SOFTMAX || NORM == NORM_LOG_SOFTMAX) softmax();
    else standardize();
    if (DETECTS_OVERFLOW && unclamped_row < rows) {
        UNROLLED(k, ITEMS) track_overflow(OUTPUT_TYPE, mix(vec4(0.0), values[k], inside(k)));
        report_overflow(OUTPUT_TYPE);
    }

    if (STAGED) {
        UNROLLED(k, ITEMS) UNROLLED(c, 4) if (4 * k + c < len) stage[id * len + 4 * k + c] = values[k][c];
        barrier();
        UNROLLED(k, 4 * ITEMS) {
            uint i = id + k * gl_WorkGroupSize.x;
            if (i < stage_len) store_float(target, OUTPUT_TYPE, stage_start + i, stage[i]);
        }
    } else if (unclamped_row < rows) {
        UNROLLED(k, ITEMS) {
            uvec4 at = positions(k);
            if (VECTORIZED) {
                if (at.x < len) store4(uvec2(target), OUTPUT_TYPE, base + at.x, floatBitsToUint(values[k]));
            } else {
                UNROLLED(c, 4) if (at[c] < len) store_float(target, OUTPUT_TYPE, base + at[c] * inner, values[k][c]);
            }
        }
    }
}
