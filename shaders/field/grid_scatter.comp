#version 460
// Adds a grid's gradient by its table. A workgroup does some rows (x) of one level (y). Neighbouring
// invocations take a row's features and its two sides along the first axis, whose sums are mostly
// neighbours too, and so reach the cache as one access.
//
// With `atomic`, floats are added to `gradient`, or to one of a small level's copies in `sums`. Without,
// a first dispatch MEASURES each level's largest term, and a second adds integers to `sums`.
//
// variant narrow: NARROW
// option atomic: FLOAT_ATOMICS
#ifdef FLOAT_ATOMICS
#extension GL_EXT_shader_atomic_float : require
#endif
#include "field/common.glsl"
#include "field/fixed_point.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool HAS_VALUES = false;
layout(constant_id = 2) const bool STOCHASTIC = false;
layout(constant_id = 3) const bool MEASURES = false;
layout(constant_id = 4) const bool HAS_COPIES = false;

layout(push_constant) uniform Arguments {
    In points;
    In direction;
    In levels;
    In jumps;
    In d_values;
    In d_tangents;
    Out gradient;
    Out sums;
    // By level, with integers. With floats it is one word, which is set if a term is not finite.
    Out largest;
    uint rows, inputs, first_axis, precision_bits;
    uint pitches[2];
};

#include "field/grid.glsl"

layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float items[]; };

// The one corner that gets all of a row's first-order gradient.
uint chosen_corner(uint row) {
    uvec2 number;
    uint carry, corner = 0;
    umulExtended(gl_WorkGroupID.y, rows, number.y, number.x);
    number.x = uaddCarry(number.x, row, carry);
    float uniform_draw = float(draw(number + uvec2(0, carry)) >> 9) * power_of_two(-23);
    UNROLLED(d, AXES) corner |= uint(uniform_draw < upper_weights[d].x) << d;
    return corner % CORNERS;
}

void add(Level level, uint at, float term) {
#ifdef FLOAT_ATOMICS
    uint copy = level.first_copy + (gl_WorkGroupID.x & level.copies - 1) * level.entries;
    bool copied = HAS_COPIES && level.copies > 1;
    atomicAdd(Floats(copied ? uvec2(sums) : uvec2(gradient)).items[(copied ? copy : level.first_entry) * FEATURES + at], term);
#else
    uint index = 2 * (level.first_entry * FEATURES + at);
    uvec2 units = to_units(term, unit_exponent(largest.words[gl_WorkGroupID.y], precision_bits));
    units.y += uint(atomicAdd(sums.words[index], units.x) > ~units.x);
    if (units.y != 0) atomicAdd(sums.words[index + 1], units.y);
#endif
}

void main() {
    const uint TEAM = SIDES * FEATURES;
    uint id = gl_LocalInvocationID.x, row = gl_WorkGroupID.x * (gl_WorkGroupSize.x / TEAM) + id / TEAM;
    uint feature = id % FEATURES, side = id % TEAM / FEATURES, line = gl_WorkGroupID.y * FEATURES + feature;
    if (row >= rows) return;
    float d_value = HAS_VALUES ? load_float(d_values, FEATURE_TYPE, line * pitches[0] + row) : 0.0;
    float d_tangent = HAS_DIRECTION ? load_float(d_tangents, FEATURE_TYPE, line * pitches[1] + row) : 0.0;
    Level level = load_level(levels, gl_WorkGroupID.y);
    load_row(row);
    locate(level);
    find_entries(level, side, SIDES);
    uint chosen = STOCHASTIC ? chosen_corner(row) : 0, most = 0;
    UNROLLED(k, CORNERS / SIDES) {
        uint corner = side + k * SIDES;
        vec4 weight = weight_of(corner, AXES);
        float term = HAS_VALUES ? d_value * (STOCHASTIC ? float(corner == chosen) : weight.x) : 0.0;
        if (HAS_DIRECTION) term += d_tangent * weight.z;
        most = max(most, magnitude_bits(term));
        if (!MEASURES && magnitude_bits(term) != 0) add(level, entries[k] * FEATURES + feature, term);
    }
#ifdef FLOAT_ATOMICS
    if (most >= OVERFLOWING_BITS) atomicMax(largest.words[0], 1);
#else
    // Only the exponent counts, so few invocations have anything new.
    most &= INFINITY_BITS;
    if (MEASURES && most > largest.words[gl_WorkGroupID.y]) atomicMax(largest.words[gl_WorkGroupID.y], most);
#endif
}
