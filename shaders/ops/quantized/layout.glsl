// How quantised weights lie on the device. src/ops/quantized/layout.rs is the host's side.
//
// A line holds one column of the K × N weights, in blocks of BLOCK_LEN along K, and nothing of any other. A
// weight is scale · (level − zero point) + offset. A line is these planes, each with an entry for each block,
// so that invocations with neighbouring blocks read neighbouring memory:
// - CODE_PLANES of uvec4, with the levels or their low four bits;
// - HIGH_WORDS words with the other bits of five or six;
// - from a multiple of 16 bytes, each group's scale and shift. A group is half a block, or 2^group_shift blocks;
// - with nested scales, two f16 for each eight blocks, which multiply the scales and the negated offsets.
//
// Bits are ordered so that a shift and a mask give a quad: four neighbouring levels, as signed bytes.
// A last block that is not full repeats its last weight.
#ifndef LAYOUT_GLSL
#define LAYOUT_GLSL

#include "include/elements.glsl"

layout(constant_id = 120) const uint FORMAT_0 = LEVELS_4;
layout(constant_id = 121) const uint FORMAT_1 = SCALES_F16;
layout(constant_id = 122) const uint FORMAT_2 = SHIFT_NONE;
// The groups of a block: 1 or 2.
layout(constant_id = 123) const uint FORMAT_3 = 1;
#define LEVELS FORMAT_0
#define SCALES FORMAT_1
#define SHIFT FORMAT_2
#define BLOCK_GROUPS FORMAT_3

const bool IS_FLOAT = LEVELS >= LEVELS_F16;
const uint CODE_PLANES = IS_FLOAT ? 4 : LEVELS == LEVELS_8 ? 2 : 1;
const uint HIGH_WORDS = LEVELS == LEVELS_5 ? 1 : LEVELS == LEVELS_6 ? 2 : 0;
const uint GROUP_PARAMETERS = SHIFT == SHIFT_NONE ? 1 : 2;
const uint PARAMETER_BYTES = (SCALES == SCALES_NESTED ? 1 : 2 * SCALES) * GROUP_PARAMETERS * BLOCK_GROUPS;
const uint QUADS = LATE_COUNT(BLOCK_LEN / 4, LEVELS);

uint blocks_in(uint len) { return (len + BLOCK_LEN - 1) / BLOCK_LEN; }

// Where the later planes start in a line of so many blocks, in words.
uint high_start(uint blocks) { return 4 * CODE_PLANES * blocks; }
uint parameters_start(uint blocks) { return high_start(blocks) + (HIGH_WORDS * blocks + 3) / 4 * 4; }
uint factors_start(uint blocks) { return parameters_start(blocks) + (blocks + 1) / 2; }

#endif
