// How conv_registers.comp starts and ends its sums. A vector is the four neighbouring results of one pixel
// that an invocation holds.

const uint ALL_VECTORS = TILES_M * TILES_N * VECTORS;
// With split-K, each subgroup finishes every SUBGROUPS_K-th vector.
const uint OWN_VECTORS = (ALL_VECTORS + SUBGROUPS_K - 1) / SUBGROUPS_K;
const bool HAS_ANY_RESIDUAL = HAS_RESIDUAL || HAS_LATE_RESIDUAL;

shared vec4 partial[SUBGROUPS_K > 1 ? SUBGROUPS_M * SUBGROUPS_N * SUBGROUPS_K * ALL_VECTORS * LANES : 1];

// The pixel and the first filter of a vector. They are counted along N first, and then along M.
uvec2 place_of_vector(uint vector) {
    uint within = vector % VECTORS * 4, tile = vector / VECTORS;
    return origin + uvec2(tile / TILES_N * SIDE + entry(SUMS_COLUMNS, within / RUN), tile % TILES_N * PANEL + within % RUN);
}

// Four values from `first` on, in a line of `n` that starts at `line`. Past its end they are of no use.
vec4 load_four(In from, uint type, uint line, uint first) {
    if (OUTPUT_VECTORS) return uintBitsToFloat(load4(uvec2(from), type, line + min(first, n - 4)));
    vec4 values;
    UNROLLED(e, FOUR) values[e] = load_float(from, type, line + min(first + e, n - 1));
    return values;
}

vec4 residual_at(uvec2 at) {
    return HAS_ANY_RESIDUAL ? load_four(residual, RESIDUAL_TYPE, min(at.x, m - 1) * output_pitch, at.y) : vec4(0.0);
}

// The accumulators start from the bias, whose loads then overlap the first operands'.
void start_sums(bool adds) {
    UNROLLED(panel, TILES_N) {
        float values[RUN];
        UNROLLED(q, RUN / 4) {
            vec4 added = HAS_BIAS ? load_four(bias, BIAS_TYPE, 0, origin.y + panel * PANEL + 4 * q) : vec4(0.0);
            UNROLLED(e, FOUR) values[4 * q + e] = adds ? added[e] : 0.0;
        }
        UNROLLED(j, PANEL_FRAGMENTS) {
            Accumulator fragment = Accumulator(0.0);
            UNROLLED(e, EIGHT) fragment[e] = values[place_in_vectors(j, e) % RUN];
            UNROLLED(i, TILES_M) sums[(i * TILES_N + panel) * PANEL_FRAGMENTS + j] = fragment;
        }
    }
}

void store_results(uvec2 at, vec4 values, vec4 skip) {
    if (at.x >= m || at.y >= n) return;
    if (HAS_RESIDUAL) values += skip;
    UNROLLED(e, FOUR) values[e] = activate(values[e]);
    if (HAS_LATE_RESIDUAL) values += skip;
    uint index = at.x * output_pitch + at.y;
    if (OUTPUT_VECTORS) store4(uvec2(c), OUTPUT_TYPE, index, floatBitsToUint(tracked(values)));
    else UNROLLED(e, FOUR) if (at.y + e < n) store_float(c, OUTPUT_TYPE, index + e, tracked(values[e]));
}

void store_sums(uint split) {
    // All loads of the residual come before any store, so that they are in flight together.
    vec4 skips[OWN_VECTORS];
    UNROLLED(i, OWN_VECTORS) skips[i] = residual_at(place_of_vector(split + i * SUBGROUPS_K));
    UNROLLED(tile, TILES_M * TILES_N) {
        float values[4 * VECTORS];
        UNROLLED(j, PANEL_FRAGMENTS) {
            Accumulator fragment = sums[tile * PANEL_FRAGMENTS + j];
            UNROLLED(e, EIGHT) values[place_in_vectors(j, e)] = fragment[e];
        }
        UNROLLED(q, VECTORS) {
            uint vector = tile * VECTORS + q;
            vec4 four = vec4(values[4 * q], values[4 * q + 1], values[4 * q + 2], values[4 * q + 3]);
            if (SUBGROUPS_K == 1) store_results(place_of_vector(vector), four, skips[vector]);
            else partial[(gl_SubgroupID * ALL_VECTORS + vector) * LANES + gl_SubgroupInvocationID] = four;
        }
    }
    if (SUBGROUPS_K == 1) return;
    barrier();
    UNROLLED(i, OWN_VECTORS) {
        uint vector = split + i * SUBGROUPS_K, first = (gl_SubgroupID - split) * ALL_VECTORS + vector;
        if (vector >= ALL_VECTORS) continue;
        vec4 total = vec4(0.0);
        UNROLLED(other, SUBGROUPS_K) total += partial[(first + other * ALL_VECTORS) * LANES + gl_SubgroupInvocationID];
        store_results(place_of_vector(vector), total, skips[i]);
    }
}
