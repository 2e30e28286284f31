// sum = a + b on f32. One invocation adds one vec4, and one workgroup 1,024 consecutive elements.
// The grid is two-dimensional because a device need not allow more than 65,535 workgroups in x.
#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 256) in;

layout(buffer_reference, buffer_reference_align = 16, std430) buffer Vectors {
    vec4 at[];
};

layout(push_constant) uniform Params {
    Vectors a;
    Vectors b;
    Vectors sum;
    uint vectors;
} params;

void main() {
    uint group = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
    uint i = group * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    if (i < params.vectors) {
        params.sum.at[i] = params.a.at[i] + params.b.at[i];
    }
}
