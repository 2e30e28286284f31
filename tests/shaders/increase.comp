#version 460
// Adds `amount` to a buffer that is bound by descriptor. One invocation computes one item.

layout(local_size_x = 16) in;

layout(binding = 0) buffer Items { uint items[]; };
layout(push_constant) uniform Values { uint amount; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < items.length()) items[i] += amount;
}
