// attention_coopmat.comp's online softmax on VK_NV_cooperative_matrix2, whose reductions and conversions keep
// the scores and the weights in registers.
//
// The softmax does not need the exact maximum, only one so near that the weights fit f16. So `row_max` is
// raised only when a score passes it by HEADROOM, and most tiles need no reduction and no rescaling.
//
// A weight's exponent, (score - row_max) · exp2_scale, is one fma with the row's `offset`. The offset is rounded,
// which multiplies all weights of the row by one factor, 2^`residual`. The sums' rescaling allows for that.
//
// The including shader first declares its tile's constants, `scores`, `accumulators`, `key_bias`, `row_of`,
// `accumulate_values` and `store_row_statistics`.
#include "include/fragments.glsl"
#include "ops/attention/attention.glsl"

// In powers of two.
const float HEADROOM = 6.0;
// The offsets from which the residual leaves no headroom (2^20), and could itself leave f16's range (2^28).
// From the second on, the float below the maximum weighs 2^-16 at most. The row then gets a power of two as its
// scale, so that the offset is exact and only the greatest scores count.
const float LARGE_OFFSET = 1048576.0, HUGE_OFFSET = 268435456.0;
const uint SCRATCH_SIZE = FRAGMENT_SIZE / 4, HELD_ELEMENTS = FRAGMENT_SIZE / LANES;
// The rows of which an invocation holds elements: in one fragment, and in all.
const uint HEIGHT = SUMS_HEIGHT > 0 ? SUMS_HEIGHT : HELD_ELEMENTS, HELD_ROWS = Q_FRAGMENTS * HEIGHT;

shared vec4 scratch[SUBGROUP_COUNT * SCRATCH_SIZE];
// 0, 1, 2, ... Vulkan hides the fragment layout, but loading this as a fragment tells each
// invocation which elements it holds.
shared float element_indices[FRAGMENT_SIZE];

// `row_max` is the same in all invocations of a row. Their parts of `row_sum` are added up only at the end.
float row_max[HELD_ROWS], row_sum[HELD_ROWS];
// What follows from `row_max`: the terms of the exponent, and the score above which it has to be raised.
float row_scale[HELD_ROWS], offset[HELD_ROWS], row_limit[HELD_ROWS];

// A loop over the elements of a fragment that this invocation holds.
#define EACH(e, fragment) [[unroll]] for (int e = 0; e < fragment.length(); e++)

// Which of the held rows an element of the subgroup's `i`-th fragment of rows is in.
uint held_row(uint i, uint e) { return i * HEIGHT + (SUMS_HEIGHT > 0 ? (SUMS_ORDER >> 4 * e & 15) % HEIGHT : e); }

// Fills a fragment with an array's value for each row.
#define BROADCAST(fragment, by_row, i) EACH(e, fragment) fragment[e] = by_row[held_row(i, e)]

void set_row_max(uint r, float maximum, float exp2_scale) {
    // This brings the maximum to between 2^31 and 2^32, exactly.
    float separating = uintBitsToFloat((2 * 127 + 31u << 23) - (floatBitsToUint(maximum) & INFINITY_BITS));
    bool is_huge = abs(maximum * exp2_scale) >= HUGE_OFFSET;
    row_max[r] = maximum;
    row_scale[r] = is_huge ? separating : exp2_scale;
    precise float product = maximum * row_scale[r];
    offset[r] = -product;
    row_limit[r] = abs(product) >= LARGE_OFFSET ? maximum : maximum + HEADROOM / exp2_scale;
}

// The exponent of the row's maximum, which would be 0 but for the offset's rounding.
float residual(uint r) {
    precise float exponent = fma(row_max[r], row_scale[r], offset[r]);
    return exponent;
}

// A barrier has to follow.
void start_softmax() {
    for (uint i = gl_LocalInvocationID.x; i < FRAGMENT_SIZE; i += THREADS) element_indices[i] = float(i);
    UNROLLED(r, HELD_ROWS) {
        set_row_max(r, LOWEST, 1.0);
        row_sum[r] = 0.0;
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
// memory, so the functions here work on copies.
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

// The online softmax's step: raises `row_max` to the tile's scores, and rescales the sums.
void raise_row_max(float exp2_scale) {
    float highest[HELD_ROWS], rescale[HELD_ROWS];
    UNROLLED(r, HELD_ROWS) highest[r] = row_max[r];
    UNROLLED(i, Q_FRAGMENTS) UNROLLED(j, KEY_FRAGMENTS) {
        Accumulator block = scores[i * KEY_FRAGMENTS + j];
        EACH(e, block) highest[held_row(i, e)] = max(highest[held_row(i, e)], block[e]);
    }
    uint rises = 0;
    UNROLLED(r, HELD_ROWS) rises |= uint(highest[r] > row_limit[r]);
    if (!subgroupAny(rises != 0)) return;
    UNROLLED(i, Q_FRAGMENTS) {
        Accumulator maxima = Accumulator(0.0);
        BROADCAST(maxima, highest, i);
        maxima = reduce_rows(maxima, false);
        EACH(e, maxima) highest[held_row(i, e)] = maxima[e];
    }
    UNROLLED(r, HELD_ROWS) {
        precise float exponent = (row_max[r] - highest[r]) * exp2_scale - residual(r);
        set_row_max(r, highest[r], exp2_scale);
        rescale[r] = exp2(exponent + residual(r));
        row_sum[r] *= rescale[r];
    }
    // Changing the scores here too would cost a copy of them where this is skipped.
    UNROLLED(i, Q_FRAGMENTS) {
        Accumulator factors = Accumulator(0.0);
        BROADCAST(factors, rescale, i);
        UNROLLED(c, V_STEPS) accumulators[i * V_STEPS + c] = accumulators[i * V_STEPS + c] * factors;
    }
}

// The weights of a fragment of scores in the `i`-th fragment of rows, which it adds to `row_sum`.
FragmentA weigh(Accumulator block, uint i) {
    EACH(e, block) {
        uint r = held_row(i, e);
        precise float exponent = fma(block[e], row_scale[r], offset[r]);
        block[e] = exp2(exponent);
        row_sum[r] += block[e];
    }
    return FragmentA(block);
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
        UNROLLED(i, Q_FRAGMENTS) weights[i] = weigh(scores[i * KEY_FRAGMENTS + j], i);
        accumulate_values(weights, j);
    }
}

void normalise_rows(Job job) {
    UNROLLED(i, Q_FRAGMENTS) {
        Accumulator total = Accumulator(0.0), at = load_element_indices();
        BROADCAST(total, row_sum, i);
        // Each part is in all the elements that its invocation holds of the row.
        total = reduce_rows(total, true) * (float(HEIGHT) / float(HELD_ELEMENTS));
        EACH(e, total) {
            // The merge of the splits takes sums in which the maximum weighs 1.
            float factor = SPLIT_KV ? exp2(-residual(held_row(i, e))) : normaliser(total[e]);
            if (SPLIT_KV && uint(at[e]) % SIDE == 0) {
                store_row_statistics(job, row_of(job, i) + uint(at[e]) / SIDE, row_max[held_row(i, e)], total[e] * factor);
            }
            total[e] = factor;
        }
        UNROLLED(c, V_STEPS) accumulators[i * V_STEPS + c] = accumulators[i * V_STEPS + c] * total;
    }
}
