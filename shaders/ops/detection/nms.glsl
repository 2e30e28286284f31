// What the two kernels of non-maximum suppression share. A list is one class of one image, with its
// candidates sorted by score. They are decided a chunk at a time.
//
// The including shader first declares the push constants `chunk`, `has_floor` and `score_floor`.
#include "include/math.glsl"

// Whether a score is too low, and so are all that follow it in its list.
bool is_past_end(float score) { return has_floor != 0 && !is_nan(score) && score <= score_floor; }

// A candidate that an earlier chunk suppresses has NaN for its score.
bool is_open(float score) { return !is_nan(score) && !is_past_end(score); }

// The place of the bits that say which of a chunk's candidates from 32 * `word` on overlap `candidate`.
uint overlap_place(uint list, uint word, uint candidate) { return (list * (chunk / 32) + word) * chunk + candidate; }
