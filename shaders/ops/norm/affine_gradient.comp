#version 460
// For each column of a contiguous matrix, the sums of gradient · normalised source and of the gradient, which
// are those of a norm's weight and bias. A workgroup sums `rows_per_part` rows of 16 vectors, 8 rows at a time.
#include "include/prelude.glsl"
#include "ops/norm/gradient.glsl"

// Whether the statistics go by column, as a batch norm's do, and not by row.
layout(constant_id = 4) const bool BY_COLUMN = false;

layout(push_constant) uniform Arguments {
    In source;
    In gradient;
    In means;
    // The reciprocals of the deviations.
    In scales;
    // [parts, 2, columns]
    Out target;
    uint rows, columns, rows_per_part;
};

shared vec4 partials[2][128];

vec4 statistic(In all, uint row, uint column) {
    return BY_COLUMN ? fetch(all, TYPE_F32, column) : vec4(uintBitsToFloat(all.words[row]));
}

void main() {
    uint id = gl_LocalInvocationID.x, ty = id / 16, column = (gl_WorkGroupID.x * 16 + id % 16) * WIDTH;
    uint first = gl_WorkGroupID.y * rows_per_part, end = column < columns ? min(first + rows_per_part, rows) : 0;
    vec4 of_weight = vec4(0.0), of_bias = vec4(0.0);
    for (uint row = first + ty; row < end; row += 8) {
        vec4 x = fetch(source, SOURCE_TYPE, row * columns + column), g = fetch(gradient, GRADIENT_TYPE, row * columns + column);
        of_weight += g * ((x - statistic(means, row, column)) * statistic(scales, row, column));
        of_bias += g;
    }
    partials[0][id] = of_weight;
    partials[1][id] = of_bias;
    barrier();
    if (ty >= 2 || column >= columns) return;
    vec4 sum = vec4(0.0);
    UNROLLED(other, 8) sum += partials[ty][16 * other + id % 16];
    put(target, TYPE_F32, (2 * gl_WorkGroupID.y + ty) * columns + column, sum);
}
