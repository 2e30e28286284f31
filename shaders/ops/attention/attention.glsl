// What the flash attention kernels share: their arguments, the masks, and where results go.
//
// result = softmax(scale · Q·Kᵀ + mask) · V for each head. A workgroup takes a block of rows
// (queries) through the keys, one tile at a time, with an online softmax: each row keeps its
// greatest score so far (`row_max`), the sum of its weights (`row_sum`) and its weighted sum of
// values, and rescales both sums when the maximum rises. So the scores are never stored.
//
// The grid is (blocks of rows, batch × heads / PACKED_HEADS, splits of the keys).
#ifndef ATTENTION_GLSL
#define ATTENTION_GLSL

#include "include/elements.glsl"
#include "include/math.glsl"
#include "ops/attention/lengths.glsl"

layout(local_size_x_id = 0) in;
// The length of a query or a key, and of a value.
layout(constant_id = 1) const uint HEAD_DIM = 64;
layout(constant_id = 2) const uint V_HEAD_DIM = 64;
layout(constant_id = 3) const uint MASK_KIND = MASK_NONE;
layout(constant_id = 4) const bool CAUSAL = false;
// Split-KV: several workgroups share a row's keys, and attention_merge.comp combines their partial
// results. `result` is then f32, [split, batch, head, query, PARTIAL_LEN]. Each row of it has the
// weighted sum of values, not yet divided, and then a vec4 that starts with row_max and row_sum.
layout(constant_id = 5) const bool SPLIT_KV = false;
// Grouped-query attention (GQA): this many query heads share one KV head.
layout(constant_id = 6) const uint GQA_GROUP = 1;
// 1 or GQA_GROUP. With few queries, the heads of a group are packed into consecutive rows, so that
// those in one block share their loads of keys and values.
// Row r is then query r % q_len of head r / q_len.
layout(constant_id = 7) const uint PACKED_HEADS = 1;
layout(constant_id = 20) const uint MASK_TYPE = TYPE_F32;
// Whether a fully masked row gives NaN, and not zeros.
layout(constant_id = 21) const bool MASKED_IS_NAN = false;
// Whether a row of weights that is NaN counts as zeros, as after `where(isnan(p), 0, p)`.
layout(constant_id = 22) const bool GUARDS_NAN = false;
// Whether K and V are a KV cache of which only a part is filled. `kv_len` is then its capacity, and
// each batch entry's `Lengths` are in `bounds`.
layout(constant_id = 23) const bool LENGTHS_ON_DEVICE = false;
// Whether `bounds` instead has what attention_extents.comp found in the mask.
layout(constant_id = 24) const bool MASK_EXTENTS = false;
const uint PARTIAL_LEN = (V_HEAD_DIM + 3) / 4 * 4 + 4;
const float LOG2_E = 1.44269504;

// These fill the 128 bytes that every device has.
layout(push_constant) uniform Arguments {
    In q;
    In k;
    In v;
    In mask;
    In bounds;
    Out result;
    uint heads, q_len, kv_len, keys_per_split;
    int causal_offset;
    float scale;
    // The result is dense. Unless this is 0, it lies as [batch, query, head, V_HEAD_DIM].
    uint tokens_first;
    // By batch, head and token; the mask's then by key.
    uint q_strides[3], k_strides[3], v_strides[3], mask_strides[4];
};

// One workgroup's share of the work.
struct Job {
    // `rows` counts those of the whole head, or of all the heads that are packed with it.
    uint batch, head, first_row, rows;
    // Where this head's keys and values start, and the range of keys to visit.
    uint k_start, v_start, first_key, end_key;
    // Causality hides no key below this from any row of the block. With MASK_EXTENTS, neither does the mask
    // change any.
    uint unmasked_end;
    Lengths lengths;
};

uint query_of(uint row) { return PACKED_HEADS == 1 ? row : row % q_len; }
uint head_of(Job job, uint row) { return job.head + (PACKED_HEADS == 1 ? 0 : row / q_len); }

// The end of the keys that causality lets `query` see.
uint visible_end(Job job, uint query) {
    uint end = job.lengths.kv_len;
    return CAUSAL ? uint(clamp(int(query) + job.lengths.causal_offset + 1, 0, int(end))) : end;
}

// Narrows a job to the extents of the mask's rows for the queries `first` to `last`.
void apply_extents(inout Job job, uint first, uint last) {
    uint last_group = mask_strides[2] == 0 ? 0 : (q_len - 1) / EXTENT_ROWS;
    uint start = mask_strides[0] == 0 ? 0 : job.batch * (last_group + 1), end_key = 0;
    for (uint group = first / EXTENT_ROWS; group <= last / EXTENT_ROWS; group++) {
        uvec2 extents = InPairs(bounds).items[start + min(group, last_group)];
        job.unmasked_end = min(job.unmasked_end, extents.x);
        end_key = max(end_key, extents.y);
    }
    job.end_key = min(job.end_key, end_key);
}

Job find_job(uint block_rows) {
    Job job;
    job.batch = gl_WorkGroupID.y * PACKED_HEADS / heads;
    job.head = gl_WorkGroupID.y * PACKED_HEADS % heads;
    job.rows = q_len * PACKED_HEADS;
    // The last rows of a causal head take longest, so they start first.
    job.first_row = (gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x) * block_rows;
    job.k_start = job.batch * k_strides[0] + job.head / GQA_GROUP * k_strides[1];
    job.v_start = job.batch * v_strides[0] + job.head / GQA_GROUP * v_strides[1];
    job.lengths = Lengths(kv_len, causal_offset, keys_per_split, gl_NumWorkGroups.z);
    if (LENGTHS_ON_DEVICE) job.lengths = load_lengths(bounds, job.batch);
    job.first_key = gl_WorkGroupID.z * job.lengths.keys_per_split;
    // With packed heads this is only an upper bound, which is safe.
    uint last_query = min(job.first_row + block_rows, q_len) - 1;
    job.end_key = min(job.first_key + job.lengths.keys_per_split, visible_end(job, last_query));
    job.unmasked_end = min(job.end_key, visible_end(job, PACKED_HEADS == 1 ? job.first_row : 0));
    if (MASK_EXTENTS) apply_extents(job, PACKED_HEADS == 1 ? job.first_row : 0, last_query);
    return job;
}

// Whether the cache is too short to give this split any keys. The whole workgroup then returns.
bool is_idle(Job job) {
    return LENGTHS_ON_DEVICE && SPLIT_KV && gl_WorkGroupID.z >= job.lengths.used_splits;
}

// Rows past the last repeat it, and are not stored.
uint query_start(Job job, uint row) {
    row = min(row, job.rows - 1);
    return job.batch * q_strides[0] + head_of(job, row) * q_strides[1]
        + query_of(row) * q_strides[2];
}

// A bias that would swamp any finite score takes its place, so that a hidden key may hold NaN.
float biased(float score, float bias) { return bias <= -1e30 ? bias : score + bias; }

// A score with its mask applied. It is -∞ for a key that is hidden, or past the job's last.
float masked(Job job, uint row, uint key, float score) {
    row = min(row, job.rows - 1);
    bool visible = key < min(job.end_key, visible_end(job, query_of(row)));
    if (MASK_KIND != MASK_NONE) {
        uint at = job.batch * mask_strides[0] + head_of(job, row) * mask_strides[1]
            + query_of(row) * mask_strides[2] + min(key, kv_len - 1) * mask_strides[3];
        if (MASK_KIND == MASK_ADDITIVE) score = biased(score, load_float(mask, MASK_TYPE, at));
        else visible = load(uvec2(mask), TYPE_U8, at) != 0 && visible;
    }
    return visible ? score : -INFINITY;
}

// Where row_max starts. If it started at -∞, a masked score would give -∞ - -∞, which is NaN.
const float LOWEST = -LARGEST;

// exp(score - row_max). `exp2_scale` is LOG2_E, times `scale` if the scores are not scaled yet.
float weight_of(float score, float row_max, float exp2_scale) {
    precise float exponent = (score - row_max) * exp2_scale;
    return exp2(exponent);
}

uint result_start(Job job, uint row) {
    uint head = head_of(job, row), query = query_of(row);
    if (!SPLIT_KV) {
        uint in_batch = tokens_first != 0 ? query * heads + head : head * q_len + query;
        return (job.batch * heads * q_len + in_batch) * V_HEAD_DIM;
    }
    uint heads_before =
        gl_WorkGroupID.z * gl_NumWorkGroups.y * PACKED_HEADS + job.batch * heads + head;
    return (heads_before * q_len + query) * PARTIAL_LEN;
}

// What a row's weighted sum is multiplied by. Only a fully masked row has a `row_sum` of 0.
float normaliser(float row_sum) {
    return SPLIT_KV ? 1.0
        : magnitude_bits(row_sum) == 0 ? (MASKED_IS_NAN ? NAN : 0.0)
        : 1.0 / row_sum;
}

// What a column of the values sums to if every weight is zero: 0, unless a value is not finite.
float zero_weighted_sum(Job job, uint type, uint column) {
    bool finite = true;
    [[dont_unroll]] for (uint key = job.first_key; finite && key < job.end_key; key++) {
        finite = magnitude_bits(load_float(v, type, job.v_start + key * v_strides[2] + column))
            < INFINITY_BITS;
    }
    return finite ? 0.0 : NAN;
}

// Stores four of a row's results, from a `column` that is a multiple of four.
void store_results(Job job, uint type, uint row, uint column, vec4 values) {
    if (row >= job.rows || column >= V_HEAD_DIM) return;
    uint at = result_start(job, row) + column;
    // The guard removes a NaN that came from the row's weights, but not one from the values.
    if (GUARDS_NAN && any(greaterThan(floatBitsToUint(values) & ~SIGN_BIT, uvec4(INFINITY_BITS)))) {
        UNROLLED(i, 4) if (is_nan(values[i])) {
            values[i] = zero_weighted_sum(job, type, min(column + i, V_HEAD_DIM - 1));
        }
    }
    if (SPLIT_KV || V_HEAD_DIM % 4 == 0) {
        store4(uvec2(result), SPLIT_KV ? TYPE_F32 : type, at, floatBitsToUint(values));
    } else {
        for (uint i = 0; i < min(4, V_HEAD_DIM - column); i++) {
            store_float(result, type, at + i, values[i]);
        }
    }
}

// Stores the state of a row's online softmax, which the merge of the splits needs.
void store_statistics(Job job, uint row, float row_max, float row_sum) {
    if (!SPLIT_KV || row >= job.rows) return;
    uint at = result_start(job, row) + PARTIAL_LEN - 4;
    store4(uvec2(result), TYPE_F32, at, floatBitsToUint(vec4(row_max, row_sum, 0.0, 0.0)));
}

#endif
