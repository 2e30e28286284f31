#version 460
// GEMM and implicit GEMM of 8-bit integers with exact i32 sums, four products to an instruction where the
// device has dot products. A workgroup of 16 × 8 invocations computes TILE × TILE of one group's result.
//
// It sums a·b, and each line of A and of B, from which the zero points' terms follow at the end.
// Two other forms have a TILE of 0:
// - With a TEAM, which is for results too small to fill the device: so many invocations split K for TEAM_ROWS × 4
//   results, and read straight from memory.
// - Without, which is for depthwise convolutions: an invocation computes one result by itself.
//
// variant dot: NARROW DOT
#ifdef DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
// 0, 32 or 64.
layout(constant_id = 1) const uint TILE = 32;
// The bytes of one load from each operand: 16, 4 or 1.
layout(constant_id = 2) const uint WIDTH_0 = 16;
layout(constant_id = 3) const uint WIDTH_1 = 16;
// A convolution's.
layout(constant_id = 4) const uint GROUPS = 1;
// 0, or a power of two from 4.
layout(constant_id = 5) const uint TEAM = 0;
layout(constant_id = 6) const uint TEAM_ROWS = 4;

#include "ops/integer/operands.glsl"

// A run is 16 bytes of a line. In each step of K, an invocation loads two runs of each operand.
const uint SIDE = TILE == 0 ? 32 : TILE, RUNS = 256 / SIDE, ROWS = SIDE / 16, COLUMNS = SIDE / 8;
// The lines of A and then of B, each with a run of padding against bank conflicts.
shared uvec4 tiles[TILE == 0 ? 1 : 2 * SIDE * (RUNS + 1)];
shared int line_sums[2 * SIDE];

int dot16(uvec4 a, uvec4 b) {
    int sum = 0;
    UNROLLED(word, FOUR) {
#ifdef DOT
        sum += dotPacked4x8EXT(int(a[word]), int(b[word]));
#else
        const ivec4 TO_TOP = ivec4(24, 16, 8, 0);
        ivec4 products = (ivec4(a[word]) << TO_TOP >> 24) * (ivec4(b[word]) << TO_TOP >> 24);
        sum += products.x + products.y + products.z + products.w;
#endif
    }
    return sum;
}

// The run from `k_at` of a line of A or of B, with zeros past K. Padding holds the zero point.
uvec4 fetch(bool is_b, Row line, uint padding, uint k_at) {
    uint width = is_b ? WIDTH_1 : WIDTH_0, k = TAPS * channels;
    uvec2 source = is_b ? uvec2(b) : uvec2(a);
    uvec4 run = uvec4(0);
    UNROLLED(piece, 16 / width) {
        uint at = k_at + piece * width, index = at >= k ? ~0u : is_b ? line.start + at : a_index(line, at);
        uint inside = index == ~0u ? 0 : index;
        uvec4 loaded = width == 16 ? InQuads(source).items[inside / 16]
            : uvec4(width == 4 ? In(source).words[inside / 4] : load(source, TYPE_U8, inside));
        loaded = index == ~0u ? uvec4(at >= k ? 0 : padding) : loaded ^ sign_flip(is_b ? B_TYPE : A_TYPE);
        if (width == 16) run = loaded;
        else run[piece * width / 4] |= width == 4 ? loaded.x : (loaded.x & 0xff) << piece % 4 * 8;
    }
    return run;
}

void compute_alone() {
    uint id = gl_GlobalInvocationID.x, channel = id % (GROUPS * n), row = id / (GROUPS * n), group = channel / n;
    if (row >= m) return;
    Row line = row_of(group, row);
    int zero_of_a = a_zero(group, row), zero_of_b = b_zero(group, channel % n), sum = 0;
    for (uint at = 0; at < TAPS * channels; at++) {
        uint index = a_index(line, at);
        int x = zero_point(a, COUNT_EACH, A_TYPE, index == ~0u ? 0 : index) - zero_of_a;
        sum += index == ~0u ? 0 : x * (zero_point(b, COUNT_EACH, B_TYPE, channel * TAPS * channels + at) - zero_of_b);
    }
    uvec2 at = uvec2(row, channel % n);
    store_sum(group, at, sum, load_ending(group, at));
}

void compute_tile() {
    uint id = gl_LocalInvocationID.x, group = gl_WorkGroupID.y, k = TAPS * channels, tiles_n = (n + SIDE - 1) / SIDE;
    uvec2 origin = uvec2(gl_WorkGroupID.x / tiles_n, gl_WorkGroupID.x % tiles_n) * SIDE, own = uvec2(id / 8, id % 8);
    // Its loads are from the lines id / RUNS + i · SIDE / 2 of `tiles`.
    Row lines[4];
    uvec4 next[4];
    int own_sums[4], sums[ROWS * COLUMNS];
    uint padding = (uint(a_zero(group, 0)) & 0xff) * EACH_BYTE;
    UNROLLED(i, FOUR) {
        uint line = id / RUNS + i % 2 * SIDE / 2;
        if (i < 2) lines[i] = row_of(group, origin.x + line);
        else lines[i] = Row((group * n + min(origin.y + line, n - 1)) * k, uvec3(0));
        own_sums[i] = 0;
    }
    UNROLLED(i, ROWS * COLUMNS) sums[i] = 0;
    if (id < 2 * SIDE) line_sums[id] = 0;

    // Each round loads a step, while it multiplies the one before.
    for (uint k_at = 0; k_at < k + 16 * RUNS; k_at += 16 * RUNS) {
        UNROLLED(i, FOUR) next[i] = fetch(i >= 2, lines[i], padding, k_at + id % RUNS * 16);
        if (k_at > 0) for (uint run = 0; run < RUNS; run++) UNROLLED(j, COLUMNS) {
            uvec4 from_b = tiles[(SIDE + own.y + 8 * j) * (RUNS + 1) + run];
            UNROLLED(i, ROWS) sums[i * COLUMNS + j] += dot16(tiles[(own.x + 16 * i) * (RUNS + 1) + run], from_b);
        }
        barrier();
        UNROLLED(i, FOUR) {
            tiles[(id / RUNS + i * SIDE / 2) * (RUNS + 1) + id % RUNS] = next[i];
            own_sums[i] += dot16(next[i], uvec4(EACH_BYTE));
        }
        barrier();
    }
    UNROLLED(i, FOUR) atomicAdd(line_sums[id / RUNS + i * SIDE / 2], own_sums[i]);
    barrier();

    UNROLLED(i, ROWS) {
        Ending endings[COLUMNS];
        UNROLLED(j, COLUMNS) {
            uvec2 in_tile = own + uvec2(16 * i, 8 * j), at = origin + in_tile;
            int zero_of_a = a_zero(group, at.x), zero_of_b = b_zero(group, at.y);
            sums[i * COLUMNS + j] -= zero_of_b * (line_sums[in_tile.x] - int(k) * zero_of_a)
                + zero_of_a * line_sums[SIDE + in_tile.y];
            endings[j] = load_ending(group, at);
        }
        UNROLLED(j, COLUMNS) store_sum(group, origin + own + uvec2(16 * i, 8 * j), sums[i * COLUMNS + j], endings[j]);
    }
}

const uint MEMBERS = TEAM == 0 ? 1 : TEAM, TEAM_SUMS = 4 * TEAM_ROWS, TEAM_LINES = TEAM_ROWS + 4;
// The sums that a member adds up and stores.
const uint OWN_SUMS = (TEAM_SUMS + MEMBERS - 1) / MEMBERS;
// By sum and invocation, with padding against bank conflicts.
shared int team_sums[TEAM == 0 ? 1 : TEAM_SUMS * (gl_WorkGroupSize.x + 1)];

void compute_in_team() {
    uint id = gl_LocalInvocationID.x, group = gl_WorkGroupID.y, k = TAPS * channels, member = id % MEMBERS;
    uint team = gl_GlobalInvocationID.x / MEMBERS, teams_n = (n + 3) / 4, padding = (uint(a_zero(group, 0)) & 0xff) * EACH_BYTE;
    uvec2 origin = uvec2(team / teams_n * TEAM_ROWS, team % teams_n * 4);
    // Those of A, and then those of B.
    Row lines[TEAM_LINES];
    int zeros[TEAM_LINES], own_sums[TEAM_LINES], sums[TEAM_SUMS];
    UNROLLED(i, TEAM_LINES) {
        uint column = min(origin.y + i - TEAM_ROWS, n - 1);
        lines[i] = i < TEAM_ROWS ? row_of(group, origin.x + i) : Row((group * n + column) * k, uvec3(0));
        zeros[i] = i < TEAM_ROWS ? a_zero(group, origin.x + i) : b_zero(group, column);
        own_sums[i] = 0;
    }
    UNROLLED(i, TEAM_SUMS) sums[i] = 0;
    Ending endings[OWN_SUMS];
    UNROLLED(j, OWN_SUMS) endings[j] = load_ending(group, origin + uvec2((member + j * MEMBERS) / 4, member % 4));
    for (uint k_at = 16 * member; k_at < k; k_at += 16 * MEMBERS) {
        uvec4 runs[TEAM_LINES];
        UNROLLED(i, TEAM_LINES) runs[i] = fetch(i >= TEAM_ROWS, lines[i], padding, k_at);
        UNROLLED(i, TEAM_LINES) own_sums[i] += dot16(runs[i], uvec4(EACH_BYTE));
        UNROLLED(i, TEAM_SUMS) sums[i] += dot16(runs[i / 4], runs[TEAM_ROWS + i % 4]);
    }
    UNROLLED(i, TEAM_SUMS) {
        uint row = i / 4, column = TEAM_ROWS + i % 4;
        int centred = own_sums[row] - (member == 0 ? int(k) * zeros[row] : 0);
        team_sums[i * (gl_WorkGroupSize.x + 1) + id] = sums[i] - zeros[column] * centred - zeros[row] * own_sums[column];
    }
    barrier();
    if (member < TEAM_SUMS) UNROLLED(j, OWN_SUMS) {
        uint i = member + j * MEMBERS;
        int sum = 0;
        UNROLLED(other, MEMBERS) sum += team_sums[i * (gl_WorkGroupSize.x + 1) + id - member + other];
        store_sum(group, origin + uvec2(i / 4, i % 4), sum, endings[j]);
    }
}

void main() {
    if (TEAM > 0) compute_in_team();
    else if (TILE == 0) compute_alone();
    else compute_tile();
}
