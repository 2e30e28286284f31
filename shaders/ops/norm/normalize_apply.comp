#version 460
// Normalises a contiguous [outer, middle, inner] with known statistics: the second pass of a long
// softmax or norm, and all of batch norm.
//
// One workgroup does a contiguous block of the tensor, whatever rows it spans. One invocation does
// UNROLL aligned vec4s of it, a workgroup's width apart. For each element it looks up a weight, a
// bias and two statistics:
// - the centre, which is the mean, or for softmax the maximum;
// - the normalizer, which is the variance, or for softmax 1 / sum and for log-softmax log(sum).
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/divisor.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint NORM = NORM_SOFTMAX;
layout(constant_id = 2) const uint INPUT_TYPE = TYPE_F32;
layout(constant_id = 3) const uint OUTPUT_TYPE = TYPE_F32;
layout(constant_id = 4) const uint STATISTIC_TYPE = TYPE_F32;
layout(constant_id = 5) const uint AFFINE_TYPE = TYPE_F32;
layout(constant_id = 6) const uint STATISTIC_LOOK_UP = LOOK_UP_SCALAR;
layout(constant_id = 7) const uint AFFINE_LOOK_UP = LOOK_UP_SCALAR;
layout(constant_id = 8) const bool HAS_WEIGHT = false;
layout(constant_id = 9) const bool HAS_BIAS = false;
// Whether several channels share their statistics.
layout(constant_id = 10) const bool GROUPED = false;
layout(constant_id = 11) const uint UNROLL = 2;
layout(constant_id = 12) const bool DETECTS_OVERFLOW = false;
// Whether the softmax of a fully masked row is NaN, and not zeros.
layout(constant_id = 13) const bool MASKED_IS_NAN = false;

layout(push_constant) uniform Arguments {
    In source;
    In centres;
    In normalizers;
    In weight;
    In bias;
    Out target;
    Fault fault;
    uint count;
    // Divisors, as `group` is.
    uint middle[3], inner[3];
    // The strides of the statistics, and of the weight and bias, along the three axes. A
    // statistic's index is then divided by `group`.
    uint statistic_strides[3], affine_strides[3], group[3];
    float epsilon;
};

#include "include/activation.glsl"
#include "include/overflow.glsl"

vec4 look_up(In table, uint type, uint how, uvec4 at) {
    if (how == LOOK_UP_VECTOR) return uintBitsToFloat(load4(uvec2(table), type, at.x));
    vec4 vector;
    UNROLLED(c, 4) vector[c] = load_float(table, type, how == LOOK_UP_BROADCAST ? at.x : at[c]);
    return vector;
}

vec4 normalized(vec4 x, uint first) {
    uvec3 position = uvec3(first, 0, 0);
    position.z = divmod(position.x, divisor(inner));
    position.y = divmod(position.x, divisor(middle));
    uvec4 statistic, affine;
    UNROLLED(c, 4) {
        statistic[c] = position.x * statistic_strides[0] + position.y * statistic_strides[1]
            + position.z * statistic_strides[2];
        affine[c] = position.x * affine_strides[0] + position.y * affine_strides[1] + position.z * affine_strides[2];
        position.z += uint(first + c + 1 < count);
        if (position.z == inner[0]) {
            position = position.y + 1 == middle[0] ? uvec3(position.x + 1, 0, 0) : uvec3(position.x, position.y + 1, 0);
        }
    }
    if (GROUPED) UNROLLED(c, 4) statistic[c] = divide(statistic[c], divisor(group));

    vec4 centre = look_up(centres, STATISTIC_TYPE, STATISTIC_LOOK_UP, statistic);
    vec4 normalizer = look_up(normalizers, STATISTIC_TYPE, STATISTIC_LOOK_UP, statistic);
    precise vec4 centred = x - centre;
    UNROLLED(c, 4) {
        if (NORM == NORM_SOFTMAX) x[c] = exp_c(centred[c]) * normalizer[c];
        else if (NORM == NORM_LOG_SOFTMAX) x[c] = centred[c] - normalizer[c];
        else if (NORM == NORM_MEAN_VARIANCE) x[c] = centred[c] * rsqrt_c(normalizer[c] + epsilon);
        else x[c] *= rsqrt_c(normalizer[c] + centre[c] * centre[c] + epsilon);
        // Only a fully masked row sums to less than 1.
        if (MASKED_IS_NAN && (NORM == NORM_SOFTMAX ? normalizer[c] > 2.0 : normalizer[c] < -1.0)) x[c] = NAN;
    }
    if (HAS_WEIGHT) x *= look_up(weight, AFFINE_TYPE, AFFINE_LOOK_UP, affine);
    if (HAS_BIAS) x += look_up(bias, AFFINE_TYPE, AFFINE_LOOK_UP, affine);
    UNROLLED(c, 4) x[c] = activate(x[c]);
    return x;
}

void main() {
    uint start = 4 * (gl_WorkGroupID.x * gl_WorkGroupSize.x * UNROLL + gl_LocalInvocationID.x);
    uvec4 vectors[UNROLL];
    // All loads come first, because the compiler cannot move a load past a store that may alias it.
    UNROLLED(k, UNROLL) {
        uint first = min(start + 4 * k * gl_WorkGroupSize.x, (count - 1) & ~3u);
        vectors[k] = floatBitsToUint(normalized(uintBitsToFloat(load4(uvec2(source), INPUT_TYPE, first)), first));
    }
    UNROLLED(k, UNROLL) {
        uint first = start + 4 * k * gl_WorkGroupSize.x;
        if (DETECTS_OVERFLOW) track_overflow(
            OUTPUT_TYPE, uintBitsToFloat(mix(uvec4(0), vectors[k], lessThan(first + uvec4(0, 1, 2, 3), uvec4(count)))));
        if (first + 4 <= count) store4(uvec2(target), OUTPUT_TYPE, first, vectors[k]);
        else UNROLLED(c, 3) if (first + c < count) store(uvec2(target), OUTPUT_TYPE, first + c, vectors[k][c]);
    }
    if (DETECTS_OVERFLOW) report_overflow(OUTPUT_TYPE);
}
