#version 460
// One invocation samples an image at one place.

layout(local_size_x = 8) in;

layout(binding = 0) uniform sampler2D source;
layout(binding = 1) readonly buffer Places { vec2 places[]; };
layout(binding = 2) writeonly buffer Samples { float samples[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < min(places.length(), samples.length())) samples[i] = textureLod(source, places[i], 0.0).r;
}
