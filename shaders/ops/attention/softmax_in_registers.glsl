// attention_coopmat.comp's online softmax on VK_NV_cooperative_matrix2, whose reductions and conversions keep
// the scores and the weights in registers.
//
// The softmax does not need the exact maximum, only one so near that the weights fit f16. So `row_max` is
// raised only when a score passes it by HEADROOM, and most tiles need no reduction and no rescaling.
//
// The including shader first declares its tile's constants, `scores`, `accumulators`, `key_bias`, `row_of`,
// `accumulate_values` and `store_row_statistics`.
#include "include/fragments.glsl"
#include "ops/attention/attention.glsl"

// In powers of two.
const float HEADROOM = 6.0;
const uint SCRATCH_SIZE = FRAGMENT_SIZE / 4;

shared vec4 scratch[SUBGROUP_COUNT * SCRATCH_SIZE];
// 0, 1, 2, ... Vulkan hides the fragment layout, but loading this as a fragment tells each
// invocation which elements it holds.
shared float element_indices[FRAGMENT_SIZE];

// `row_max` is the same in all columns. The columns of `row_sum` are added up only at the end.
Accumulator row_max[Q_FRAGMENTS], row_sum[Q_FRAGMENTS];

// A loop over the elements of a fragment that this invocation holds.
#define EACH(e, fragment) [[unroll]] for (int e = 0; e < fragment.length(); e++)

// A barrier has to follow.
void start_softmax() {
    for (uint i = gl_LocalInvocationID.x; i < FRAGMENT_SIZE; i += THREADS) element_indices[i] = float(i);
    UNROLLED(i, Q_FRAGMENTS) {
        row_max[i] = Accumulator(LOWEST);
        row_sum[i] = Accumulator(0.0);
    }
}

Accumulator load_element_indices() {
    Accumulator all;
    coopMatLoad(all, element_indices, 0, SIDE, BY_ROW);
    return all;
}

float greater(const in float a, const in float b) { return max(a, b); }
float plus(const in float a, const in float b) { return a + b; }

// Puts each row's sum or maximum into all of its columns.
Accumulator reduce_rows(Accumulator fragment, bool is_sum) {
    Accumulator reduced;
    if (is_sum) coopMatReduceNV(reduced, fragment, gl_CooperativeMatrixReduceRowNV, plus);
    else coopMatReduceNV(reduced, fragment, gl_CooperativeMatrixReduceRowNV, greater);
    return reduced;
}

// Writing an element of a matrix that lies in an array makes NVIDIA's compiler keep the array in
// memory, so the next four functions work on copies.
Accumulator with_mask(Job job, Accumulator block, uint first_row, uint first_key) {
    Accumulator at = load_element_indices();
    EACH(e, at) {
        block[e] =
            masked(job, first_row + uint(at[e]) / SIDE, first_key + uint(at[e]) % SIDE, block[e]);
    }
    return block;
}

Accumulator with_key_bias(Accumulator block, uint first_key) {
    Accumulator bias;
    coopMatLoad(bias, key_bias, first_key, 0, BY_ROW);
    EACH(e, bias) block[e] = biased(block[e], bias[e]);
    return block;
}

Accumulator greater_of(Accumulator a, Accumulator b) {
    Accumulator both = Accumulator(0.0);
    EACH(e, both) both[e] = max(a[e], b[e]);
    return both;
}

Accumulator weights_of(Accumulator block, Accumulator maxima, float exp2_scale) {
    Accumulator weights = Accumulator(0.0);
    EACH(e, weights) weights[e] = weight_of(block[e], maxima[e], exp2_scale);
    return weights;
}

// The online softmax's step: raises `row_max` to the tile's scores, and rescales the sums.
void raise_row_max(float exp2_scale) {
    Accumulator column_max[Q_FRAGMENTS];
    UNROLLED(i, Q_FRAGMENTS) {
        column_max[i] = row_max[i];
        UNROLLED(j, KEY_FRAGMENTS) {
            column_max[i] = greater_of(column_max[i], scores[i * KEY_FRAGMENTS + j]);
        }
    }
    float excess = 0.0;
    UNROLLED(i, Q_FRAGMENTS) {
        Accumulator above = column_max[i] - row_max[i];
        EACH(e, above) excess = max(excess, above[e]);
    }
    if (!subgroupAny(excess * exp2_scale > HEADROOM)) return;
    UNROLLED(i, Q_FRAGMENTS) {
        Accumulator new_max = reduce_rows(column_max[i], false);
        Accumulator rescale = weights_of(row_max[i], new_max, exp2_scale);
        row_max[i] = new_max;
        row_sum[i] = row_sum[i] * rescale;
        UNROLLED(c, V_STEPS) {
            accumulators[i * V_STEPS + c] = accumulators[i * V_STEPS + c] * rescale;
        }
    }
}

void attend_to_tile(Job job, uint first_key, bool is_unmasked, float exp2_scale) {
    UNROLLED(i, Q_FRAGMENTS) UNROLLED(j, KEY_FRAGMENTS) {
        if (SCALES_FIRST) scores[i * KEY_FRAGMENTS + j] *= scale;
        if (KEY_PADDING_MASK && !is_unmasked) {
            scores[i * KEY_FRAGMENTS + j] = with_key_bias(scores[i * KEY_FRAGMENTS + j], j * SIDE);
        } else if (!is_unmasked) {
            scores[i * KEY_FRAGMENTS + j] =
                with_mask(job, scores[i * KEY_FRAGMENTS + j], row_of(job, i), first_key + j * SIDE);
        }
    }
    raise_row_max(exp2_scale);
    UNROLLED(j, KEY_FRAGMENTS) {
        FragmentA weights[Q_FRAGMENTS];
        UNROLLED(i, Q_FRAGMENTS) {
            Accumulator unrounded = weights_of(scores[i * KEY_FRAGMENTS + j], row_max[i], exp2_scale);
            row_sum[i] += unrounded;
            weights[i] = FragmentA(unrounded);
        }
        accumulate_values(weights, j);
    }
}

Accumulator normalisers(Accumulator total) {
    EACH(e, total) total[e] = normaliser(total[e]);
    return total;
}

void normalise_rows(Job job) {
    UNROLLED(i, Q_FRAGMENTS) {
        Accumulator total = reduce_rows(row_sum[i], true), maxima = row_max[i];
        Accumulator at = load_element_indices(), factors = normalisers(total);
        if (SPLIT_KV) EACH(e, total) if (uint(at[e]) % SIDE == 0) {
            store_row_statistics(job, row_of(job, i) + uint(at[e]) / SIDE, maxima[e], total[e]);
        }
        UNROLLED(c, V_STEPS) {
            accumulators[i * V_STEPS + c] = accumulators[i * V_STEPS + c] * factors;
        }
    }
}
