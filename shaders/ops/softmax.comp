#version 460
// Softmax of contiguous rows. A workgroup takes several rows, and `lanes` invocations share one.
// The second and third pass over a row come from the cache.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ELEMENT_TYPE = TYPE_F32;
layout(push_constant) uniform Arguments { In source; Out target; uint rows, width, lanes; };

#include "include/rows.glsl"

void main() {
    Row row = find_row(rows, width, lanes);
    // Starting from a finite peak turns a row of -∞ into zeros, and not into NaN.
    float peak = -LARGEST;
    EACH_IN_ROW(i, row, lanes) peak = max(peak, load_float(source, ELEMENT_TYPE, i));
    peak = row_max(peak, lanes);

    float sum = 0.0;
    EACH_IN_ROW(i, row, lanes) sum += exp_c(load_float(source, ELEMENT_TYPE, i) - peak);
    float scale = 1.0 / maximum(row_sum(sum, lanes), SMALLEST_NORMAL);

    EACH_IN_ROW(i, row, lanes) {
        store_float(target, ELEMENT_TYPE, i, exp_c(load_float(source, ELEMENT_TYPE, i) - peak) * scale);
    }
}
