#version 460
// variant doubles: DOUBLES
// variant buffers: BUFFERS
// Asks more of a device than the least has: shared memory by a constant, 64-bit floats, or five
// storage buffers. One workgroup doubles the first item.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SHARED_FLOATS = 4;

layout(binding = 0) buffer Items { float items[]; };
#ifdef BUFFERS
layout(binding = 1) readonly buffer A { float a; };
layout(binding = 2) readonly buffer B { float b; };
layout(binding = 3) readonly buffer C { float c; };
layout(binding = 4) readonly buffer D { float d; };
#endif

shared float scratch[SHARED_FLOATS];

void main() {
    bool first = gl_LocalInvocationIndex == 0;
    if (first) scratch[SHARED_FLOATS - 1] = items[0];
    barrier();
    float item = scratch[SHARED_FLOATS - 1];
#ifdef DOUBLES
    item = float(sqrt(double(item) * double(item)));
#endif
#ifdef BUFFERS
    item += a + b + c + d;
#endif
    if (first) items[0] = 2.0 * item;
}
