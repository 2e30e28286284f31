#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
// Copies `count` words between buffer references, `shift` words along, which may be negative. One
// invocation copies one word.

layout(local_size_x = 16) in;

layout(buffer_reference, buffer_reference_align = 4) readonly buffer Source { uint at[]; };
layout(buffer_reference, buffer_reference_align = 4) buffer Target { uint at[]; };
layout(push_constant) uniform Values {
    Source source;
    Target target;
    uint count;
    int shift;
};

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= count) return;
    // Drivers differ on negative indices, so the address itself is moved.
    uvec2 address = uvec2(target);
    uint carry;
    address.x = uaddCarry(address.x, uint(4 * shift), carry);
    address.y += carry + uint(shift >> 31);
    Target(address).at[i] = source.at[i];
}
