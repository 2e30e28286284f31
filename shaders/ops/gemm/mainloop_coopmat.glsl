// The GEMM main loop on cooperative matrices, with f32 accumulators. A workgroup computes a TILE_M × TILE_N
// tile of C, and a subgroup REG_TILE_M × REG_TILE_N fragments of that tile.
//
// While one step of TILE_K is multiplied from shared memory, the next is prefetched into registers. The
// same iteration then stores it to shared memory. If it were kept for the next iteration, the compiler
// would copy it between registers, and so wait for the loads at once.
//
// The including shader first declares an operand loader, by including matmul.glsl or implicit_gemm.glsl.
// One that converts B on its way defines STASH_B_STEP and `fetch_b_step`, in place of `fetch_b`.
#include "include/fragments.glsl"
#include "ops/gemm/gemm.glsl"
#include "ops/gemm/fragment_tiles.glsl"
#include "ops/gemm/fragment_output.glsl"
#include "include/rolled_k.glsl"

uvec4 next_a[A_LOADS], next_b[B_LOADS];

void fetch_step(uint k_at, uint guard) {
    UNROLLED(i, A_LOADS) next_a[i] = fetch_a(i, k_at, guard);
#ifdef STASH_B_STEP
    fetch_b_step(k_at);
#else
    UNROLLED(i, B_LOADS) next_b[i] = fetch_b(i, k_at, guard);
#endif
}

void stash_step() {
    UNROLLED(i, A_LOADS) tiles[a_run(place_in_tile(A_ALONG_K, TILE_M, i))] = next_a[i];
#ifdef STASH_B_STEP
    STASH_B_STEP
#else
    UNROLLED(i, B_LOADS) tiles[b_run(place_in_tile(B_ALONG_K, TILE_N, i))] = next_b[i];
#endif
}

void multiply_fragments(uint k_fragment) {
    FragmentB from_b[REG_TILE_N];
    UNROLLED(j, REG_TILE_N) LOAD_B(from_b[j], uvec2(subgroup_origin().y + j * FRAGMENT_N, k_fragment * FRAGMENT_K))
    UNROLLED(i, REG_TILE_M) {
        FragmentA from_a;
        LOAD_A(from_a, uvec2(subgroup_origin().x + i * FRAGMENT_M, k_fragment * FRAGMENT_K))
        UNROLLED(j, REG_TILE_N) {
            sums[i * REG_TILE_N + j] = coopMatMulAdd(from_a, from_b[j], sums[i * REG_TILE_N + j]);
        }
    }
}

void multiply_step() {
    barrier();
    if (ROLLED_K) ROLLED(k_fragment, TILE_K / FRAGMENT_K) multiply_fragments(k_fragment);
    else UNROLLED(k_fragment, TILE_K / FRAGMENT_K) multiply_fragments(k_fragment);
    barrier();
}

void main() {
    start_tile();
    UNROLLED(i, REG_TILE_M * REG_TILE_N) sums[i] = Accumulator(0.0);
    fetch_step(last_step(), ZERO_FILLED);
    stash_step();
    for (uint k_at = k_start; k_at < last_step(); k_at += TILE_K) {
        fetch_step(k_at, UNGUARDED);
        multiply_step();
        stash_step();
    }
    multiply_step();
    store_sums();
}
