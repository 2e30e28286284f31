#version 460
// Blurs a picture along a line. One invocation computes one texel: the mean of `taps` samples
// centred on it, which may fall between texels or outside the picture.

layout(local_size_x = 8, local_size_y = 8) in;

layout(binding = 0) uniform sampler2D source;
layout(binding = 1, rgba8) writeonly uniform image2D target;
layout(binding = 2) uniform Blur {
    // From one sample to the next, in texels.
    vec2 spacing;
    uint taps;
};

void main() {
    ivec2 texel = ivec2(gl_GlobalInvocationID.xy);
    ivec2 size = imageSize(target);
    if (any(greaterThanEqual(texel, size))) return;

    vec4 sum = vec4(0.0);
    for (uint i = 0; i < taps; i++) {
        vec2 at = vec2(texel) + 0.5 + (float(i) - 0.5 * float(taps - 1)) * spacing;
        sum += textureLod(source, at / vec2(size), 0.0);
    }
    imageStore(target, texel, sum / float(taps));
}
