// Which columns of the weights make a pair, and what becomes of their sums.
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

// What a pair needs from memory. It is loaded apart from its use, so that nothing has to wait for it.
struct Ending { vec2 addends, turn; uint start; };

// Of a column among all the queries, keys and values.
bool rotates(uint column) { return column < QUERY_COLUMNS + KEY_COLUMNS && column % HEAD_DIM < ROTARY_DIM; }

// For any place inside the sums.
Ending load_ending(uint row, uvec2 columns) {
    Ending ending = Ending(vec2(0.0), vec2(0.0), 0);
    if (HAS_ADDENDS) UNROLLED(i, FOUR / 2) ending.addends[i] = addend(columns[i], row * n + columns[i]);
    if (PAIRING != PAIRS_QKV) return ending;
    ending.start = starts.words[row / tokens];
    if (ROTARY_DIM == 0) return ending;
    uint in_head = (columns.x + FIRST_COLUMN) % HEAD_DIM, pairs = ROTARY_DIM / 2;
    uint entry = row * pairs + min(INTERLEAVED ? in_head / 2 : in_head, pairs - 1);
    ending.turn = uintBitsToFloat(uvec2(angles.words[entry], angles.words[entry + m * pairs]));
    return ending;
}

void store_pair(uint row, uvec2 columns, vec2 pair, Ending ending) {
    if (HAS_ADDENDS) pair += ending.addends;
    uvec2 target = uvec2(c), places = row * n + columns;
    bool has_second = PAIRING == PAIRS_QKV || PAIRING == PAIRS_STORED && columns.y < n;
    if (PAIRING == PAIRS_QKV) {
        vec2 turn = ending.turn;
        columns += FIRST_COLUMN;
        if (rotates(columns.x)) pair = vec2(pair.x * turn.x - pair.y * turn.y, pair.y * turn.x + pair.x * turn.y);
        places = row * QUERY_COLUMNS + columns;
        if (columns.x >= QUERY_COLUMNS) {
            if (tokens > capacity || ending.start > capacity - tokens) {
                report_fault(fault, FAULT_CACHE_FULL);
                return;
            }
            uint column = columns.x - QUERY_COLUMNS;
            target = column < KEY_COLUMNS ? uvec2(keys) : uvec2(values);
            places = row / tokens * cache_strides[0] + column % KEY_COLUMNS / HEAD_DIM * cache_strides[1]
                + (ending.start + row % tokens) * HEAD_DIM + columns % HEAD_DIM;
        }
    }
    UNROLLED(i, FOUR / 2) if (i == 0 || has_second) {
        float result = activate(pair[i]);
        if (PAIRING == PAIRS_GATED) result *= pair.y;
        if (HAS_LATE_RESIDUAL) result += load_float(residual, RESIDUAL_TYPE, places[i]);
        store(target, OUTPUT_TYPE, PAIRING == PAIRS_GATED ? places.x / 2 : places[i], floatBitsToUint(tracked(result)));
    }
}
