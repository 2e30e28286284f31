#version 460
// Copies a network's weights into whole fragments, [output / m, input / k, m, k], which load as few
// cache lines. The transposed matrices follow the plain ones. An invocation moves one weight.
#define NARROW
#include "field/common.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    In weights;
    Out target;
    uint inputs, width, hidden, outputs, count, m, k;
};

uint place(uint down, uint across, uint depth) { return down / m * m * depth + across / k * m * k + down % m * k + across % k; }

void main() {
    uint at = gl_GlobalInvocationID.x, first = width * inputs;
    if (at >= count) return;
    uint layer = at < first ? 0 : min((at - first) / (width * width) + 1, hidden);
    uint start = layer == 0 ? 0 : first + (layer - 1) * width * width;
    uint columns = layer == 0 ? inputs : width, row = (at - start) / columns, column = (at - start) % columns;
    uint weight = load(uvec2(weights), TYPE_U16, at);
    store(uvec2(target), TYPE_U16, start + place(row, column, columns), weight);
    store(uvec2(target), TYPE_U16, count + start + place(column, row, layer == hidden ? outputs : width), weight);
}
