// The losses. A kernel first declares `targets`, `pdf`, `state` and `gradient_factor` among its
// arguments, and `float prediction(uint row, uint column)`.
#include "include/elements.glsl"
#include "include/math.glsl"
#include "field/codes.glsl"

layout(constant_id = 60) const uint LOSS = LOSS_L2;
layout(constant_id = 61) const bool HAS_PDF = false;
// The columns of the targets.
layout(constant_id = 62) const uint TARGET_COLUMNS = 1;

const float LOSS_EPSILON = 0.01;
// The error up to which the Huber loss is L2. Beyond it, the loss goes on along its tangent.
const float HUBER_DELTA = 0.1;

float luminance(uint row) {
    const vec3 WEIGHTS = vec3(0.299, 0.587, 0.114);
    float sum = 0.0;
    if (LOSS == LOSS_RELATIVE_L2_LUMINANCE) UNROLLED(c, TARGET_COLUMNS >= 6 ? 6 : 3) sum += WEIGHTS[c % 3] * prediction(row, c);
    return sum;
}

// The loss of prediction p, and its scaled gradient. A relative loss's divisor counts as a constant.
vec2 loss_of(float p, float row_luminance, uint row, uint column) {
    float t = load_float(targets, TYPE_F32, row * TARGET_COLUMNS + column), e = p - t;
    float density = HAS_PDF ? load_float(pdf, TYPE_F32, row * TARGET_COLUMNS + column) : 1.0;
    vec2 squared = vec2(e * e, 2.0 * e), absolute = vec2(abs(e), with_sign_of(1.0, e) + (is_nan(e) ? e : 0.0)), loss = squared;
    if (LOSS == LOSS_RELATIVE_L2) loss = squared / (p * p + LOSS_EPSILON);
    if (LOSS == LOSS_RELATIVE_L2_LUMINANCE) loss = squared / (row_luminance * row_luminance + LOSS_EPSILON);
    if (LOSS == LOSS_L1) loss = absolute;
    if (LOSS == LOSS_RELATIVE_L1) loss = absolute / (abs(p) + LOSS_EPSILON);
    if (LOSS == LOSS_MAPE) loss = absolute / (abs(t) + LOSS_EPSILON);
    if (LOSS == LOSS_SMAPE) loss = absolute / (0.5 * (abs(p) + abs(t)) + LOSS_EPSILON);
    if (LOSS == LOSS_CROSS_ENTROPY) loss = -t * vec2(log_c(p), 1.0 / p);
    if (LOSS == LOSS_VARIANCE) loss = t * t * vec2(1.0 / p - 1.0 / density, -1.0 / (p * p));
    if (LOSS == LOSS_HUBER && abs(e) > HUBER_DELTA) loss = HUBER_DELTA * (2.0 * absolute - vec2(HUBER_DELTA, 0.0));
    return loss / density * vec2(1.0, gradient_factor * load_float(state, TYPE_F32, STATE_LOSS_SCALE));
}
