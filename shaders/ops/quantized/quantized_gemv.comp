#version 460
// GEMV: up to eight rows of an input times quantised weights, which are read once. It is all of a decoder's
// linear layer: an RMS norm before, and after it an epilogue, a gate, or RoPE and the append to a KV cache.
//
// A workgroup takes K in chunks. It stages a chunk of the input in shared memory, while that chunk's weights
// are already on their way to registers. THREADS_K invocations share the same 2 · PAIRS columns, and each
// multiplies STEPS of the chunk's blocks for all of them.
//
// variant dot: NARROW SUBGROUPS DOT
// variant narrow: NARROW
#ifdef DOT
#extension GL_EXT_integer_dot_product : require
#endif
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint INPUT_TYPE = TYPE_F16;
layout(constant_id = 2) const uint OUTPUT_TYPE = TYPE_F16;
// At least `m`.
layout(constant_id = 3) const uint VECTORS = 1;
// At least VECTORS · PAIRS.
layout(constant_id = 4) const uint THREADS_K = 32;
layout(constant_id = 5) const uint PAIRS = 1;
layout(constant_id = 6) const uint STEPS = 4;
layout(constant_id = 7) const bool NORMALIZES = false;
layout(constant_id = 8) const uint NORM_TYPE = TYPE_F32;
layout(constant_id = 9) const uint PAIRING = PAIRS_STORED;

layout(push_constant) uniform Arguments {
    // Its rows and the norm's weight are padded to aligned multiples of four elements.
    In x;
    In norm_weight;
    In weights;
    In bias;
    In residual;
    // With PAIRS_QKV: the cosines and then the sines of each row, and each sequence's first position.
    In angles;
    In starts;
    Out c;
    Out keys;
    Out values;
    Fault fault;
    uint m, n, k, pitch, group_shift;
    float epsilon;
    // The rows of a sequence; the cache's tokens; and its strides by sequence and head.
    uint tokens, capacity, cache_strides[2];
};

#define STATE vec2
STATE combine(uint how, STATE a, STATE b) { return a + b; }

#define LINE_LEN k
#include "include/epilogue.glsl"
#include "include/rolled_k.glsl"
#include "include/row_reduce.glsl"
#include "ops/quantized/blocks.glsl"
#include "ops/quantized/gemv_input.glsl"
#include "ops/quantized/gemv_output.glsl"

Block prefetched[STEPS * 2 * PAIRS];
// By vector and pair.
vec2 sums[VECTORS * PAIRS];

void prefetch(uint step, uint first_pair, uint block) {
    UNROLLED(line, 2 * PAIRS) {
        uint column = min(columns_of(first_pair + line / 2)[line % 2], n - 1);
        prefetched[step * 2 * PAIRS + line] = load_block(column, min(block, blocks_in(k) - 1));
    }
}

void main() {
    uint thread_k = local_id() % THREADS_K, blocks = blocks_in(k);
    uint first_pair = (gl_WorkGroupID.x * (THREADS / THREADS_K) + local_id() / THREADS_K) * PAIRS;
    UNROLLED(step, STEPS) prefetch(step, first_pair, step * THREADS_K + thread_k);
    UNROLLED(i, VECTORS * PAIRS) sums[i] = vec2(0.0);
    UNROLLED(v, VECTORS) squares[v] = 0.0;

    for (uint first = 0; first < blocks; first += CHUNK) {
        if (first > 0) barrier();
        stage_chunk(first);
        barrier();
        UNROLLED(step, STEPS) {
            uint block = step * THREADS_K + thread_k;
            if (first + block < blocks) UNROLLED(v, VECTORS) {
                // Without a branch between them, a compiler that needs ROLLED_K loads all rows' floats first.
                if (!ROLLED_K || FIXED_POINT || v < m) UNROLLED(line, 2 * PAIRS) {
                    sums[v * PAIRS + line / 2][line % 2] += block_product(prefetched[step * 2 * PAIRS + line], v, block);
                }
            }
            if (first + CHUNK + step * THREADS_K < blocks) prefetch(step, first_pair, first + CHUNK + block);
        }
    }

    // Each vector's pair goes to an invocation of its own.
    vec2 own = vec2(0.0);
    UNROLLED(v, VECTORS) {
        float factor = 1.0;
        if (NORMALIZES) factor = inversesqrt(row_reduce(0, vec2(squares[v]), THREADS, 1).x / float(k) + epsilon);
        UNROLLED(pair, PAIRS) {
            vec2 total = row_reduce(0, sums[v * PAIRS + pair], THREADS_K, 1);
            if (thread_k == v * PAIRS + pair) own = total * factor;
        }
    }
    uint row = thread_k / PAIRS;
    uvec2 columns = columns_of(first_pair + thread_k % PAIRS);
    if (row < m && columns.x < n) store_pair(row, columns, own);
    end_epilogue();
}
