#version 460
// Flash attention on cooperative matrices, for f16 and bf16. A workgroup takes ROWS rows through
// tiles of TILE_KEYS keys. It brings the keys and values through shared memory, and prefetches the
// next tile into registers meanwhile. A subgroup keeps Q_FRAGMENTS fragments of those rows and their
// accumulators in registers; the fragment layout decides which elements an invocation has.
//
// The online softmax is in softmax_in_registers.glsl with MATRIX_OPERATIONS, and else in softmax_in_shared.glsl.
//
// option bf16: BF16
// variant matrix2: MATRIX_OPERATIONS
#ifdef MATRIX_OPERATIONS
#extension GL_NV_cooperative_matrix2 : require
#else
#define SUBGROUPS
#endif
#extension GL_KHR_shader_subgroup_vote : require
#include "include/fragments.glsl"
#include "ops/attention/attention.glsl"

layout(constant_id = 8) const uint SUBGROUP_COUNT = 4;
// The fragments of FRAGMENT_M rows that one subgroup has.
layout(constant_id = 9) const uint Q_FRAGMENTS = 2;
layout(constant_id = 10) const uint TILE_KEYS = 64;
// Whether scores are scaled before the mask and the maximum, as an additive mask or a scale that is
// not positive requires. Otherwise the scale is folded into the exponent, which is free.
layout(constant_id = 11) const bool SCALES_FIRST = false;
// Whether all rows have the same mask, as with padding. It is then prefetched with the keys.
layout(constant_id = 12) const bool KEY_PADDING_MASK = false;
// Whether the queries stay in shared memory, for want of registers. Q_FRAGMENTS is then 1, no tile is
// prefetched, and loops stay rolled where a compiler would otherwise load all their operands first.
layout(constant_id = 13) const bool Q_IN_SHARED = false;
// For softmax_in_registers.glsl: the accumulators' fragment layout, as in ops/matmul/fragment_layout.glsl. A
// height of 0 means that it is unknown. Each element then counts as a row of its own, which takes more registers.
layout(constant_id = 14) const uint SUMS_HEIGHT = 0;
layout(constant_id = 15) const uint SUMS_ORDER = 0;

// The host picks a shape whose FRAGMENT_K is the same.
#define SIDE FRAGMENT_N
const uint THREADS = gl_WorkGroupSize.x, ROWS = SUBGROUP_COUNT * Q_FRAGMENTS * FRAGMENT_M;
const uint LANES = THREADS / SUBGROUP_COUNT;
// The fragments that cover a head_dim.
const uint QK_STEPS = (HEAD_DIM + SIDE - 1) / SIDE, V_STEPS = (V_HEAD_DIM + SIDE - 1) / SIDE;
// The fragments that cover a tile's keys.
const uint KEY_FRAGMENTS = TILE_KEYS / SIDE;
// In vectors of eight elements. An odd pitch avoids bank conflicts.
const uint K_VECTORS = QK_STEPS * SIDE / 8, V_VECTORS = V_STEPS * SIDE / 8;
const uint K_PITCH = K_VECTORS + 1, V_PITCH = V_VECTORS + 1;
const uint V_START = TILE_KEYS * K_PITCH, TILES_END = V_START + TILE_KEYS * V_PITCH;
// What one invocation loads of a tile.
const uint K_LOADS = (TILE_KEYS * K_VECTORS + THREADS - 1) / THREADS;
const uint V_LOADS = (TILE_KEYS * V_VECTORS + THREADS - 1) / THREADS;
const uint BIAS_LOADS = (TILE_KEYS + THREADS - 1) / THREADS;
const uint FRAGMENT_SIZE = FRAGMENT_M * SIDE, Q_SIZE = SUBGROUP_COUNT * FRAGMENT_M * K_PITCH;

// A tile of K and one of V. At the start the queries pass through it, unless they stay behind those.
const uint Q_START = Q_IN_SHARED ? TILES_END : 0;
shared uvec4 tiles[TILES_END > Q_START + Q_SIZE ? TILES_END : Q_START + Q_SIZE];
// With KEY_PADDING_MASK, what the mask adds to the scores of each key of the tile.
shared float key_bias[KEY_PADDING_MASK ? TILE_KEYS : 1];

FragmentA from_q[Q_FRAGMENTS * QK_STEPS];
Accumulator accumulators[Q_FRAGMENTS * V_STEPS], scores[Q_FRAGMENTS * KEY_FRAGMENTS];
uvec4 next_k[K_LOADS], next_v[V_LOADS];
float next_bias[BIAS_LOADS];

// The (token, vector) of a tile that this invocation's `i`-th load brings.
uvec2 load_position(uint i, uint vectors) {
    uint id = gl_LocalInvocationID.x;
    if (THREADS % vectors == 0) return uvec2(id / vectors + i * (THREADS / vectors), id % vectors);
    return uvec2((id + i * THREADS) / vectors, (id + i * THREADS) % vectors);
}

// Eight elements of a token, or zeros past its `head_dim`.
uvec4 load_eight(In from, uint token_start, uint vector, uint head_dim) {
    return head_dim % SIDE == 0 || vector < head_dim / 8
        ? InQuads(from).items[token_start + vector] : uvec4(0);
}

// The vector `at` of a tile of K, and of V. Keys past the end repeat the last, and get no weight.
uvec4 load_key(Job job, uint first_key, uvec2 at) {
    uint key = min(first_key + at.x, max(job.end_key, 1) - 1);
    return load_eight(k, job.k_start / 8 + key * (k_strides[2] / 8), at.y, HEAD_DIM);
}

uvec4 load_value(Job job, uint first_key, uvec2 at) {
    uint key = min(first_key + at.x, max(job.end_key, 1) - 1);
    return load_eight(v, job.v_start / 8 + key * (v_strides[2] / 8), at.y, V_HEAD_DIM);
}

// Loads a tile into registers, if there are any to spare.
void prefetch_tile(Job job, uint first_key) {
    if (!Q_IN_SHARED) {
        UNROLLED(i, K_LOADS) next_k[i] = load_key(job, first_key, load_position(i, K_VECTORS));
        UNROLLED(i, V_LOADS) next_v[i] = load_value(job, first_key, load_position(i, V_VECTORS));
    }
    if (KEY_PADDING_MASK) UNROLLED(i, BIAS_LOADS) {
        next_bias[i] = masked(job, 0, first_key + gl_LocalInvocationID.x + i * THREADS, 0.0);
    }
}

// Moves the tile at `first_key` into shared memory. It has to be the last that `prefetch_tile` got.
void stage_tile(Job job, uint first_key) {
    if (Q_IN_SHARED) [[dont_unroll]] for (uint i = 0; i < max(K_LOADS, V_LOADS); i++) {
        uvec2 in_k = load_position(i, K_VECTORS), in_v = load_position(i, V_VECTORS);
        uvec4 of_key = load_key(job, first_key, in_k), of_value = load_value(job, first_key, in_v);
        if (in_k.x < TILE_KEYS) tiles[in_k.x * K_PITCH + in_k.y] = of_key;
        if (in_v.x < TILE_KEYS) tiles[V_START + in_v.x * V_PITCH + in_v.y] = of_value;
    } else {
        UNROLLED(i, K_LOADS) {
            uvec2 at = load_position(i, K_VECTORS);
            if (TILE_KEYS * K_VECTORS % THREADS == 0 || at.x < TILE_KEYS) tiles[at.x * K_PITCH + at.y] = next_k[i];
        }
        UNROLLED(i, V_LOADS) {
            uvec2 at = load_position(i, V_VECTORS);
            if (TILE_KEYS * V_VECTORS % THREADS == 0 || at.x < TILE_KEYS) {
                tiles[V_START + at.x * V_PITCH + at.y] = next_v[i];
            }
        }
    }
    if (KEY_PADDING_MASK) UNROLLED(i, BIAS_LOADS) {
        uint key = gl_LocalInvocationID.x + i * THREADS;
        if (key < TILE_KEYS) key_bias[key] = next_bias[i];
    }
}

// The first row of a subgroup's `i`-th fragment.
uint row_of(Job job, uint i) {
    return job.first_row + (i * SUBGROUP_COUNT + gl_SubgroupID) * FRAGMENT_M;
}

// The subgroup's `d`-th fragment of the queries in shared memory.
FragmentA staged_queries(uint d) {
    FragmentA fragment;
    coopMatLoad(
        fragment, tiles, Q_START + gl_SubgroupID * FRAGMENT_M * K_PITCH + d * SIDE / 8, K_PITCH, BY_ROW);
    return fragment;
}

void load_queries(Job job) {
    // One fragment for each subgroup.
    const uint STAGED_ROWS = SUBGROUP_COUNT * FRAGMENT_M;
    UNROLLED(i, Q_FRAGMENTS) {
        UNROLLED(j, (STAGED_ROWS * K_VECTORS + THREADS - 1) / THREADS) {
            uvec2 at = load_position(j, K_VECTORS);
            uvec4 bits = load_eight(
                q, query_start(job, job.first_row + i * STAGED_ROWS + at.x) / 8, at.y, HEAD_DIM);
            if (at.x < STAGED_ROWS) tiles[Q_START + at.x * K_PITCH + at.y] = bits;
        }
        barrier();
        if (!Q_IN_SHARED) UNROLLED(d, QK_STEPS) from_q[i * QK_STEPS + d] = staged_queries(d);
        barrier();
    }
}

// The `d`-th fragment of Kᵀ for the tile's `j`-th fragment of keys.
FragmentB staged_keys(uint j, uint d) {
    FragmentB fragment;
    coopMatLoad(fragment, tiles, j * SIDE * K_PITCH + d * SIDE / 8, K_PITCH, BY_COLUMN);
    return fragment;
}

// scores = Q·Kᵀ
void score_tile() {
    UNROLLED(i, Q_FRAGMENTS * KEY_FRAGMENTS) scores[i] = Accumulator(0.0);
    if (Q_IN_SHARED) [[dont_unroll]] for (uint d = 0; d < QK_STEPS; d++) {
        FragmentA queries = staged_queries(d);
        UNROLLED(j, KEY_FRAGMENTS) scores[j] = coopMatMulAdd(queries, staged_keys(j, d), scores[j]);
    }
    else UNROLLED(d, QK_STEPS) UNROLLED(j, KEY_FRAGMENTS) {
        FragmentB from_k = staged_keys(j, d);
        UNROLLED(i, Q_FRAGMENTS) {
            scores[i * KEY_FRAGMENTS + j] =
                coopMatMulAdd(from_q[i * QK_STEPS + d], from_k, scores[i * KEY_FRAGMENTS + j]);
        }
    }
}

// The `c`-th fragment of V for the tile's `j`-th fragment of keys.
FragmentB staged_values(uint j, uint c) {
    FragmentB fragment;
    coopMatLoad(fragment, tiles, V_START + j * SIDE * V_PITCH + c * SIDE / 8, V_PITCH, BY_ROW);
    return fragment;
}

// accumulators += weights · V, for the tile's `j`-th fragment of keys
void accumulate_values(FragmentA weights[Q_FRAGMENTS], uint j) {
    UNROLLED(c, V_STEPS) {
        FragmentB from_v = staged_values(j, c);
        UNROLLED(i, Q_FRAGMENTS) {
            accumulators[i * V_STEPS + c] = coopMatMulAdd(weights[i], from_v, accumulators[i * V_STEPS + c]);
        }
    }
}

// Stores a row's statistics for the merge of the splits, which expects a scaled maximum. A fully masked
// row's has to stay LOWEST.
void store_row_statistics(Job job, uint row, float maximum, float total) {
    store_statistics(job, row, SCALES_FIRST || magnitude_bits(total) == 0 ? maximum : maximum * scale, total);
}

// Each of these has `start_softmax`, `attend_to_tile` and `normalise_rows`. It also declares `scratch`, in
// which each subgroup has SCRATCH_SIZE vectors: room for a fragment at least.
#ifdef MATRIX_OPERATIONS
#include "ops/attention/softmax_in_registers.glsl"
#else
#include "ops/attention/softmax_in_shared.glsl"
#endif

void visit_tile(Job job, uint first_key, bool is_unmasked) {
    float exp2_scale = SCALES_FIRST ? LOG2_E : scale * LOG2_E;
    prefetch_tile(job, first_key + TILE_KEYS);
    barrier();
    score_tile();
    attend_to_tile(job, first_key, is_unmasked, exp2_scale);
    barrier();
    stage_tile(job, first_key + TILE_KEYS);
}

void store_rows(Job job) {
    normalise_rows(job);
    uint start = gl_SubgroupID * SCRATCH_SIZE;
    [[dont_unroll]] for (uint i = 0; i < Q_FRAGMENTS * V_STEPS; i++) {
        subgroupBarrier();
        // Registers cannot be indexed by a variable.
        UNROLLED(j, Q_FRAGMENTS * V_STEPS) if (j == i) {
            coopMatStore(accumulators[j], scratch, start, SIDE / 4, BY_ROW);
        }
        subgroupBarrier();
        UNROLLED(part, (FRAGMENT_SIZE / 4 + LANES - 1) / LANES) {
            uint e = min(gl_SubgroupInvocationID + part * LANES, FRAGMENT_SIZE / 4 - 1);
            uvec2 at =
                uvec2(row_of(job, i / V_STEPS) + e * 4 / SIDE, i % V_STEPS * SIDE + e * 4 % SIDE);
            store_results(job, ELEMENT_TYPE, at.x, at.y, scratch[start + e]);
        }
    }
}

void main() {
    Job job = find_job(ROWS);
    if (is_idle(job)) return;
    prefetch_tile(job, job.first_key);
    start_softmax();
    load_queries(job);
    UNROLLED(i, Q_FRAGMENTS * V_STEPS) accumulators[i] = Accumulator(0.0);

    // Two loops, because a branch around the masking would cost a copy of all the scores.
    uint key = job.first_key;
    stage_tile(job, key);
    if (MASK_KIND == MASK_NONE || MASK_EXTENTS) {
        for (; key + TILE_KEYS <= job.unmasked_end; key += TILE_KEYS) visit_tile(job, key, true);
    }
    for (; key < job.end_key; key += TILE_KEYS) visit_tile(job, key, false);
    store_rows(job);
}
