#version 460
// Repacks GGUF's blocks, or affine levels with their parameters, into the lines of layout.glsl. One invocation
// makes one word. The grid is (words of a line, lines), and a workgroup shares nothing.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "ops/quantized/layout.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SOURCE_FORMAT = FROM_Q4_0;
// The elements and the bytes of a block of the source.
layout(constant_id = 2) const uint SOURCE_LEN = 32;
layout(constant_id = 3) const uint SOURCE_BYTES = 18;
layout(push_constant) uniform Arguments {
    In source;
    // Only of affine levels: each line's plane of parameters, which is `parameter_halves` of 16 bits.
    In parameters;
    Out packed;
    uint len, pitch, source_pitch, parameter_halves;
    // The bit of an affine code to invert, so that it is unsigned in four bits and signed in eight.
    uint flip;
};

const uint TWO = LATE_COUNT(2, LEVELS);

// The first byte of the source's block with this element.
uint start_of(uint element) { return gl_WorkGroupID.y * source_pitch + element / SOURCE_LEN * SOURCE_BYTES; }
uint byte_at(uint at) { return load(uvec2(source), TYPE_U8, at); }
uint half_at(uint at) { return load(uvec2(source), TYPE_U16, at / 2); }

// An element's code, without its high bits.
uint code_of(uint element) {
    uint start = start_of(element), j = element % 32, part = element % SOURCE_LEN / 32;
    if (IS_FLOAT) return half_at(start);
    if (LEVELS == LEVELS_8) return byte_at(SOURCE_FORMAT == FROM_AFFINE ? start : start + 2 + j) ^ flip;
    // As (byte, nibble). Most formats end with their codes, and pair the halves of a block.
    uint codes = SOURCE_BYTES - SOURCE_LEN / 2;
    uvec2 place = uvec2(codes + 16 * part + j % 16, j / 16);
    if (SOURCE_FORMAT == FROM_AFFINE) place = uvec2(0, j % 2);
    if (SOURCE_FORMAT == FROM_Q4_K || SOURCE_FORMAT == FROM_Q5_K) place = uvec2(codes + part / 2 * 32 + j, part % 2);
    if (SOURCE_FORMAT == FROM_Q6_K) place = uvec2(part / 4 * 64 + part % 2 * 32 + j, part / 2 % 2);
    return (byte_at(start + place.x) >> 4 * place.y & 15) ^ flip;
}

uint high_bits_of(uint element) {
    uint j = element % 32, part = element % SOURCE_LEN / 32;
    // As (byte, bit).
    uvec2 place = uvec2(SOURCE_BYTES - 20 + j / 8, j % 8);
    if (SOURCE_FORMAT == FROM_Q5_K) place = uvec2(16 + j, part);
    if (SOURCE_FORMAT == FROM_Q6_K) place = uvec2(128 + part / 4 * 32 + j, part % 4 * 2);
    return byte_at(start_of(element) + place.x) >> place.y & ((1 << HIGH_WORDS) - 1);
}

// The two bytes of a block's nested parameters.
uint nested_parameters(uint block) {
    uint start = start_of(block * BLOCK_LEN), part = block % 8;
    if (SOURCE_FORMAT == FROM_Q6_K) return half_at(start + 192 + 2 * part);
    if (SOURCE_FORMAT == FROM_IQ4_XS) {
        uint scale = (byte_at(start + 4 + part / 2) >> part % 2 * 4 & 15) | (half_at(start + 2) >> 2 * part & 3) << 4;
        return (scale - 32) & 0xff;
    }
    // Six bits each. Those of the last four parts are split.
    uvec2 first = uvec2(byte_at(start + 4 + part % 4), byte_at(start + 8 + part % 4));
    uvec2 both = part < 4 ? first & 63 : (uvec2(byte_at(start + 8 + part)) >> uvec2(0, 4) & 15) | first >> 6 << 4;
    return both.x | both.y << 8;
}

uint parameter_half(uint index, uint blocks) {
    if (SOURCE_FORMAT == FROM_AFFINE) {
        return load(uvec2(parameters), TYPE_U16, gl_WorkGroupID.y * parameter_halves + min(index, parameter_halves - 1));
    }
    if (SCALES == SCALES_NESTED) return nested_parameters(min(index, blocks - 1));
    return half_at(start_of(min(index / GROUP_PARAMETERS, blocks - 1) * BLOCK_LEN) + 2 * (index % GROUP_PARAMETERS));
}

uint factors(uint element) {
    uint start = start_of(element);
    if (SOURCE_FORMAT == FROM_Q6_K) return half_at(start + 208);
    return half_at(start) | (SOURCE_FORMAT == FROM_IQ4_XS ? 0 : half_at(start + 2) << 16);
}

void main() {
    uint at = gl_GlobalInvocationID.x, blocks = blocks_in(len), last = len - 1, word = 0;
    if (at >= pitch) return;
    if (at < high_start(blocks)) {
        const uint CODES = 8 / CODE_PLANES;
        uint first = at / 4 % blocks * BLOCK_LEN + (at / 4 / blocks * 4 + at % 4) * CODES;
        UNROLLED(e, CODES) word |= code_of(min(first + e, last)) << (CODES == 8 ? e % 4 * 8 + e / 4 * 4 : 32 / CODES * e);
    } else if (at < parameters_start(blocks)) {
        const uint CODES = HIGH_WORDS == 2 ? 16 : 32;
        uint first = (at - high_start(blocks)) * CODES;
        for (uint e = 0; e < CODES; e++) word |= high_bits_of(min(first + e, last)) << e % 4 * 8 + e / 4 * HIGH_WORDS;
    } else if (SCALES == SCALES_NESTED && at >= factors_start(blocks)) {
        word = factors(min((at - factors_start(blocks)) * 8 * BLOCK_LEN, last));
    } else {
        UNROLLED(i, TWO) word |= parameter_half(2 * (at - parameters_start(blocks)) + i, blocks) << 16 * i;
    }
    packed.words[gl_WorkGroupID.y * pitch + at] = word;
}
