#version 460
// The second dispatch of split-KV attention. It combines the splits' partial results, which lie as
// attention.glsl says, by one more online softmax. A team of invocations computes four neighbouring
// results of one row, and each member takes every TEAM-th split.
//
// variant fast: NARROW SUBGROUPS
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "ops/attention/lengths.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ELEMENT_TYPE = TYPE_F32;
// The splits that an invocation loads before it waits for the first.
layout(constant_id = 2) const uint LOADS_IN_FLIGHT = 8;
// As in attention.glsl.
layout(constant_id = 3) const bool MASKED_IS_NAN = false;
layout(constant_id = 4) const bool GUARDS_NAN = false;
layout(constant_id = 5) const bool LENGTHS_ON_DEVICE = false;
// A power of two.
layout(constant_id = 6) const uint TEAM = 1;
layout(push_constant) uniform Arguments {
    In partials;
    In device_lengths;
    Out result;
    // `rows` is batch × heads × q_len.
    uint splits, rows, heads, q_len, v_head_dim;
    uint result_strides[3];
};

#define STATE vec4
const uint ADD = 0, MAXIMUM = 1;
STATE combine(uint how, STATE a, STATE b) { return how == ADD ? a + b : max(a, b); }
#include "include/row_reduce.glsl"

void main() {
    uint vectors = (v_head_dim + 3) / 4, team = row_of_thread(TEAM, 1), member = thread_in_row(TEAM, 1);
    uint row = min(team / vectors, rows - 1), vector = team % vectors;
    uint used_splits = splits;
    if (LENGTHS_ON_DEVICE) {
        used_splits = load_lengths(device_lengths, row / (heads * q_len)).used_splits;
    }
    float row_max = -LARGEST, row_sum = 0.0;
    vec4 accumulator = vec4(0.0);
    // The greatest magnitude among the splits' sums, as bits. It shows whether all are finite.
    uvec4 largest = uvec4(0);
    for (uint first = member; first < used_splits; first += LOADS_IN_FLIGHT * TEAM) {
        vec4 statistics[LOADS_IN_FLIGHT], sums[LOADS_IN_FLIGHT];
        UNROLLED(i, LOADS_IN_FLIGHT) {
            uint start = (min(first + i * TEAM, used_splits - 1) * rows + row) * (vectors + 1);
            statistics[i] = uintBitsToFloat(InQuads(partials).items[start + vectors]);
            sums[i] = uintBitsToFloat(InQuads(partials).items[start + vector]);
        }
        UNROLLED(i, LOADS_IN_FLIGHT) if (first + i * TEAM < used_splits) {
            float new_max = max(row_max, statistics[i].x);
            float rescale = exp_c(row_max - new_max), weight = exp_c(statistics[i].x - new_max);
            row_max = new_max;
            row_sum = row_sum * rescale + statistics[i].y * weight;
            accumulator = accumulator * rescale + sums[i] * weight;
            largest = max(largest, floatBitsToUint(sums[i]) & ~SIGN_BIT);
        }
    }
    if (TEAM > 1) {
        float rescale = exp_c(row_max - row_reduce(MAXIMUM, vec4(row_max), TEAM, 1).x);
        row_sum = row_reduce(ADD, vec4(row_sum * rescale), TEAM, 1).x;
        accumulator = row_reduce(ADD, accumulator * rescale, TEAM, 1);
        if (GUARDS_NAN) largest = floatBitsToUint(row_reduce(MAXIMUM, uintBitsToFloat(min(largest, INFINITY_BITS)), TEAM, 1));
    }
    if (member > 0 || team / vectors >= rows) return;
    uint head = row / q_len;
    uint at = head / heads * result_strides[0] + head % heads * result_strides[1]
        + row % q_len * result_strides[2] + 4 * vector;
    for (uint i = 0; i < min(4, v_head_dim - 4 * vector); i++) {
        float value =
            magnitude_bits(row_sum) != 0 ? accumulator[i] / row_sum : MASKED_IS_NAN ? NAN : 0.0;
        if (GUARDS_NAN && (is_nan(row_sum) || magnitude_bits(row_sum) == 0)) {
            value = largest[i] < INFINITY_BITS ? 0.0 : NAN;
        }
        store_float(result, ELEMENT_TYPE, at + i, value);
    }
}
