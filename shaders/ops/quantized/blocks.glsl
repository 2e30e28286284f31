// Loads and dequantises blocks of quantised weights.
//
// The including shader first declares the push constants `In weights` and `uint pitch, group_shift`, with the
// words from line to line, and defines LINE_LEN as the weights of a line.
#ifndef BLOCKS_GLSL
#define BLOCKS_GLSL

#include "ops/quantized/layout.glsl"

// Each field is as it was loaded, so that nothing waits for a prefetch.
struct Parameters { uvec4 own; uint factors; };
struct Block { uvec4 codes[4]; uvec2 high; Parameters parameters; };
struct Affine { float scale, zero_point, offset; };

Parameters load_parameters(uint line, uint block) {
    uint blocks = blocks_in(LINE_LEN), start = line * pitch + parameters_start(blocks), group = block >> group_shift;
    Parameters found = Parameters(uvec4(0), 0);
    if (PARAMETER_BYTES == 2) found.own.x = load(uvec2(weights), TYPE_U16, 2 * start + group);
    if (PARAMETER_BYTES == 4) found.own.x = weights.words[start + group];
    if (PARAMETER_BYTES == 8) found.own.xy = InPairs(weights).items[start / 2 + group];
    if (PARAMETER_BYTES == 16) found.own = InQuads(weights).items[start / 4 + group];
    if (SCALES == SCALES_NESTED) found.factors = weights.words[line * pitch + factors_start(blocks) + block / 8];
    return found;
}

Block load_block(uint line, uint block) {
    uint blocks = blocks_in(LINE_LEN), start = line * pitch;
    Block found = Block(uvec4[4](uvec4(0), uvec4(0), uvec4(0), uvec4(0)), uvec2(0), load_parameters(line, block));
    UNROLLED(plane, CODE_PLANES) found.codes[plane] = InQuads(weights).items[start / 4 + plane * blocks + block];
    if (HIGH_WORDS == 1) found.high.x = weights.words[start + high_start(blocks) + block];
    if (HIGH_WORDS == 2) found.high = InPairs(weights).items[(start + high_start(blocks)) / 2 + block];
    return found;
}

// That of the block's first or second group.
Affine affine_of(Parameters parameters, uint group) {
    vec2 pair;
    uint first = group % BLOCK_GROUPS * GROUP_PARAMETERS;
    if (SCALES == SCALES_NESTED) {
        int bytes = int(parameters.own.x);
        pair = unpackHalf2x16(parameters.factors) * vec2(bitfieldExtract(bytes, int(8 * first), 8), -(bytes >> 8));
    } else if (SCALES == SCALES_F16) {
        pair = unpackHalf2x16(parameters.own[first / 2] >> first % 2 * 16);
    } else {
        pair = uintBitsToFloat(uvec2(parameters.own[first], parameters.own[first + 1]));
    }
    float middle = LEVELS <= LEVELS_6 && SHIFT == SHIFT_NONE ? float(8 << LEVELS) : 0.0;
    return Affine(pair.x, SHIFT == SHIFT_ZERO_POINT ? pair.y : middle, SHIFT == SHIFT_OFFSET ? pair.y : 0.0);
}

// Looks up four codes at once: each bit of theirs selects between halves of the table.
uint iq4_levels(uint codes) {
    const uint EACH = 0x01010101;
    uvec4 masks = ((uvec4(codes) >> uvec4(0, 1, 2, 3)) & EACH) * 0xff;
#define SELECT(bit, off, on) (((off) & ~masks[bit]) | ((on) & masks[bit]))
#define LEVELS_OF(a, b, c, d) (uvec4(ivec4(a, b, c, d) & 0xff) * EACH)
    uvec4 four = SELECT(3, SELECT(2, LEVELS_OF(-127, -104, -83, -65), LEVELS_OF(-49, -35, -22, -10)),
        SELECT(2, LEVELS_OF(1, 13, 25, 38), LEVELS_OF(53, 69, 89, 113)));
    uvec2 two = SELECT(1, four.xy, four.zw);
    return SELECT(0, two.x, two.y);
}

// The first word of a block's codes that holds some of a quad.
uint word_of(uint quad) { return quad * CODE_PLANES / 2; }

// A quad's levels, from that word and the one with its high bits.
uint levels_in(uint word, uint high, uint quad) {
    if (LEVELS == LEVELS_8) return word;
    uint low = word >> quad % 2 * 4 & 0x0f0f0f0f;
    if (LEVELS == LEVELS_5) return low | (high >> quad & 0x01010101) << 4;
    if (LEVELS == LEVELS_6) return low | (high >> quad % 4 * 2 & 0x03030303) << 4;
    return LEVELS == LEVELS_IQ4 ? iq4_levels(low) : low;
}

vec4 signed_bytes(uint word) { return vec4(ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24); }

vec4 dequantized(uvec2 words, uint high, Parameters parameters, uint quad) {
    const uint TYPE = LEVELS == LEVELS_F16 ? TYPE_F16 : TYPE_BF16;
    if (IS_FLOAT) return uintBitsToFloat(uvec4(widen_pair(TYPE, words.x), widen_pair(TYPE, words.y)));
    Affine affine = affine_of(parameters, quad / 4);
    vec4 scaled = affine.scale * (signed_bytes(levels_in(words.x, high, quad)) - affine.zero_point);
    return SHIFT == SHIFT_OFFSET ? scaled + affine.offset : scaled;
}

// Of a block in registers. `quad` is known once loops are unrolled.
uint level_quad(Block block, uint quad) {
    return levels_in(block.codes[word_of(quad) / 4][word_of(quad) % 4], block.high[quad / 4 * HIGH_WORDS / 2], quad);
}

vec4 weight_quad(Block block, uint quad) {
    uvec4 plane = block.codes[word_of(quad) / 4];
    return dequantized(uvec2(plane[word_of(quad) % 4], plane[word_of(quad) % 4 | 1]),
        block.high[quad / 4 * HIGH_WORDS / 2], block.parameters, quad);
}

// The words of the quad with element `at` of a line, and then its high bits.
uvec3 load_quad(uint line, uint at) {
    uint blocks = blocks_in(LINE_LEN), block = at / BLOCK_LEN, quad = at % BLOCK_LEN / 4;
    uint first = line * pitch + 4 * (word_of(quad) / 4 * blocks + block) + word_of(quad) % 4;
    uint high = line * pitch + high_start(blocks) + HIGH_WORDS * block + quad / 4 * HIGH_WORDS / 2;
    return uvec3(weights.words[first], IS_FLOAT ? weights.words[first + 1] : 0, HIGH_WORDS > 0 ? weights.words[high] : 0);
}

vec4 load_weight_quad(uint line, uint at) {
    uvec3 words = load_quad(line, at);
    return dequantized(words.xy, words.z, load_parameters(line, at / BLOCK_LEN), at % BLOCK_LEN / 4);
}

#endif
