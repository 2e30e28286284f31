#version 460
// Turns frequencies into a Huffman table, in place, by the procedure of ITU-T T.81, annex K.2, with
// libjpeg's choice among equals. A workgroup does one table, and an invocation two symbols.
#include "jpeg/common.glsl"

layout(push_constant) uniform Arguments {
    Out tables;
};

// No data has this symbol, and it is the highest. It keeps the code of all ones out of use.
const uint RESERVED = JPEG_SYMBOLS - 1;
// Frequencies that add up to 32 bits make no deeper tree.
const uint MAX_DEPTH = 48, MAX_LENGTH = 16;

// For each pick of a tree: the lowest frequency, and the highest symbol that has it.
shared uint lowest[2 * JPEG_SYMBOLS], picked[2 * JPEG_SYMBOLS];
// A symbol's depth and then the symbol, by which the table is sorted.
shared uint keys[JPEG_SYMBOLS];
shared uint counts[MAX_DEPTH + 1];
shared uint used;

// Moves the deepest leaves up, in pairs, and then drops the reserved one.
void limit_lengths() {
    for (uint depth = MAX_DEPTH; depth > MAX_LENGTH; depth--) {
        for (; counts[depth] > 0; counts[depth] -= 2) {
            uint above = depth - 2;
            while (counts[above] == 0) above--;
            counts[depth - 1]++;
            counts[above]--;
            counts[above + 1] += 2;
        }
    }
    uint longest = MAX_LENGTH;
    while (counts[longest] == 0) longest--;
    counts[longest]--;
}

void main() {
    uint id = gl_LocalInvocationID.x, size = gl_WorkGroupSize.x, first = gl_WorkGroupID.x * JPEG_TABLE_WORDS;
    uvec2 own = id + uvec2(0, size), symbols = own % 16 * 16 + own / 16;
    // A tree goes by the name of one of its symbols, whose weight is the tree's.
    uvec2 weights = uvec2(tables.words[first + own.x], own.y == RESERVED ? 1 : tables.words[first + own.y]);
    uvec2 trees = symbols, depths = uvec2(0);
    bvec2 occurs = notEqual(weights, uvec2(0));
    for (uint i = id; i < 2 * JPEG_SYMBOLS; i += size) {
        lowest[i] = ~0u;
        picked[i] = 0;
    }
    if (id <= MAX_DEPTH) counts[id] = 0;
    if (id == 0) used = 0;
    barrier();
    atomicAdd(used, uint(occurs.x) + uint(occurs.y));
    barrier();
    uint merges = used - 1;
    // A grey picture leaves two tables empty.
    if (merges == 0) return;

    for (uint pick = 0; pick < 2 * merges; pick++) {
        UNROLLED(i, 2) if (weights[i] != 0) atomicMin(lowest[pick], weights[i]);
        barrier();
        UNROLLED(i, 2) if (weights[i] == lowest[pick]) atomicMax(picked[pick], symbols[i]);
        barrier();
        UNROLLED(i, 2) {
            uint kept = picked[pick & ~1u];
            if (symbols[i] == picked[pick]) weights[i] = 0;
            if (pick % 2 == 1 && symbols[i] == kept) weights[i] = lowest[pick - 1] + lowest[pick];
            if (trees[i] == picked[pick]) {
                depths[i]++;
                trees[i] = kept;
            }
        }
    }
    UNROLLED(i, 2) {
        keys[own[i]] = occurs[i] && own[i] != RESERVED ? depths[i] << 8 | symbols[i] : ~0u;
        if (occurs[i]) atomicAdd(counts[depths[i]], 1);
    }
    barrier();
    if (id == 0) {
        limit_lengths();
        tables.words[first + JPEG_SYMBOLS] = merges;
    }
    barrier();
    if (id < MAX_LENGTH) tables.words[first + JPEG_SYMBOLS + 1 + id] = counts[id + 1];
    UNROLLED(i, 2) if (keys[own[i]] != ~0u) {
        uint rank = 0, code = 0, len = 1, extra = own[i] / 16;
        for (uint other = 0; other < JPEG_SYMBOLS; other++) rank += uint(keys[other] < keys[own[i]]);
        tables.words[first + JPEG_SYMBOLS + 1 + MAX_LENGTH + rank] = symbols[i];
        for (; rank >= counts[len]; len++) {
            rank -= counts[len];
            code = 2 * (code + counts[len]);
        }
        tables.words[first + own[i]] = code + rank << extra + 5 | len + extra;
    }
}
