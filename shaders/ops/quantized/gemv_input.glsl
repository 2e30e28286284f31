// The input of quantized_gemv.comp in shared memory, and its product with a block of weights.
//
// With FIXED_POINT each block of the input becomes 16-bit integers and one power of two. They are kept as high
// and low bytes, so that two dot products multiply four weights exactly. Otherwise the input stays f32.
#ifdef DOT
layout(constant_id = 10) const bool FIXED_POINT = false;
#else
const bool FIXED_POINT = false;
#endif

const uint THREADS = gl_WorkGroupSize.x, TEAMS = THREADS / THREADS_K;
// In blocks.
const uint ROUND = THREADS_K * STEPS;
// A run is the eight elements that an invocation stages at once.
const uint CHUNK_RUNS = 4 * CHUNK, THREAD_RUNS = (CHUNK_RUNS + THREADS - 1) / THREADS;
// The vectors of a staged block. The last has the power of two and the sums of each half, or is padding. An odd
// number avoids bank conflicts.
const uint RECORD = FIXED_POINT ? 5 : 9;
shared uvec4 staged[VECTORS * CHUNK * RECORD];

// This invocation's part of each row's sum of squares.
float squares[VECTORS];

// This invocation's quads of a chunk, and of the norm's weight. They are as they were loaded, so that nothing
// waits for them yet.
uvec4 loaded[VECTORS * 2 * THREAD_RUNS], loaded_norm[2 * THREAD_RUNS];

// The first element of this invocation's `quad`-th quad of the chunk from block `first`.
uint quad_start(uint first, uint quad) { return first * BLOCK_LEN + 8 * (local_id() + quad / 2 * THREADS) + quad % 2 * 4; }

uvec4 load_raw(In from, uint type, uint at) {
    return type == TYPE_F32 ? InQuads(from).items[at / 4] : uvec4(InPairs(from).items[at / 4], 0, 0);
}

vec4 widened(uint type, uvec4 raw) {
    return uintBitsToFloat(type == TYPE_F32 ? raw : uvec4(widen_pair(type, raw.x), widen_pair(type, raw.y)));
}

void fetch_chunk(uint first) {
    UNROLLED(quad, 2 * THREAD_RUNS) {
        uint at = min(quad_start(first, quad), k - 1);
        UNROLLED(v, VECTORS) loaded[quad * VECTORS + v] = load_raw(x, INPUT_TYPE, min(v, m - 1) * ((k + 3) / 4 * 4) + at);
        if (NORMALIZES) loaded_norm[quad] = load_raw(norm_weight, NORM_TYPE, at);
    }
}

// Zeros past the end of the row.
vec4 input_quad(uint v, uint first, uint quad) {
    vec4 values = widened(INPUT_TYPE, loaded[quad * VECTORS + v]);
    bvec4 inside = bvec4(quad_start(first, quad) < k);
    if (!NORMALIZES) return mix(vec4(0.0), values, inside);
    squares[v] += inside.x ? dot(values, values) : 0.0;
    return mix(vec4(0.0), values * widened(NORM_TYPE, loaded_norm[quad]), inside);
}

#ifdef DOT
uint low_bytes(ivec4 words) {
    uvec4 bytes = (uvec4(words) & 0xff) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

// The four invocations with the runs of a block call this together.
void stage_fixed(uint record, uint run, mat2x4 quads) {
    // As bits, NaN is the greatest.
    uvec4 sizes = max(floatBitsToUint(quads[0]) & 0x7fffffff, floatBitsToUint(quads[1]) & 0x7fffffff);
    uint largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    largest = max(largest, subgroupShuffleXor(largest, 1));
    largest = max(largest, subgroupShuffleXor(largest, 2));
    // Two signed bytes reach 32,639, so the exponent goes up a little early.
    uint exponent = max((largest + 0x20000) >> 23, 15);
    float up = uintBitsToFloat((268 - exponent) << 23);
    ivec4 first = ivec4(roundEven(quads[0] * up)), second = ivec4(roundEven(quads[1] * up)), both = first + second;
    staged[record + run] =
        uvec4(low_bytes(first + 128 >> 8), low_bytes(first), low_bytes(second + 128 >> 8), low_bytes(second));
    int sum = both.x + both.y + both.z + both.w;
    sum += subgroupShuffleXor(sum, 1);
    vec2 halves = vec2(sum, subgroupShuffleXor(sum, 2));
    uint down = largest >= INFINITY_BITS ? INFINITY_BITS | 0x400000 : (exponent - 14) << 23;
    if (run == 0) staged[record + 4] = uvec4(down, floatBitsToUint(vec3(halves, halves.x + halves.y)));
}

float fixed_product(Block block, uint record) {
    vec4 header = uintBitsToFloat(staged[record + 4]);
    float total = 0.0;
    UNROLLED(group, BLOCK_GROUPS) {
        int high = 0, low = 0;
        UNROLLED(i, QUADS / BLOCK_GROUPS) {
            uint quad = group * QUADS / BLOCK_GROUPS + i;
            ivec4 run = ivec4(staged[record + quad / 2]);
            int levels = int(level_quad(block, quad));
            high += dotPacked4x8EXT(levels, run[quad % 2 * 2]);
            low += dotPacked4x8EXT(levels, run[quad % 2 * 2 + 1]);
        }
        Affine affine = affine_of(block.parameters, group);
        float sum = header[BLOCK_GROUPS == 1 ? 3 : 1 + group], product = float(256 * high + low);
        if (SHIFT == SHIFT_OFFSET) total += affine.scale * product + affine.offset * sum;
        else total += affine.scale * (product - affine.zero_point * sum);
    }
    return total * header.x;
}
#endif

// Stages the CHUNK blocks from `first`.
void stage_chunk(uint first) {
    UNROLLED(v, VECTORS) UNROLLED(i, THREAD_RUNS) {
        uint run = local_id() + i * THREADS, record = (v * CHUNK + run / 4) * RECORD;
        if (CHUNK_RUNS % THREADS != 0 && run >= CHUNK_RUNS) break;
        mat2x4 quads;
        UNROLLED(j, QUADS / 4) quads[j] = input_quad(v, first, 2 * i + j);
#ifdef DOT
        if (FIXED_POINT) stage_fixed(record, run % 4, quads);
#endif
        if (!FIXED_POINT) UNROLLED(j, QUADS / 4) staged[record + run % 4 * 2 + j] = floatBitsToUint(quads[j]);
    }
}

// Of the chunk's `index`-th block of row `v`.
float block_product(Block block, uint v, uint index) {
    uint record = (v * CHUNK + index) * RECORD;
#ifdef DOT
    if (FIXED_POINT) return fixed_product(block, record);
#endif
    vec4 total = vec4(0.0);
    UNROLLED(quad, QUADS) total = fma(weight_quad(block, quad), uintBitsToFloat(staged[record + quad]), total);
    return total.x + total.y + total.z + total.w;
}
