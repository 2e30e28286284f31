// Which columns make a pair in quantized_gemv.comp, and what becomes of their sums.
//
// With PAIRS_QKV the weights are whole heads from FIRST_COLUMN on, of queries, keys and values side by side.
// Queries go to `c`, and the others into their caches, which have OUTPUT_TYPE too.
layout(constant_id = 20) const uint HEADS_0 = 64;
layout(constant_id = 21) const uint HEADS_1 = 64;
layout(constant_id = 22) const uint HEADS_2 = 0;
layout(constant_id = 23) const uint HEADS_3 = 64;
layout(constant_id = 24) const uint HEADS_4 = 64;
layout(constant_id = 25) const uint HEADS_5 = 0;
#define HEAD_DIM HEADS_0
// The first so many elements of a head rotate: as neighbours if INTERLEAVED, and else one from each half.
#define ROTARY_DIM HEADS_1
#define INTERLEAVED (HEADS_2 != 0)
#define QUERY_COLUMNS HEADS_3
#define KEY_COLUMNS HEADS_4
#define FIRST_COLUMN HEADS_5

uvec2 columns_of(uint pair) {
    uint in_head = pair % (HEAD_DIM / 2);
    bool is_split = PAIRING == PAIRS_QKV && !INTERLEAVED && 2 * in_head < ROTARY_DIM;
    return is_split ? 2 * pair - in_head + uvec2(0, ROTARY_DIM / 2) : 2 * pair + uvec2(0, 1);
}

void store_heads(uint row, uvec2 columns, vec2 pair) {
    columns += FIRST_COLUMN;
    uint in_head = columns.x % HEAD_DIM;
    if (columns.x < QUERY_COLUMNS + KEY_COLUMNS && in_head < ROTARY_DIM) {
        uint entry = row * (ROTARY_DIM / 2) + (INTERLEAVED ? in_head / 2 : in_head);
        vec2 turn = uintBitsToFloat(uvec2(angles.words[entry], angles.words[entry + m * (ROTARY_DIM / 2)]));
        pair = vec2(pair.x * turn.x - pair.y * turn.y, pair.y * turn.x + pair.x * turn.y);
    }
    uvec2 target = uvec2(c), places = row * QUERY_COLUMNS + columns;
    if (columns.x >= QUERY_COLUMNS) {
        uint sequence = row / tokens, start = starts.words[sequence], column = columns.x - QUERY_COLUMNS;
        if (tokens > capacity || start > capacity - tokens) {
            report_fault(fault, FAULT_CACHE_FULL);
            return;
        }
        target = column < KEY_COLUMNS ? uvec2(keys) : uvec2(values);
        places = sequence * cache_strides[0] + column % KEY_COLUMNS / HEAD_DIM * cache_strides[1]
            + (start + row % tokens) * HEAD_DIM + columns % HEAD_DIM;
    }
    UNROLLED(i, FOUR / 2) store(target, OUTPUT_TYPE, places[i], floatBitsToUint(pair[i]));
}

void store_pair(uint row, uvec2 columns, vec2 pair) {
    if (PAIRING == PAIRS_STORED) {
        UNROLLED(i, FOUR / 2) if (columns[i] < n) {
            store_float(c, OUTPUT_TYPE, row * n + columns[i], finish(pair[i], columns[i], row * n + columns[i]));
        }
        return;
    }
    if (HAS_BIAS) UNROLLED(i, FOUR / 2) pair[i] += load_float(bias, BIAS_TYPE, columns[i]);
    if (PAIRING == PAIRS_QKV) store_heads(row, columns, pair);
    else store_float(c, OUTPUT_TYPE, (row * n + columns.x) / 2, tracked(activate(pair.x) * pair.y));
}
