// The layers of a fused MLP. Each subgroup takes FRAGMENTS_N fragments of a tile's rows through them by
// itself, as the matmul weights · [neuron, row], with its activations in shared memory.
//
// The including shader first declares the network's sizes and activations, FRAGMENTS_N, SUBGROUP_COUNT,
// TILE_NEURONS, and `weights`, `target` and `rows` among its arguments.
#include "include/fragments.glsl"
#include "field/activations.glsl"

#define AccumulatorF16 coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

// 4, as a loop count that only the driver unrolls.
const uint FOUR = LATE_COUNT(4, FRAGMENTS_N);
const uint LANES = gl_WorkGroupSize.x / SUBGROUP_COUNT;
const uint SUBGROUP_ROWS = FRAGMENTS_N * FRAGMENT_N, TILE_ROWS = SUBGROUP_COUNT * SUBGROUP_ROWS;
// Outputs and the features' gradient are made CHUNK neurons at a time.
const uint CHUNK = 16, FRAGMENTS_M = WIDTH / FRAGMENT_M, CHUNK_FRAGMENTS_M = CHUNK / FRAGMENT_M;
const uint FIRST_WEIGHTS = INPUTS * WIDTH, ALL_WEIGHTS = FIRST_WEIGHTS + ((HIDDEN - 1) * WIDTH + OUTPUTS) * WIDTH;

// Shared memory holds f16 as [neuron, row], in vectors of eight rows. Each neuron has one vector of
// padding against bank conflicts.
const uint TILE_PITCH = TILE_ROWS / 8 + 1, SUBGROUP_VECTORS = SUBGROUP_ROWS / 8;
shared uvec4 tile[TILE_NEURONS * TILE_PITCH];
// A chunk of the last layer's sums, and then of its deltas.
const uint RESULT_PITCH = TILE_ROWS + 4;
shared float results[CHUNK * RESULT_PITCH];

Accumulator sums[FRAGMENTS_M * FRAGMENTS_N];
// The tile's first row, and this subgroup's within the tile.
uint tile_row, subgroup_row;

uint first_weight(uint layer) { return layer == 0 ? 0 : FIRST_WEIGHTS + (layer - 1) * WIDTH * WIDTH; }
// The index in `tile` of fragment `n` of the subgroup's rows, for one neuron.
uint tile_index(uint neuron, uint n) { return neuron * TILE_PITCH + (subgroup_row + n * FRAGMENT_N) / 8; }

uint result_index(uint i) {
    return i / FRAGMENTS_N * FRAGMENT_M * RESULT_PITCH + subgroup_row + i % FRAGMENTS_N * FRAGMENT_N;
}

// `sums` = `fragments_m` fragments of packed weights from `first` · `k_len` neurons of `tile` from
// `neuron`. It ends with a barrier, so those may be overwritten afterwards.
#define MULTIPLY(fragments_m, first, k_len, neuron) { \
    UNROLLED(i, (fragments_m) * FRAGMENTS_N) sums[i] = Accumulator(0.0); \
    for (uint k = 0; k < (k_len); k += FRAGMENT_K) { \
        FragmentB b[FRAGMENTS_N]; \
        UNROLLED(j, FRAGMENTS_N) coopMatLoad(b[j], tile, tile_index((neuron) + k, j), TILE_PITCH, BY_ROW); \
        UNROLLED(i, fragments_m) { \
            FragmentA a; \
            coopMatLoad(a, InQuads(uvec2(weights)).items, \
                ((first) + (i * (k_len) + k) * FRAGMENT_M) / 8, FRAGMENT_K / 8, BY_ROW); \
            UNROLLED(j, FRAGMENTS_N) sums[i * FRAGMENTS_N + j] = coopMatMulAdd(a, b[j], sums[i * FRAGMENTS_N + j]); \
        } \
    } \
    subgroupBarrier(); }

// Activates a hidden layer's `sums`, and puts them into `tile` from `neuron` on.
void store_activations(uint neuron) {
    UNROLLED(i, FRAGMENTS_M * FRAGMENTS_N) {
        Accumulator values = sums[i];
        UNROLLED(e, values.length()) values[e] = activate(ACTIVATION, values[e]).x;
        coopMatStore(AccumulatorF16(values), tile,
            tile_index(neuron + i / FRAGMENTS_N * FRAGMENT_M, i % FRAGMENTS_N), TILE_PITCH, BY_ROW);
    }
    subgroupBarrier();
}

// Leaves a chunk of the last layer's sums in `results`. Its inputs are in `tile` from `neuron` on.
void multiply_last(uint chunk, uint neuron) {
    MULTIPLY(CHUNK_FRAGMENTS_M, first_weight(HIDDEN) + chunk * WIDTH, WIDTH, neuron)
    UNROLLED(i, CHUNK_FRAGMENTS_M * FRAGMENTS_N) coopMatStore(sums[i], results, result_index(i), RESULT_PITCH, BY_ROW);
    subgroupBarrier();
}

// Activates one row of `results`, and stores it in `target`, which is [row, OUTPUTS].
void store_outputs(uint chunk, uint local_row) {
    uint row = tile_row + local_row;
    UNROLLED(vector, FOUR / 2) {
        uvec4 words;
        UNROLLED(w, FOUR) {
            vec2 pair;
            UNROLLED(e, FOUR / 2) {
                pair[e] = activate(OUTPUT_ACTIVATION, results[(8 * vector + 2 * w + e) * RESULT_PITCH + local_row]).x;
            }
            words[w] = narrow_pair(TYPE_F16, floatBitsToUint(pair));
        }
        if (row < rows) Quads(uvec2(target)).items[(row * OUTPUTS + chunk) / 8 + vector] = words;
    }
}
