// The fine levels of a grid encoding, inside network_fused.comp. Their tables are too large for a compute
// unit's cache, so they gain nothing from grid_encode.comp's order, and here their features skip global memory.
//
// Two adjacent lanes share two adjacent rows of one level. Each loads the corners on one side of the first
// axis, as in grid_encode.comp. The host sees to it that SUBGROUP_ROWS divides LANES.
#include "field/grid.glsl"

// Rows past the end repeat the last one, and features past the last level's are 0.
void encode_pair(uint index, uint local_row, uint side) {
    Level level = load_level(levels, min(index, END_LEVEL - 1));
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
        uint f = 2 * i + side, word = index < END_LEVEL ? narrow_pair(TYPE_F16, floatBitsToUint(pair)) : 0;
        if (f < FEATURES) tile[(index * FEATURES + f) * TILE_PITCH + local_row / 8][local_row / 2 % 4] = word;
    }
}

// Fills the subgroup's rows of `tile`, from the neuron STORED_INPUTS on.
void encode_levels() {
    uint lane = gl_SubgroupInvocationID, local_row = subgroup_row + (lane % SUBGROUP_ROWS & ~1u);
    [[dont_unroll]] for (uint first = STORED_INPUTS / FEATURES; first < INPUT_COUNT / FEATURES; first += LANES / SUBGROUP_ROWS) {
        uint index = first + lane / SUBGROUP_ROWS;
        if (index < INPUT_COUNT / FEATURES) encode_pair(index, local_row, lane % 2);
    }
}
