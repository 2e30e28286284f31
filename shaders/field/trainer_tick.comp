#version 460
// Dynamic loss scaling and learning-rate decay: decides whether a step is taken, and advances the
// trainer's state. The whole dispatch is one invocation.
#include "field/common.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    Out state;
    // Two words, not both 0 if some of the gradient is not finite. They are cleared for the next step.
    Out overflow;
    // The sum of the losses. It is unused if `max_loss_scale` is 0.
    In loss;
    // The gradient has to be multiplied by `factor`, and if `max_loss_scale` is not 0 also divided
    // by the state's loss scale.
    float factor, max_loss_scale;
    float decay_base;
    uint decay_start, decay_interval, decay_end;
};

// After this many good steps, a loss scale that was halved is doubled again.
const uint RECOVERY_STEPS = 256;
const float MIN_LOSS_SCALE = 1.0 / 256.0;

float state_float(uint word) { return uintBitsToFloat(state.words[word]); }

void main() {
    bool skips = (overflow.words[0] | overflow.words[1]) != 0, scales = max_loss_scale != 0.0;
    uint steps = state.words[STATE_STEPS], streak = state.words[STATE_STREAK] + 1;
    float scale = state_float(STATE_LOSS_SCALE);
    overflow.words[0] = overflow.words[1] = 0;
    state.words[STATE_SKIPS] = uint(skips);
    state.words[STATE_UNSCALE] = floatBitsToUint(scales ? factor / scale : factor);
    state.words[STATE_STEPS] = steps + uint(!skips);
    state.words[STATE_SKIPPED] += uint(skips);
    if (!skips && steps >= decay_start && steps <= decay_end && (steps - decay_start) % decay_interval == 0) {
        state.words[STATE_RATE] = floatBitsToUint(state_float(STATE_RATE) * decay_base);
    }
    // No scale would mend a loss that is not finite.
    if (!scales || !is_finite(uintBitsToFloat(loss.words[0]))) return;
    bool changes = skips || streak >= RECOVERY_STEPS;
    state.words[STATE_STREAK] = changes ? 0 : streak;
    if (changes) state.words[STATE_LOSS_SCALE] = floatBitsToUint(clamp(scale * (skips ? 0.5 : 2.0), MIN_LOSS_SCALE, max_loss_scale));
}
