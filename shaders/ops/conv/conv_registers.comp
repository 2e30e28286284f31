#version 460
// Convolution as an implicit GEMM whose operands go from memory straight into the registers that the matrix
// units read. Its loop has no barrier and no shared memory, so it suits the problems in which latency
// dominates: those with few pixels, few filters or a short K.
//
// A subgroup computes TILES_M × TILES_N tiles, each one fragment of pixels by one panel of filters. A
// workgroup is SUBGROUPS_M × SUBGROUPS_N × SUBGROUPS_K subgroups. Those along K take turns at the blocks of K,
// and add up their sums through shared memory.
//
// Image, filters and result are channels-last, with one group and two spatial axes. The channels are whole
// runs of eight. Both operands lie along K, so an invocation loads runs of both, and nothing is packed: a sum
// does not depend on the order of K, as long as the two agree on it.
//
// option bf16: BF16
#define SUBGROUPS
#include "include/fragments.glsl"
#include "include/divisor.glsl"
#include "ops/matmul/packed.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TILES_M = 2;
layout(constant_id = 2) const uint TILES_N = 1;
layout(constant_id = 3) const uint SUBGROUPS_M = 1;
layout(constant_id = 4) const uint SUBGROUPS_N = 1;
layout(constant_id = 5) const uint SUBGROUPS_K = 1;
// The blocks of K whose loads are in flight together.
layout(constant_id = 6) const uint PREFETCH_STAGES = 2;
layout(constant_id = 7) const uint OUTPUT_TYPE = TYPE_F16;
// Whether four neighbouring results can be stored as one vector.
layout(constant_id = 8) const bool OUTPUT_VECTORS = true;
// Whether each result reads just the pixel in its own place.
layout(constant_id = 9) const bool POINTWISE = false;
// Whether the loop ends with K, so that no load needs a guard against that.
layout(constant_id = 37) const bool WHOLE_BLOCKS = false;

// An invocation holds elements of W_ROWS filters in a fragment. The others are tables with four bits an entry.
layout(constant_id = 20) const uint W_ROWS = 2;
// For each packed element: which of those filters it belongs to, and its place in that filter's run.
layout(constant_id = 21) const uint W_ELEMENT_ROWS = 0;
layout(constant_id = 22) const uint W_ELEMENT_PLACES = 0;
// For each bit of gl_SubgroupInvocationID: what it adds to the filter, in fours and in ones, to the run within
// a block, and to the place in a run.
layout(constant_id = 23) const uint W_FOURS_BITS = 0;
layout(constant_id = 24) const uint W_ONES_BITS = 0;
layout(constant_id = 25) const uint W_RUN_BITS = 0;
layout(constant_id = 26) const uint W_PLACE_BITS = 0;

// Tap t of result p reads the image at p · STRIDE - PADDING + t · DILATION. 0 is x, and 1 is y.
layout(constant_id = 30) const uint STRIDE_0 = 1;
layout(constant_id = 31) const uint STRIDE_1 = 1;
layout(constant_id = 32) const uint PADDING_0 = 0;
layout(constant_id = 33) const uint PADDING_1 = 0;
layout(constant_id = 34) const uint DILATION_0 = 1;
layout(constant_id = 35) const uint DILATION_1 = 1;
layout(constant_id = 36) const uint TAPS_X = 1;

layout(push_constant) uniform Arguments {
    In x;
    In weights;
    Out c;
    In bias;
    In residual;
    Fault fault;
    uint m, n, k_runs;
    // From pixel to pixel: of the image in runs, and of the result in elements.
    uint pitch, output_pitch;
    uint input_size[2];
    // Divisors. The last is the workgroups along N.
    uint channel_runs[3], output_width[3], output_height[3], columns[3];
};

#include "include/epilogue.glsl"
#include "ops/matmul/fragment_layout.glsl"

const uint PANEL = PANEL_FRAGMENTS * SIDE, FRAGMENTS_N = TILES_N * PANEL_FRAGMENTS;
const uint X_LOADS = TILES_M * X_ROWS, W_LOADS = FRAGMENTS_N * W_ROWS;

Accumulator sums[TILES_M * FRAGMENTS_N];
uvec4 from_x[PREFETCH_STAGES * X_LOADS], from_weights[PREFETCH_STAGES * W_LOADS];
// Where the first tap of each of this invocation's pixels lies: as x, as y and as a run.
uvec3 windows[X_LOADS];
uint filter_starts[W_LOADS];
// The pixel and the filter of the first sum that this invocation holds.
uvec2 origin;

#include "ops/conv/registers_output.glsl"

// Pixels and filters past the edge are clamped: what they load reaches only sums that are not stored.
void find_operands(uvec2 first) {
    UNROLLED(i, X_LOADS) {
        uint pixel = first.x + of_invocation(X_COLUMN_BITS) + i / X_ROWS * SIDE + entry(X_COLUMNS, i % X_ROWS);
        pixel = min(pixel, m - 1);
        uvec2 at = uvec2(0);
        if (!POINTWISE) {
            at.x = divmod(pixel, divisor(output_width)) * STRIDE_0 - PADDING_0;
            at.y = divmod(pixel, divisor(output_height)) * STRIDE_1 - PADDING_1;
            pixel = (pixel * input_size[1] + at.y) * input_size[0] + at.x;
        }
        windows[i] = uvec3(at, pixel * pitch);
    }
    uint own = first.y + 4 * of_invocation(W_FOURS_BITS) + of_invocation(W_ONES_BITS);
    UNROLLED(i, W_LOADS) {
        uint j = i / W_ROWS, offset = j / PANEL_FRAGMENTS * PANEL + j % PANEL_FRAGMENTS * SUMS_HEIGHT + i % W_ROWS;
        filter_starts[i] = min(own + offset, n - 1) * k_runs;
    }
}

// Past the end of K both operands are zeros.
void fetch_block(uint stage, uint block) {
    uint run = block * BLOCK_RUNS + of_invocation(X_SET_BITS);
    uvec3 step = uvec3(0, 0, run);
    if (!POINTWISE) {
        uint tap = run, channel = divmod(tap, divisor(channel_runs));
        step.xy = uvec2(tap % TAPS_X * DILATION_0, tap / TAPS_X * DILATION_1);
        step.z = (step.y * input_size[0] + step.x) * pitch + channel;
    }
    UNROLLED(i, X_LOADS) {
        uvec3 at = windows[i] + step;
        bvec3 inside = bvec3(WHOLE_BLOCKS || run < k_runs,
            POINTWISE || at.x < input_size[0], POINTWISE || at.y < input_size[1]);
        from_x[stage * X_LOADS + i] = all(inside) ? InQuads(uvec2(x)).items[at.z] : uvec4(0);
    }
    run = block * BLOCK_RUNS + of_invocation(W_RUN_BITS);
    UNROLLED(i, W_LOADS) {
        from_weights[stage * W_LOADS + i] =
            WHOLE_BLOCKS || run < k_runs ? InQuads(uvec2(weights)).items[filter_starts[i] + run] : uvec4(0);
    }
}

ELEMENT element_of(uvec4 run, uint place) { return UNPACK_PAIR(run[place / 2])[place % 2]; }

FragmentB pixel_fragment(uint first_load, uint k_fragment) {
    FragmentB fragment;
    UNROLLED(e, EIGHT) {
        uint place = entry(X_ORDER, e);
        fragment[e] = element_of(from_x[first_load + place / X_HEIGHT], k_fragment * X_HEIGHT + place % X_HEIGHT);
    }
    return fragment;
}

FragmentA filter_fragment(uint first_load, uint k_fragment) {
    uint first = k_fragment * X_HEIGHT + of_invocation(W_PLACE_BITS);
    uvec4 words;
    UNROLLED(w, FOUR) {
        ELEMENT pair[2];
        UNROLLED(e, 2) {
            uvec4 run = from_weights[first_load + entry(W_ELEMENT_ROWS, 2 * w + e)];
            pair[e] = element_of(run, first + entry(W_ELEMENT_PLACES, 2 * w + e));
        }
        words[w] = pack_pair(pair[0], pair[1]);
    }
    FragmentA fragment;
    words = words.A_ORDER;
    UNPACK(fragment, words)
    return fragment;
}

void multiply_block(uint stage) {
    UNROLLED(k_fragment, BLOCK_FRAGMENTS) {
        FragmentB pixels[TILES_M];
        UNROLLED(i, TILES_M) pixels[i] = pixel_fragment(stage * X_LOADS + i * X_ROWS, k_fragment);
        UNROLLED(j, FRAGMENTS_N) {
            FragmentA filters = filter_fragment(stage * W_LOADS + j * W_ROWS, k_fragment);
            UNROLLED(i, TILES_M) sums[i * FRAGMENTS_N + j] = coopMatMulAdd(filters, pixels[i], sums[i * FRAGMENTS_N + j]);
        }
    }
}

void main() {
    // Neighbours differ in their filters first, and so find their pixels in the caches.
    uint split = gl_SubgroupID % SUBGROUPS_K, place = gl_SubgroupID / SUBGROUPS_K;
    uint row = gl_WorkGroupID.x, column = divmod(row, divisor(columns));
    uvec2 first = uvec2((row * SUBGROUPS_M + place / SUBGROUPS_N) * TILES_M * SIDE,
        (column * SUBGROUPS_N + place % SUBGROUPS_N) * TILES_N * PANEL);
    if (SUBGROUPS_K == 1 && (first.x >= m || first.y >= n)) return;
    origin = first + uvec2(of_invocation(SUMS_COLUMN_BITS), of_invocation(SUMS_SET_BITS) * RUN);

    find_operands(first);
    UNROLLED(stage, PREFETCH_STAGES) fetch_block(stage, split + stage * SUBGROUPS_K);
    start_sums(split == 0);
    const uint AHEAD = PREFETCH_STAGES * SUBGROUPS_K;
    for (uint block = split + AHEAD; block * BLOCK_RUNS < k_runs; block += AHEAD) {
        UNROLLED(stage, PREFETCH_STAGES) {
            multiply_block(stage);
            fetch_block(stage, block + stage * SUBGROUPS_K);
        }
    }
    UNROLLED(stage, PREFETCH_STAGES) multiply_block(stage);
    store_sums(split);
    end_epilogue();
}
