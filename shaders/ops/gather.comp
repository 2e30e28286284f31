#version 460
// target[outer, pick, inner] = source[outer, indices[pick], inner], on contiguous tensors.
// One invocation moves one element. An index out of range reads nothing, gives 0 and is reported.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint ELEMENT_TYPE = TYPE_U32;
// Signed indices count from the end when they are negative.
layout(constant_id = 2) const bool SIGNED_INDICES = true;
layout(push_constant) uniform Arguments {
    In source;
    In indices;
    Out target;
    Out fault;
    uint count, picks, len, inner;
};

void main() {
    uint id = gl_GlobalInvocationID.x;
    if (id >= count) return;
    uint line = id / inner, index = indices.words[line % picks];
    if (SIGNED_INDICES && int(index) < 0) index += len;
    uint value = 0;
    if (index < len) value = load(uvec2(source), ELEMENT_TYPE, (line / picks * len + index) * inner + id % inner);
    else fault.words[0] = FAULT_GATHER_INDEX;
    store(uvec2(target), ELEMENT_TYPE, id, value);
}
