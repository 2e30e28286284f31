#version 460
// distances[row][column] = scale · |a[row] − b[column]|, for two lists of points.
// One invocation computes a tile of TILE_ROWS × TILE_COLUMNS distances, so that each coordinate
// that it loads serves a whole line of the tile.

layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(constant_id = 2) const uint TILE_COLUMNS = 1;
layout(constant_id = 3) const uint TILE_ROWS = 1;
// Sums absolute differences in place of squares. The driver drops the branch that is not taken.
layout(constant_id = 4) const bool MANHATTAN = false;

layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer Distances { float distances[]; };
layout(push_constant) uniform Values {
    uint columns;
    uint rows;
    uint dimensions;
    float scale;
};

void main() {
    uvec2 first = gl_GlobalInvocationID.xy * uvec2(TILE_COLUMNS, TILE_ROWS);
    // The grid is rounded up to whole workgroups.
    if (first.x >= columns || first.y >= rows) return;

    float sums[TILE_ROWS * TILE_COLUMNS];
    for (uint i = 0; i < TILE_ROWS * TILE_COLUMNS; i++) sums[i] = 0.0;

    for (uint d = 0; d < dimensions; d++) {
        // A tile that hangs over an edge reads the last point again.
        float from_b[TILE_COLUMNS];
        for (uint x = 0; x < TILE_COLUMNS; x++) {
            from_b[x] = b[min(first.x + x, columns - 1) * dimensions + d];
        }
        for (uint y = 0; y < TILE_ROWS; y++) {
            float from_a = a[min(first.y + y, rows - 1) * dimensions + d];
            for (uint x = 0; x < TILE_COLUMNS; x++) {
                float difference = from_a - from_b[x];
                sums[y * TILE_COLUMNS + x] += MANHATTAN ? abs(difference) : difference * difference;
            }
        }
    }

    for (uint y = 0; y < TILE_ROWS; y++) {
        for (uint x = 0; x < TILE_COLUMNS; x++) {
            uvec2 at = first + uvec2(x, y);
            float sum = sums[y * TILE_COLUMNS + x];
            if (at.x < columns && at.y < rows) {
                distances[at.y * columns + at.x] = scale * (MANHATTAN ? sum : sqrt(sum));
            }
        }
    }
}
