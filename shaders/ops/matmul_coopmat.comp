#version 460
// Matmul of f16 on cooperative matrices, with f32 sums. A workgroup computes a TILE_M × TILE_N tile
// of C, and a subgroup holds OWN_M × OWN_N of the device's fragments of it.
//
// While one step of TILE_K is multiplied from shared memory, the next is on its way into registers.
// A subgroup loads its next fragments before it multiplies the present ones, so the matrix units have
// work across each barrier. A step is fetched and stashed in the same round of the loop: carried over
// to the next round, the compiler copies it between registers and so waits for it at once.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/matmul.glsl"

layout(constant_id = 9) const uint FRAGMENT_M = 16;
layout(constant_id = 10) const uint FRAGMENT_N = 16;
layout(constant_id = 11) const uint FRAGMENT_K = 16;
layout(constant_id = 12) const uint OWN_M = 2;
layout(constant_id = 13) const uint OWN_N = 2;

#define FragmentA coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define FragmentB coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define FragmentC(T) coopmat<T, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
const int BY_ROW = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMN = gl_CooperativeMatrixLayoutColumnMajor;

layout(buffer_reference, buffer_reference_align = 16) buffer Halves { float16_t items[]; };

const uint THREADS = gl_WorkGroupSize.x, SLICES = TILE_K / FRAGMENT_K;
// Tiles keep their operand's layout, in vectors of eight. An odd line length avoids bank conflicts.
const uint A_LINE = (A_ALONG_K ? TILE_K : TILE_M) / 8 + 1, B_LINE = (B_ALONG_K ? TILE_K : TILE_N) / 8 + 1;
const uint B_START = (A_ALONG_K ? TILE_M : TILE_K) * A_LINE;
const uint TILES_END = B_START + (B_ALONG_K ? TILE_N : TILE_K) * B_LINE;
const uint A_LOADS = TILE_M * TILE_K / 8 / THREADS, B_LOADS = TILE_N * TILE_K / 8 / THREADS;

shared uvec4 tiles[TILES_END];

uvec4 next_a[A_LOADS], next_b[B_LOADS];
// Two sets of fragments: even slices of a step use the first, and odd ones the second.
FragmentA from_a[2 * OWN_M];
FragmentB from_b[2 * OWN_N];
FragmentC(float) sums[OWN_M * OWN_N];

// The first step takes the depth's remainder, so that all the others are whole and need no guard.
uvec4 fetch_first(Operand x, uint i, uint k_start, uint k_end) {
    uvec2 place = place_in_tile(x, gl_LocalInvocationID.x + i * THREADS, 8) + uvec2(0, k_start);
    uvec4 bits = uvec4(0);
    if (!x.aligned) {
        UNROLLED(j, 8) bits[j / 2] |= load_guarded(x, TYPE_U16, place, j, k_end) << (j % 2 * 16);
    } else if (place.y < k_end) {
        bits = Quads(x.address).items[index_of(x, place.x, place.y, 8) / 8];
    }
    return bits;
}

// Each index is a part that is fixed for the invocation plus a part that all invocations share.
uvec4 fetch(Operand x, uint i, uint depth) {
    uvec2 place = place_in_tile(x, gl_LocalInvocationID.x + i * THREADS, 8);
    uint ahead = x.along_k ? depth : depth * x.pitch;
    if (x.aligned) return Quads(x.address).items[index_of(x, place.x, place.y, 8) / 8 + ahead / 8];
    uvec4 bits = uvec4(0);
    UNROLLED(j, 8) {
        uint index = x.along_k ? index_of(x, place.x, place.y, 1) + j : index_of(x, place.x + j, place.y, 1);
        bits[j / 2] |= load(x.address, TYPE_U16, index + ahead) << (j % 2 * 16);
    }
    return bits;
}

// The vector of a tile in shared memory that starts at this row and depth.
uint vector_at(bool along_k, uint line, uvec2 place) {
    return along_k ? place.x * line + place.y / 8 : place.y * line + place.x / 8;
}

void stash_step(Job job) {
    UNROLLED(i, A_LOADS) {
        uvec2 place = place_in_tile(job.a, gl_LocalInvocationID.x + i * THREADS, 8);
        tiles[vector_at(A_ALONG_K, A_LINE, place)] = next_a[i];
    }
    UNROLLED(i, B_LOADS) {
        uvec2 place = place_in_tile(job.b, gl_LocalInvocationID.x + i * THREADS, 8);
        tiles[B_START + vector_at(B_ALONG_K, B_LINE, place)] = next_b[i];
    }
}

// `corner` is the subgroup's first row and column within the tile.
void load_fragments(uvec2 corner, uint slice) {
    UNROLLED(i, OWN_M) {
        uint at = vector_at(A_ALONG_K, A_LINE, uvec2(corner.x + i * FRAGMENT_M, slice * FRAGMENT_K));
        if (A_ALONG_K) coopMatLoad(from_a[slice % 2 * OWN_M + i], tiles, at, A_LINE, BY_ROW);
        else coopMatLoad(from_a[slice % 2 * OWN_M + i], tiles, at, A_LINE, BY_COLUMN);
    }
    UNROLLED(j, OWN_N) {
        uint at = B_START + vector_at(B_ALONG_K, B_LINE, uvec2(corner.y + j * FRAGMENT_N, slice * FRAGMENT_K));
        if (B_ALONG_K) coopMatLoad(from_b[slice % 2 * OWN_N + j], tiles, at, B_LINE, BY_COLUMN);
        else coopMatLoad(from_b[slice % 2 * OWN_N + j], tiles, at, B_LINE, BY_ROW);
    }
}

// Multiplies the upper (0) or the lower (1) half of a slice's fragments.
void multiply(uint slice, uint which_half) {
    UNROLLED(h, OWN_M / 2) UNROLLED(j, OWN_N) {
        uint i = which_half * (OWN_M / 2) + h, set = slice % 2;
        sums[i * OWN_N + j] = coopMatMulAdd(from_a[set * OWN_M + i], from_b[set * OWN_N + j], sums[i * OWN_N + j]);
    }
}

// A tile that crosses an edge, or whose rows are not aligned, leaves through shared memory.
void store_by_element(FragmentC(float) sum, uint c_start, uvec2 corner) {
    const uint LINE = FRAGMENT_N / 4;
    uint start = gl_SubgroupID * FRAGMENT_M * LINE;
    subgroupBarrier();
    coopMatStore(sum, tiles, start, LINE, BY_ROW);
    subgroupBarrier();
    for (uint e = gl_SubgroupInvocationID; e < FRAGMENT_M * FRAGMENT_N; e += gl_SubgroupSize) {
        uint row = corner.x + e / FRAGMENT_N, column = corner.y + e % FRAGMENT_N;
        uint bits = tiles[start + e / 4][e % 4], at = c_start + row * n + column;
        if (row >= m || column >= n) continue;
        if (OUTPUT_TYPE == TYPE_F32) c.words[at] = bits;
        else Shorts(c).items[at] = uint16_t(half_bits(bits));
    }
}

void main() {
    Job job = find_job();
    const uint ACROSS = TILE_N / (OWN_N * FRAGMENT_N);
    uvec2 corner = uvec2(gl_SubgroupID / ACROSS * OWN_M * FRAGMENT_M, gl_SubgroupID % ACROSS * OWN_N * FRAGMENT_N);
    UNROLLED(i, OWN_M * OWN_N) sums[i] = FragmentC(float)(0.0);

    // Each round multiplies the last slice of the step before, which at first is zero.
    UNROLLED(i, OWN_M) from_a[OWN_M + i] = FragmentA(0.0);
    UNROLLED(j, OWN_N) from_b[OWN_N + j] = FragmentB(0.0);

    uint first_end = job.k_start + (job.k_end - job.k_start - 1) % TILE_K + 1;
    UNROLLED(i, A_LOADS) next_a[i] = fetch_first(job.a, i, job.k_start, first_end);
    UNROLLED(i, B_LOADS) next_b[i] = fetch_first(job.b, i, job.k_start, first_end);
    stash_step(job);
    barrier();
    for (uint depth = first_end; depth < job.k_end; depth += TILE_K) {
        UNROLLED(i, A_LOADS) next_a[i] = fetch(job.a, i, depth);
        UNROLLED(i, B_LOADS) next_b[i] = fetch(job.b, i, depth);
        UNROLLED(slice, SLICES) {
            load_fragments(corner, slice);
            multiply(slice + 1, 0);
            // The step's last fragments are loaded, so shared memory can take the next step.
            if (slice + 1 == SLICES) {
                barrier();
                stash_step(job);
            }
            multiply(slice + 1, 1);
        }
        barrier();
    }
    UNROLLED(slice, SLICES + 1) {
        if (slice < SLICES) load_fragments(corner, slice);
        multiply(slice + 1, 0);
        multiply(slice + 1, 1);
    }
    barrier();

    // All subgroups take one path: lavapipe drops the work of those that meet more barriers.
    bool whole_tile = job.a.first_row + TILE_M <= m && job.b.first_row + TILE_N <= n;
    corner += uvec2(job.a.first_row, job.b.first_row);
    UNROLLED(i, OWN_M) UNROLLED(j, OWN_N) {
        uvec2 at = corner + uvec2(i * FRAGMENT_M, j * FRAGMENT_N);
        if (OUTPUT_TYPE == TYPE_F16 && n % 8 == 0 && whole_tile) {
            FragmentC(float16_t) halves = FragmentC(float16_t)(sums[i * OWN_N + j]);
            coopMatStore(halves, Halves(c).items, job.c_start + at.x * n + at.y, n, BY_ROW);
        } else {
            store_by_element(sums[i * OWN_N + j], job.c_start, at);
        }
    }
}
