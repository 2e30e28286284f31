#version 460
// One step of an LSTM, a GRU or a plain RNN, in all directions. The inputs of all steps have been projected
// before. UNIT_THREADS invocations multiply the last state by the weights of one hidden unit's gates, for
// TILE_BATCH sequences, and the first TILE_BATCH of them then each finish one sequence.
//
// The grid is (units, tiles of the batch, directions). Gates are in ONNX's order, and a GRU applies its reset
// gate after the product.
//
// variant fast: NARROW SUBGROUPS
#include "include/prelude.glsl"
#include "include/math.glsl"
#include "include/vectors.glsl"

layout(local_size_x_id = 0) in;
// 4 for an LSTM, 3 for a GRU and 1 for an RNN.
layout(constant_id = 1) const uint GATES = 4;
// Of the weights, the bias and the sequence. The rest is f32.
layout(constant_id = 2) const uint DTYPE = TYPE_F32;
// The elements of one load: 4 or 1.
layout(constant_id = 3) const uint WIDTH = 4;
layout(constant_id = 4) const uint TILE_BATCH = 1;
layout(constant_id = 5) const uint UNIT_THREADS = 32;
layout(constant_id = 6) const bool HAS_BIAS = false;
layout(constant_id = 7) const bool HAS_LENGTHS = false;

layout(push_constant) uniform Arguments {
    // [step, batch, direction, gate, unit].
    In projected;
    // [direction, gate, unit, unit].
    In weights;
    // [direction, 2, gate, unit]: that of the input, and that of the state.
    In bias;
    In lengths;
    // These three are [direction, batch, unit].
    In state;
    Out next_state;
    Out cell;
    // [step, batch, direction, unit].
    Out sequence;
    uint hidden, batch, directions;
    // By direction.
    uint steps[2];
};

#define STATE vec4
STATE combine(uint how, STATE a, STATE b) { return a + b; }
#include "include/row_reduce.glsl"

// The steps along the state whose loads are in flight together.
const uint UNROLL = 2;

// The gates' sums over the last state of the `own` sequence of this tile.
vec4 recall(uint unit, uint first_sequence, uint own) {
    vec4 sums[TILE_BATCH], result = vec4(0.0);
    UNROLLED(b, TILE_BATCH) sums[b] = vec4(0.0);
    for (uint first = own * WIDTH; first < hidden; first += UNROLL * UNIT_THREADS * WIDTH) UNROLLED(u, UNROLL) {
        uint k = first + u * UNIT_THREADS * WIDTH;
        Vector rows[GATES];
        UNROLLED(g, GATES) {
            uint row = (gl_WorkGroupID.z * GATES + g) * hidden + unit;
            rows[g] = load_vector_or_zeros(weights, DTYPE, WIDTH, row * hidden + k, k < hidden);
        }
        UNROLLED(b, TILE_BATCH) {
            uint row = gl_WorkGroupID.z * batch + min(first_sequence + b, batch - 1);
            Vector last = load_vector_or_zeros(state, TYPE_F32, WIDTH, row * hidden + k, k < hidden);
            UNROLLED(g, GATES) UNROLLED(e, WIDTH) {
                sums[b][g] = fma(float_in(rows[g], DTYPE, e), float_in(last, TYPE_F32, e), sums[b][g]);
            }
        }
    }
    UNROLLED(b, TILE_BATCH) result = mix(result, row_reduce(0, sums[b], UNIT_THREADS, 1), bvec4(b == own));
    return result;
}

void main() {
    uint direction = gl_WorkGroupID.z, step = direction == 0 ? steps[0] : steps[1];
    uint own = thread_in_row(UNIT_THREADS, 1), first_sequence = gl_WorkGroupID.y * TILE_BATCH;
    uint unit = row_of_thread(UNIT_THREADS, 1), row = first_sequence + own;
    bool finishes = unit < hidden && own < TILE_BATCH && row < batch;
    unit = min(unit, hidden - 1);
    row = min(first_sequence + own % TILE_BATCH, batch - 1);

    // These come before the product, so that all loads are in flight together.
    uint in_state = (direction * batch + row) * hidden + unit, line = (step * batch + row) * directions + direction;
    vec4 fresh = vec4(0.0), recalled = vec4(0.0);
    UNROLLED(g, GATES) {
        fresh[g] = load_float(projected, TYPE_F32, (line * GATES + g) * hidden + unit);
        if (!HAS_BIAS) continue;
        fresh[g] += load_float(bias, DTYPE, (2 * direction * GATES + g) * hidden + unit);
        recalled[g] = load_float(bias, DTYPE, ((2 * direction + 1) * GATES + g) * hidden + unit);
    }
    float last = load_float(state, TYPE_F32, in_state), memory = 0.0;
    if (GATES == 4 && finishes) memory = uintBitsToFloat(cell.words[in_state]);
    // Past its length, a sequence gives zeros and keeps its states.
    bool is_running = !HAS_LENGTHS || int(step) < int(lengths.words[row]);

    recalled += recall(unit, first_sequence, own);
    if (!finishes) return;
    vec4 sums = fresh + recalled;
    float next;
    if (GATES == 4) {
        memory = sigmoid(sums[2]) * memory + sigmoid(sums[0]) * tanh_c(sums[3]);
        next = sigmoid(sums[1]) * tanh_c(memory);
        if (is_running) cell.words[in_state] = floatBitsToUint(memory);
    } else if (GATES == 3) {
        float update = sigmoid(sums[0]);
        next = (1.0 - update) * tanh_c(fresh[2] + sigmoid(sums[1]) * recalled[2]) + update * last;
    } else {
        next = tanh_c(sums[0]);
    }
    store_float(next_state, TYPE_F32, in_state, is_running ? next : last);
    store_float(sequence, DTYPE, line * hidden + unit, is_running ? next : 0.0);
}
