#version 460
// Blocks whose sizes depend on a constant. One invocation adds a uniform and a pushed value for each
// item, by way of shared memory.

layout(local_size_x = 1) in;
layout(constant_id = 0) const uint COUNT = 1;
layout(constant_id = 1) const uint LOG_SHARED = 4;
layout(binding = 0) uniform Weights { vec4 weights[COUNT]; };
layout(binding = 1) buffer Target { float target[COUNT]; };
layout(push_constant) uniform Values { float values[COUNT]; };

shared float staged[1u << LOG_SHARED];

void main() {
    for (uint i = 0; i < COUNT; i++) staged[i] = weights[i].x + values[i];
    barrier();
    for (uint i = 0; i < COUNT; i++) target[i] = staged[i];
}
