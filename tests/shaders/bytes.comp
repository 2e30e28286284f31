#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_8bit_storage : require
// One invocation marks the first byte of a buffer if it has one, and doubles one aligned vector.

layout(local_size_x = 1) in;
layout(binding = 0) buffer Bytes { uint8_t bytes[]; };
layout(buffer_reference) buffer Vectors { vec4 items[]; };
layout(push_constant) uniform Arguments { Vectors vectors; };

void main() {
    if (bytes.length() > 0) bytes[0] = uint8_t(bytes.length());
    vectors.items[0] *= 2.0;
}
