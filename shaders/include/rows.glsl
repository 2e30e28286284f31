// Sums and maxima over the `lanes` neighbouring invocations that share a row. `lanes` is a power of
// two and the same for the whole workgroup, and every invocation has to make each call.

shared float row_partials[gl_WorkGroupSize.x];

float across_row(float value, uint lanes, bool is_sum) {
    uint id = gl_LocalInvocationID.x, lane = id & (lanes - 1);
    barrier();
    row_partials[id] = value;
    for (uint span = lanes / 2; span > 0; span /= 2) {
        barrier();
        if (lane < span) {
            float other = row_partials[id + span];
            value = is_sum ? value + other : max(value, other);
            row_partials[id] = value;
        }
    }
    barrier();
    return row_partials[id - lane];
}

float row_sum(float value, uint lanes) { return across_row(value, lanes, true); }
float row_max(float value, uint lanes) { return across_row(value, lanes, false); }

// The elements of this invocation's row, from `start` to `end`, of which it takes every
// `lanes`-th from `first`. Past the last row the range is empty.
struct Row { uint start, first, end; };

Row find_row(uint rows, uint width, uint lanes) {
    uint id = gl_LocalInvocationID.x;
    uint row = gl_WorkGroupID.x * (gl_WorkGroupSize.x / lanes) + id / lanes;
    uint start = row * width;
    return row < rows ? Row(start, start + (id & (lanes - 1)), start + width) : Row(0, 0, 0);
}

#define EACH_IN_ROW(i, row, lanes) for (uint i = row.first; i < row.end; i += lanes)
