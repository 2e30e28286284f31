#version 460
// Decides one chunk of each list from the bits of nms_overlaps, and appends the boxes that it keeps.
// A workgroup takes a list. All its invocations decide the same 32 candidates, and then share the
// later ones, to close those that these suppress.
#include "include/prelude.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint MAX_CHUNK = 1024;
layout(push_constant) uniform Arguments {
    In scores, order, overlaps;
    Out kept, kept_counts;
    uint count, capacity, start, chunk, has_floor;
    float score_floor;
};

#include "ops/detection/nms.glsl"

// A bit for each candidate that nothing has suppressed so far.
shared uint open[MAX_CHUNK / 32];
// Each candidate's overlaps among its own 32.
shared uint diagonal[MAX_CHUNK];

void main() {
    uint list = gl_WorkGroupID.x, id = gl_LocalInvocationID.x, size = gl_WorkGroupSize.x;
    uint row = list * count + start, len = min(chunk, count - start), kept_count = kept_counts.words[list];
    if (kept_count == capacity || is_past_end(uintBitsToFloat(scores.words[row]))) return;
    if (id < MAX_CHUNK / 32) open[id] = 0;
    barrier();
    for (uint candidate = id; candidate < len; candidate += size) {
        if (!is_open(uintBitsToFloat(scores.words[row + candidate]))) continue;
        diagonal[candidate] = overlaps.words[overlap_place(list, candidate / 32, candidate)];
        atomicOr(open[candidate / 32], 1u << candidate % 32);
    }
    barrier();

    for (uint word = 0; 32 * word < len && kept_count < capacity; word++) {
        uint chosen = 0;
        for (uint left = open[word]; left != 0; left &= left - 1) {
            uint bit = findLSB(left);
            chosen |= uint((diagonal[32 * word + bit] & chosen) == 0) << bit;
        }
        if (id < 32 && (chosen >> id & 1) != 0) {
            uint place = kept_count + bitCount(chosen & ((1u << id) - 1));
            if (place < capacity) kept.words[list * capacity + place] = order.words[row + 32 * word + id];
        }
        kept_count = min(kept_count + bitCount(chosen), capacity);
        // A candidate that was closed from the start has no bits of its own, but then they do no harm.
        for (uint later = 32 * (word + 1) + id; chosen != 0 && later < len; later += size) {
            if ((overlaps.words[overlap_place(list, word, later)] & chosen) != 0) atomicAnd(open[later / 32], ~(1u << later % 32));
        }
        barrier();
    }
    if (id == 0) kept_counts.words[list] = kept_count;
}
