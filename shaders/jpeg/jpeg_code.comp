#version 460
// Colour conversion, subsampling, DCT, quantisation and Huffman coding, fused so that nothing in
// between goes to global memory. One workgroup converts one segment's pixels, and then one
// invocation transforms and codes one 8 × 8 block of it. With COUNTS, the kernel instead adds the
// symbols' frequencies to the tables, for optimised Huffman codes.
//
// A workgroup's first MCU is the last of the segment before, and serves only to predict the DC.
#include "jpeg/common.glsl"
#include "jpeg/prefix.glsl"
#include "jpeg/dct.glsl"

// The sampling factors: the luma blocks of a colour picture's MCU, horizontally and vertically.
layout(constant_id = 1) const uint H_SAMPLING = 1;
layout(constant_id = 2) const uint V_SAMPLING = 1;
layout(constant_id = 3) const bool COUNTS = false;

layout(push_constant) uniform Arguments {
    In pictures;
    // [luma or chroma][column][row]
    In reciprocals;
    In tables;
    // The bits, most significant first, at JPEG_SEGMENT_WORDS a segment. If it COUNTS, the tables.
    Out target;
    Out bit_counts;
    uint picture_count;
};

const uint BLOCKS = JPEG_SEGMENT_BLOCKS;
const uint COLOUR_MCUS = BLOCKS / (H_SAMPLING * V_SAMPLING + 2);
// 4, as a loop count that only the driver unrolls.
const uint FOUR = LATE_COUNT(4, V_SAMPLING);

// [word][invocation]: a block's 8-bit samples by row, and then its 16-bit coefficients. Word 31 - i has
// the scan's coefficient i in its high half, and i + 32 in its low half.
shared uint blocks[32 * BLOCKS];
// The DC coefficients, in the blocks' scan order.
shared int dcs[BLOCKS];

#include "jpeg/samples.glsl"
#include "jpeg/entropy.glsl"

// Returns a bit for each coefficient that is not 0, from the top of x on. The reciprocals are in `window`.
uvec2 quantise_block(uint samples[16], uint component) {
    int rows[64], scan[64];
    UNROLLED(row, 2 * FOUR) {
        int values[8];
        UNROLLED(column, 8) values[column] = byte_of(samples[2 * row + column / 4], column);
        transform(values, true);
        UNROLLED(column, 8) rows[8 * row + column] = values[column];
    }
    uvec2 nonzero = uvec2(0);
    UNROLLED(column, 2 * FOUR) {
        // All samples have to be read before any is overwritten. The barriers also keep the compiler from loading
        // all reciprocals first, into registers that it cannot spare.
        if (column % 4 == 0) barrier();
        int values[8];
        UNROLLED(row, 8) values[row] = rows[8 * row + column];
        transform(values, false);
        // The level shift: subtracting 128 from every sample changes only the DC.
        if (column == 0) values[0] -= 64 * 128;
        UNROLLED(row, 2 * FOUR) {
            uint index = zigzag(row, column);
            scan[index] = quantise(values[row], window[min(component, 1) * 64 + 8 * column + row]);
            nonzero[index / 32] += min(uint(scan[index]), 1) << 31 - index % 32;
        }
    }
    UNROLLED(i, 8 * FOUR) {
        blocks[(31 - i) * BLOCKS + gl_LocalInvocationID.x] = bitfieldInsert(uint(scan[i + 32]), uint(scan[i]), 16, 16);
    }
    return nonzero;
}

void main() {
    uint id = gl_LocalInvocationID.x, segment = gl_WorkGroupID.x;
    Picture picture = Pictures(uvec2(pictures)).items[picture_of(pictures, picture_count, segment)];
    bool is_grey = picture.channels == 1;
    uvec2 sampling = is_grey ? uvec2(1) : uvec2(H_SAMPLING, V_SAMPLING);
    uint luma_count = sampling.x * sampling.y;
    uint mcu_blocks = is_grey ? 1 : luma_count + 2, mcus = is_grey ? BLOCKS : COLOUR_MCUS;

    // Adjacent invocations take the same block of adjacent MCUs, so that they diverge little.
    uint block = is_grey ? 0 : id / COLOUR_MCUS, local_mcu = id - block * mcus, scan_index = local_mcu * mcu_blocks + block;
    uvec2 last_block = (uvec2(picture.width, picture.height) - 1) / 8, grid = (last_block >> sampling - 1) + 1;
    uint first_mcu = (segment - picture.first_segment) * (mcus - 1) - 1, mcu = first_mcu + local_mcu;
    bool exists = mcu < grid.x * grid.y, is_coded = exists && local_mcu > 0;
    for (uint i = id; i < 128; i += BLOCKS) window[i] = reciprocals.words[i];
    stage_samples(picture, sampling, grid, first_mcu);
    barrier();

    uint component = block < luma_count ? 0 : block - luma_count + 1, source = id, samples[16];
    bool is_filler = false;
    if (H_SAMPLING > 1 && component == 0) {
        uvec2 at = uvec2(mcu % grid.x, mcu / grid.x) * sampling + uvec2(block % H_SAMPLING, block / H_SAMPLING);
        // A block that only fills its MCU repeats the DC before it, so it takes that block's samples.
        is_filler = any(greaterThan(at, last_block));
        at = min(uvec2(at.x | uint(at.y > last_block.y), at.y), last_block) & sampling - 1;
        source = (at.y * H_SAMPLING + at.x) * COLOUR_MCUS + local_mcu;
    }
    UNROLLED(i, 4 * FOUR) samples[i] = blocks[i * BLOCKS + source];
    uvec2 nonzero = quantise_block(samples, component);
    nonzero = is_filler ? uvec2(0) : uvec2(nonzero.x & ~0u >> 1, nonzero.y);
    int dc = exists ? int(blocks[31 * BLOCKS + id]) >> 16 : 0;
    barrier();
    dcs[scan_index] = dc;
    for (uint i = id; i < WINDOW; i += BLOCKS) window[i] = 0;
    barrier();
    if (is_coded) dc -= dcs[scan_index - (component > 0 ? mcu_blocks : block > 0 ? 1 : mcu_blocks - luma_count + 1)];
    dc_table = COUNTS ? 2 * min(component, 1) * JPEG_SYMBOLS : picture.tables + 2 * min(component, 1) * JPEG_TABLE_WORDS;

    if (COUNTS) {
        if (is_coded) code_block(COUNT, dc, nonzero);
        barrier();
        for (uint i = id; i < WINDOW; i += BLOCKS) {
            if (window[i] != 0) atomicAdd(target.words[picture.tables + i / JPEG_SYMBOLS * JPEG_TABLE_WORDS + i % JPEG_SYMBOLS], window[i]);
        }
        return;
    }

    position = 0;
    if (is_coded) code_block(MEASURE, dc, nonzero);
    int len = position;
    uvec2 sums = prefix_sum(scan_index, len);
    if (id == 0) bit_counts.words[segment] = sums.y;
    // A photo's segment fits one window.
    for (uint first = 0, words = (sums.y + 31) / 32; first < words; first += WINDOW) {
        position = int(sums.x - 32 * first);
        pending = 0;
        bool is_in_window = is_coded && position + len > 0 && position < 32 * int(WINDOW);
        if (is_in_window) code_block(EMIT, dc, nonzero);
        barrier();
        if (is_in_window) flush();
        barrier();
        for (uint i = id; i < min(words - first, WINDOW); i += BLOCKS) {
            target.words[segment * JPEG_SEGMENT_WORDS + first + i] = window[i];
            window[i] = 0;
        }
        barrier();
    }
}
