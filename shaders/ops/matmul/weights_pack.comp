#version 460
// Packs a K × N matrix of 16-bit elements as [N / PANEL_N, K / BLOCK_K, block]: the weights of
// matmul_weights.comp, or the transposed input of quantized_fragments.comp. Within a block, an element's packed
// index is its row-major index with the bits permuted.
//
// An invocation writes eight packed elements, and a workgroup shares nothing. Columns past N repeat the
// last one: they reach only accumulators that are not stored. K is padded with zeros.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint BLOCK_K = 32;
layout(constant_id = 2) const uint PANEL_N = 32;
// A table with four bits an entry: which bit of the row-major index each bit of the packed index stands
// for.
layout(constant_id = 3) const uint LOW_BITS = 0;
layout(constant_id = 4) const uint HIGH_BITS = 0;

layout(push_constant) uniform Arguments {
    In matrix;
    Out packed;
    uint count, blocks_k, k, n;
    uint k_stride, n_stride;
};

uint plain_place(uint place) {
    uint plain = 0;
    UNROLLED(bit, 12) plain |= (place >> bit & 1) << ((bit < 8 ? LOW_BITS : HIGH_BITS) >> 4 * (bit % 8) & 15);
    return plain;
}

void main() {
    uint run = gl_GlobalInvocationID.x, block = 8 * run / (BLOCK_K * PANEL_N);
    uint first = plain_place(8 * run % (BLOCK_K * PANEL_N));
    if (run >= count) return;
    uvec4 words = uvec4(0);
    UNROLLED(e, 8) {
        uint place = first | plain_place(e);
        uint k_at = block % blocks_k * BLOCK_K + place / PANEL_N;
        uint column = min(block / blocks_k * PANEL_N + place % PANEL_N, n - 1);
        uint element = load(uvec2(matrix), TYPE_U16, min(k_at, k - 1) * k_stride + column * n_stride);
        words[e / 2] |= (k_at < k ? element : 0) << e % 2 * 16;
    }
    Quads(packed).items[run] = words;
}
