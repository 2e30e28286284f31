#version 460
// variant r8_2d: R8
// variant r8_3d: R8 VOLUME
// variant rgba8_2d: RGBA8
// variant rgba8_3d: RGBA8 VOLUME
// variant r16f_2d: R16F
// variant r16f_3d: R16F VOLUME
// variant rgba16f_2d: RGBA16F
// variant rgba16f_3d: RGBA16F VOLUME
// variant r32f_3d: R32F VOLUME
// variant rgba32f_2d: RGBA32F
// variant rgba32f_3d: RGBA32F VOLUME
// variant r32ui_2d: R32UI
// variant r32ui_3d: R32UI VOLUME
// variant r32i_2d: R32I
// variant r32i_3d: R32I VOLUME
// Weaves two images into a third: even columns from a storage image, odd ones through a sampler.
// One invocation computes one texel. The plain module is for r32f in 2D.

layout(local_size_x = 4, local_size_y = 4) in;

#if defined(R8)
#define FORMAT r8
#elif defined(RGBA8)
#define FORMAT rgba8
#elif defined(R16F)
#define FORMAT r16f
#elif defined(RGBA16F)
#define FORMAT rgba16f
#elif defined(RGBA32F)
#define FORMAT rgba32f
#elif defined(R32UI)
#define FORMAT r32ui
#define TYPED(name) u##name
#elif defined(R32I)
#define FORMAT r32i
#define TYPED(name) i##name
#else
#define FORMAT r32f
#endif
#ifndef TYPED
#define TYPED(name) name
#endif

#ifdef VOLUME
#define IMAGE TYPED(image3D)
#define SAMPLER TYPED(sampler3D)
#define Texel ivec3
#else
#define IMAGE TYPED(image2D)
#define SAMPLER TYPED(sampler2D)
#define Texel ivec2
#endif

layout(binding = 0, FORMAT) readonly uniform IMAGE even;
layout(binding = 1) uniform SAMPLER odd;
layout(binding = 2, FORMAT) writeonly uniform IMAGE woven;

void main() {
    Texel at = Texel(gl_GlobalInvocationID), size = imageSize(woven);
    if (any(greaterThanEqual(at, size))) return;
    imageStore(woven, at, at.x % 2 == 0 ? imageLoad(even, at) : textureLod(odd, (at + 0.5) / size, 0.0));
}
