#version 460
// The passes of training.glsl in f32 arithmetic, for any device and any head_dim. A workgroup owns 32 tokens.
// Its invocations form a grid (tx, ty) of 16 × 8. Each ty has four own tokens. Each tx has four of a tile's
// tokens, and four columns of the sums. Where the sums have no more than 32 columns, the tx form two groups,
// which take the tile's tokens in turn.
//
// variant narrow: NARROW
#include "include/prelude.glsl"
#include "include/rolled_k.glsl"
#include "ops/attention/training.glsl"

layout(constant_id = 20) const uint ELEMENT_TYPE = TYPE_F32;

const uint THREADS = 128, BLOCK_TOKENS = 32, CHUNK = 16;
const uint FOUR = LATE_COUNT(4, PASS);
// In vec4s. The spare one avoids bank conflicts in a transposing store.
const uint OWN_PITCH = BLOCK_TOKENS / 4 + 1, OTHER_PITCH = TILE_TOKENS / 4 + 1, OTHER_START = CHUNK * OWN_PITCH;
const uint GROUPS = HEAD_DIM <= 32 && V_HEAD_DIM <= 32 ? 2 : 1, GROUP_SIZE = 16 / GROUPS;

// In turn: CHUNK columns of both sides, by column; for each group, CHUNK of the other side's tokens.
shared vec4 chunks[OTHER_START + CHUNK * OTHER_PITCH];
// By the tile's token, and then by own token. Each tx's lines are rotated by it, against bank conflicts.
shared vec4 terms[TILE_TOKENS * BLOCK_TOKENS / 4];
// Those of the queries: the block's, or the tile's.
shared vec4 rows[TILE_TOKENS];

uint tx, ty;
// By operand and by the tile's token. A vec4 holds the four own tokens.
vec4 products[2 * 4];
// By sum and by own token. A vec4 holds four columns.
vec4 sums[2 * 4];

// Zeros past either end.
vec4 load_four(Operand from, uint token, uint column) {
    uvec4 bits = uvec4(0);
    uint at = from.start + token * from.stride + column;
    if (token < from.len) {
        if (!ALIGNED) UNROLLED(e, FOUR) bits[e] = column + e < from.columns ? load(from.address, ELEMENT_TYPE, at + e) : 0;
        else if (column < from.columns) bits = load4(from.address, ELEMENT_TYPE, at);
    }
    return uintBitsToFloat(bits);
}

void multiply(uint index, uint tile) {
    Operand own = operand(OWNS_KEYS, index), other = operand(!OWNS_KEYS, index);
    uint id = gl_LocalInvocationID.x;
    UNROLLED(j, FOUR) products[4 * index + j] = vec4(0.0);
    ROLLED(chunk, (own.columns + CHUNK - 1) / CHUNK) {
        // One vec4 of the block, and two of the tile.
        vec4 loaded[3];
        UNROLLED(i, LATE_COUNT(3, PASS)) {
            loaded[i] = load_four(i == 0 ? own : other, (i == 0 ? first_own : tile + 32 * (i - 1)) + id / 4, chunk * CHUNK + id % 4 * 4);
        }
        barrier();
        UNROLLED(i, LATE_COUNT(3, PASS)) UNROLLED(e, FOUR) {
            uint column = id % 4 * 4 + e;
            chunks[(i == 0 ? column * OWN_PITCH : OTHER_START + column * OTHER_PITCH + 8 * (i - 1)) + id / 16][id / 4 % 4] = loaded[i][e];
        }
        barrier();
#define STEP { \
            vec4 of_own = chunks[d * OWN_PITCH + ty], of_other = chunks[OTHER_START + d * OTHER_PITCH + tx]; \
            UNROLLED(j, FOUR) products[4 * index + j] = fma(of_own, vec4(of_other[j]), products[4 * index + j]); }
        if (ROLLED_K) ROLLED(d, CHUNK) STEP else UNROLLED(d, 4 * FOUR) STEP
    }
}

// Adds the terms that have taken the place of `products[index]`, times the other side's operand.
void accumulate(uint index, uint tile) {
    Operand other = operand(!OWNS_KEYS, index);
    uint group = tx / GROUP_SIZE, column = gl_WorkGroupID.z * SLICE_COLUMNS + tx % GROUP_SIZE * 4;
    barrier();
    UNROLLED(j, FOUR) terms[(4 * tx + j) * 8 + (ty + tx) % 8] = products[4 * index + j];
    ROLLED(chunk, TILE_TOKENS / GROUPS / CHUNK) {
        vec4 loaded[2];
        UNROLLED(i, FOUR / 2) loaded[i] = load_four(other, tile + (chunk * CHUNK + 8 * i + ty) * GROUPS + group, column);
        barrier();
        UNROLLED(i, FOUR / 2) chunks[gl_LocalInvocationID.x + i * THREADS] = loaded[i];
        barrier();
#define TERM { \
            uint line = (chunk * CHUNK + d) * GROUPS + group, rotation = 4 * GROUPS * chunk + d * GROUPS / 4; \
            vec4 four = terms[8 * line + (ty + rotation) % 8], columns = chunks[16 * d + tx]; \
            UNROLLED(i, FOUR) sums[4 * index + i] = fma(vec4(four[i]), columns, sums[4 * index + i]); }
        if (ROLLED_K) ROLLED(d, CHUNK) TERM else UNROLLED(d, 4 * FOUR) TERM
    }
}

// Through shared memory, where the groups' sums meet, and so that neighbours store neighbouring columns.
void store_sums(uint index) {
    const uint COLUMNS = 4 * GROUP_SIZE;
    uint id = gl_LocalInvocationID.x, column = id % COLUMNS;
    barrier();
    UNROLLED(i, FOUR) terms[(4 * ty + i) * 16 + tx] = index == 0 ? sums[i] : sums[4 + i];
    barrier();
    for (uint token = id / COLUMNS; token < BLOCK_TOKENS; token += THREADS / COLUMNS) {
        float sum = 0.0;
        UNROLLED(group, GROUPS) sum += terms[16 * token + group * GROUP_SIZE + column / 4][column % 4];
        store_sum(index, first_own + token, gl_WorkGroupID.z * SLICE_COLUMNS + column, sum);
    }
}

void main() {
    uint id = gl_LocalInvocationID.x;
    tx = id % 16;
    ty = id / 16;
    vec2 parts[4];
    UNROLLED(i, FOUR) parts[i] = EMPTY_PART;
    UNROLLED(i, 2 * FOUR) sums[i] = products[i] = vec4(0.0);
    for (uint tile = start(BLOCK_TOKENS); tile < end_tile; tile += TILE_TOKENS) {
        // The barriers of `accumulate` lie between this and the last tile's reads.
        if (SUMS > 0 && id < TILE_TOKENS) rows[id] = load_statistics((OWNS_KEYS ? tile : first_own) + id);
        // NVIDIA's compiler would not unroll a loop over these calls, and the arrays would then live in memory.
        multiply(0, tile);
        if (PRODUCTS > 1) multiply(1, tile);
        UNROLLED(j, FOUR) UNROLLED(i, FOUR) {
            uvec2 pair = pair_of(first_own + 4 * ty + i, tile + 4 * tx + j);
            if (SUMS == 0) {
                parts[i] = joined(parts[i], vec2(score_of(pair, products[j][i]), 1.0));
            } else {
                vec2 both = terms_of(pair, vec2(products[j][i], products[4 + j][i]), rows[OWNS_KEYS ? 4 * tx + j : 4 * ty + i]);
                products[j][i] = both.x;
                products[4 + j][i] = both.y;
            }
        }
        if (SUMS > 0 && FIRST_SUM == 0) accumulate(0, tile);
        if (FIRST_SUM + SUMS == 2) accumulate(1, tile);
    }
    if (SUMS == 0) {
        UNROLLED(i, FOUR) terms[BLOCK_TOKENS * tx + (4 * ty + i + tx) % BLOCK_TOKENS].xy = parts[i];
        barrier();
        if (id >= BLOCK_TOKENS) return;
        vec2 whole = EMPTY_PART;
        ROLLED(part, 16) whole = joined(whole, terms[BLOCK_TOKENS * part + (id + part) % BLOCK_TOKENS].xy);
        store_statistics(ELEMENT_TYPE, first_own + id, whole);
    }
    ROLLED(sum, SUMS) store_sums(FIRST_SUM + sum);
}
