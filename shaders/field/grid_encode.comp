#version 460
// A grid's values, or with a direction their tangents. A workgroup does some rows (x) of TOGETHER levels
// (y), so that the device works through the tables one after another while they are in its cache.
//
// The two corners along the first axis mostly share a cache line. With PAIRS, neighbouring invocations
// take one each, so that one access serves both.
//
// variant fast: NARROW SUBGROUPS
// variant narrow: NARROW
#include "field/common.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TABLE_TYPE = TYPE_F32;
layout(constant_id = 2) const uint TOGETHER = 1;
layout(constant_id = 3) const bool PAIRS = false;
const uint TEAM = PAIRS ? 2 : 1;

layout(push_constant) uniform Arguments {
    In points;
    In direction;
    In levels;
    In jumps;
    In table;
    Out target;
    uint rows, inputs, first_axis, pitch;
};

#include "include/team.glsl"
#include "field/grid.glsl"

void main() {
    uint side = local_id() % TEAM, row = team_line(TEAM, 1);
    load_row(min(row, rows - 1));
    float sums[TOGETHER * FEATURES];
    UNROLLED(l, TOGETHER) {
        Level level = load_level(levels, gl_WorkGroupID.y * TOGETHER + l);
        locate(level);
        find_entries(level, side, TEAM);
        UNROLLED(f, FEATURES) sums[l * FEATURES + f] = 0.0;
        UNROLLED(k, CORNERS / TEAM) {
            vec4 weight = weight_of(side + k * TEAM, AXES);
            float features[8] = load_entry(table, TABLE_TYPE, level.first_entry + entries[k]);
            UNROLLED(f, FEATURES) sums[l * FEATURES + f] += (HAS_DIRECTION ? weight.z : weight.x) * features[f];
        }
    }
    // A pair takes the lines in turns, and each gives the other its part of the other's line.
    const uint LINES = TOGETHER * FEATURES;
    UNROLLED(turn, (LINES + TEAM - 1) / TEAM) {
        uint line = turn * TEAM + side;
        float first = sums[turn * TEAM], second = sums[min(turn * TEAM + TEAM, LINES) - 1], sum = side == 0 ? first : second;
#ifdef SUBGROUPS
        if (PAIRS) sum += subgroupShuffleXor(side == 0 ? second : first, 1);
#endif
        if (row < rows && line < LINES) store_float(target, FEATURE_TYPE, (gl_WorkGroupID.y * LINES + line) * pitch + row, sum);
    }
}
