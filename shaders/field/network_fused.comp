#version 460
// A fully fused MLP on cooperative matrices: the forward pass and, unless it is FORWARD_ONLY, the
// loss and the backward pass.
//
// One workgroup does `tiles_per_workgroup` tiles of TILE_ROWS rows of the batch. Each subgroup
// takes FRAGMENTS_N fragments of a tile's rows through every layer by itself, as the matmul weights
// · [neuron, row], with its activations in shared memory. One invocation holds its part of the
// subgroup's fragments, and computes whole rows' outputs or losses.
//
// A delta is the gradient with respect to a neuron's pre-activation. If all layers' activations and
// deltas fit in shared memory (ON_CHIP), the workgroup also multiplies them into the weights'
// gradient, which stays in registers through all its tiles. A larger network holds one layer at a
// time, and spills the others to `scratch`, from which separate matmuls compute that gradient.
#define SUBGROUPS
#include "include/fragments.glsl"
#include "ops/matmul/packed.glsl"
#include "field/codes.glsl"
#include "field/activations.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint INPUT_COUNT = 16;
layout(constant_id = 2) const uint WIDTH = 16;
layout(constant_id = 3) const uint HIDDEN = 1;
layout(constant_id = 4) const uint OUTPUTS = 16;
layout(constant_id = 5) const uint ACTIVATION = MLP_NONE;
layout(constant_id = 6) const uint OUTPUT_ACTIVATION = MLP_NONE;
layout(constant_id = 7) const uint MODE = FORWARD_ONLY;
layout(constant_id = 8) const bool ON_CHIP = false;
layout(constant_id = 9) const bool WEIGHT_GRADIENT = false;
layout(constant_id = 10) const bool FEATURE_GRADIENT = false;
layout(constant_id = 11) const uint FRAGMENTS_N = 1;
layout(constant_id = 12) const uint SUBGROUP_COUNT = 1;
// Whether the weights are in the fragment layout, so that an invocation loads its part of a fragment at once.
layout(constant_id = 13) const bool IN_FRAGMENT_LAYOUT = false;
// Whether the loops along K and over a few layers are unrolled, which takes more registers.
layout(constant_id = 14) const bool UNROLLS = false;
// The inputs that are in `stored`. In inference, others may be a grid's levels up to END_LEVEL, which
// fused_levels.glsl encodes.
layout(constant_id = 15) const uint STORED_INPUTS = 16;
layout(constant_id = 16) const uint END_LEVEL = 1;

// These fill the 128 bytes that every device has.
layout(push_constant) uniform Arguments {
    // [STORED_INPUTS, pitch]. Their gradient has all INPUT_COUNT. The pitch holds whole tiles.
    In stored;
    // From network_pack.comp.
    In weights;
    // The outputs' gradient, [row, OUTPUTS], or a loss's targets.
    In targets;
    In pdf;
    In state;
    // The outputs, [row, OUTPUTS], or each subgroup's sum of losses.
    Out target;
    Out d_features;
    // If ON_CHIP, partial gradients, [workgroup, weight]. Otherwise the hidden layers' activations
    // and then all deltas, [neuron, pitch].
    Out scratch;
    // A grid's, as in grid_encode.comp.
    In points;
    In direction;
    In levels;
    In jumps;
    In table;
    uint rows, pitch, tiles_per_workgroup, inputs, first_axis;
    float gradient_factor;
};

#define AccumulatorF16 coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

// 4, as a loop count that only the driver unrolls.
const uint FOUR = LATE_COUNT(4, FRAGMENTS_N);
const bool BACKWARD = MODE != FORWARD_ONLY;
const uint LANES = gl_WorkGroupSize.x / SUBGROUP_COUNT;
const uint SUBGROUP_ROWS = FRAGMENTS_N * FRAGMENT_N, TILE_ROWS = SUBGROUP_COUNT * SUBGROUP_ROWS;
// Outputs and the features' gradient are made CHUNK neurons at a time.
const uint CHUNK = 16, FRAGMENTS_M = WIDTH / FRAGMENT_M, CHUNK_FRAGMENTS_M = CHUNK / FRAGMENT_M;
const uint FIRST_WEIGHTS = INPUT_COUNT * WIDTH, ALL_WEIGHTS = FIRST_WEIGHTS + ((HIDDEN - 1) * WIDTH + OUTPUTS) * WIDTH;

// Shared memory holds f16 as [neuron, row], in vectors of eight rows. Each neuron has one vector of
// padding against bank conflicts.
const uint TILE_PITCH = TILE_ROWS / 8 + 1, SUBGROUP_VECTORS = SUBGROUP_ROWS / 8;
const uint VALUE_NEURONS = ON_CHIP ? INPUT_COUNT + HIDDEN * WIDTH : INPUT_COUNT > WIDTH ? INPUT_COUNT : WIDTH;
const uint DELTA_NEURONS = !BACKWARD ? 0 : ON_CHIP ? HIDDEN * WIDTH + OUTPUTS : OUTPUTS > WIDTH ? OUTPUTS : WIDTH;
shared uvec4 tile[(VALUE_NEURONS + DELTA_NEURONS) * TILE_PITCH];
// A chunk of the last layer's sums, and then of its deltas.
const uint RESULT_PITCH = TILE_ROWS + 4;
shared float results[CHUNK * RESULT_PITCH];

Accumulator sums[FRAGMENTS_M * FRAGMENTS_N];
// The tile's first row, and this subgroup's within the tile.
uint tile_row, subgroup_row;
float total_loss = 0.0;

// Where in `tile` a layer's inputs start, and where the deltas of its outputs do, counted in
// neurons.
uint first_value(uint layer) { return ON_CHIP && layer > 0 ? INPUT_COUNT + (layer - 1) * WIDTH : 0; }
uint first_delta(uint layer) { return VALUE_NEURONS + (ON_CHIP ? layer * WIDTH : 0); }
uint first_weight(uint layer) { return layer == 0 ? 0 : FIRST_WEIGHTS + (layer - 1) * WIDTH * WIDTH; }
// The index in `tile` of fragment `n` of the subgroup's rows, for one neuron.
uint tile_index(uint neuron, uint n) { return neuron * TILE_PITCH + (subgroup_row + n * FRAGMENT_N) / 8; }

float prediction(uint row, uint column) {
    return activate(OUTPUT_ACTIVATION, results[column * RESULT_PITCH + row - tile_row]).x;
}

#include "field/loss.glsl"
#include "field/fused_levels.glsl"

// Rows past the end repeat the last one, so that they are finite if it is. Their deltas are 0.
void load_features() {
    bool is_full = tile_row + TILE_ROWS <= rows;
    if (is_full) UNROLLED(pass, (STORED_INPUTS * SUBGROUP_VECTORS + LANES - 1) / LANES) {
        uint i = min(pass * LANES + gl_SubgroupInvocationID, STORED_INPUTS * SUBGROUP_VECTORS - 1);
        uint neuron = i / SUBGROUP_VECTORS;
        tile[tile_index(neuron, 0) + i % SUBGROUP_VECTORS] =
            InQuads(uvec2(stored)).items[(neuron * pitch + tile_row + subgroup_row) / 8 + i % SUBGROUP_VECTORS];
    }
    else [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < STORED_INPUTS * SUBGROUP_VECTORS; i += LANES) {
        uint neuron = i / SUBGROUP_VECTORS, first = tile_row + subgroup_row + i % SUBGROUP_VECTORS * 8;
        uvec4 vector = uvec4(0);
        UNROLLED(e, 8) {
            vector[e / 2] |= load(uvec2(stored), TYPE_U16, neuron * pitch + min(first + e, rows - 1)) << e % 2 * 16;
        }
        tile[tile_index(neuron, 0) + i % SUBGROUP_VECTORS] = vector;
    }
    if (STORED_INPUTS < INPUT_COUNT) encode_levels();
    subgroupBarrier();
}

// Copies the subgroup's rows of `count` neurons to `scratch`, or `back`. Each invocation reloads
// just what it wrote, so this needs no barrier.
void spill(uint neuron, uint scratch_neuron, uint count, bool back) {
    Quads spilled = Quads(uvec2(scratch));
    // Intel's compiler would unroll this, and run out of registers.
    const uint IN_FLIGHT = UNROLLS ? 4 : 1;
    [[dont_unroll]] for (uint first = 0; first < count * SUBGROUP_VECTORS; first += IN_FLIGHT * LANES) UNROLLED(j, IN_FLIGHT) {
        uint i = first + j * LANES + gl_SubgroupInvocationID;
        if (count * SUBGROUP_VECTORS % (IN_FLIGHT * LANES) != 0 && i >= count * SUBGROUP_VECTORS) continue;
        uint in_tile = tile_index(neuron + i / SUBGROUP_VECTORS, 0) + i % SUBGROUP_VECTORS;
        uint in_scratch = ((scratch_neuron + i / SUBGROUP_VECTORS) * pitch + tile_row + subgroup_row) / 8
            + i % SUBGROUP_VECTORS;
        if (back) tile[in_tile] = spilled.items[in_scratch];
        else spilled.items[in_scratch] = tile[in_tile];
    }
}

// The fragment that starts `offset` elements into the matrix at `first`.
FragmentA load_weights(uint first, uint offset) {
    FragmentA fragment;
    if (IN_FRAGMENT_LAYOUT) {
        // A swizzle of the load itself would make four loads of it.
        uvec4 words = advanced(uvec2(weights), first / 8 + gl_SubgroupInvocationID).items[offset / 8];
        words = words.A_ORDER;
        UNROLLED(e, 2 * FOUR) fragment[e] = UNPACK_PAIR(words[e / 2])[e % 2];
    } else coopMatLoad(fragment, InQuads(uvec2(weights)).items, (first + offset) / 8, FRAGMENT_K / 8, BY_ROW);
    return fragment;
}

// A loop that is unrolled if the constant `unrolls` holds. One of its two levels has a single iteration.
#define LOOP(i, end, step, unrolls) for (uint outer = 0; outer < (unrolls ? 1 : end); outer += step) \
    [[unroll]] for (uint inner = 0, i = outer; inner < (unrolls ? end : 1); inner += step, i += step)
#define ALONG_K(k, len) LOOP(k, len, FRAGMENT_K, UNROLLS)
#define HIDDEN_LAYERS(layer) LOOP(layer, HIDDEN, 1, UNROLLS && HIDDEN <= 3)

// `sums` = `fragments_m` fragments of packed weights from `first` · `k_len` neurons of `tile` from
// `neuron`. It ends with a barrier, so those may be overwritten afterwards.
#define MULTIPLY(fragments_m, first, k_len, neuron) { \
    UNROLLED(i, (fragments_m) * FRAGMENTS_N) sums[i] = Accumulator(0.0); \
    ALONG_K(k, k_len) { \
        FragmentB b[FRAGMENTS_N]; \
        UNROLLED(j, FRAGMENTS_N) coopMatLoad(b[j], tile, tile_index((neuron) + k, j), TILE_PITCH, BY_ROW); \
        UNROLLED(i, fragments_m) { \
            FragmentA a = load_weights(first, (i * (k_len) + k) * FRAGMENT_M); \
            UNROLLED(j, FRAGMENTS_N) sums[i * FRAGMENTS_N + j] = coopMatMulAdd(a, b[j], sums[i * FRAGMENTS_N + j]); \
        } \
    } \
    subgroupBarrier(); }

void finish_hidden(uint layer) {
    UNROLLED(i, FRAGMENTS_M * FRAGMENTS_N) {
        Accumulator values = sums[i];
        UNROLLED(e, values.length()) values[e] = activate(ACTIVATION, values[e]).x;
        coopMatStore(AccumulatorF16(values), tile,
            tile_index(first_value(layer + 1) + i / FRAGMENTS_N * FRAGMENT_M, i % FRAGMENTS_N), TILE_PITCH, BY_ROW);
    }
    subgroupBarrier();
    if (BACKWARD && !ON_CHIP) spill(0, layer * WIDTH, WIDTH, false);
}

// One row of a chunk of outputs: stores them, or for the backward pass replaces their
// pre-activations by their deltas.
void finish_row(uint chunk, uint local_row) {
    uint row = tile_row + local_row, first = (min(row, rows - 1) * OUTPUTS + chunk) / 8;
    if (MODE == BACKWARD_FROM_LOSS) {
        float row_luminance = luminance(row);
        UNROLLED(c, 4 * FOUR) {
            float delta = 0.0;
            if (c < TARGET_COLUMNS && row < rows) {
                vec3 f = activate(OUTPUT_ACTIVATION, results[c * RESULT_PITCH + local_row]);
                vec2 loss = loss_of(f.x, row_luminance, row, c);
                total_loss += loss.x;
                delta = loss.y * f.y;
            }
            results[c * RESULT_PITCH + local_row] = delta;
        }
    } else UNROLLED(vector, FOUR / 2) {
        uvec4 words = BACKWARD ? InQuads(uvec2(targets)).items[first + vector] : uvec4(0);
        UNROLLED(w, FOUR) {
            vec2 pair = unpackHalf2x16(words[w]);
            UNROLLED(e, FOUR / 2) {
                uint at = (8 * vector + 2 * w + e) * RESULT_PITCH + local_row;
                vec3 f = activate(OUTPUT_ACTIVATION, results[at]);
                if (BACKWARD) results[at] = row < rows ? pair[e] * f.y : 0.0;
                pair[e] = f.x;
            }
            words[w] = narrow_pair(TYPE_F16, floatBitsToUint(pair));
        }
        if (!BACKWARD && row < rows) Quads(uvec2(target)).items[first + vector] = words;
    }
}

uint result_index(uint i) {
    return i / FRAGMENTS_N * FRAGMENT_M * RESULT_PITCH + subgroup_row + i % FRAGMENTS_N * FRAGMENT_N;
}

void forward() {
    MULTIPLY(FRAGMENTS_M, 0, INPUT_COUNT, 0)
    HIDDEN_LAYERS(layer) {
        finish_hidden(layer);
        if (layer + 1 < HIDDEN) MULTIPLY(FRAGMENTS_M, first_weight(layer + 1), WIDTH, first_value(layer + 1))
    }
    for (uint chunk = 0; chunk < OUTPUTS; chunk += CHUNK) {
        MULTIPLY(CHUNK_FRAGMENTS_M, first_weight(HIDDEN) + chunk * WIDTH, WIDTH, first_value(HIDDEN))
        UNROLLED(i, CHUNK_FRAGMENTS_M * FRAGMENTS_N) coopMatStore(sums[i], results, result_index(i), RESULT_PITCH, BY_ROW);
        subgroupBarrier();
        for (uint row = gl_SubgroupInvocationID; row < SUBGROUP_ROWS; row += LANES) finish_row(chunk, subgroup_row + row);
        subgroupBarrier();
        if (BACKWARD) UNROLLED(i, CHUNK_FRAGMENTS_M * FRAGMENTS_N) {
            Accumulator deltas;
            coopMatLoad(deltas, results, result_index(i), RESULT_PITCH, BY_ROW);
            coopMatStore(AccumulatorF16(deltas), tile,
                tile_index(first_delta(HIDDEN) + chunk + i / FRAGMENTS_N * FRAGMENT_M, i % FRAGMENTS_N), TILE_PITCH, BY_ROW);
        }
    }
}

void finish_deltas(uint layer, uint count) {
    subgroupBarrier();
    if (WEIGHT_GRADIENT && !ON_CHIP) spill(VALUE_NEURONS, (HIDDEN + layer) * WIDTH, count, false);
}

void backward() {
    finish_deltas(HIDDEN, OUTPUTS);
    MULTIPLY(FRAGMENTS_M, ALL_WEIGHTS + first_weight(HIDDEN), OUTPUTS, first_delta(HIDDEN))
    HIDDEN_LAYERS(done) {
        uint layer = HIDDEN - 1 - done;
        UNROLLED(i, FRAGMENTS_M * FRAGMENTS_N) {
            AccumulatorF16 stored;
            coopMatLoad(stored, tile,
                tile_index(first_value(layer + 1) + i / FRAGMENTS_N * FRAGMENT_M, i % FRAGMENTS_N), TILE_PITCH, BY_ROW);
            Accumulator values = Accumulator(stored), deltas = sums[i];
            UNROLLED(e, deltas.length()) deltas[e] = activation_backward(ACTIVATION, values[e], deltas[e]);
            coopMatStore(AccumulatorF16(deltas), tile,
                tile_index(first_delta(layer) + i / FRAGMENTS_N * FRAGMENT_M, i % FRAGMENTS_N), TILE_PITCH, BY_ROW);
        }
        finish_deltas(layer, WIDTH);
        if (layer > 0 && !ON_CHIP) spill(0, (layer - 1) * WIDTH, WIDTH, true);
        if (layer > 0) MULTIPLY(FRAGMENTS_M, ALL_WEIGHTS + first_weight(layer), WIDTH, first_delta(layer))
    }
    if (FEATURE_GRADIENT) for (uint chunk = 0; chunk < INPUT_COUNT; chunk += CHUNK) {
        MULTIPLY(CHUNK_FRAGMENTS_M, ALL_WEIGHTS + chunk * WIDTH, WIDTH, first_delta(0))
        UNROLLED(i, CHUNK_FRAGMENTS_M * FRAGMENTS_N) {
            uint first = (chunk + i / FRAGMENTS_N * FRAGMENT_M) * pitch
                + tile_row + subgroup_row + i % FRAGMENTS_N * FRAGMENT_N;
            coopMatStore(AccumulatorF16(sums[i]), Quads(uvec2(d_features)).items, first / 8, pitch / 8, BY_ROW);
        }
    }
}

// Each layer's weight gradient is cut into fragments, which are divided among the subgroups. These
// count the fragments of one subgroup.
const uint FRAGMENT_SIZE = FRAGMENT_M * FRAGMENT_N, STEP_WEIGHTS = SUBGROUP_COUNT * FRAGMENT_SIZE;
const uint FIRST_FRAGMENTS = (FIRST_WEIGHTS + STEP_WEIGHTS - 1) / STEP_WEIGHTS;
const uint HIDDEN_FRAGMENTS = (WIDTH * WIDTH + STEP_WEIGHTS - 1) / STEP_WEIGHTS;
const uint GRADIENT_FRAGMENTS = ON_CHIP && WEIGHT_GRADIENT
    ? FIRST_FRAGMENTS + (HIDDEN - 1) * HIDDEN_FRAGMENTS + (OUTPUTS * WIDTH + STEP_WEIGHTS - 1) / STEP_WEIGHTS
    : 0;
Accumulator d_weights[GRADIENT_FRAGMENTS > 0 ? GRADIENT_FRAGMENTS : 1];

// For the subgroup's `i`-th gradient fragment: (its layer, its first row, its first column, the
// layer's columns). Fragments past a layer's end repeat its last one.
uvec4 gradient_fragment(uint i) {
    uint layer = i < FIRST_FRAGMENTS ? 0 : min((i - FIRST_FRAGMENTS) / HIDDEN_FRAGMENTS + 1, HIDDEN);
    uint columns = layer == 0 ? INPUT_COUNT : WIDTH, count = columns * (layer == HIDDEN ? OUTPUTS : WIDTH) / FRAGMENT_SIZE;
    uint per_subgroup = (count + SUBGROUP_COUNT - 1) / SUBGROUP_COUNT, per_row = columns / FRAGMENT_N;
    uint index = layer == 0 ? i : i - FIRST_FRAGMENTS - (layer - 1) * HIDDEN_FRAGMENTS;
    // With whole rows of fragments, the loads differ by constants.
    if (count % (SUBGROUP_COUNT * per_row) == 0) {
        return uvec4(layer, (gl_SubgroupID * (per_subgroup / per_row) + index / per_row) * FRAGMENT_M,
            index % per_row * FRAGMENT_N, columns);
    }
    uint at = min(gl_SubgroupID * per_subgroup + index, count - 1);
    return uvec4(layer, at / per_row * FRAGMENT_M, at % per_row * FRAGMENT_N, columns);
}

void add_weight_gradient() {
    barrier();
    ALONG_K(k, TILE_ROWS) UNROLLED(i, GRADIENT_FRAGMENTS) {
        uvec4 fragment = gradient_fragment(i);
        FragmentA deltas;
        FragmentB values;
        coopMatLoad(deltas, tile, (first_delta(fragment.x) + fragment.y) * TILE_PITCH + k / 8, TILE_PITCH, BY_ROW);
        coopMatLoad(values, tile, (first_value(fragment.x) + fragment.z) * TILE_PITCH + k / 8, TILE_PITCH, BY_COLUMN);
        d_weights[i] = coopMatMulAdd(deltas, values, d_weights[i]);
    }
    barrier();
}

void main() {
    subgroup_row = gl_SubgroupID * SUBGROUP_ROWS;
    UNROLLED(i, GRADIENT_FRAGMENTS) d_weights[i] = Accumulator(0.0);
    tile_row = gl_WorkGroupID.x * tiles_per_workgroup * TILE_ROWS;
    for (uint end = min(tile_row + tiles_per_workgroup * TILE_ROWS, rows); tile_row < end; tile_row += TILE_ROWS) {
        load_features();
        forward();
        if (BACKWARD) backward();
        if (GRADIENT_FRAGMENTS > 0) add_weight_gradient();
        // There is one tile then. Saying so keeps compilers from hoisting addresses into scarce registers.
        if (BACKWARD && !ON_CHIP) break;
    }
    if (MODE == BACKWARD_FROM_LOSS) {
        float sum = subgroupAdd(total_loss);
        if (subgroupElect()) store_float(target, TYPE_F32, gl_WorkGroupID.x * SUBGROUP_COUNT + gl_SubgroupID, sum);
    }
    UNROLLED(i, GRADIENT_FRAGMENTS) {
        uvec4 fragment = gradient_fragment(i);
        uint first = gl_WorkGroupID.x * ALL_WEIGHTS + first_weight(fragment.x) + fragment.y * fragment.w + fragment.z;
        coopMatStore(d_weights[i], Quads(uvec2(scratch)).items, first / 4, fragment.w / 4, BY_ROW);
    }
}
