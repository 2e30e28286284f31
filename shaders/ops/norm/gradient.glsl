// What the kernels for the norms' gradients share. A vector is four adjacent elements if VECTORIZED, and
// else one, with zeros after it.
#include "include/elements.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool VECTORIZED = true;
layout(constant_id = 2) const uint SOURCE_TYPE = TYPE_F32;
layout(constant_id = 3) const uint GRADIENT_TYPE = TYPE_F32;

const uint WIDTH = VECTORIZED ? 4 : 1;

vec4 only_inside(vec4 vector) { return VECTORIZED ? vector : vec4(vector.x, 0.0, 0.0, 0.0); }

vec4 fetch(In from, uint type, uint index) {
    return VECTORIZED ? uintBitsToFloat(load4(uvec2(from), type, index)) : vec4(load_float(from, type, index), 0.0, 0.0, 0.0);
}

void put(Out to, uint type, uint index, vec4 vector) {
    if (VECTORIZED) store4(uvec2(to), type, index, floatBitsToUint(vector));
    else store_float(to, type, index, vector.x);
}
