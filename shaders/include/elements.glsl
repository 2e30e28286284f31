// Loads and stores of any element type. In a register every element is 32 bits: f16 as f32, and
// narrow integers widened. `type` is a specialisation constant, so the choices fold away.
//
// With NARROW, single 8- and 16-bit elements use the device's own accesses. Without it they are cut
// from whole words and stored by atomics, which leave the neighbouring bytes as they are.

layout(buffer_reference, buffer_reference_align = 8) buffer Pairs { uvec2 items[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Quads { uvec4 items[]; };
#ifdef NARROW
layout(buffer_reference, buffer_reference_align = 2) buffer Shorts { uint16_t items[]; };
layout(buffer_reference, buffer_reference_align = 1) buffer Bytes { uint8_t items[]; };
#endif

uint size_of(uint type) {
    return type == TYPE_U8 ? 1 : type == TYPE_F16 || type == TYPE_U16 ? 2 : 4;
}

uint kind_of(uint type) {
    return type == TYPE_F32 || type == TYPE_F16 ? KIND_FLOAT : type == TYPE_I32 ? KIND_INT : KIND_UINT;
}

// The bits of an f32 as those of the nearest f16, ties to even. packHalf2x16 may truncate instead,
// and then gives the largest finite value where infinity is due.
uint half_bits(uint bits) {
    const uint SMALLEST_NORMAL = 0x38800000, ROUNDS_TO_INFINITY = 0x477ff000;
    uint size = bits & 0x7fffffff;
    uint normal = (size - 0x38000000 + 0xfff + ((size >> 13) & 1)) >> 13;
    // Adding a half leaves the multiples of 2^-24, rounded, in the lowest bits.
    uint subnormal = floatBitsToUint(uintBitsToFloat(size) + 0.5) - floatBitsToUint(0.5);
    uint special = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    return ((bits >> 16) & 0x8000)
        | (size >= ROUNDS_TO_INFINITY ? special : size < SMALLEST_NORMAL ? subnormal : normal);
}

uint load(uvec2 address, uint type, uint index) {
    uint size = size_of(type);
    if (size == 4) return In(address).words[index];
#ifdef NARROW
    uint bits = size == 2 ? uint(Shorts(address).items[index]) : uint(Bytes(address).items[index]);
#else
    uint byte = (address.x & 3) + index * size;
    uint word = In(uvec2(address.x & ~3u, address.y)).words[byte / 4];
    uint bits = bitfieldExtract(word, int(byte % 4 * 8), int(size * 8));
#endif
    return type == TYPE_F16 ? floatBitsToUint(unpackHalf2x16(bits).x) : bits;
}

void store(uvec2 address, uint type, uint index, uint value) {
    uint size = size_of(type);
    if (size == 4) {
        Out(address).words[index] = value;
        return;
    }
    uint bits = type == TYPE_F16 ? half_bits(value) : value;
#ifdef NARROW
    if (size == 2) Shorts(address).items[index] = uint16_t(bits);
    else Bytes(address).items[index] = uint8_t(bits);
#else
    uint byte = (address.x & 3) + index * size, shift = byte % 4 * 8;
    uint mask = (size == 2 ? 0xffffu : 0xffu) << shift;
    Out aligned = Out(uvec2(address.x & ~3u, address.y));
    atomicAnd(aligned.words[byte / 4], ~mask);
    atomicOr(aligned.words[byte / 4], (bits << shift) & mask);
#endif
}

float load_float(In from, uint type, uint index) {
    return uintBitsToFloat(load(uvec2(from), type, index));
}

void store_float(Out to, uint type, uint index, float value) {
    store(uvec2(to), type, index, floatBitsToUint(value));
}

// Four elements in one access. The address and the index are multiples of four elements.
uvec4 load4(uvec2 address, uint type, uint index) {
    uint size = size_of(type);
    if (size == 4) return Quads(address).items[index / 4];
    if (size == 1) return (uvec4(In(address).words[index / 4]) >> uvec4(0, 8, 16, 24)) & 0xffu;
    uvec2 pair = Pairs(address).items[index / 4];
    if (type == TYPE_F16) return floatBitsToUint(vec4(unpackHalf2x16(pair.x), unpackHalf2x16(pair.y)));
    return (pair.xxyy >> uvec4(0, 16, 0, 16)) & 0xffffu;
}

void store4(uvec2 address, uint type, uint index, uvec4 v) {
    uint size = size_of(type);
    if (size == 4) {
        Quads(address).items[index / 4] = v;
    } else if (size == 1) {
        v = (v & 0xffu) << uvec4(0, 8, 16, 24);
        Out(address).words[index / 4] = v.x | v.y | v.z | v.w;
    } else {
        if (type == TYPE_F16) v = uvec4(half_bits(v.x), half_bits(v.y), half_bits(v.z), half_bits(v.w));
        Pairs(address).items[index / 4] = v.xz | (v.yw << 16);
    }
}
