#version 460
// Layer normalisation of contiguous rows. A workgroup takes several rows, and `lanes` invocations
// share one. The variance is summed around the mean, so a large offset costs no accuracy.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ELEMENT_TYPE = TYPE_F32;
layout(constant_id = 2) const bool HAS_WEIGHT = true;
layout(constant_id = 3) const bool HAS_BIAS = true;
layout(push_constant) uniform Arguments {
    In source;
    In weight;
    In bias;
    Out target;
    uint rows, width, lanes;
    float epsilon;
};

#include "include/rows.glsl"

void main() {
    Row row = find_row(rows, width, lanes);
    float sum = 0.0;
    EACH_IN_ROW(i, row, lanes) sum += load_float(source, ELEMENT_TYPE, i);
    float mean = row_sum(sum, lanes) / float(width);

    float squares = 0.0;
    EACH_IN_ROW(i, row, lanes) {
        float centred = load_float(source, ELEMENT_TYPE, i) - mean;
        squares += centred * centred;
    }
    float scale = rsqrt_c(row_sum(squares, lanes) / float(width) + epsilon);

    EACH_IN_ROW(i, row, lanes) {
        float value = (load_float(source, ELEMENT_TYPE, i) - mean) * scale;
        if (HAS_WEIGHT) value *= load_float(weight, ELEMENT_TYPE, i - row.start);
        if (HAS_BIAS) value += load_float(bias, ELEMENT_TYPE, i - row.start);
        store_float(target, ELEMENT_TYPE, i, value);
    }
}
