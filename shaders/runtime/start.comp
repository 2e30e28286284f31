#version 460
// The first dispatch on a device, which makes the driver set up all that it sets up lazily.
// One invocation writes the fault word.
#include "include/prelude.glsl"

layout(local_size_x = 1) in;
layout(push_constant) uniform Arguments { Out fault; uint code; };

void main() {
    fault.words[0] = code;
}
