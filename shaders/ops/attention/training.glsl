// What the kernels for training share: flash attention's backward pass, and a forward pass with dropout.
//
// With S = scale · Q·Kᵀ + mask, P = softmax(S), dropout's factors D and the result O = (P ∘ D)·V:
//     dV = (P ∘ D)ᵀ·dO,  dS = P ∘ (D ∘ dO·Vᵀ − rowsum(dO ∘ O)),  dQ = scale · dS·K,  dK = scale · dSᵀ·Q.
//
// A workgroup owns a block of tokens, and takes it through tiles of the other side's, computing P anew. So
// no score is stored, and no sum needs atomics.
//
//     Pass                  Owns      Gives
//     TRAINING_STATISTICS   queries   each row's maximum, its sum of weights, and rowsum(dO ∘ O)
//     TRAINING_RESULT       queries   O
//     TRAINING_QUERIES      queries   dQ
//     TRAINING_KEYS         keys      dK and dV, for each query head
//
// Either side has two operands: the queries Q and dO, and the keys K and V. Those with index 0 multiply to the
// scores, and those with index 1 to dO·Vᵀ. Sum 0 is dS times the other side's operand 0, and sum 1 is P ∘ D
// times its operand 1.
//
// The grid is (blocks of own tokens, batch × heads, slices of the sums' columns).
#include "include/elements.glsl"
#include "include/math.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint PASS = TRAINING_KEYS;
layout(constant_id = 2) const uint HEAD_DIM = 64;
layout(constant_id = 3) const uint V_HEAD_DIM = 64;
layout(constant_id = 4) const uint GQA_GROUP = 1;
layout(constant_id = 5) const uint MASK_KIND = MASK_NONE;
layout(constant_id = 6) const uint MASK_TYPE = TYPE_F32;
layout(constant_id = 7) const bool CAUSAL = false;
layout(constant_id = 8) const bool DROPS = false;
layout(constant_id = 9) const uint OUTPUT_TYPE = TYPE_F32;
// Whether an earlier dispatch has seen to the other side's tokens before `first_other`. Results are then f32.
layout(constant_id = 10) const bool CONTINUES = false;
// Whether the statistics are for a backward pass.
layout(constant_id = 11) const bool HAS_GRADIENT = true;
// The sums that the pass makes. Where registers are few, dK and dV take a pass each.
layout(constant_id = 12) const uint FIRST_SUM = 0;
layout(constant_id = 13) const uint SUMS = 2;
// Whether every row of every operand is made of whole, aligned vectors of four.
layout(constant_id = 14) const bool ALIGNED = true;

layout(push_constant) uniform Arguments {
    In q;
    In k;
    // For the statistics, this is O.
    In v;
    In gradient;
    In mask;
    // A vec4 for each batch, head and query.
    In statistics;
    // Four words, from which dropout's choices follow.
    In key;
    // Those of q, k, v, gradient and mask: by batch, head, token and column.
    In strides;
    // Sum 0 or the statistics, and sum 1.
    Out first;
    Out second;
    uint heads, q_len, kv_len, first_other, end_other;
    int causal_offset;
    float scale;
    // A weight is dropped if its 32 random bits are below this, and otherwise multiplied by that.
    uint drop_below;
    float kept_scale;
    // Unless this is 0, the sums lie as [batch, token, head, column].
    uint tokens_first;
};

const bool OWNS_KEYS = PASS == TRAINING_KEYS;
const uint PRODUCTS = SUMS > 0 && FIRST_SUM == 0 ? 2 : 1;
const uint TILE_TOKENS = 64, SLICE_COLUMNS = 64;
const float LOG2_E = 1.44269504;

struct Operand { uvec2 address; uint start, stride, len, columns; };

uint batch, head, first_own, end_tile, mask_start;
uvec2 mask_strides, drop_keys;

Operand operand(bool of_keys, uint index) {
    uint place = of_keys ? 1 + index : 3 * index;
    uvec4 steps = InQuads(uvec2(strides)).items[place];
    uvec2 address = of_keys ? (index == 0 ? uvec2(k) : uvec2(v)) : (index == 0 ? uvec2(q) : uvec2(gradient));
    return Operand(address, batch * steps.x + (of_keys ? head / GQA_GROUP : head) * steps.y, steps.z,
        of_keys ? kv_len : q_len, index == 0 ? HEAD_DIM : V_HEAD_DIM);
}

// A bijection in which each bit of `x` changes about half of the result's. The constants are those of
// lowbias32, from Chris Wellons's search.
uint scrambled(uint x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

// Sets the workgroup up for `block_tokens` of its own, and returns the first token of its first tile.
uint start(uint block_tokens) {
    batch = gl_WorkGroupID.y / heads;
    head = gl_WorkGroupID.y % heads;
    // The blocks that causality gives the most work start first.
    first_own = (OWNS_KEYS ? gl_WorkGroupID.x : gl_NumWorkGroups.x - 1 - gl_WorkGroupID.x) * block_tokens;
    uvec4 steps = InQuads(uvec2(strides)).items[4];
    mask_start = batch * steps.x + head * steps.y;
    mask_strides = steps.zw;
    if (DROPS) {
        uint mixed = gl_WorkGroupID.y;
        UNROLLED(i, 4) mixed = scrambled(mixed ^ key.words[i]) + 0x9e3779b9u;
        drop_keys = uvec2(mixed, scrambled(mixed ^ key.words[2]));
    }
    end_tile = end_other;
    if (CAUSAL && !OWNS_KEYS) end_tile = uint(clamp(int(min(first_own + block_tokens, q_len)) + causal_offset, 0, int(end_other)));
    return CAUSAL && OWNS_KEYS ? uint(max(int(first_own) - causal_offset, int(first_other))) : first_other;
}

// The query and the key, from a token of each side.
uvec2 pair_of(uint own, uint other) { return OWNS_KEYS ? uvec2(other, own) : uvec2(own, other); }

// As attention.glsl's `masked`. It is -∞ past the end of either side too.
float score_of(uvec2 pair, float product) {
    uvec2 ends = pair_of(OWNS_KEYS ? kv_len : q_len, end_tile);
    bool visible = all(lessThan(pair, ends)) && (!CAUSAL || int(pair.y) <= int(pair.x) + causal_offset);
    float score = product * scale;
    if (MASK_KIND != MASK_NONE) {
        uvec2 inside = min(pair, uvec2(q_len, kv_len) - 1) * mask_strides;
        uint bits = load(uvec2(mask), MASK_TYPE, mask_start + inside.x + inside.y);
        float bias = uintBitsToFloat(bits);
        if (MASK_KIND == MASK_ADDITIVE) score = bias <= -1e30 ? bias : score + bias;
        else visible = visible && bits != 0;
    }
    return visible ? score : -INFINITY;
}

float exp_of_difference(float a, float b) {
    precise float exponent = (a - b) * LOG2_E;
    return exp2(exponent);
}

// A part of a row is its maximum, and the sum of its weights relative to that.
const vec2 EMPTY_PART = vec2(-LARGEST, 0.0);

vec2 joined(vec2 a, vec2 b) {
    bool rises = b.x > a.x;
    vec2 high = rises ? b : a, low = rises ? a : b;
    return vec2(high.x, high.y + low.y * exp_of_difference(low.x, high.x));
}

// What a pair adds to the two sums: dS without the scale, and P ∘ D. `row` is from `load_statistics`.
vec2 terms_of(uvec2 pair, vec2 products, vec4 row) {
    float weight = exp_of_difference(score_of(pair, products.x), row.x) * row.y, factor = 1.0;
    if (DROPS) {
        uint bits = scrambled(scrambled(pair.x ^ drop_keys.x) + (pair.y ^ drop_keys.y) * 0x9e3779b9u);
        factor = bits < drop_below ? 0.0 : kept_scale;
    }
    return vec2(gated(products.y * factor - row.z, weight), weight * factor);
}

// The maximum, the reciprocal of the sum, and rowsum(dO ∘ O). A fully masked row has no weights.
vec4 load_statistics(uint query) {
    vec4 row = uintBitsToFloat(InQuads(uvec2(statistics)).items[gl_WorkGroupID.y * q_len + min(query, q_len - 1)]);
    row.y = magnitude_bits(row.y) == 0 ? 0.0 : 1.0 / row.y;
    return row;
}

void store_statistics(uint type, uint query, vec2 part) {
    if (query >= q_len) return;
    uint at = gl_WorkGroupID.y * q_len + query;
    vec4 row = CONTINUES ? uintBitsToFloat(Quads(uvec2(first)).items[at]) : vec4(EMPTY_PART, 0.0, 0.0);
    if (HAS_GRADIENT && !CONTINUES) {
        uvec4 steps = InQuads(uvec2(strides)).items[2];
        Operand own = operand(false, 1);
        uvec2 starts = uvec2(own.start + query * own.stride, batch * steps.x + head * steps.y + query * steps.z);
        for (uint column = 0; column < V_HEAD_DIM; column += ALIGNED ? 4 : 1) {
            uvec2 from = starts + column;
            if (ALIGNED) {
                row.z += dot(uintBitsToFloat(load4(uvec2(gradient), type, from.x)), uintBitsToFloat(load4(uvec2(v), type, from.y)));
            } else {
                row.z += load_float(gradient, type, from.x) * load_float(v, type, from.y);
            }
        }
    }
    Quads(uvec2(first)).items[at] = floatBitsToUint(vec4(joined(row.xy, part), row.zw));
}

void store_sum(uint index, uint token, uint column, float sum) {
    uint len = OWNS_KEYS ? kv_len : q_len, columns = index == 0 ? HEAD_DIM : V_HEAD_DIM;
    if (token >= len || column >= columns) return;
    uint at = (batch * heads * len + (tokens_first != 0 ? token * heads + head : head * len + token)) * columns + column;
    Out target = Out(index == 0 ? uvec2(first) : uvec2(second));
    if (index == 0) sum *= scale;
    store_float(target, OUTPUT_TYPE, at, CONTINUES ? sum + uintBitsToFloat(target.words[at]) : sum);
}
