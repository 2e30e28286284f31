// Huffman coding of the block that an invocation has. A block is gone through twice: to MEASURE its
// bits, and then to EMIT them at their place in a sliding window over the segment's. For optimised codes
// it is gone through once, to COUNT its symbols.
//
// The including shader first declares `BLOCKS`, `blocks`, and `tables` among its arguments.
#include "jpeg/common.glsl"

const uint MEASURE = 0, EMIT = 1, COUNT = 2;
const uint END_OF_BLOCK = 0, LONGEST_RUN = 15, WINDOW = 4 * JPEG_SYMBOLS;

// The segment's bits, or the histogram of its symbols.
shared uint window[WINDOW];

// Where the block's DC table starts: in `tables`, or in the histogram. Its AC table follows.
uint dc_table;
// The bits so far, counted from the window's start, and those of them that fill no word yet.
int position;
uint pending;

void put(uint mode, bool is_dc, uint run, int value) {
    uint size = findMSB(uint(abs(value))) + 1, symbol = 16 * size + run;
    if (mode == COUNT) {
        atomicAdd(window[dc_table + (is_dc ? 0 : JPEG_SYMBOLS) + symbol], 1);
        return;
    }
    uint entry = tables.words[dc_table + (is_dc ? 0 : JPEG_TABLE_WORDS) + symbol], len = entry & 31;
    if (mode == EMIT) {
        uint bits = (entry >> 5 | value + (value >> 31) & ~(~0u << size)) << 32 - len;
        uint word = uint(position >> 5), used = position & 31;
        pending |= bits >> used;
        // Only one block has a word's last bit, so this needs no atomic.
        if (used + len >= 32 && word < WINDOW) window[word] = pending;
        pending = used + len >= 32 ? bits << 32 - used : pending;
    }
    position += int(len);
}

// Adds the bits that filled no word. All blocks' other bits have to be in the window.
void flush() {
    uint word = uint(position >> 5);
    if (word < WINDOW) atomicOr(window[word], pending);
}

// `nonzero` has a bit for each AC coefficient that is not 0, from the top of x on.
void code_block(uint mode, int dc_difference, uvec2 nonzero) {
    put(mode, true, 0, dc_difference);
    // The bit of the coefficient that was coded last, counted in the current half of the scan.
    int last = 31;
    UNROLLED(late, LATE_COUNT(2, V_SAMPLING)) {
        [[dont_unroll]] for (uint flags = nonzero[late]; flags != 0;) {
            int bit = findMSB(flags);
            uint gap = last - bit - 1, run = min(gap, LONGEST_RUN);
            int value = int(blocks[bit * BLOCKS + gl_LocalInvocationID.x] << 16 * late) >> 16;
            // Sixteen zeros have the symbol of a zero after the longest run.
            put(mode, false, run, run == gap ? value : 0);
            flags ^= run == gap ? 1u << bit : 0;
            last -= int(run) + 1;
        }
        last += 32;
    }
    if (last > 32) put(mode, false, END_OF_BLOCK, 0);
}
