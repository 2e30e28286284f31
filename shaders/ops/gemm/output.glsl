// Applies the epilogue to a GEMM's accumulators and stores them. A run here is four elements of C that are
// neighbours in memory, and `at` is the row and column of the first within the tile.
//
// The including shader first declares an operand loader, by including matmul.glsl or implicit_gemm.glsl.
#include "include/elements.glsl"
#include "ops/gemm/gemm.glsl"
#include "include/epilogue.glsl"

const uvec2 ALONG_RUN = uvec2(COLUMN_MAJOR_C, !COLUMN_MAJOR_C);

bool is_stored(uvec2 at) { return tile_origin.x + at.x < m && tile_origin.y + at.y < n; }

// The bias plus the residual of a run. It has no branch, so that several runs' loads are in flight
// together.
vec4 addends(uvec2 at) {
    uvec2 last = uvec2(m, n) - tile_origin - 1;
    if (OUTPUT_VECTORS) {
        at = min(at, last - 3 * ALONG_RUN);
        return addend4(channel_of(at.y), !COLUMN_MAJOR_C, output_index(at));
    }
    vec4 all;
    UNROLLED(e, FOUR) {
        uvec2 element = min(at + e * ALONG_RUN, last);
        all[e] = addend(channel_of(element.y), output_index(element));
    }
    return all;
}

void store_run(uvec2 at, vec4 sums) {
    UNROLLED(e, FOUR) sums[e] = activate(sums[e]);
    if (OUTPUT_VECTORS) {
        if (!is_stored(at)) return;
        if (HAS_LATE_RESIDUAL) sums += uintBitsToFloat(load4(uvec2(residual), RESIDUAL_TYPE, output_index(at)));
        store4(uvec2(c), OUTPUT_TYPE, output_index(at), floatBitsToUint(tracked(sums)));
    } else UNROLLED(e, FOUR) {
        uvec2 element = at + e * ALONG_RUN;
        if (!is_stored(element)) continue;
        if (HAS_LATE_RESIDUAL) sums[e] += load_float(residual, RESIDUAL_TYPE, output_index(element));
        store_float(c, OUTPUT_TYPE, output_index(element), tracked(sums[e]));
    }
}
