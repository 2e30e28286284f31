// Reads the tables that describe a fragment layout, which have four bits an entry.
//
// The including shader first includes epilogue.glsl.
uint entry(uint table, uint index) { return table >> 4 * index & 15; }

// The sum of the entries for the bits that are set in this invocation's index.
uint of_invocation(uint table) {
    uint sum = 0;
    UNROLLED(bit, FOUR + 1) sum += (gl_SubgroupInvocationID >> bit & 1) * entry(table, bit);
    return sum;
}
