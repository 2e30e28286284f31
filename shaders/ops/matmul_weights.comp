#version 460
// Matmul of rows by weights that were packed beforehand. Both go from memory straight into the registers
// that the matrix units read, and the results straight back, so subgroups need no barrier.
//
// It computes the transposed product, in which a fragment's columns are rows of the input and of the
// result. The packing orders the weights' depth so that an invocation needs eight neighbours of an input
// row, and their columns so that it gets neighbours of a result row. src/ops/matmul/weights has the rules.
//
// A subgroup computes OWN fragments' worth of rows by PANELS panels of the weights, and then the next
// panels, `turns` times. A workgroup has `down` × `across` subgroups, or PARTS of them that share the depth.
//
// option bf16: BF16
#include "include/fragments.glsl"
#include "include/packed.glsl"
#include "include/bands.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OWN = 2;
layout(constant_id = 2) const uint PANELS = 2;
layout(constant_id = 5) const uint PARTS = 1;
// The slices of the weights that are on their way: 2 or 4.
layout(constant_id = 6) const uint AHEAD = 2;

// What an invocation holds of a fragment of the input (X) and of the sums: HEIGHT elements in each of
// some columns. The tables have four bits an entry.
layout(constant_id = 10) const uint X_HEIGHT = 4;
layout(constant_id = 11) const uint SUMS_HEIGHT = 2;
// By element: its column's number among the invocation's, times HEIGHT, plus its number in that column.
layout(constant_id = 12) const uint X_ORDER = 0;
layout(constant_id = 13) const uint SUMS_ORDER = 0;
// The columns of the first invocation.
layout(constant_id = 14) const uint X_COLUMNS = 0;
layout(constant_id = 15) const uint SUMS_COLUMNS = 0;
// By bit of the invocation's number: what it adds to those, and to the number of its set of rows.
layout(constant_id = 16) const uint X_COLUMN_BITS = 0;
layout(constant_id = 17) const uint SUMS_COLUMN_BITS = 0;
layout(constant_id = 18) const uint X_SET_BITS = 0;
layout(constant_id = 19) const uint SUMS_SET_BITS = 0;

layout(push_constant) uniform Arguments {
    In x;
    // [panel, slice of k, fragment, invocation] of uvec4.
    In weights;
    Out c;
    In bias;
    In residual;
    uint m, n, steps;
    // In runs of eight.
    uint pitch;
    uint down, across, turns;
    float parameters[2];
};

#include "include/epilogue.glsl"

#define SIDE FRAGMENT_M
// As a constant of this kind it keeps loops rolled up in the SPIR-V.
const uint EIGHT = 2 * FOUR;
// A step of the depth is 64 elements, in SLICES.
const uint SLICES = 64 / SIDE, LANES = SIDE * SIDE / 8;
// A round is the slices that one load of each of an invocation's rows serves.
const uint X_ROWS = 8 / X_HEIGHT, ROUND = X_ROWS, ROUNDS = SLICES / ROUND, ROUND_RUNS = SIDE / X_HEIGHT;
// An invocation gets RUN neighbours of a row from the PANEL fragments of a panel, and FOURS fours in all.
const uint RUN = SUMS_HEIGHT < 4 ? 4 : SUMS_HEIGHT, PANEL = RUN / SUMS_HEIGHT, FOURS = 2 * PANEL;
const uint WIDTH = PANELS * PANEL, PANEL_STEP = SLICES * PANEL * LANES;

uint entry(uint table, uint index) { return table >> 4 * index & 15; }

uint of_invocation(uint table) {
    uint sum = 0;
    UNROLLED(bit, FOUR + 1) sum += (gl_SubgroupInvocationID >> bit & 1) * entry(table, bit);
    return sum;
}

Sums sums[OWN * WIDTH];
uvec4 from_x[ROUNDS * OWN * X_ROWS], from_weights[AHEAD * WIDTH];
uint x_starts[OWN * X_ROWS];
// The row and the column of the first sum that this invocation holds.
uvec2 origin;

// Where a step of a panel starts for this invocation. Panels past the last repeat it.
InQuads panel_step(uint panel, uint step) {
    panel = min(panel, (n - 1) / (PANEL * SIDE));
    return advanced(uvec2(weights), (panel * steps + step) * PANEL_STEP + gl_SubgroupInvocationID);
}

void fetch_round(uint round, uint step) {
    UNROLLED(i, OWN * X_ROWS) {
        InQuads at = advanced(uvec2(x), x_starts[i] + step * ROUNDS * ROUND_RUNS);
        from_x[round * OWN * X_ROWS + i] = at.items[round * ROUND_RUNS];
    }
}

FragmentB x_fragment(uint i, uint slice) {
    FragmentB fragment;
    UNROLLED(e, EIGHT) {
        uint place = entry(X_ORDER, e), depth = slice % ROUND * X_HEIGHT + place % X_HEIGHT;
        uint word = from_x[(slice / ROUND * OWN + i) * X_ROWS + place / X_HEIGHT][depth / 2];
        fragment[e] = UNPACK_PAIR(word)[depth % 2];
    }
    return fragment;
}

// Each register is loaded again as soon as it has been used.
void multiply_step(uint panel, uint step, uint next_panel, uint next_step) {
    UNROLLED(slice, SLICES) {
        FragmentB rows[OWN];
        UNROLLED(i, OWN) rows[i] = x_fragment(i, slice);
        UNROLLED(j, WIDTH) {
            FragmentA a;
            uvec4 words = from_weights[slice % AHEAD * WIDTH + j].A_ORDER;
            UNPACK(a, words)
            UNROLLED(i, OWN) sums[i * WIDTH + j] = coopMatMulAdd(a, rows[i], sums[i * WIDTH + j]);
            bool within = slice + AHEAD < SLICES;
            InQuads at = panel_step((within ? panel : next_panel) + j / PANEL, within ? step : next_step);
            from_weights[slice % AHEAD * WIDTH + j] = at.items[((slice + AHEAD) % SLICES * PANEL + j % PANEL) * LANES];
        }
        if (slice % ROUND == ROUND - 1) fetch_round(slice / ROUND, next_step);
    }
}

// The row and the column of the subgroup's `four`-th four, counted by fragment of rows and then by panel.
uvec2 place_of_four(uint panel, uint four) {
    uint within = four % FOURS * 4, block = four / FOURS;
    return origin + uvec2(block / PANELS * SIDE + entry(SUMS_COLUMNS, within / RUN), (panel + block % PANELS) * PANEL * SIDE + within % RUN);
}

// Where element `e` of a panel's fragment lies among the panel's fours.
uint place_in_fours(uint fragment, uint e) {
    uint place = entry(SUMS_ORDER, e);
    return place / SUMS_HEIGHT * RUN + fragment * SUMS_HEIGHT + place % SUMS_HEIGHT;
}

// The sums start from the bias and the residual, whose loads then travel with the first operands.
void start_sums(uint panel, bool adds) {
    UNROLLED(block, OWN * PANELS) {
        float values[4 * FOURS];
        UNROLLED(q, FOURS) {
            uvec2 at = min(place_of_four(panel, block * FOURS + q), uvec2(m - 1, n - 4));
            vec4 added = mix(vec4(0.0), addend4(ELEMENT_TYPE, at.y, true, at.x * n + at.y), bvec4(adds));
            UNROLLED(e, FOUR) values[4 * q + e] = added[e];
        }
        UNROLLED(j, PANEL) {
            Sums fragment = Sums(0.0);
            UNROLLED(e, EIGHT) fragment[e] = values[place_in_fours(j, e)];
            sums[block * PANEL + j] = fragment;
        }
    }
}

void store_four(uint panel, uint four, vec4 values) {
    uvec2 at = place_of_four(panel, four);
    UNROLLED(e, FOUR) values[e] = activate(values[e]);
    if (at.x < m && at.y < n) store4(uvec2(c), ELEMENT_TYPE, at.x * n + at.y, floatBitsToUint(values));
}

const uint ALL_FOURS = OWN * PANELS * FOURS;
shared vec4 partial[PARTS > 1 ? PARTS * ALL_FOURS * LANES : 1];

void store_sums(uint panel, uint part) {
    UNROLLED(block, OWN * PANELS) {
        float values[4 * FOURS];
        UNROLLED(j, PANEL) {
            Sums fragment = sums[block * PANEL + j];
            UNROLLED(e, EIGHT) values[place_in_fours(j, e)] = fragment[e];
        }
        UNROLLED(q, FOURS) {
            vec4 four = vec4(values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]);
            if (PARTS == 1) store_four(panel, block * FOURS + q, four);
            else partial[(part * ALL_FOURS + block * FOURS + q) * LANES + gl_SubgroupInvocationID] = four;
        }
    }
    if (PARTS == 1) return;
    barrier();
    for (uint four = part; four < ALL_FOURS; four += PARTS) {
        vec4 total = vec4(0.0);
        UNROLLED(other, PARTS) total += partial[(other * ALL_FOURS + four) * LANES + gl_SubgroupInvocationID];
        store_four(panel, four, total);
    }
}

void main() {
    uint part = gl_SubgroupID % PARTS, place = PARTS > 1 ? 0 : gl_SubgroupID, panels = (n - 1) / (PANEL * SIDE) + 1;
    uvec2 corner = find_tile(m, panels, down * OWN * SIDE, across * turns * PANELS);
    uint first_row = corner.x + place / across * OWN * SIDE, panel = corner.y + place % across * turns * PANELS;
    uint end_panel = min(panel + turns * PANELS, panels), first = steps * part / PARTS, end = steps * (part + 1) / PARTS;
    if (PARTS == 1 && (first_row >= m || panel >= panels)) return;

    origin = uvec2(first_row + of_invocation(SUMS_COLUMN_BITS), of_invocation(SUMS_SET_BITS) * RUN);
    // Rows past the edge are clamped: what they load reaches only sums that are not stored.
    UNROLLED(i, OWN * X_ROWS) {
        uint row = first_row + of_invocation(X_COLUMN_BITS) + i / X_ROWS * SIDE + entry(X_COLUMNS, i % X_ROWS);
        x_starts[i] = min(row, m - 1) * pitch + of_invocation(X_SET_BITS);
    }
    UNROLLED(round, ROUNDS) fetch_round(round, first);
    UNROLLED(slice, AHEAD) UNROLLED(j, WIDTH) {
        from_weights[slice * WIDTH + j] = panel_step(panel + j / PANEL, first).items[(slice * PANEL + j % PANEL) * LANES];
    }

    bool goes_on;
    do {
        goes_on = PARTS == 1 && panel + PANELS < end_panel;
        start_sums(panel, part == 0);
        for (uint step = first; step < end; step++) {
            // The very last step loads itself again, which the cache has.
            bool last = step + 1 == end;
            multiply_step(panel, step, last && goes_on ? panel + PANELS : panel, !last ? step + 1 : goes_on ? first : step);
        }
        store_sums(panel, part);
        panel += PANELS;
    } while (goes_on);
}
