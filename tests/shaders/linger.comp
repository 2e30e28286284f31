#version 460
// One invocation adds two items, and takes its time over it, so that a missing barrier shows.

layout(local_size_x = 1) in;

layout(binding = 0) readonly buffer Left { uint left; };
layout(binding = 1) readonly buffer Right { uint right; };
layout(binding = 2) writeonly buffer Sum { uint sum; };
// `zero` is 0, which the compiler cannot know.
layout(push_constant) uniform Arguments { uint rounds, zero; };

void main() {
    uint noise = rounds;
    for (uint i = 0; i < rounds; i++) noise = (noise ^ noise >> 7) * 0x40000001 + i;
    sum = left + right + noise * zero;
}
