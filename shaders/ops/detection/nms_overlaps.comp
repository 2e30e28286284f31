#version 460
// Compares one chunk of each list (z) with the boxes that could suppress it. A workgroup takes a tile
// of the chunk (x), an invocation for each candidate, and a tile of rivals (y). The first tiles of
// rivals are the chunk's own, and give bits for nms_select. The others were kept from earlier chunks.
#include "include/prelude.glsl"

layout(local_size_x_id = 0) in;
layout(push_constant) uniform Arguments {
    // f32 [images, count, 4], and i32 [lists, count] by descending score.
    In boxes, order;
    // The boxes kept so far, as [lists, capacity], and how many each list has.
    In kept, kept_counts;
    // Sorted f32.
    Out scores;
    Out overlaps;
    uint count, classes, capacity, start, chunk, centered, has_floor;
    float score_floor, iou_threshold;
};

#include "include/elements.glsl"
#include "ops/detection/nms.glsl"

const uint TILE = gl_WorkGroupSize.x;
shared vec4 rivals[TILE];

// As its lowest corner and its highest. One with a NaN becomes a point, which overlaps nothing.
vec4 load_box(uint list, uint index) {
    uint first = (list / classes * count + index) * 4;
    vec4 given;
    UNROLLED(i, 4) given[i] = uintBitsToFloat(boxes.words[first + i]);
    if (is_nan(given.x) || is_nan(given.y) || is_nan(given.z) || is_nan(given.w)) return vec4(0);
    if (centered != 0) return vec4(given.xy - 0.5 * given.zw, given.xy + 0.5 * given.zw);
    return vec4(min(given.xy, given.zw), max(given.xy, given.zw));
}

bool suppresses(vec4 a, vec4 b) {
    vec2 sides = min(a.zw, b.zw) - max(a.xy, b.xy);
    if (sides.x <= 0 || sides.y <= 0) return false;
    // Rounded as on a CPU, because boxes on a grid often meet a threshold exactly.
    precise float both = sides.x * sides.y;
    precise float either = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - both;
    return nearest_quotient(both, either, both / either) > iou_threshold;
}

void main() {
    uint list = gl_WorkGroupID.z, id = gl_LocalInvocationID.x, own_tiles = (chunk + TILE - 1) / TILE;
    uint first = gl_WorkGroupID.x * TILE, row = list * count + start, len = min(chunk, count - start);
    bool within = gl_WorkGroupID.y < own_tiles;
    uint first_rival = (gl_WorkGroupID.y - (within ? 0 : own_tiles)) * TILE, kept_count = kept_counts.words[list];
    uint rival_end = within ? min(len, first + TILE) : kept_count;
    // Uniform, since no score that is past the end ever becomes NaN.
    if (kept_count == capacity || first_rival >= rival_end || is_past_end(uintBitsToFloat(scores.words[row + first]))) return;

    uint rival = first_rival + id;
    rivals[id] = rival >= rival_end ? vec4(0) : load_box(list, within ? order.words[row + rival] : kept.words[list * capacity + rival]);
    barrier();

    uint candidate = first + id;
    if (candidate >= len || !is_open(uintBitsToFloat(scores.words[row + candidate]))) return;
    vec4 box = load_box(list, order.words[row + candidate]);
    uint words = (min(TILE, (within ? candidate + 1 : rival_end) - first_rival) + 31) / 32, any_bits = 0;
    for (uint word = 0; word < words; word++) {
        uint bits = 0;
        for (uint bit = 0; bit < 32; bit++) bits |= uint(suppresses(rivals[32 * word + bit], box)) << bit;
        if (within) overlaps.words[overlap_place(list, first_rival / 32 + word, candidate)] = bits;
        any_bits |= bits;
    }
    if (!within && any_bits != 0) scores.words[row + candidate] = NAN_BITS;
}
