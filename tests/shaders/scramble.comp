#version 460
// One invocation scrambles one item. Each KEY makes other code of the same length.
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x = 1) in;
layout(constant_id = 0) const uint KEY = 0;

layout(push_constant) uniform Arguments { uint seed; };
layout(binding = 0) writeonly buffer Items { uint items[]; };

void main() {
    uint item = seed;
    [[unroll]] for (uint i = 0; i < 24; i++) item = (item ^ item >> 7) * (KEY + 2 * i | 0x40000001) + i;
    if (gl_GlobalInvocationID.x < items.length()) items[gl_GlobalInvocationID.x] = item;
}
