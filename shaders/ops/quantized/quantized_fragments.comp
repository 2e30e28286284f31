#version 460
// GEMM by quantised weights, which go from memory to registers and are dequantised there into the fragments that
// the matrix units read. No operand passes through shared memory. The results end as in quantized_gemv.comp.
//
// An invocation holds HEIGHT elements along K of a few columns of each fragment. The order along K is free, so it
// takes them all from one block of each column: a step of K is as many blocks as invocations share a column. The
// input comes in the same order. Either weights_pack.comp has put it so, or its fragments are laid out like the
// weights' and an invocation loads those blocks of its rows.
//
// A subgroup computes REG_TILE_M × REG_TILE_N fragments. SUBGROUPS_K of them split K, and add up their results
// through shared memory.
#define SUBGROUPS
#include "include/fragments.glsl"
#include "ops/matmul/packed.glsl"
#include "ops/gemm/tile_order.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint REG_TILE_M = 1;
layout(constant_id = 2) const uint REG_TILE_N = 1;
layout(constant_id = 4) const uint SUBGROUPS_N = 1;
layout(constant_id = 5) const uint SUBGROUPS_K = 1;
// How many fragments along K the input is loaded ahead: a power of two from HELD_LINES to K_FRAGMENTS.
layout(constant_id = 6) const uint INPUT_STAGES = 2;
// Whether the weights are loaded a step ahead.
layout(constant_id = 7) const bool PREFETCHES = true;
layout(constant_id = 8) const uint OUTPUT_TYPE = TYPE_F16;
layout(constant_id = 9) const uint PAIRING = PAIRS_STORED;
// Whether four neighbouring results can be stored as one vector.
layout(constant_id = 10) const bool OUTPUT_VECTORS = true;
layout(constant_id = 11) const bool PACKED_INPUT = true;
// Whether an input that is not packed ends inside a step.
layout(constant_id = 12) const bool RAGGED = false;
layout(constant_id = 13) const uint HEIGHT = 4;
// The fragment layouts of the weights and of the input: ORDER, COLUMNS, COLUMN_BITS and SET_BITS of
// ops/matmul/fragment_layout.glsl.
layout(constant_id = 30) const uint B_LAYOUT_0 = 0;
layout(constant_id = 31) const uint B_LAYOUT_1 = 0;
layout(constant_id = 32) const uint B_LAYOUT_2 = 0;
layout(constant_id = 33) const uint B_LAYOUT_3 = 0;
layout(constant_id = 34) const uint A_LAYOUT_0 = 0;
layout(constant_id = 35) const uint A_LAYOUT_1 = 0;
layout(constant_id = 36) const uint A_LAYOUT_2 = 0;
layout(constant_id = 37) const uint A_LAYOUT_3 = 0;

layout(push_constant) uniform Arguments {
    // If packed: [M / SIDE, step, K fragment, invocation] of uvec4. Otherwise its rows are contiguous.
    In x;
    In weights;
    In bias;
    In residual;
    In angles;
    In starts;
    Out c;
    Out keys;
    Out values;
    Fault fault;
    uint m, n, k, pitch, group_shift;
    uint tokens, capacity, cache_strides[2];
};

#define LINE_LEN k
#include "include/epilogue.glsl"
#include "ops/matmul/layout_tables.glsl"
#include "ops/quantized/blocks.glsl"
#include "ops/quantized/pairs.glsl"

#define SIDE FRAGMENT_M
const uint LANES = SIDE * SIDE / 8;
// An invocation has elements of HELD_LINES columns of the weights, and of as many rows of the input.
const uint HELD_LINES = 8 / HEIGHT, STEP_BLOCKS = SIDE / HEIGHT, K_FRAGMENTS = BLOCK_LEN / HEIGHT;
const uint LINES = REG_TILE_N * HELD_LINES, ROWS = REG_TILE_M * HELD_LINES;

Accumulator sums[REG_TILE_M * REG_TILE_N];
Block blocks[LINES], next_blocks[LINES];
uvec4 from_x[REG_TILE_M * INPUT_STAGES];
uint lines[LINES], x_starts[ROWS];

uint block_of(uint step, uint set_bits) { return step * STEP_BLOCKS + of_invocation(set_bits); }

void fetch_weights(uint step) {
    UNROLLED(i, LINES) next_blocks[i] = load_block(lines[i], min(block_of(step, B_LAYOUT_3), blocks_in(k) - 1));
}

// A step of the input is K_FRAGMENTS vectors for each fragment along M: the fragments themselves if it is packed,
// and otherwise eight elements of each of this invocation's rows in turn.
void fetch_input(uint step, uint vector) {
    uint start = PACKED_INPUT ? step * K_FRAGMENTS * LANES : 4 * min(block_of(step, A_LAYOUT_3), blocks_in(k) - 1);
    UNROLLED(i, REG_TILE_M) {
        InQuads at = advanced(uvec2(x), x_starts[i * HELD_LINES + (PACKED_INPUT ? 0 : vector % HELD_LINES)] + start);
        from_x[i * INPUT_STAGES + vector % INPUT_STAGES] = at.items[PACKED_INPUT ? vector * LANES : vector / HELD_LINES];
    }
}

// Integer levels come out of their words most cheaply with the middle two of each quad swapped.
uint swapped(uint element) { return IS_FLOAT ? element : element & ~3u | element >> 1 & 1 | (element & 1) << 1; }

uvec4 input_words(uint i, uint k_fragment) {
    if (PACKED_INPUT) return from_x[i * INPUT_STAGES + k_fragment % INPUT_STAGES].A_ORDER;
    uvec4 words;
    UNROLLED(w, FOUR) {
        f16vec2 pair;
        UNROLLED(e, FOUR / 2) {
            uint place = entry(A_LAYOUT_0, 2 * w + e), at = swapped(k_fragment * HEIGHT + place % HEIGHT);
            uvec4 run = from_x[i * INPUT_STAGES + (at / 8 * HELD_LINES + place / HEIGHT) % INPUT_STAGES];
            pair[e] = unpackFloat2x16(run[at % 8 / 2])[at % 2];
        }
        words[w] = packFloat2x16(pair);
    }
    return words;
}

// Two neighbours of a block, in the swapped order.
f16vec2 weight_pair(Block block, uint pair) {
    if (LEVELS == LEVELS_F16) return unpackFloat2x16(block.codes[pair / 4][pair % 4]);
    // Rounding the scale first would cost levels of eight bits too many digits.
    if (SCALES == SCALES_F32 && LEVELS == LEVELS_8 || IS_FLOAT) {
        vec4 quad = weight_quad(block, pair / 2);
        return f16vec2(quad[swapped(pair % 2 * 2)], quad[swapped(pair % 2 * 2 + 1)]);
    }
    // A byte below these bits makes 1024 plus itself, so no conversion is needed.
    const uint FROM_1024 = 0x64006400;
    const bool IS_SIGNED = LEVELS == LEVELS_8 || LEVELS == LEVELS_IQ4;
    uint bytes = level_quad(block, pair / 2) >> pair % 2 * 8 & 0x00ff00ff;
    Affine affine = affine_of(block.parameters, pair / 8);
    float excess = (IS_SIGNED ? 1152.0 : 1024.0) + (SHIFT == SHIFT_ZERO_POINT ? 0.0 : affine.zero_point);
    precise f16vec2 level = unpackFloat2x16(bytes ^ (FROM_1024 | (IS_SIGNED ? 0x00800080 : 0))) - float16_t(excess);
    if (SHIFT == SHIFT_ZERO_POINT) level -= float16_t(affine.zero_point);
    return fma(level, f16vec2(affine.scale), f16vec2(affine.offset));
}

void multiply_step(uint step, uint next_step) {
    bool is_past_end = RAGGED && block_of(step, A_LAYOUT_3) >= blocks_in(k);
    UNROLLED(k_fragment, K_FRAGMENTS) {
        FragmentA rows[REG_TILE_M];
        UNROLLED(i, REG_TILE_M) {
            FragmentA fragment;
            uvec4 words = mix(input_words(i, k_fragment), uvec4(0), bvec4(is_past_end));
            UNPACK(fragment, words)
            rows[i] = fragment;
        }
        UNROLLED(j, REG_TILE_N) {
            FragmentB columns;
            UNROLLED(e, 2 * FOUR) {
                uint place = entry(B_LAYOUT_0, e), at = k_fragment * HEIGHT + place % HEIGHT;
                columns[e] = weight_pair(blocks[j * HELD_LINES + place / HEIGHT], at / 2)[at % 2];
            }
            UNROLLED(i, REG_TILE_M) sums[i * REG_TILE_N + j] = coopMatMulAdd(rows[i], columns, sums[i * REG_TILE_N + j]);
        }
        // As soon as vectors of the input have been used, the prefetch of their successors starts.
        const uint TOGETHER = PACKED_INPUT ? 1 : HELD_LINES;
        if (k_fragment % TOGETHER == TOGETHER - 1) UNROLLED(v, TOGETHER) {
            uint vector = k_fragment + 1 - TOGETHER + v + INPUT_STAGES;
            fetch_input(vector < K_FRAGMENTS ? step : next_step, vector % K_FRAGMENTS);
        }
    }
}

// A strip is one row of a subgroup's fragments, in vec4s. Two of padding in each line avoid bank conflicts.
const uint LINE_RUNS = REG_TILE_N * SIDE / 4, STRIP_LINE = LINE_RUNS + 2, STRIP = SIDE * STRIP_LINE;
const uint SHARERS = SUBGROUPS_K * LANES, OWN_RUNS = (SIDE * LINE_RUNS + SHARERS - 1) / SHARERS;
shared vec4 strips[SUBGROUPS_N * SUBGROUPS_K * STRIP];

void meet() {
    if (SUBGROUPS_K > 1) barrier();
    else subgroupBarrier();
}

// The subgroups that split K share out the vec4s of a strip, which starts at this row and column.
void store_strip(uvec2 origin) {
    uint first = gl_SubgroupID / SUBGROUPS_K * SUBGROUPS_K;
    uint own = gl_SubgroupID % SUBGROUPS_K * LANES + gl_SubgroupInvocationID;
    vec4 added[OWN_RUNS];
    Ending endings[2 * OWN_RUNS];
    UNROLLED(i, OWN_RUNS) {
        uint run = own + i * SHARERS;
        uvec2 at = origin + uvec2(run / LINE_RUNS, run % LINE_RUNS * 4);
        uint row = min(at.x, m - 1), column = min(at.y, n - 4);
        if (OUTPUT_VECTORS) added[i] = addend4(column, true, row * n + column);
        else UNROLLED(pair, FOUR / 2) endings[2 * i + pair] = load_ending(row, min(columns_of(at.y / 2 + pair), n - 1));
    }
    meet();
    UNROLLED(i, OWN_RUNS) {
        uint run = own + i * SHARERS;
        uvec2 at = origin + uvec2(run / LINE_RUNS, run % LINE_RUNS * 4);
        if (run >= SIDE * LINE_RUNS || at.x >= m || at.y >= n) continue;
        vec4 total = OUTPUT_VECTORS ? added[i] : vec4(0.0);
        UNROLLED(split, SUBGROUPS_K) total += strips[(first + split) * STRIP + run / LINE_RUNS * STRIP_LINE + run % LINE_RUNS];
        if (OUTPUT_VECTORS) {
            UNROLLED(e, FOUR) total[e] = activate(total[e]);
            store4(uvec2(c), OUTPUT_TYPE, at.x * n + at.y, floatBitsToUint(tracked(total)));
        } else UNROLLED(pair, FOUR / 2) if (at.y + 2 * pair < n) {
            store_pair(at.x, columns_of(at.y / 2 + pair), pair == 0 ? total.xy : total.zw, endings[2 * i + pair]);
        }
    }
    meet();
}

void main() {
    uint split = gl_SubgroupID % SUBGROUPS_K, place = gl_SubgroupID / SUBGROUPS_K;
    uvec2 origin = find_tile(m, n, REG_TILE_M * SIDE, SUBGROUPS_N * REG_TILE_N * SIDE) + uvec2(0, place * REG_TILE_N * SIDE);
    uint steps = (blocks_in(k) + STEP_BLOCKS - 1) / STEP_BLOCKS;
    uint first = steps * split / SUBGROUPS_K, end = steps * (split + 1) / SUBGROUPS_K;
    // Rows and columns past an edge are clamped: what they load reaches only sums that are not stored.
    UNROLLED(i, LINES) {
        uint column = origin.y + i / HELD_LINES * SIDE + entry(B_LAYOUT_1, i % HELD_LINES) + of_invocation(B_LAYOUT_2);
        lines[i] = min(columns_of(column / 2)[column % 2], n - 1);
    }
    UNROLLED(i, ROWS) {
        uint top = origin.x + i / HELD_LINES * SIDE, row = top + entry(A_LAYOUT_1, i % HELD_LINES) + of_invocation(A_LAYOUT_2);
        x_starts[i] = !PACKED_INPUT ? min(row, m - 1) * (k / 8)
            : min(top, m - 1) / SIDE * steps * K_FRAGMENTS * LANES + gl_SubgroupInvocationID;
    }
    fetch_weights(first);
    UNROLLED(vector, INPUT_STAGES) fetch_input(first, vector);
    UNROLLED(i, REG_TILE_M * REG_TILE_N) sums[i] = Accumulator(0.0);

    for (uint step = first; step < end; step++) {
        // The last step has nothing to prefetch, and loads itself again from the cache.
        uint next_step = min(step + 1, end - 1);
        UNROLLED(i, LINES) blocks[i] = next_blocks[i];
        if (PREFETCHES) fetch_weights(next_step);
        multiply_step(step, next_step);
        if (!PREFETCHES) fetch_weights(next_step);
    }

    [[dont_unroll]] for (uint strip = 0; strip < REG_TILE_M; strip++) {
        // Registers cannot be indexed by a variable.
        UNROLLED(i, REG_TILE_M) if (i == strip) UNROLLED(j, REG_TILE_N) {
            coopMatStore(sums[i * REG_TILE_N + j], strips, gl_SubgroupID * STRIP + j * SIDE / 4, STRIP_LINE, BY_ROW);
        }
        store_strip(origin + uvec2(strip * SIDE, 0));
    }
    end_epilogue();
}
