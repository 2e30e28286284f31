// What the matmul kernels share: their arguments, and which part of the product a workgroup has.
//
// C = A·B, where A is m × k and B is k × n. Each operand is contiguous along k or along its other
// axis, with `pitch` elements between lines; its "rows" are the m of A and the n of B. The grid is
// (tiles of C, batch, slices of k), and each slice writes a C of its own.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TILE_M = 64;
layout(constant_id = 2) const uint TILE_N = 64;
layout(constant_id = 3) const uint TILE_K = 32;
layout(constant_id = 4) const bool A_ALONG_K = true;
layout(constant_id = 5) const bool B_ALONG_K = true;
// Whether an operand's lines start and end on whole vectors, so that it can be loaded by vectors.
layout(constant_id = 6) const bool A_ALIGNED = true;
layout(constant_id = 7) const bool B_ALIGNED = true;
layout(constant_id = 8) const uint OUTPUT_TYPE = TYPE_F32;

layout(push_constant) uniform Arguments {
    In a;
    In b;
    Out c;
    uint m, n, k;
    uint slice_depth;
    uint a_pitch, b_pitch;
    // The batch has two axes: the sizes, and each operand's strides, outer first.
    uint batch[2], a_strides[2], b_strides[2];
};

// Tiles are walked in bands of this many rows, so that those running together share lines in cache.
const uint BAND = 8;

struct Operand {
    uvec2 address;
    bool along_k, aligned;
    // The element at which this batch's matrix starts, and the rows of the tile and the matrix.
    uint start, pitch, first_row, tile_rows, rows;
};

struct Job {
    Operand a, b;
    uint k_start, k_end, c_start;
};

Job find_job() {
    uint down = (m + TILE_M - 1) / TILE_M, across = (n + TILE_N - 1) / TILE_N;
    uint band = gl_WorkGroupID.x / (BAND * across), in_band = gl_WorkGroupID.x % (BAND * across);
    uint height = min(BAND, down - band * BAND);
    uint row = (band * BAND + in_band % height) * TILE_M, column = in_band / height * TILE_N;
    uint outer = gl_WorkGroupID.y / batch[1], inner = gl_WorkGroupID.y % batch[1];
    uint k_start = gl_WorkGroupID.z * slice_depth;
    return Job(
        Operand(uvec2(a), A_ALONG_K, A_ALIGNED, outer * a_strides[0] + inner * a_strides[1], a_pitch, row, TILE_M, m),
        Operand(uvec2(b), B_ALONG_K, B_ALIGNED, outer * b_strides[0] + inner * b_strides[1], b_pitch, column, TILE_N, n),
        k_start,
        min(k_start + slice_depth, k),
        (gl_WorkGroupID.z * batch[0] * batch[1] + gl_WorkGroupID.y) * m * n);
}

// The row and the depth, within a tile, of its `vector`-th run of `width` contiguous elements.
uvec2 place_in_tile(Operand x, uint vector, uint width) {
    uint per_line = (x.along_k ? TILE_K : x.tile_rows) / width;
    uvec2 place = uvec2(vector / per_line, vector % per_line * width);
    return x.along_k ? place : place.yx;
}

// The index of the run of `width` elements at this row of the tile and depth of the matrix. Rows
// past the edge are clamped: what they load reaches only outputs that are not stored.
uint index_of(Operand x, uint row, uint depth, uint width) {
    row += x.first_row;
    return x.start + (x.along_k ? min(row, x.rows - 1) * x.pitch + depth : depth * x.pitch + min(row, x.rows - width));
}

// The `i`-th element of a run that may cross an edge. Past the depth it is zero, and nothing is read.
uint load_guarded(Operand x, uint type, uvec2 place, uint i, uint k_end) {
    place += x.along_k ? uvec2(0, i) : uvec2(i, 0);
    return place.y < k_end ? load(x.address, type, index_of(x, place.x, place.y, 1)) : 0;
}
