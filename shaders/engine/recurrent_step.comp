#version 460
// One step of an LSTM, a GRU or a plain RNN, in all directions. The inputs of all steps have been projected
// before. UNIT_THREADS invocations multiply the last state by the weights of one hidden unit's gates, for
// TILE_BATCH sequences, and the first TILE_BATCH of them then each store one sequence's results.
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
// 32 or 64.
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
    // These four are [direction, batch, unit].
    In state;
    In cell;
    Out next_state;
    Out next_cell;
    // [step, batch, direction, unit].
    Out sequence;
    uint hidden, batch, directions;
    // By direction.
    uint steps[2];
};

#define STATE vec4
STATE combine(uint how, STATE a, STATE b) { return a + b; }
#include "include/row_reduce.glsl"

// The part of a row of weights whose loads are in flight together, and each invocation's loads there.
const uint SPAN = 64 * WIDTH, UNROLL = 64 / UNIT_THREADS;

// By sequence of the tile: this invocation's part of each gate's sum over the last state.
vec4 sums[TILE_BATCH];

// Adds this invocation's terms among the SPAN from `first` on.
void multiply(uint unit, uint first) {
    UNROLLED(u, UNROLL) {
        uint k = first + (u * UNIT_THREADS + thread_in_row(UNIT_THREADS, 1)) * WIDTH;
        Vector rows[GATES];
        UNROLLED(g, GATES) {
            uint row = (gl_WorkGroupID.z * GATES + g) * hidden + unit;
            rows[g] = load_vector_or_zeros(weights, DTYPE, WIDTH, row * hidden + k, k < hidden);
        }
        UNROLLED(b, TILE_BATCH) {
            uint row = gl_WorkGroupID.z * batch + min(gl_WorkGroupID.y * TILE_BATCH + b, batch - 1);
            Vector last = load_vector_or_zeros(state, TYPE_F32, WIDTH, row * hidden + k, k < hidden);
            UNROLLED(g, GATES) UNROLLED(e, WIDTH) {
                sums[b][g] = fma(float_in(rows[g], DTYPE, e), float_in(last, TYPE_F32, e), sums[b][g]);
            }
        }
    }
}

void main() {
    uint direction = gl_WorkGroupID.z, step = direction == 0 ? steps[0] : steps[1];
    uint own = thread_in_row(UNIT_THREADS, 1), unit = row_of_thread(UNIT_THREADS, 1);
    uint row = gl_WorkGroupID.y * TILE_BATCH + own % TILE_BATCH;
    bool stores = unit < hidden && own < TILE_BATCH && row < batch;
    unit = min(unit, hidden - 1);
    row = min(row, batch - 1);

    UNROLLED(b, TILE_BATCH) sums[b] = vec4(0.0);
    [[dont_unroll]] for (uint first = SPAN; first < hidden; first += SPAN) multiply(unit, first);

    // A step takes as long as its round trips to memory. No branch parts these loads from the first span's, so
    // they are all in flight together.
    uint in_state = (direction * batch + row) * hidden + unit, line = (step * batch + row) * directions + direction;
    vec4 fresh = vec4(0.0), recalled = vec4(0.0);
    UNROLLED(g, GATES) {
        fresh[g] = load_float(projected, TYPE_F32, (line * GATES + g) * hidden + unit);
        if (!HAS_BIAS) continue;
        fresh[g] += load_float(bias, DTYPE, (2 * direction * GATES + g) * hidden + unit);
        recalled[g] = load_float(bias, DTYPE, ((2 * direction + 1) * GATES + g) * hidden + unit);
    }
    float last = load_float(state, TYPE_F32, in_state);
    float last_memory = GATES == 4 ? load_float(cell, TYPE_F32, in_state) : 0.0, memory = 0.0;
    // Past its length, a sequence gives zeros and keeps its states.
    bool is_running = !HAS_LENGTHS || int(step) < int(lengths.words[row]);
    multiply(unit, 0);
    UNROLLED(b, TILE_BATCH) {
        recalled += mix(vec4(0.0), row_reduce(0, sums[b], UNIT_THREADS, 1), bvec4(b == own % TILE_BATCH));
    }

    vec4 gates = fresh + recalled;
    float next;
    if (GATES == 4) {
        memory = sigmoid(gates[2]) * last_memory + sigmoid(gates[0]) * tanh_c(gates[3]);
        next = sigmoid(gates[1]) * tanh_c(memory);
    } else if (GATES == 3) {
        float update = sigmoid(gates[0]);
        next = (1.0 - update) * tanh_c(fresh[2] + sigmoid(gates[1]) * recalled[2]) + update * last;
    } else {
        next = tanh_c(gates[0]);
    }
    if (!stores) return;
    if (GATES == 4) store_float(next_cell, TYPE_F32, in_state, is_running ? memory : last_memory);
    store_float(next_state, TYPE_F32, in_state, is_running ? next : last);
    store_float(sequence, DTYPE, line * hidden + unit, is_running ? next : 0.0);
}
