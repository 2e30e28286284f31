#version 460
// The decode kernel: flash attention for one query or a few, against a KV cache. There is so little
// arithmetic for each key that only memory counts, so a workgroup reads each key and value once,
// straight into registers. `Kernel::choose` in src/ops/attention says when it runs.
//
// A row is one query of one head. With GQA, the heads that share a KV head are consecutive rows,
// and a workgroup reads the cache once for ROWS of them.
// A long cache is split among workgroups (split-KV, or flash decoding), as attention.glsl says.
//
// A team of TEAM invocations shares keys, and each member has some of their columns. It loads four keys
// and their values at a time, and has an online softmax of its own. So the teams meet only at the end. The
// next keys are on their way while it sums the values, and the next values while it computes the scores.
//
// variant fast: NARROW SUBGROUPS
#include "include/prelude.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "ops/attention/attention.glsl"
#include "ops/attention/load_rows.glsl"

layout(constant_id = 10) const uint ROWS = 1;
// A power of two, from 8.
layout(constant_id = 11) const uint TEAM = 8;

#define STATE vec4
STATE combine(uint how, STATE a, STATE b) { return a + b; }
#include "include/row_reduce.glsl"

const uint TEAMS = gl_WorkGroupSize.x / TEAM, KEYS = LATE_COUNT(4, ROWS);
// An invocation's vec4s of a key, and of a value.
const uint K_VECTORS = (HEAD_DIM + 4 * TEAM - 1) / (4 * TEAM), V_VECTORS = (V_HEAD_DIM + 4 * TEAM - 1) / (4 * TEAM);

// One row of each team: its sums, and its `row_max` and `row_sum`.
shared vec4 team_sums[TEAMS * V_VECTORS * TEAM];
shared vec2 team_statistics[TEAMS];

// The first invocations each join the teams' sums of four columns.
void merge_teams(Job job, uint row) {
    uint id = local_id();
    if (4 * id >= V_HEAD_DIM) return;
    float row_max = LOWEST, row_sum = 0.0;
    vec4 sums = vec4(0.0);
    UNROLLED(team, TEAMS) row_max = max(row_max, team_statistics[team].x);
    UNROLLED(team, TEAMS) {
        float rescale = weight_of(team_statistics[team].x, row_max, LOG2_E);
        row_sum += rescale * team_statistics[team].y;
        sums += rescale * team_sums[team * V_VECTORS * TEAM + id];
    }
    store_results(job, ELEMENT_TYPE, row, 4 * id, sums * normaliser(row_sum));
    if (id == 0) store_statistics(job, row, row_max, row_sum);
}

uint column_of(uint vector) { return 4 * (vector * TEAM + local_id() % TEAM); }

// 16-bit vectors stay as they were loaded, so that nothing waits for a prefetch.
const bool IS_PACKED = ALIGNED && ELEMENT_TYPE != TYPE_F32;
uvec4 keys[KEYS * K_VECTORS], values[KEYS * V_VECTORS];

uvec4 fetch(In from, uint start, uint column, uint head_dim) {
    if (!IS_PACKED) return floatBitsToUint(load_four(from, start, column, head_dim));
    return uvec4(InPairs(from).items[(start + min(column, head_dim - 4)) / 4], 0, 0);
}

// Zeros unless it `counts`.
vec4 widened(uvec4 fetched, bool counts) {
    fetched = mix(uvec4(0), fetched, bvec4(counts));
    return uintBitsToFloat(IS_PACKED ? uvec4(widen_pair(ELEMENT_TYPE, fetched.x), widen_pair(ELEMENT_TYPE, fetched.y)) : fetched);
}

void fetch_keys(Job job, uvec4 own) {
    UNROLLED(i, KEYS * K_VECTORS) keys[i] = fetch(k, key_start(job, own[i / K_VECTORS]), column_of(i % K_VECTORS), HEAD_DIM);
}

void fetch_values(Job job, uvec4 own) {
    UNROLLED(i, KEYS * V_VECTORS) values[i] = fetch(v, value_start(job, own[i / V_VECTORS]), column_of(i % V_VECTORS), V_HEAD_DIM);
}

void main() {
    Job job = find_job(ROWS);
    if (is_idle(job)) return;
    uint team = local_id() / TEAM;
    vec4 queries[ROWS * K_VECTORS], accumulators[ROWS * V_VECTORS];
    float row_max[ROWS], row_sum[ROWS];
    UNROLLED(r, ROWS) {
        row_max[r] = LOWEST;
        row_sum[r] = 0.0;
    }
    UNROLLED(i, ROWS * K_VECTORS) {
        queries[i] = load_four(q, query_start(job, job.first_row + i / K_VECTORS), column_of(i % K_VECTORS), HEAD_DIM);
    }
    UNROLLED(i, ROWS * V_VECTORS) accumulators[i] = vec4(0.0);

    uvec4 own = job.first_key + team + TEAMS * uvec4(0, 1, 2, 3);
    if (job.first_key < job.end_key) {
        fetch_keys(job, own);
        fetch_values(job, own);
    }
    [[dont_unroll]] for (uint first_key = job.first_key; first_key < job.end_key; first_key += KEYS * TEAMS) {
        bool has_more = first_key + KEYS * TEAMS < job.end_key;
        vec4 weights[ROWS];
        UNROLLED(r, ROWS) weights[r] = vec4(0.0);
        UNROLLED(i, KEYS * K_VECTORS) {
            vec4 key = widened(keys[i], HEAD_DIM % (4 * TEAM) == 0 || column_of(i % K_VECTORS) < HEAD_DIM);
            UNROLLED(r, ROWS) UNROLLED(e, KEYS) {
                weights[r][i / K_VECTORS] = fma(key[e], queries[r * K_VECTORS + i % K_VECTORS][e], weights[r][i / K_VECTORS]);
            }
        }
        if (has_more) fetch_keys(job, own + KEYS * TEAMS);
        UNROLLED(r, ROWS) {
            vec4 scores = row_reduce(0, weights[r], TEAM, 1) * scale;
            UNROLLED(j, KEYS) scores[j] = masked(job, job.first_row + r, own[j], scores[j]);
            float new_max = max(max(max(scores.x, scores.y), max(scores.z, scores.w)), row_max[r]);
            float rescale = weight_of(row_max[r], new_max, LOG2_E);
            UNROLLED(j, KEYS) weights[r][j] = weight_of(scores[j], new_max, LOG2_E);
            row_max[r] = new_max;
            row_sum[r] = row_sum[r] * rescale + weights[r].x + weights[r].y + weights[r].z + weights[r].w;
            UNROLLED(i, V_VECTORS) accumulators[r * V_VECTORS + i] *= rescale;
        }
        UNROLLED(i, KEYS * V_VECTORS) {
            vec4 value = widened(values[i], own[i / V_VECTORS] < job.end_key);
            UNROLLED(r, ROWS) accumulators[r * V_VECTORS + i % V_VECTORS] += weights[r][i / V_VECTORS] * value;
        }
        own += KEYS * TEAMS;
        if (has_more) fetch_values(job, own);
    }

    [[dont_unroll]] for (uint row = 0; row < ROWS; row++) {
        if (row > 0) barrier();
        // Registers cannot be indexed by a variable.
        UNROLLED(r, ROWS) if (r == row) {
            UNROLLED(i, V_VECTORS) team_sums[team * V_VECTORS * TEAM + column_of(i) / 4] = accumulators[r * V_VECTORS + i];
            if (local_id() % TEAM == 0) team_statistics[team] = vec2(row_max[r], row_sum[r]);
        }
        barrier();
        merge_teams(job, job.first_row + row);
    }
}
