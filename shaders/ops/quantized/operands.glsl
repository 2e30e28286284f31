// The GEMM operand loader for an input times quantised weights, which are dequantised on their way to shared
// memory. The input's rows are contiguous, and so is C.
#include "include/fault.glsl"
#include "ops/gemm/gemm.glsl"

const bool A_ALONG_K = true;
// Whether a line of the weights runs along K, as usual. Otherwise there is one for each k.
layout(constant_id = 11) const bool B_ALONG_K = true;
layout(constant_id = 12) const bool A_ALIGNED = true;

layout(push_constant) uniform Arguments {
    In a;
    In weights;
    Out c;
    In bias;
    In residual;
    Fault fault;
    uint m, n, k, k_per_split;
    uint a_pitch, pitch, group_shift;
};

#define LINE_LEN (B_ALONG_K ? k : n)
#include "ops/quantized/blocks.glsl"
#include "ops/gemm/matrix_operand.glsl"

Operand left;

void start_tile() {
    tile_origin = find_tile(m, n, TILE_M, TILE_N);
    k_start = gl_WorkGroupID.z * k_per_split;
    k_end = min(k_start + k_per_split, k);
    left = Operand(uvec2(a), true, A_ALIGNED, 0, a_pitch, tile_origin.x, TILE_M, m);
}

// The line and the element of the weights at (column, k) of the step from `k_at`. Past an edge it is
// clamped: such a weight meets a zero of the input, or reaches no output.
uvec2 weight_place(uvec2 in_tile, uint k_at) {
    uvec2 at = min(in_tile + uvec2(tile_origin.y, k_at), uvec2(n, k) - 1);
    return B_ALONG_K ? at : at.yx;
}

uvec4 fetch_a(uint i, uint k_at, uint guard) { return fetch(left, i, k_at, guard); }

#ifndef ELEMENT
uvec4 fetch_b(uint i, uint k_at, uint guard) {
    uvec2 at = weight_place(place_in_tile(B_ALONG_K, TILE_N, i), k_at);
    return floatBitsToUint(load_weight_quad(at.x, at.y));
}
#else
// An invocation prefetches whole blocks as they are, and dequantises them as it stores them. The tile's
// lines are whole blocks.
const uint TILE_BLOCKS = TILE_N * TILE_K / BLOCK_LEN, BLOCK_LOADS = (TILE_BLOCKS + THREADS - 1) / THREADS;
Block next_blocks[BLOCK_LOADS];

// Where an invocation's `i`-th block starts in the tile, as (column, k).
uvec2 block_in_tile(uint i) {
    uint per_line = (B_ALONG_K ? TILE_K : TILE_N) / BLOCK_LEN, block = gl_LocalInvocationID.x + i * THREADS;
    uvec2 place = uvec2(block / per_line, block % per_line * BLOCK_LEN);
    return B_ALONG_K ? place : place.yx;
}

void fetch_b_step(uint k_at) {
    UNROLLED(i, BLOCK_LOADS) {
        uvec2 at = weight_place(block_in_tile(i), k_at);
        next_blocks[i] = load_block(at.x, at.y / BLOCK_LEN);
    }
}

uvec2 rounded_quad(Block block, uint quad) {
    uvec4 bits = floatBitsToUint(weight_quad(block, quad));
    return uvec2(narrow_pair(ELEMENT_TYPE, bits.xy), narrow_pair(ELEMENT_TYPE, bits.zw));
}

uvec4 rounded_run(Block block, uint run) {
    if (LEVELS == (ELEMENT_TYPE == TYPE_F16 ? LEVELS_F16 : LEVELS_BF16)) return block.codes[run];
    uvec2 quads[2];
    UNROLLED(i, QUADS / 4) quads[i] = rounded_quad(block, 2 * run + i);
    return uvec4(quads[0], quads[1]);
}

// A macro, since the main loop declares `tiles` later.
#define STASH_B_STEP UNROLLED(i, BLOCK_LOADS) { \
    if (TILE_BLOCKS % THREADS != 0 && gl_LocalInvocationID.x + i * THREADS >= TILE_BLOCKS) break; \
    UNROLLED(run, QUADS / 2) tiles[b_run(block_in_tile(i)) + run] = rounded_run(next_blocks[i], run); }
#endif

uint channel_of(uint column) { return tile_origin.y + column; }

uint output_index(uvec2 at) {
    at += tile_origin;
    return (gl_WorkGroupID.z * m + at.x) * n + at.y;
}
