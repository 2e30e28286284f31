#version 460
// GEMM of an M × K input by K × N weights that weights_pack.comp has packed. The weights go from memory
// straight into the registers that the matrix units read, and the results straight back to memory. So does
// the input, unless SHARED_INPUT: each subgroup then loads a part of every step of K, and passes it to the
// others through shared memory.
//
// A subgroup computes TILES_M × TILES_N tiles, and does so in `passes_n` passes, each further along N. A
// tile is one fragment high and one panel wide, a panel being the columns of the weights that are packed
// together. An invocation holds eight elements of each fragment.
//
// A workgroup is `subgroups_m` × `subgroups_n` subgroups, or else SUBGROUPS_K subgroups that split K and
// add up their results through shared memory (split-K within the workgroup).
//
// The matrix units compute Cᵀ = Wᵀ·Xᵀ, so a fragment's columns are rows of the input and of the result. The
// packing permutes K so that an invocation needs eight neighbours of an input row, and permutes N so that
// it ends with four neighbours of a result row. Both are then single vector accesses.
// src/ops/matmul/weights/fragment_layout.rs derives the permutations.
//
// option bf16: BF16
#define SUBGROUPS
#include "include/fragments.glsl"
#include "ops/matmul/packed.glsl"
#include "ops/gemm/tile_order.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TILES_M = 2;
layout(constant_id = 2) const uint TILES_N = 2;
layout(constant_id = 3) const uint OUTPUT_TYPE = TYPE_F16;
layout(constant_id = 4) const uint NORM_TYPE = TYPE_F16;
layout(constant_id = 5) const uint SUBGROUPS_K = 1;
// How far the weights are loaded ahead along K, in fragments: 2 or 4.
layout(constant_id = 6) const uint PREFETCH_STAGES = 2;
// `subgroups_n` if the input goes through shared memory, and otherwise 0. They are then the whole
// workgroup.
layout(constant_id = 7) const uint SHARING_SUBGROUPS = 0;
// Whether a layer norm is fused at the end. That needs SHARED_INPUT, and one pass that covers all of N.
layout(constant_id = 8) const bool NORMALIZES = false;
layout(constant_id = 9) const bool HAS_NORM_BIAS = false;
// Whether the columns are gates and their values in turn. C then has half as many: activation(gate) · value.
layout(constant_id = 20) const bool GATES = false;

layout(push_constant) uniform Arguments {
    In x;
    // [panel, K / SIDE, fragment, invocation] of uvec4.
    In weights;
    Out c;
    In bias;
    In residual;
    Fault fault;
    In norm_weight;
    In norm_bias;
    uint m, n, steps;
    // From row to row of the input, in vectors of eight elements.
    uint pitch;
    uint subgroups_m, subgroups_n, passes_n;
    float epsilon;
};

#include "include/epilogue.glsl"
#include "ops/matmul/fragment_layout.glsl"

// A step of K is 64 elements, which is K_FRAGMENTS fragments, or BLOCKS_K blocks for each tile of rows.
const uint K_FRAGMENTS = 64 / SIDE, BLOCKS_K = K_FRAGMENTS / BLOCK_FRAGMENTS;
const uint FRAGMENTS_N = TILES_N * PANEL_FRAGMENTS, PANEL_STEP = K_FRAGMENTS * PANEL_FRAGMENTS * LANES;

Accumulator sums[TILES_M * FRAGMENTS_N];
// Of the BLOCKS blocks of the input in a step, this subgroup loads LOADED_BLOCKS.
const bool SHARED_INPUT = SHARING_SUBGROUPS > 0;
const uint BLOCKS = TILES_M * BLOCKS_K;
const uint LOADED_BLOCKS =
    SHARED_INPUT ? (BLOCKS + SHARING_SUBGROUPS - 1) / (SHARED_INPUT ? SHARING_SUBGROUPS : 1) : BLOCKS;
uvec4 from_x[LOADED_BLOCKS * X_ROWS], from_weights[PREFETCH_STAGES * FRAGMENTS_N];
uint x_starts[LOADED_BLOCKS * X_ROWS], first_block;
// A double buffer of the input, each stage being one step as [tile of rows, K fragment, invocation].
const uint STAGE = TILES_M * K_FRAGMENTS * LANES;
shared uvec4 stages[SHARED_INPUT ? 2 * STAGE : 1];
// Where this invocation reads the current step, and writes the next.
uint stage_now, stage_next;
// The row and the column of the first sum that this invocation holds.
uvec2 origin;

// Where a step of a panel starts for this invocation. Panels past the last repeat it.
InQuads panel_step(uint panel, uint step) {
    panel = min(panel, (n - 1) / (PANEL_FRAGMENTS * SIDE));
    return advanced(uvec2(weights), (panel * steps + step) * PANEL_STEP + gl_SubgroupInvocationID);
}

void fetch_block(uint block, uint step) {
    uint block_k = SHARED_INPUT ? 0 : block % BLOCKS_K;
    UNROLLED(r, X_ROWS) {
        InQuads at = advanced(uvec2(x), x_starts[(block - block_k) * X_ROWS + r] + step * BLOCKS_K * BLOCK_RUNS);
        from_x[block * X_ROWS + r] = at.items[block_k * BLOCK_RUNS];
    }
}

// This invocation's elements of one fragment of the input, from the block that holds it.
uvec4 x_words(uint block, uint k_fragment) {
    uvec4 words;
    UNROLLED(w, FOUR) {
        ELEMENT pair[2];
        UNROLLED(e, 2) {
            uint place = entry(X_ORDER, 2 * w + e), k_at = k_fragment % BLOCK_FRAGMENTS * X_HEIGHT + place % X_HEIGHT;
            pair[e] = UNPACK_PAIR(from_x[block * X_ROWS + place / X_HEIGHT][k_at / 2])[k_at % 2];
        }
        words[w] = pack_pair(pair[0], pair[1]);
    }
    return words;
}

// Writes the blocks that have been loaded to shared memory, and starts loading those of `step`.
void stage_blocks(uint step) {
    UNROLLED(block, LOADED_BLOCKS) {
        UNROLLED(k_fragment, BLOCK_FRAGMENTS) {
            uint at = stage_next + ((first_block + block) * BLOCK_FRAGMENTS + k_fragment) * LANES;
            if (LOADED_BLOCKS * SHARING_SUBGROUPS == BLOCKS || first_block + block < BLOCKS) {
                stages[at] = x_words(block, k_fragment);
            }
        }
        fetch_block(block, step);
    }
}

// Multiplies one step of K. As soon as a register has been used, the prefetch of its next value starts.
void multiply_step(uint panel, uint step, uint next_panel, uint next_step) {
    if (SHARED_INPUT) {
        barrier();
        uint written = stage_next;
        stage_next = stage_now;
        stage_now = written;
    }
    UNROLLED(k_fragment, K_FRAGMENTS) {
        FragmentB rows[TILES_M];
        UNROLLED(i, TILES_M) {
            FragmentB fragment;
            uvec4 words;
            if (SHARED_INPUT) words = stages[stage_now + (i * K_FRAGMENTS + k_fragment) * LANES];
            else words = x_words(i * BLOCKS_K + k_fragment / BLOCK_FRAGMENTS, k_fragment);
            UNPACK(fragment, words)
            rows[i] = fragment;
        }
        // After the last step comes step 0 again, since the next pass needs the same input.
        if (SHARED_INPUT && k_fragment == 0) stage_blocks(next_step + 1 < steps ? next_step + 1 : 0);
        UNROLLED(j, FRAGMENTS_N) {
            FragmentA a;
            uvec4 words = from_weights[k_fragment % PREFETCH_STAGES * FRAGMENTS_N + j].A_ORDER;
            UNPACK(a, words)
            UNROLLED(i, TILES_M) sums[i * FRAGMENTS_N + j] = coopMatMulAdd(a, rows[i], sums[i * FRAGMENTS_N + j]);
            bool within = k_fragment + PREFETCH_STAGES < K_FRAGMENTS;
            InQuads at = panel_step((within ? panel : next_panel) + j / PANEL_FRAGMENTS, within ? step : next_step);
            from_weights[k_fragment % PREFETCH_STAGES * FRAGMENTS_N + j] = at.items[
                ((k_fragment + PREFETCH_STAGES) % K_FRAGMENTS * PANEL_FRAGMENTS + j % PANEL_FRAGMENTS) * LANES];
        }
        if (!SHARED_INPUT && k_fragment % BLOCK_FRAGMENTS == BLOCK_FRAGMENTS - 1) {
            UNROLLED(i, TILES_M) fetch_block(i * BLOCKS_K + k_fragment / BLOCK_FRAGMENTS, next_step);
        }
    }
}

// The row and the column in C of this invocation's `vector`-th vec4, counted along N first and then along
// M.
uvec2 place_of_vector(uint panel, uint vector) {
    uint within = vector % VECTORS * 4, block = vector / VECTORS;
    return origin + uvec2(block / TILES_N * SIDE + entry(SUMS_COLUMNS, within / RUN),
        (panel + block % TILES_N) * PANEL_FRAGMENTS * SIDE + within % RUN);
}

// The accumulators start from the bias and the residual, whose loads then overlap the first operands'.
void start_sums(uint panel, bool adds) {
    UNROLLED(block, TILES_M * TILES_N) {
        float values[4 * VECTORS];
        UNROLLED(q, VECTORS) {
            uvec2 at = min(place_of_vector(panel, block * VECTORS + q), uvec2(m - 1, n - 4));
            vec4 added = mix(vec4(0.0), addend4(at.y, true, at.x * n + at.y), bvec4(adds));
            UNROLLED(e, FOUR) values[4 * q + e] = added[e];
        }
        UNROLLED(j, PANEL_FRAGMENTS) {
            Accumulator fragment = Accumulator(0.0);
            UNROLLED(e, EIGHT) fragment[e] = values[place_in_vectors(j, e)];
            sums[block * PANEL_FRAGMENTS + j] = fragment;
        }
    }
}

vec4 activated(vec4 values) {
    UNROLLED(e, FOUR) if (!GATES || e % 2 == 0) values[e] = activate(values[e]);
    return values;
}

void store_vector(uint panel, uint vector, vec4 values) {
    uvec2 at = place_of_vector(panel, vector);
    if (at.x >= m || at.y >= n) return;
    if (!GATES) {
        store4(uvec2(c), OUTPUT_TYPE, at.x * n + at.y, floatBitsToUint(tracked(values)));
        return;
    }
    uvec2 pair = floatBitsToUint(vec2(tracked(values.x * values.y), tracked(values.z * values.w)));
    uint index = at.x * (n / 4) + at.y / 4;
    if (OUTPUT_TYPE == TYPE_F32) Pairs(c).items[index] = pair;
    else c.words[index] = narrow_pair(OUTPUT_TYPE, pair);
}

const uint ALL_VECTORS = TILES_M * TILES_N * VECTORS;
shared vec4 partial[SUBGROUPS_K > 1 ? SUBGROUPS_K * ALL_VECTORS * LANES : 1];

#include "ops/matmul/weights_layer_norm.glsl"

void store_sums(uint panel, uint split) {
    UNROLLED(block, TILES_M * TILES_N) {
        float values[4 * VECTORS];
        UNROLLED(j, PANEL_FRAGMENTS) {
            Accumulator fragment = sums[block * PANEL_FRAGMENTS + j];
            UNROLLED(e, EIGHT) values[place_in_vectors(j, e)] = fragment[e];
        }
        UNROLLED(q, VECTORS) {
            vec4 vector = vec4(values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]);
            if (NORMALIZES) results[block * VECTORS + q] = activated(vector);
            else if (SUBGROUPS_K == 1) store_vector(panel, block * VECTORS + q, activated(vector));
            else partial[(split * ALL_VECTORS + block * VECTORS + q) * LANES + gl_SubgroupInvocationID] = vector;
        }
    }
    if (NORMALIZES) store_normalized(panel);
    if (SUBGROUPS_K == 1) return;
    barrier();
    for (uint vector = split; vector < ALL_VECTORS; vector += SUBGROUPS_K) {
        vec4 total = vec4(0.0);
        UNROLLED(other, SUBGROUPS_K) total += partial[(other * ALL_VECTORS + vector) * LANES + gl_SubgroupInvocationID];
        store_vector(panel, vector, activated(total));
    }
}

void main() {
    uint split = gl_SubgroupID % SUBGROUPS_K, place = SUBGROUPS_K > 1 ? 0 : gl_SubgroupID;
    uint panels = (n - 1) / (PANEL_FRAGMENTS * SIDE) + 1;
    uvec2 tile_origin = find_tile(m, panels, subgroups_m * TILES_M * SIDE, subgroups_n * passes_n * TILES_N);
    uint first_row = tile_origin.x + place / subgroups_n * TILES_M * SIDE;
    uint panel = tile_origin.y + place % subgroups_n * passes_n * TILES_N;
    uint end_panel = min(panel + passes_n * TILES_N, panels);
    uint first = steps * split / SUBGROUPS_K, end = steps * (split + 1) / SUBGROUPS_K;
    // With shared input every subgroup has to reach each barrier, even one that lies past the edge.
    if (SHARED_INPUT) end_panel = panel + passes_n * TILES_N;
    else if (SUBGROUPS_K == 1 && (first_row >= m || panel >= panels)) return;

    origin = uvec2(first_row + of_invocation(SUMS_COLUMN_BITS), of_invocation(SUMS_SET_BITS) * RUN);
    // Rows past the edge are clamped: what they load reaches only sums that are not stored.
    first_block = SHARED_INPUT ? place * LOADED_BLOCKS : 0;
    UNROLLED(i, LOADED_BLOCKS * X_ROWS) {
        uint block = min(first_block + i / X_ROWS, BLOCKS - 1);
        uint row = first_row + of_invocation(X_COLUMN_BITS) + block / BLOCKS_K * SIDE + entry(X_COLUMNS, i % X_ROWS);
        x_starts[i] = min(row, m - 1) * pitch + block % BLOCKS_K * BLOCK_RUNS + of_invocation(X_SET_BITS);
    }
    UNROLLED(block, LOADED_BLOCKS) fetch_block(block, first);
    UNROLLED(k_fragment, PREFETCH_STAGES) UNROLLED(j, FRAGMENTS_N) {
        from_weights[k_fragment * FRAGMENTS_N + j] =
            panel_step(panel + j / PANEL_FRAGMENTS, first)
                .items[(k_fragment * PANEL_FRAGMENTS + j % PANEL_FRAGMENTS) * LANES];
    }
    if (SHARED_INPUT) {
        stage_next = gl_SubgroupInvocationID;
        stage_now = stage_next + STAGE;
        stage_blocks(min(1, steps - 1));
    }

    bool has_next_pass;
    do {
        has_next_pass = SUBGROUPS_K == 1 && panel + TILES_N < end_panel;
        start_sums(panel, split == 0);
        for (uint step = first; step < end; step++) {
            // The very last step has nothing to prefetch, and loads itself again from the cache.
            bool last = step + 1 == end;
            multiply_step(panel, step, last && has_next_pass ? panel + TILES_N : panel,
                !last ? step + 1 : has_next_pass ? first : step);
        }
        store_sums(panel, split);
        panel += TILES_N;
    } while (has_next_pass);
    end_epilogue();
}
