#version 460
// Matmul in f32 arithmetic, on any device. A workgroup computes a TILE_M × TILE_N tile of C, and an
// invocation holds OWN_M × OWN_N of its sums in registers, as blocks of 4 × 4 spread over the tile.
// Operands pass through two stages of shared memory, depth by depth, so that while one stage is
// multiplied the next is on its way from memory, at one barrier a step.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/matmul.glsl"

layout(constant_id = 9) const uint INPUT_TYPE = TYPE_F32;
layout(constant_id = 10) const uint OWN_M = 8;
layout(constant_id = 11) const uint OWN_N = 8;

const uint THREADS = gl_WorkGroupSize.x, DOWN = TILE_M / OWN_M, ACROSS = TILE_N / OWN_N;
// In vectors. The spare one spreads a transposing store over the banks.
const uint A_LINE = TILE_M / 4 + 1, B_LINE = TILE_N / 4 + 1;
const uint B_START = TILE_K * A_LINE, STAGE = B_START + TILE_K * B_LINE;
const uint A_LOADS = TILE_M * TILE_K / 4 / THREADS, B_LOADS = TILE_N * TILE_K / 4 / THREADS;

shared vec4 stages[2 * STAGE];

vec4 next_a[A_LOADS], next_b[B_LOADS];

vec4 fetch(Operand x, uint i, uint depth, uint k_end) {
    uvec2 place = place_in_tile(x, gl_LocalInvocationID.x + i * THREADS, 4) + uvec2(0, depth);
    uvec4 bits = uvec4(0);
    if (!x.aligned) {
        UNROLLED(j, 4) bits[j] = load_guarded(x, INPUT_TYPE, place, j, k_end);
    } else if (place.y < k_end) {
        bits = load4(x.address, INPUT_TYPE, index_of(x, place.x, place.y, 4));
    }
    return uintBitsToFloat(bits);
}

void fetch_step(Job job, uint depth) {
    UNROLLED(i, A_LOADS) next_a[i] = fetch(job.a, i, depth, job.k_end);
    UNROLLED(i, B_LOADS) next_b[i] = fetch(job.b, i, depth, job.k_end);
}

void stash(Operand x, uint i, uint start, uint line, vec4 value) {
    uvec2 place = place_in_tile(x, gl_LocalInvocationID.x + i * THREADS, 4);
    uint at = start + place.y * line + place.x / 4;
    if (x.along_k) {
        UNROLLED(j, 4) stages[at + j * line][place.x % 4] = value[j];
    } else {
        stages[at] = value;
    }
}

void stash_step(Job job, uint stage) {
    UNROLLED(i, A_LOADS) stash(job.a, i, stage, A_LINE, next_a[i]);
    UNROLLED(i, B_LOADS) stash(job.b, i, stage + B_START, B_LINE, next_b[i]);
}

void main() {
    Job job = find_job();
    // Each 32 invocations cover 4 × 8 blocks, so that they read few different vectors.
    uint id = gl_LocalInvocationID.x, patch_id = id / 32;
    uint y = patch_id / (ACROSS / 8) * 4 + id / 8 % 4, x = patch_id % (ACROSS / 8) * 8 + id % 8;

    vec4 sums[OWN_M * (OWN_N / 4)];
    UNROLLED(i, OWN_M * (OWN_N / 4)) sums[i] = vec4(0.0);

    uint stage = 0;
    fetch_step(job, job.k_start);
    for (uint depth = job.k_start; depth < job.k_end; depth += TILE_K) {
        stash_step(job, stage);
        barrier();
        fetch_step(job, depth + TILE_K);
        UNROLLED(d, TILE_K) {
            vec4 from_a[OWN_M / 4], from_b[OWN_N / 4];
            UNROLLED(i, OWN_M / 4) from_a[i] = stages[stage + d * A_LINE + i * DOWN + y];
            UNROLLED(j, OWN_N / 4) from_b[j] = stages[stage + B_START + d * B_LINE + j * ACROSS + x];
            UNROLLED(i, OWN_M) UNROLLED(j, OWN_N / 4) {
                uint at = i * (OWN_N / 4) + j;
                sums[at] = fma(vec4(from_a[i / 4][i % 4]), from_b[j], sums[at]);
            }
        }
        stage = STAGE - stage;
    }

    UNROLLED(i, OWN_M) UNROLLED(j, OWN_N / 4) {
        uint row = job.a.first_row + (i / 4 * DOWN + y) * 4 + i % 4;
        uint column = job.b.first_row + (j * ACROSS + x) * 4, at = job.c_start + row * n + column;
        uvec4 bits = floatBitsToUint(sums[i * (OWN_N / 4) + j]);
        if (row < m && column < n) {
            if (n % 4 == 0) store4(uvec2(c), OUTPUT_TYPE, at, bits);
            else for (uint e = 0; e < min(4, n - column); e++) store(uvec2(c), OUTPUT_TYPE, at + e, bits[e]);
        }
    }
}
