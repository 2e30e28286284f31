#version 460
// One invocation reports the bits of a constant of each type.

layout(local_size_x = 1) in;
layout(constant_id = 1) const uint UNSIGNED = 1;
layout(constant_id = 2) const int SIGNED = 2;
layout(constant_id = 3) const float REAL = 3.0;
layout(constant_id = 7) const bool FLAG = false;

layout(binding = 0) writeonly buffer Report { uint words[4]; };

void main() {
    words[0] = UNSIGNED;
    words[1] = uint(SIGNED);
    words[2] = floatBitsToUint(REAL);
    words[3] = FLAG ? 1 : 0;
}
