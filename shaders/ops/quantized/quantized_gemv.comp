#version 460
// GEMV: up to eight rows of an input times quantised weights, which are read once. It is all of a decoder's
// linear layer: an RMS norm before, and after it an epilogue, a gate, or RoPE and the append to a KV cache.
//
// A workgroup stages the input in shared memory, while the first weights are already on their way to registers.
// Its teams of THREADS_K invocations then work alone. A team takes 2 · PAIRS columns at a time, in as many
// passes as the grid needs to cover N, and in a round each member multiplies STEPS blocks of them. An input that is
// longer than CHUNK is staged in chunks, and the grid then has to cover N at once.
//
// variant dot: NARROW SUBGROUPS DOT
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
// In blocks.
layout(constant_id = 11) const uint CHUNK = 128;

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
#include "ops/quantized/pairs.glsl"

Block prefetched[STEPS * 2 * PAIRS];
// By vector and pair.
vec2 sums[VECTORS * PAIRS];

void prefetch(uint step, uint first_pair, uint first_block) {
    uint block = min(first_block + step * THREADS_K + local_id() % THREADS_K, blocks_in(k) - 1);
    UNROLLED(line, 2 * PAIRS) {
        prefetched[step * 2 * PAIRS + line] = load_block(min(columns_of(first_pair + line / 2)[line % 2], n - 1), block);
    }
}

// Multiplies the staged chunk, which is the blocks from `chunk` to `end`. Each step's registers are refilled at
// once, from the next round or else the next pass.
void multiply_chunk(uint chunk, uint end, uint first_pair, uint next_pair, bool has_next_pass) {
    [[dont_unroll]] for (uint first = chunk; first < end; first += ROUND) {
        bool is_last = first + ROUND >= end;
        uint next = is_last ? chunk : first + ROUND;
        UNROLLED(step, STEPS) {
            uint block = first + step * THREADS_K + local_id() % THREADS_K;
            if (block < end) UNROLLED(v, VECTORS) {
                // Without a branch between them, a compiler that needs ROLLED_K loads all rows' floats first.
                if (!ROLLED_K || FIXED_POINT || v < m) UNROLLED(line, 2 * PAIRS) {
                    sums[v * PAIRS + line / 2][line % 2] += block_product(prefetched[step * 2 * PAIRS + line], v, block - chunk);
                }
            }
            if (!is_last || has_next_pass) prefetch(step, is_last ? next_pair : first_pair, next);
        }
    }
}

void main() {
    uint thread_k = local_id() % THREADS_K, blocks = blocks_in(k);
    // In pairs: the workgroup's first, the team's after that, and from pass to pass.
    uint start = gl_WorkGroupID.x * TEAMS * PAIRS, offset = local_id() / THREADS_K * PAIRS;
    uint stride = gl_NumWorkGroups.x * TEAMS * PAIRS;
    // Each vector's pair ends in an invocation of its own.
    uint row = thread_k / PAIRS;
    float factor = 1.0;
    UNROLLED(i, VECTORS * PAIRS) sums[i] = vec2(0.0);
    UNROLLED(v, VECTORS) squares[v] = 0.0;

    [[dont_unroll]] for (uint chunk = 0; chunk < blocks; chunk += CHUNK) {
        uint end = min(chunk + CHUNK, blocks);
        // The input goes first, or its loads would queue behind those of the weights.
        fetch_chunk(chunk);
        UNROLLED(step, STEPS) prefetch(step, start + offset, chunk);
        if (chunk > 0) barrier();
        stage_chunk(chunk);
        if (NORMALIZES && end == blocks) UNROLLED(v, VECTORS) {
            float total = row_reduce(0, vec2(squares[v]), THREADS, 1).x;
            if (row == v) factor = inversesqrt(total / float(k) + epsilon);
        }
        barrier();
        [[dont_unroll]] for (uint pair = start; 2 * pair < n; pair += stride) {
            uvec2 columns = columns_of(pair + offset + thread_k % PAIRS);
            Ending ending = load_ending(min(row, m - 1), min(columns, n - 1));
            multiply_chunk(chunk, end, pair + offset, pair + offset + stride, 2 * (pair + stride) < n);
            if (end < blocks) break;
            vec2 own = vec2(0.0);
            UNROLLED(i, VECTORS * PAIRS) {
                vec2 total = row_reduce(0, sums[i], THREADS_K, 1);
                if (thread_k == i) own = total * factor;
                sums[i] = vec2(0.0);
            }
            if (row < m && columns.x < n) store_pair(row, columns, own, ending);
        }
    }
    end_epilogue();
}
