#version 460
// Inference of a grid encoding and a fused MLP in one kernel, so that the features never reach global
// memory. One workgroup does TILE_ROWS rows of the batch, as layers.glsl describes.
//
// In the encoding, two adjacent lanes share two adjacent rows of one level. Each loads the corners on
// one side of the first axis, as in grid_encode.comp.
#define SUBGROUPS
#include "include/fragments.glsl"
#include "field/codes.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint LEVEL_COUNT = 16;
layout(constant_id = 2) const uint WIDTH = 16;
layout(constant_id = 3) const uint HIDDEN = 1;
layout(constant_id = 4) const uint OUTPUTS = 16;
layout(constant_id = 5) const uint ACTIVATION = MLP_NONE;
layout(constant_id = 6) const uint OUTPUT_ACTIVATION = MLP_NONE;
layout(constant_id = 7) const uint FRAGMENTS_N = 1;
layout(constant_id = 8) const uint SUBGROUP_COUNT = 1;

layout(push_constant) uniform Arguments {
    In points;
    In direction;
    In levels;
    In jumps;
    In table;
    // From network_pack.comp.
    In weights;
    Out target;
    uint rows, inputs, first_axis;
};

#include "field/grid.glsl"

const uint INPUTS = (LEVEL_COUNT * FEATURES + 15) / 16 * 16, TILE_NEURONS = INPUTS > WIDTH ? INPUTS : WIDTH;
#include "field/layers.glsl"

// Rows past the end repeat the last one, and features past the last level's are 0.
void encode(uint index, uint local_row, uint side) {
    Level level = load_level(levels, min(index, LEVEL_COUNT - 1));
    vec2 partial[FEATURES];
    UNROLLED(r, FOUR / 2) {
        load_row(min(tile_row + local_row + r, rows - 1));
        locate(level);
        find_entries(level, side, 2);
        UNROLLED(f, FEATURES) partial[f][r] = 0.0;
        UNROLLED(k, CORNERS / 2) {
            float weight = weight_of(side + 2 * k, AXES).x;
            float features[8] = load_entry(table, FEATURE_TYPE, level.first_entry + entries[k]);
            UNROLLED(f, FEATURES) partial[f][r] += weight * features[f];
        }
    }
    // The lanes store alternate features. Each sends the other its partial sums of the other's.
    UNROLLED(i, (FEATURES + 1) / 2) {
        vec2 first = partial[2 * i], second = partial[min(2 * i + 1, FEATURES - 1)];
        vec2 pair = (side == 0 ? first : second) + subgroupShuffleXor(side == 0 ? second : first, 1);
        uint f = 2 * i + side, word = index < LEVEL_COUNT ? narrow_pair(TYPE_F16, floatBitsToUint(pair)) : 0;
        if (f < FEATURES) tile[(index * FEATURES + f) * TILE_PITCH + local_row / 8][local_row / 2 % 4] = word;
    }
}

void main() {
    tile_row = gl_WorkGroupID.x * TILE_ROWS;
    subgroup_row = gl_SubgroupID * SUBGROUP_ROWS;
    [[dont_unroll]] for (uint first = 0; first < INPUTS / FEATURES * SUBGROUP_ROWS; first += LANES) {
        uint i = first + gl_SubgroupInvocationID;
        if (i < INPUTS / FEATURES * SUBGROUP_ROWS) encode(i / SUBGROUP_ROWS, subgroup_row + (i % SUBGROUP_ROWS & ~1u), i % 2);
    }
    subgroupBarrier();

    MULTIPLY(FRAGMENTS_M, 0, INPUTS, 0)
    for (uint layer = 1;; layer++) {
        store_activations(0);
        if (layer == HIDDEN) break;
        MULTIPLY(FRAGMENTS_M, first_weight(layer), WIDTH, 0)
    }
    for (uint chunk = 0; chunk < OUTPUTS; chunk += CHUNK) {
        multiply_last(chunk, 0);
        for (uint row = gl_SubgroupInvocationID; row < SUBGROUP_ROWS; row += LANES) store_outputs(chunk, subgroup_row + row);
        subgroupBarrier();
    }
}
