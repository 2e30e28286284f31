#version 460
// Rotary position embedding (RoPE) of up to three tensors of [batch, heads, tokens, HEAD_DIM], each into a
// target of its own. One that is not rotated is copied, so a decoder's step rotates its queries and keys and
// appends to its KV cache in one dispatch.
//
// The grid is (a head's tokens, the heads of all tensors, batch). An invocation computes VECTOR pairs of one
// token, and a workgroup shares nothing.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/fault.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint HEAD_DIM = 64;
// The first so many elements are rotated, and the rest copied.
layout(constant_id = 2) const uint ROTARY_DIM = 64;
// Whether a pair is two neighbours, and not two elements ROTARY_DIM / 2 apart.
layout(constant_id = 3) const bool INTERLEAVED = false;
// Whether the tables have an entry for each element, and not for each pair. Not with INTERLEAVED.
layout(constant_id = 4) const bool FULL_TABLES = false;
// 4 or 1.
layout(constant_id = 5) const uint VECTOR = 4;
layout(constant_id = 6) const uint TENSORS = 1;
// A bit for each tensor.
layout(constant_id = 7) const uint ROTATED = 1;
layout(constant_id = 8) const uint SOURCE_TYPE = TYPE_F32;
layout(constant_id = 9) const uint TABLE_TYPE = TYPE_F32;
layout(constant_id = 10) const uint FIRST_TYPE = TYPE_F32;
layout(constant_id = 11) const uint LATER_TYPE = TYPE_F32;
layout(constant_id = 12) const bool DETECTS_OVERFLOW = false;
// A bit for each tensor whose target is written from the token `start` on.
layout(constant_id = 13) const uint SHIFTED = 0;
// The push constants are full, and these do not change with a length: the heads of the first tensor and of the
// first two, and the tables' stride by token.
layout(constant_id = 14) const uint FIRST_HEADS = 1;
layout(constant_id = 15) const uint TWO_HEADS = 1;
layout(constant_id = 16) const uint TABLE_PITCH = 0;

layout(push_constant) uniform Arguments {
    In source0;
    In source1;
    In source2;
    In cosines;
    In sines;
    Out target0;
    Out target1;
    Out target2;
    Fault fault;
    In start;
    uint tokens;
    // By batch, head and token. All sources share theirs, and so do the targets after the first.
    uint source_strides[3], table_strides[2], first_strides[3], later_strides[3];
};

#include "include/overflow.glsl"

uint start_of(uvec3 at, uint strides[3]) { return at.x * strides[0] + at.y * strides[1] + at.z * strides[2]; }

vec4 fetch(uvec2 from, uint type, uint at) {
    return uintBitsToFloat(VECTOR == 4 ? load4(from, type, at) : uvec4(load(from, type, at)));
}

void put(uvec2 to, uint type, uint at, vec4 values) {
    if (VECTOR == 4) store4(to, type, at, floatBitsToUint(values));
    else store(to, type, at, floatBitsToUint(values.x));
}

void put_both(uvec2 to, uint type, uint row, uvec2 columns, vec4 a, vec4 b) {
    put(to, type, row + columns.x, a);
    put(to, type, row + columns.y, b);
    if (!DETECTS_OVERFLOW || type == TYPE_F32) return;
    track_overflow(type, a);
    track_overflow(type, b);
    report_overflow(type);
}

void main() {
    const uint LANES = HEAD_DIM / 2 / VECTOR;
    uint token = gl_GlobalInvocationID.x / LANES, pair = gl_GlobalInvocationID.x % LANES * VECTOR;
    if (token >= tokens) return;
    uvec2 ends = uvec2(FIRST_HEADS, TWO_HEADS);
    uint head = gl_WorkGroupID.y, tensor = uint(TENSORS > 1 && head >= ends.x) + uint(TENSORS > 2 && head >= ends.y);
    uvec3 at = uvec3(gl_WorkGroupID.z, head - (tensor == 0 ? 0 : tensor == 1 ? ends.x : ends.y), token);

    bool is_rotary = 2 * pair < ROTARY_DIM;
    uvec2 columns = is_rotary && !INTERLEAVED ? pair + uvec2(0, ROTARY_DIM / 2) : 2 * pair + uvec2(0, VECTOR);
    uvec2 source = tensor == 0 ? uvec2(source0) : tensor == 1 ? uvec2(source1) : uvec2(source2);
    uint row = start_of(at, source_strides), shift = SHIFTED != 0 ? load(uvec2(start), TYPE_U32, 0) : 0;
    vec4 a = fetch(source, SOURCE_TYPE, row + columns.x), b = fetch(source, SOURCE_TYPE, row + columns.y);

    if (ROTATED != 0 && is_rotary && (ROTATED >> tensor & 1) != 0) {
        uint entry = at.x * table_strides[0] + at.y * table_strides[1] + token * TABLE_PITCH + pair;
        uint other = FULL_TABLES ? entry + ROTARY_DIM / 2 : entry;
        bool mixed = INTERLEAVED && VECTOR == 4;
        vec4 real = mixed ? vec4(a.xz, b.xz) : a, imaginary = mixed ? vec4(a.yw, b.yw) : b;
        a = real * fetch(uvec2(cosines), TABLE_TYPE, entry) - imaginary * fetch(uvec2(sines), TABLE_TYPE, entry);
        b = imaginary * fetch(uvec2(cosines), TABLE_TYPE, other) + real * fetch(uvec2(sines), TABLE_TYPE, other);
        if (mixed) {
            real = a;
            a = vec4(real.x, b.x, real.y, b.y);
            b = vec4(real.z, b.z, real.w, b.w);
        }
    }
    at.z += (SHIFTED >> tensor & 1) * shift;
    if (tensor == 0) put_both(uvec2(target0), FIRST_TYPE, start_of(at, first_strides), columns, a, b);
    else put_both(tensor == 1 ? uvec2(target1) : uvec2(target2), LATER_TYPE, start_of(at, later_strides), columns, a, b);
}
