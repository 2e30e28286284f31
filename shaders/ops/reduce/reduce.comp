#version 460
// Reduces strided rows: sum, product, min, max, argmin, argmax, any, all, moments and log-sum-exp.
//
// One workgroup reduces one chunk (the grid's y) of as many rows as it has invocations for; see
// include/row_threads.glsl. One invocation accumulates every `threads_per_row`-th load of its row,
// UNROLL loads at a time, and the row's invocations then combine their states. With
// READ_ACROSS_ROWS an invocation does so for four adjacent rows at once.
//
// A row of several chunks is a multi-pass reduction: each chunk writes a partial state, and another
// dispatch reduces those.
//
// variant fast: NARROW SUBGROUPS
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/wide.glsl"
#include "include/order.glsl"
#include "include/fold.glsl"
#include "ops/reduce/reductions.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint REDUCTION = REDUCE_SUM;
layout(constant_id = 2) const uint INPUT_TYPE = TYPE_F32;
layout(constant_id = 3) const uint OUTPUT_TYPE = TYPE_F32;
layout(constant_id = 4) const uint READS = READ_ELEMENT;
layout(constant_id = 5) const uint UNROLL = 4;

layout(push_constant) uniform Arguments {
    In source;
    Out target;
    // The rows are indexed by two axes, [rows / inner, inner], with these strides in the source.
    uint rows, inner, outer_stride, inner_stride;
    // A row's elements, and the stride between them.
    uint len, stride;
    // The number of loads in a row, and in one chunk of it.
    uint loads, chunk;
    uint threads_per_row, thread_stride;
    // A WRITE_ code, and the `flip` of `state_of`.
    uint writes, flip;
    // All ones if argmin or argmax prefers the last of equal elements.
    uint from_end;
    // What a float sum, or that of squared deviations, is divided by.
    float divisor;
};

const uint ROWS_PER_THREAD = READS == READ_ACROSS_ROWS ? 4 : 1;
const uint ELEMENTS = READS == READ_ALONG_ROW || READS == READ_ACROSS_ROWS ? 4 : 1;

#define STATE uvec4
uvec4 combine(uint reduction, uvec4 a, uvec4 b) { return merge_states(reduction, INPUT_TYPE, a, b); }
#include "include/row_threads.glsl"
#include "include/row_reduce.glsl"

// Converts a position to a tie-breaker, of which the lowest wins, and back.
uint tie_breaker(uint position) { return position ^ (from_end >> 1); }

uvec4 fetch(uvec2 address, uint base, uint i) {
    if (READS == READ_STATE) return InQuads(address).items[base + i * stride];
    if (READS == READ_ELEMENT) return uvec4(load_wide(address, INPUT_TYPE, base + i * stride), 0, 0);
    return load4(address, INPUT_TYPE, base + i * (READS == READ_ALONG_ROW ? 4 : stride));
}

// The moments of one row's elements among the `loaded`, in two passes. Merging them one by one would take
// longer than loading them.
uvec4 moments_of(uvec4 loaded[UNROLL], uint row) {
    float pivot = uintBitsToFloat(loaded[0][row]), offsets[UNROLL], mean = 0.0, squares = 0.0;
    UNROLLED(k, UNROLL) {
        precise float offset = uintBitsToFloat(loaded[k][row]) - pivot;
        offsets[k] = k == 0 ? 0.0 : offset;
        mean += offsets[k] * (1.0 / float(UNROLL));
    }
    UNROLLED(k, UNROLL) squares += (offsets[k] - mean) * (offsets[k] - mean);
    return floatBitsToUint(vec4(mean, squares, float(UNROLL), pivot));
}

float divided(float sum) { return divisor == 1.0 ? sum : divisor > 0.0 ? sum / divisor : NAN; }

// The two words of the result, or the statistics (normalizer, centre) of normalize_apply.comp.
uvec2 finish(uvec4 state) {
    vec4 floats = uintBitsToFloat(state);
    if (REDUCTION == REDUCE_MIN_MAX) return value_of(INPUT_TYPE, state.xy, flip);
    if (REDUCTION == REDUCE_ARG_MIN_MAX) return uvec2(tie_breaker(state.z), 0);
    if (REDUCTION == REDUCE_ANY) return uvec2((state.x ^ flip) & 1, 0);
    if (REDUCTION == REDUCE_MOMENTS) {
        return floatBitsToUint(vec2(divided(floats.y), floats.z == 0.0 ? NAN : floats.w + floats.x));
    }
    if (REDUCTION == REDUCE_LOG_SUM_EXP) {
        bool is_result = writes == WRITE_RESULT;
        float sum = is_result ? floats.y : is_infinite(floats.x) ? NAN : maximum(floats.y, SMALLEST_NORMAL);
        float normalizer = writes == WRITE_STATISTICS ? 1.0 / sum : log_c(sum);
        return floatBitsToUint(vec2(is_result ? floats.x + normalizer : normalizer, floats.x));
    }
    bool is_float_sum = REDUCTION == REDUCE_SUM && kind_of(INPUT_TYPE) == KIND_FLOAT;
    return is_float_sum ? uvec2(floatBitsToUint(divided(floats.x)), 0) : state.xy;
}

void main() {
    uint thread = thread_in_row(threads_per_row, thread_stride);
    uint row = row_of_thread(threads_per_row, thread_stride) * ROWS_PER_THREAD;
    uint base = row * inner_stride;
    if (inner < rows) base = row / inner * outer_stride + row % inner * inner_stride;
    uint start = gl_WorkGroupID.y * chunk, end = row < rows ? min(start + chunk, loads) : 0;

    // A row need not be aligned: load each aligned vec4 that it touches, and skip the elements
    // outside it.
    uvec2 address = uvec2(source);
    uint skipped = 0;
    if (READS == READ_ALONG_ROW) {
        uint size = size_of(INPUT_TYPE), misalignment = address.x & (4 * size - 1);
        address.x -= misalignment;
        base += misalignment / size;
        skipped = base & 3;
        base -= skipped;
        end = min(end, (skipped + len + 3) / 4);
    }

    uvec4 states[ROWS_PER_THREAD];
    UNROLLED(j, ROWS_PER_THREAD) states[j] = identity_state(REDUCTION, INPUT_TYPE);
    for (uint first = start + thread; first < end; first += UNROLL * threads_per_row) {
        // Loads past the end are clamped, because a branch would keep them from being in flight
        // together.
        uvec4 loaded[UNROLL];
        UNROLLED(k, UNROLL) loaded[k] = fetch(address, base, min(first + k * threads_per_row, end - 1));
        if (REDUCTION == REDUCE_MOMENTS && READS == READ_ACROSS_ROWS && first + (UNROLL - 1) * threads_per_row < end) {
            UNROLLED(j, ROWS_PER_THREAD) states[j] = combine(REDUCTION, states[j], moments_of(loaded, j));
            continue;
        }
        UNROLLED(k, UNROLL) UNROLLED(c, ELEMENTS) {
            uint i = first + k * threads_per_row, j = c % ROWS_PER_THREAD;
            uint position = READS == READ_ALONG_ROW ? 4 * i + c - skipped : i;
            uvec2 value = INPUT_TYPE == TYPE_I64 ? loaded[k].xy : uvec2(loaded[k][c], 0);
            uvec4 next = READS == READ_STATE ? loaded[k]
                : state_of(REDUCTION, INPUT_TYPE, value, tie_breaker(position), flip);
            uvec4 joined = combine(REDUCTION, states[j], next);
            states[j] = i < end && (READS != READ_ALONG_ROW || position < len) ? joined : states[j];
        }
    }
    UNROLLED(j, ROWS_PER_THREAD) states[j] = row_reduce(REDUCTION, states[j], threads_per_row, thread_stride);

    if (thread != 0 || row >= rows) return;
    if (writes == WRITE_STATE) {
        UNROLLED(j, ROWS_PER_THREAD) Quads(uvec2(target)).items[gl_WorkGroupID.y * rows + row + j] = states[j];
        return;
    }
    uvec4 words[2] = uvec4[](uvec4(0), uvec4(0));
    UNROLLED(j, ROWS_PER_THREAD) {
        uvec2 result = finish(states[j]);
        words[0][j] = result.x;
        words[1][j] = result.y;
    }
    // Statistics are two planes: all the normalizers, and then all the centres.
    UNROLLED(plane, REDUCTION == REDUCE_MOMENTS || REDUCTION == REDUCE_LOG_SUM_EXP ? 2 : 1) {
        uint at = plane * rows + row;
        if (plane == 1 && writes == WRITE_RESULT) continue;
        if (READS == READ_ACROSS_ROWS) store4(uvec2(target), OUTPUT_TYPE, at, words[plane]);
        else store_wide(uvec2(target), OUTPUT_TYPE, at, uvec2(words[plane].x, words[1].x));
    }
}
