#version 460
#extension GL_EXT_buffer_reference : require
// Each invocation reports where it believes it is, in ten words: its global id, its workgroup's id,
// the number of workgroups, and how often it ran.

layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;

layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Values {
    Words reports;
    uint width, height, depth;
};

void main() {
    uvec3 id = gl_GlobalInvocationID;
    if (any(greaterThanEqual(id, uvec3(width, height, depth)))) return;
    uint first = 10 * (id.x + width * (id.y + height * id.z));
    for (uint axis = 0; axis < 3; axis++) {
        reports.at[first + axis] = id[axis];
        reports.at[first + 3 + axis] = gl_WorkGroupID[axis];
        reports.at[first + 6 + axis] = gl_NumWorkGroups[axis];
    }
    atomicAdd(reports.at[first + 9], 1);
}
