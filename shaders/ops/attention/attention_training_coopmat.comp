#version 460
// The passes of training.glsl on cooperative matrices, which are square. Each of a workgroup's four subgroups
// owns one fragment's rows of tokens, and keeps their operands and their sums in registers. The tiles come
// through shared memory, and so do dS and P on their way from accumulators to operands.
//
// V_HEAD_DIM is HEAD_DIM, a multiple of the fragments' side, and all rows are aligned to 16 bytes.
//
// option bf16: BF16
#include "include/fragments.glsl"
#include "ops/attention/training.glsl"

const uint SIDE = FRAGMENT_M, SUBGROUP_COUNT = 4, BLOCK_TOKENS = SUBGROUP_COUNT * SIDE;
const uint DEPTH = HEAD_DIM / SIDE, SLICE_FRAGMENTS = (HEAD_DIM < SLICE_COLUMNS ? HEAD_DIM : SLICE_COLUMNS) / SIDE;
// In runs of 16 bytes, with a spare one in each line against bank conflicts.
const uint RUNS = HEAD_DIM / 8, PITCH = RUNS + 1, TILE_SIZE = TILE_TOKENS * PITCH;
const uint TERMS_PITCH = SIDE + 8, TERMS_SIZE = SIDE * TERMS_PITCH;

// Both operands of a tile. At first they are the block's.
shared uvec4 tiles[2 * TILE_SIZE];
// By subgroup and by sum.
shared ELEMENT terms[SUMS == 0 ? 1 : SUBGROUP_COUNT * 2 * TERMS_SIZE];
// Those of the queries: the block's, or the tile's.
shared vec4 rows[TILE_TOKENS];
shared vec2 parts[SUMS == 0 ? BLOCK_TOKENS * SIDE : 1];
// Each element's row and column, in the low bits of a normal float. Loaded as a fragment, they tell an invocation
// which elements it has.
shared float places[SIDE * SIDE];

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

uvec2 place_of(float code) { return uvec2(floatBitsToUint(code) / SIDE, floatBitsToUint(code)) % SIDE; }

void main() {
    uint id = gl_LocalInvocationIndex, first_row = gl_SubgroupID * SIDE, first_tile = start(BLOCK_TOKENS);
    uint first_column = gl_WorkGroupID.z * SLICE_COLUMNS, own_terms = gl_SubgroupID * 2 * TERMS_SIZE;
    for (uint i = id; i < SIDE * SIDE; i += gl_WorkGroupSize.x) places[i] = uintBitsToFloat(0x40000000u | i);
    if (SUMS > 0 && !OWNS_KEYS) for (uint i = id; i < BLOCK_TOKENS; i += gl_WorkGroupSize.x) rows[i] = load_statistics(first_own + i);
    stage(OWNS_KEYS, PRODUCTS, first_own);
    barrier();
    FragmentA own[2 * DEPTH];
    UNROLLED(i, PRODUCTS * DEPTH) coopMatLoad(own[i], tiles, i / DEPTH * TILE_SIZE + first_row * PITCH + i % DEPTH * SIDE / 8, PITCH, BY_ROW);
    Accumulator codes, maxima = Accumulator(EMPTY_PART.x), totals = Accumulator(0.0), sums[2 * SLICE_FRAGMENTS];
    coopMatLoad(codes, places, 0, SIDE, BY_ROW);
    UNROLLED(i, SUMS * SLICE_FRAGMENTS) sums[i] = Accumulator(0.0);

    for (uint tile = first_tile; tile < end_tile; tile += TILE_TOKENS) {
        barrier();
        stage(!OWNS_KEYS, SUMS == 0 ? 1 : 2, tile);
        if (OWNS_KEYS) for (uint i = id; i < TILE_TOKENS; i += gl_WorkGroupSize.x) rows[i] = load_statistics(tile + i);
        barrier();
        [[dont_unroll]] for (uint line = 0; line < TILE_TOKENS; line += SIDE) {
            Accumulator products[2] = { Accumulator(0.0), Accumulator(0.0) };
            UNROLLED(i, PRODUCTS * DEPTH) {
                uint index = i % PRODUCTS, d = i / PRODUCTS;
                FragmentB other;
                coopMatLoad(other, tiles, index * TILE_SIZE + line * PITCH + d * SIDE / 8, PITCH, BY_COLUMN);
                products[index] = coopMatMulAdd(own[index * DEPTH + d], other, products[index]);
            }
            if (SUMS > 0) subgroupBarrier();
            UNROLLED(e, codes.length()) {
                uvec2 place = place_of(codes[e]), in_tile = pair_of(first_row + place.x, line + place.y);
                uvec2 pair = pair_of(first_own, tile) + in_tile;
                if (SUMS == 0) {
                    vec2 part = joined(vec2(maxima[e], totals[e]), vec2(score_of(pair, products[0][e]), 1.0));
                    maxima[e] = part.x;
                    totals[e] = part.y;
                } else {
                    vec2 both = terms_of(pair, vec2(products[0][e], products[1][e]), rows[in_tile.x]);
                    UNROLLED(sum, SUMS) terms[own_terms + sum * TERMS_SIZE + place.x * TERMS_PITCH + place.y] = ELEMENT(both[FIRST_SUM + sum]);
                }
            }
            if (SUMS > 0) subgroupBarrier();
            UNROLLED(sum, SUMS) {
                FragmentA weights;
                coopMatLoad(weights, terms, own_terms + sum * TERMS_SIZE, TERMS_PITCH, BY_ROW);
                UNROLLED(c, SLICE_FRAGMENTS) {
                    // A last slice that is not whole repeats a fragment, which is not stored.
                    uint column = min(first_column + c * SIDE, HEAD_DIM - SIDE);
                    FragmentB other;
                    coopMatLoad(other, tiles, (FIRST_SUM + sum) * TILE_SIZE + line * PITCH + column / 8, PITCH, BY_ROW);
                    sums[sum * SLICE_FRAGMENTS + c] = coopMatMulAdd(weights, other, sums[sum * SLICE_FRAGMENTS + c]);
                }
            }
        }
    }

    UNROLLED(e, codes.length()) {
        uvec2 place = place_of(codes[e]);
        if (SUMS == 0) parts[place.y * BLOCK_TOKENS + first_row + place.x] = vec2(maxima[e], totals[e]);
        UNROLLED(i, SUMS * SLICE_FRAGMENTS) {
            store_sum(FIRST_SUM + i / SLICE_FRAGMENTS, first_own + first_row + place.x, first_column + i % SLICE_FRAGMENTS * SIDE + place.y, sums[i][e]);
        }
    }
    if (SUMS > 0) return;
    barrier();
    for (uint row = id; row < BLOCK_TOKENS; row += gl_WorkGroupSize.x) {
        vec2 whole = EMPTY_PART;
        for (uint part = 0; part < SIDE; part++) whole = joined(whole, parts[part * BLOCK_TOKENS + row]);
        store_statistics(ELEMENT_TYPE, first_own + row, whole);
    }
}
