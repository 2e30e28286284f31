// attention_coopmat.comp's online softmax for any fragment layout. A subgroup stores its scores in shared
// memory, where ROW_LANES neighbouring invocations take each row, and loads the weights back as fragments.
// A row's maximum and sum then take one register each, and not a fragment's.
//
// No barrier here depends on the scores, so all subgroups meet the same ones.
//
// The including shader first declares its tile's constants, `scores`, `accumulators`, `key_bias`, `row_of`,
// `accumulate_values` and `store_row_statistics`.
#include "include/fragments.glsl"
#include "include/element_pairs.glsl"
#include "ops/attention/attention.glsl"

// The host sees to it that these divide. An invocation takes RUNS runs of eight keys.
const uint ROW_LANES = LANES > FRAGMENT_M ? LANES / FRAGMENT_M : 1, RUNS = TILE_KEYS / 8 / ROW_LANES;
// In vectors, of four scores and of eight weights. One vector of padding avoids bank conflicts.
const uint SCORES_PITCH = TILE_KEYS / 4 + 1, WEIGHTS_PITCH = TILE_KEYS / 8 + 1;
const uint SCRATCH_SIZE = FRAGMENT_M * SCORES_PITCH, WEIGHTS_SIZE = FRAGMENT_M * WEIGHTS_PITCH;

shared vec4 scratch[SUBGROUP_COUNT * SCRATCH_SIZE];
shared uvec4 staged_weights[SUBGROUP_COUNT * WEIGHTS_SIZE];
// What each row's accumulators are to be multiplied by.
shared float row_factors[SUBGROUP_COUNT * FRAGMENT_M];

// Of this invocation's row in each fragment. The sum covers only its own keys until the end.
float row_max[Q_FRAGMENTS], row_sum[Q_FRAGMENTS];

uint own_row() { return gl_SubgroupInvocationID / ROW_LANES; }
uint own_run(uint run) { return gl_SubgroupInvocationID % ROW_LANES * RUNS + run; }

void start_softmax() {
    UNROLLED(i, Q_FRAGMENTS) {
        row_max[i] = LOWEST;
        row_sum[i] = 0.0;
    }
}

float reduce_row(float value, bool is_sum) {
    for (uint distance = 1; distance < ROW_LANES; distance *= 2) {
        float other = subgroupShuffleXor(value, distance);
        value = is_sum ? value + other : max(value, other);
    }
    return value;
}

void stage_factor(float factor) {
    if (gl_SubgroupInvocationID % ROW_LANES == 0) row_factors[gl_SubgroupID * FRAGMENT_M + own_row()] = factor;
}

// Multiplies the rows of the `i`-th fragment's accumulators by their staged factors.
void apply_factors(uint i) {
    // With a stride of 0, every column is the same.
    Accumulator factors;
    coopMatLoad(factors, row_factors, gl_SubgroupID * FRAGMENT_M, 0, BY_COLUMN);
    UNROLLED(c, V_STEPS) accumulators[i * V_STEPS + c] = accumulators[i * V_STEPS + c] * factors;
}

// `key` counts from the tile's start.
float with_mask(Job job, uint row, uint first_key, uint key, float score, bool is_unmasked) {
    if (SCALES_FIRST) score *= scale;
    if (is_unmasked) return score;
    if (KEY_PADDING_MASK) return biased(score, key_bias[key]);
    return masked(job, row, first_key + key, score);
}

// One step of the online softmax for the `i`-th fragment: stages its weights, and rescales its sums.
void weigh_scores(Job job, uint i, uint first_key, bool is_unmasked, float exp2_scale) {
    uint start = gl_SubgroupID * SCRATCH_SIZE;
    UNROLLED(j, KEY_FRAGMENTS) {
        coopMatStore(scores[i * KEY_FRAGMENTS + j], scratch, start + j * SIDE / 4, SCORES_PITCH, BY_ROW);
    }
    subgroupBarrier();
    vec4 own[2 * RUNS];
    float new_max = row_max[i];
    UNROLLED(vector, 2 * RUNS) {
        uint at = 2 * own_run(0) + vector;
        own[vector] = scratch[start + own_row() * SCORES_PITCH + at];
        UNROLLED(e, LATE_COUNT(4, RUNS)) {
            own[vector][e] = with_mask(job, row_of(job, i) + own_row(), first_key, 4 * at + e, own[vector][e], is_unmasked);
            new_max = max(new_max, own[vector][e]);
        }
    }
    new_max = reduce_row(new_max, false);
    bool raised = subgroupAny(new_max > row_max[i]);
    float rescale = weight_of(row_max[i], new_max, exp2_scale);
    stage_factor(rescale);
    row_max[i] = new_max;
    row_sum[i] *= rescale;
    UNROLLED(run, RUNS) {
        uvec4 words;
        UNROLLED(w, LATE_COUNT(4, RUNS)) {
            vec4 four = own[2 * run + w / 2];
            float low = weight_of(four[w % 2 * 2], new_max, exp2_scale);
            float high = weight_of(four[w % 2 * 2 + 1], new_max, exp2_scale);
            row_sum[i] += low + high;
            words[w] = pack_pair(ELEMENT(low), ELEMENT(high));
        }
        staged_weights[gl_SubgroupID * WEIGHTS_SIZE + own_row() * WEIGHTS_PITCH + own_run(run)] = words;
    }
    subgroupBarrier();
    if (raised) apply_factors(i);
}

void attend_to_tile(Job job, uint first_key, bool is_unmasked, float exp2_scale) {
    FragmentA weights[KEY_FRAGMENTS * Q_FRAGMENTS];
    UNROLLED(i, Q_FRAGMENTS) {
        weigh_scores(job, i, first_key, is_unmasked, exp2_scale);
        UNROLLED(j, KEY_FRAGMENTS) {
            coopMatLoad(weights[j * Q_FRAGMENTS + i], staged_weights,
                gl_SubgroupID * WEIGHTS_SIZE + j * SIDE / 8, WEIGHTS_PITCH, BY_ROW);
        }
    }
    UNROLLED(j, KEY_FRAGMENTS) {
        FragmentA of_keys[Q_FRAGMENTS];
        UNROLLED(i, Q_FRAGMENTS) of_keys[i] = weights[j * Q_FRAGMENTS + i];
        accumulate_values(of_keys, j);
    }
}

void normalise_rows(Job job) {
    UNROLLED(i, Q_FRAGMENTS) {
        float total = reduce_row(row_sum[i], true);
        if (gl_SubgroupInvocationID % ROW_LANES == 0) store_row_statistics(job, row_of(job, i) + own_row(), row_max[i], total);
        subgroupBarrier();
        stage_factor(normaliser(total));
        subgroupBarrier();
        apply_factors(i);
    }
}
