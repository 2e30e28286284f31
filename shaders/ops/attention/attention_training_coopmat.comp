#version 460
// The passes of training.glsl on cooperative matrices, which are square. Each of a workgroup's four subgroups
// owns one fragment's rows of tokens, and keeps their operands and their sums in registers. The tiles come
// through shared memory. So does each fragment of products, of which an invocation then takes a run of eight
// in one row, whatever the fragment layout is.
//
// Shared arrays are of 16-byte vectors, because a fragment has to be loaded from an address so aligned.
// V_HEAD_DIM is HEAD_DIM, a multiple of the fragments' side, and all rows are aligned to 16 bytes.
//
// option bf16: BF16
#define SUBGROUPS
#extension GL_KHR_shader_subgroup_vote : require
#include "include/fragments.glsl"
#include "include/element_pairs.glsl"
#include "ops/attention/training.glsl"

#define SIDE FRAGMENT_M
const uint SUBGROUP_COUNT = 4, BLOCK_TOKENS = SUBGROUP_COUNT * SIDE;
const uint DEPTH = HEAD_DIM / SIDE, SLICE_FRAGMENTS = (HEAD_DIM < SLICE_COLUMNS ? HEAD_DIM : SLICE_COLUMNS) / SIDE;
// In runs of 16 bytes, with a spare one in each line against bank conflicts.
const uint RUNS = HEAD_DIM / 8, PITCH = RUNS + 1, TILE_SIZE = TILE_TOKENS * PITCH;
const uint ROW_RUNS = SIDE / 8, TERMS_PITCH = ROW_RUNS + 1, TERMS_SIZE = SIDE * TERMS_PITCH;
const uint SCRATCH_SIZE = SIDE * SIDE / 4;
const uint FOUR = LATE_COUNT(4, PASS);

// Both operands of a tile. At first they are the block's.
shared uvec4 tiles[2 * TILE_SIZE];
// Accumulators, by product and by subgroup.
shared vec4 scratch[PRODUCTS * SUBGROUP_COUNT * SCRATCH_SIZE];
// dS and P ∘ D as operands, by sum and by subgroup.
shared uvec4 terms[SUMS == 0 ? 1 : SUMS * SUBGROUP_COUNT * TERMS_SIZE];
// The statistics of the queries: the block's, or the tile's.
shared vec4 rows[TILE_TOKENS];

FragmentA own[2 * DEPTH];
Accumulator sums[2 * SLICE_FRAGMENTS];
// Terms can leave f16's range, at either end, where their sum does not. So each sum and its terms are held times
// 2^shift, which the subgroup lowers whenever a term would reach 2^15, to bring that one to about 2^12.
const bool SHIFTS = ELEMENT_TYPE == TYPE_F16;
const int MAX_SHIFT = 60;
ivec2 shifts = ivec2(SHIFTS ? MAX_SHIFT : 0);

uint scratch_start(uint index) { return (index * SUBGROUP_COUNT + gl_SubgroupID) * SCRATCH_SIZE; }
uint terms_start(uint sum) { return (sum * SUBGROUP_COUNT + gl_SubgroupID) * TERMS_SIZE; }

// The host sees to it that there is an invocation for each run. Any others repeat one, and write nothing.
bool has_run() { return gl_SubgroupInvocationID < SIDE * ROW_RUNS; }
uint own_run() { return gl_SubgroupInvocationID % (SIDE * ROW_RUNS); }
// The run's token in the block, and its first column in the fragment.
uint own_token() { return gl_SubgroupID * SIDE + own_run() / ROW_RUNS; }
uint own_column() { return own_run() % ROW_RUNS * 8; }

mat2x4 load_run(uint index) {
    uint at = scratch_start(index) + 2 * own_run();
    return mat2x4(scratch[at], scratch[at + 1]);
}

// Zeros past the end.
void stage(bool of_keys, uint operands, uint first_token) {
    const uint LOADS = (TILE_TOKENS * RUNS + gl_WorkGroupSize.x - 1) / gl_WorkGroupSize.x;
    UNROLLED(index, operands) {
        Operand from = operand(of_keys, index);
        UNROLLED(i, LOADS) {
            uint run = gl_LocalInvocationIndex + i * gl_WorkGroupSize.x, token = first_token + run / RUNS;
            uvec4 loaded = InQuads(from.address).items[(from.start + min(token, from.len - 1) * from.stride) / 8 + run % RUNS];
            if (run < TILE_TOKENS * RUNS) tiles[index * TILE_SIZE + run / RUNS * PITCH + run % RUNS] = token < from.len ? loaded : uvec4(0);
        }
    }
}

// Leaves the products of the subgroup's tokens with a fragment of the tile's, from `line` on, in `scratch`.
void multiply(uint line) {
    Accumulator products[2];
    UNROLLED(index, PRODUCTS) products[index] = Accumulator(0.0);
    UNROLLED(i, PRODUCTS * DEPTH) {
        uint index = i % PRODUCTS, d = i / PRODUCTS;
        FragmentB other;
        coopMatLoad(other, tiles, index * TILE_SIZE + line * PITCH + d * ROW_RUNS, PITCH, BY_COLUMN);
        products[index] = coopMatMulAdd(own[index * DEPTH + d], other, products[index]);
    }
    subgroupBarrier();
    UNROLLED(index, PRODUCTS) coopMatStore(products[index], scratch, scratch_start(index), SIDE / 4, BY_ROW);
    subgroupBarrier();
}

// The online softmax's step for the run, whose fragment starts at `first_key`.
vec2 with_run(vec2 part, uint first_key) {
    mat2x4 scores = load_run(0);
    vec2 run = EMPTY_PART;
    UNROLLED(e, 2 * FOUR) {
        uvec2 pair = uvec2(first_own + own_token(), first_key + own_column() + e);
        scores[e / 4][e % 4] = score_of(pair, scores[e / 4][e % 4]);
        run.x = max(run.x, scores[e / 4][e % 4]);
    }
    UNROLLED(e, 2 * FOUR) run.y += exp_of_difference(scores[e / 4][e % 4], run.x);
    return joined(part, run);
}

// `greatest` is the greatest of this invocation's finite terms, in magnitude bits.
void make_room(uint sum, uint greatest) {
    if (!subgroupAny(int(greatest >> 23) + shifts[sum] >= 127 + 15)) return;
    int shift = max(127 + 12 - int(subgroupMax(greatest) >> 23), -MAX_SHIFT);
    UNROLLED(c, SLICE_FRAGMENTS) sums[sum * SLICE_FRAGMENTS + c] *= power_of_two(shift - shifts[sum]);
    shifts[sum] = shift;
}

void stage_terms(uint tile, uint line) {
    mat2x4 scores = load_run(0), by_weights = PRODUCTS > 1 ? load_run(PRODUCTS - 1) : mat2x4(0.0);
    vec2 both[8];
    uvec2 greatest = uvec2(0);
    UNROLLED(e, 2 * FOUR) {
        uvec2 in_tile = pair_of(own_token(), line + own_column() + e);
        vec2 products = vec2(scores[e / 4][e % 4], by_weights[e / 4][e % 4]);
        both[e] = terms_of(pair_of(first_own, tile) + in_tile, products, rows[in_tile.x]);
        uvec2 bits = floatBitsToUint(both[e]) & ~SIGN_BIT;
        greatest = max(greatest, mix(uvec2(0), bits, lessThan(bits, uvec2(INFINITY_BITS))));
    }
    uvec4 words[2];
    UNROLLED(sum, SUMS) {
        if (SHIFTS) make_room(sum, greatest[FIRST_SUM + sum]);
        UNROLLED(word, FOUR) {
            vec2 pair = vec2(both[2 * word][FIRST_SUM + sum], both[2 * word + 1][FIRST_SUM + sum]) * power_of_two(shifts[sum]);
            words[sum][word] = pack_pair(ELEMENT(pair.x), ELEMENT(pair.y));
        }
    }
    uint at = own_run() / ROW_RUNS * TERMS_PITCH + own_run() % ROW_RUNS;
    if (has_run()) UNROLLED(sum, SUMS) terms[terms_start(sum) + at] = words[sum];
    subgroupBarrier();
}

void accumulate(uint line) {
    UNROLLED(sum, SUMS) {
        FragmentA weights;
        coopMatLoad(weights, terms, terms_start(sum), TERMS_PITCH, BY_ROW);
        UNROLLED(c, SLICE_FRAGMENTS) {
            // A last slice that is not whole repeats a fragment, which is not stored.
            uint column = min(gl_WorkGroupID.z * SLICE_COLUMNS + c * SIDE, HEAD_DIM - SIDE);
            FragmentB other;
            coopMatLoad(other, tiles, (FIRST_SUM + sum) * TILE_SIZE + line * PITCH + column / 8, PITCH, BY_ROW);
            sums[sum * SLICE_FRAGMENTS + c] = coopMatMulAdd(weights, other, sums[sum * SLICE_FRAGMENTS + c]);
        }
    }
}

void store_sums() {
    [[dont_unroll]] for (uint i = 0; i < SUMS * SLICE_FRAGMENTS; i++) {
        subgroupBarrier();
        // Registers cannot be indexed by a variable.
        UNROLLED(j, SUMS * SLICE_FRAGMENTS) if (j == i) coopMatStore(sums[j], scratch, scratch_start(0), SIDE / 4, BY_ROW);
        subgroupBarrier();
        mat2x4 run = load_run(0) * power_of_two(i < SLICE_FRAGMENTS ? -shifts.x : -shifts.y);
        uint column = gl_WorkGroupID.z * SLICE_COLUMNS + i % SLICE_FRAGMENTS * SIDE + own_column();
        if (has_run()) UNROLLED(e, 2 * FOUR) {
            store_sum(FIRST_SUM + i / SLICE_FRAGMENTS, first_own + own_token(), column + e, run[e / 4][e % 4]);
        }
    }
}

void store_rows(vec2 part) {
    uint at = scratch_start(0) + own_run();
    subgroupBarrier();
    if (has_run()) scratch[at] = vec4(part, 0.0, 0.0);
    subgroupBarrier();
    if (!has_run() || own_column() > 0) return;
    for (uint run = 1; run < ROW_RUNS; run++) part = joined(part, scratch[at + run].xy);
    store_statistics(ELEMENT_TYPE, first_own + own_token(), part);
}

void main() {
    uint id = gl_LocalInvocationIndex, first_tile = start(BLOCK_TOKENS);
    if (SUMS > 0 && !OWNS_KEYS) for (uint i = id; i < BLOCK_TOKENS; i += gl_WorkGroupSize.x) rows[i] = load_statistics(first_own + i);
    stage(OWNS_KEYS, PRODUCTS, first_own);
    barrier();
    UNROLLED(i, PRODUCTS * DEPTH) {
        coopMatLoad(own[i], tiles, i / DEPTH * TILE_SIZE + gl_SubgroupID * SIDE * PITCH + i % DEPTH * ROW_RUNS, PITCH, BY_ROW);
    }
    UNROLLED(i, SUMS * SLICE_FRAGMENTS) sums[i] = Accumulator(0.0);
    vec2 part = EMPTY_PART;

    for (uint tile = first_tile; tile < end_tile; tile += TILE_TOKENS) {
        barrier();
        stage(!OWNS_KEYS, SUMS == 0 ? 1 : 2, tile);
        if (OWNS_KEYS) for (uint i = id; i < TILE_TOKENS; i += gl_WorkGroupSize.x) rows[i] = load_statistics(tile + i);
        barrier();
        [[dont_unroll]] for (uint line = 0; line < TILE_TOKENS; line += SIDE) {
            multiply(line);
            if (SUMS == 0) {
                part = with_run(part, tile + line);
            } else {
                stage_terms(tile, line);
                accumulate(line);
            }
        }
    }
    if (SUMS == 0) store_rows(part);
    else store_sums();
}
