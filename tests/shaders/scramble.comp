#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
// One invocation writes the scrambled seed to one item. Each KEY makes other code of the same length.

layout(local_size_x = 1) in;
layout(constant_id = 0) const uint KEY = 0;

layout(buffer_reference, buffer_reference_align = 4) writeonly buffer Items { uint at[]; };
layout(push_constant) uniform Arguments { Items items; uint seed; };

void main() {
    uint item = seed;
    [[unroll]] for (uint i = 0; i < 24; i++) item = (item ^ item >> 7) * (KEY + 2 * i | 0x40000001) + i;
    items.at[gl_GlobalInvocationID.x] = item;
}
