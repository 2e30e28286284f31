#version 460
// Packs an MLP's weights so that each A fragment is contiguous, [output / m, input / k, fragment], and
// loads from few cache lines. The transposed matrices, for the backward pass, follow the plain
// ones. One invocation moves one weight, and a workgroup consecutive ones.
#define NARROW
#include "field/common.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    In weights;
    Out target;
    uint inputs, width, hidden, outputs, count, m, k;
    // A table with four bits an entry: which bit of an element's row-major index in its fragment each bit of its
    // packed index stands for.
    uint order;
};

uint packed_index(uint row, uint column, uint columns) {
    uint plain = row % m * k + column % k, place = 0;
    UNROLLED(bit, 8) place |= (plain >> (order >> 4 * bit & 15) & 1) << bit;
    return row / m * m * columns + column / k * m * k + place;
}

void main() {
    uint at = gl_GlobalInvocationID.x, first = width * inputs;
    if (at >= count) return;
    uint layer = at < first ? 0 : min((at - first) / (width * width) + 1, hidden);
    uint start = layer == 0 ? 0 : first + (layer - 1) * width * width;
    uint columns = layer == 0 ? inputs : width, row = (at - start) / columns, column = (at - start) % columns;
    uint weight = load(uvec2(weights), TYPE_U16, at);
    store(uvec2(target), TYPE_U16, start + packed_index(row, column, columns), weight);
    store(uvec2(target), TYPE_U16, count + start + packed_index(column, row, layer == hidden ? outputs : width), weight);
}
