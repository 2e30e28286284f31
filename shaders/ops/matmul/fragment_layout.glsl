// Which elements of the input and of the result an invocation holds, in the kernels that compute Cᵀ = Wᵀ·Xᵀ
// straight from memory. src/ops/matmul/weights/fragment_layout.rs derives the constants.
//
// The including shader first includes fragments.glsl and epilogue.glsl.
#include "ops/matmul/layout_tables.glsl"

// The fragment layouts of the input (X) and of the accumulators (SUMS), as `FragmentLayout` describes them
// on the host. An invocation holds HEIGHT elements in each of 8 / HEIGHT columns. The other constants are
// tables with four bits an entry.
layout(constant_id = 10) const uint X_HEIGHT = 4;
layout(constant_id = 11) const uint SUMS_HEIGHT = 2;
// For each element: which of the invocation's columns it is in, times HEIGHT, plus its place in that
// column.
layout(constant_id = 12) const uint X_ORDER = 0;
layout(constant_id = 13) const uint SUMS_ORDER = 0;
// The columns of the first invocation.
layout(constant_id = 14) const uint X_COLUMNS = 0;
layout(constant_id = 15) const uint SUMS_COLUMNS = 0;
// For each bit of gl_SubgroupInvocationID: what it adds to those columns, and to the number of the set of
// HEIGHT rows that the invocation holds.
layout(constant_id = 16) const uint X_COLUMN_BITS = 0;
layout(constant_id = 17) const uint SUMS_COLUMN_BITS = 0;
layout(constant_id = 18) const uint X_SET_BITS = 0;
layout(constant_id = 19) const uint SUMS_SET_BITS = 0;

#define SIDE FRAGMENT_M
// A LATE_COUNT, as FOUR is.
const uint EIGHT = 2 * FOUR;
const uint LANES = SIDE * SIDE / 8;
// A block of the input is one vector load from each of an invocation's X_ROWS rows. It fills
// BLOCK_FRAGMENTS fragments along K.
const uint X_ROWS = 8 / X_HEIGHT, BLOCK_FRAGMENTS = X_ROWS, BLOCK_RUNS = SIDE / X_HEIGHT;
// From the fragments of one tile, an invocation gets RUN neighbours in each of its rows: VECTORS vec4s in
// all.
const uint RUN = SUMS_HEIGHT < 4 ? 4 : SUMS_HEIGHT, PANEL_FRAGMENTS = RUN / SUMS_HEIGHT, VECTORS = 2 * PANEL_FRAGMENTS;

// Where element `e` of a tile's fragment lies among the floats of that tile's vec4s.
uint place_in_vectors(uint fragment, uint e) {
    uint place = entry(SUMS_ORDER, e);
    return place / SUMS_HEIGHT * RUN + fragment * SUMS_HEIGHT + place % SUMS_HEIGHT;
}
