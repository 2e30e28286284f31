// activation(sum + bias + residual), which ends a matmul or a convolution. It needs elements.glsl and
// math.glsl, and push constants `In bias`, `In residual` and `float parameters[2]`.
// The residual lies as the output does. It and the bias start on a vector of eight elements.

// An ACTIVATION_ code or 0, with ADDS_BIAS and ADDS_RESIDUAL.
layout(constant_id = 100) const uint EPILOGUE = 0;
const bool HAS_BIAS = (EPILOGUE & ADDS_BIAS) != 0, HAS_RESIDUAL = (EPILOGUE & ADDS_RESIDUAL) != 0;

float activate(float x) {
    switch (EPILOGUE % ADDS_BIAS) {
    case ACTIVATION_RELU: return maximum(x, 0.0);
    case ACTIVATION_LEAKY_RELU: return is_negative(x) ? x * parameters[0] : x;
    case ACTIVATION_CLAMP: return minimum(maximum(x, parameters[0]), parameters[1]);
    case ACTIVATION_GELU: return gelu(x);
    case ACTIVATION_GELU_TANH: return gelu_tanh(x);
    case ACTIVATION_SILU: return gated(x, sigmoid(x));
    case ACTIVATION_SIGMOID: return sigmoid(x);
    case ACTIVATION_TANH: return tanh_c(x);
    case ACTIVATION_HARD_SWISH: return is_nan(x) ? x : gated(x, clamp((x + 3.0) * (1.0 / 6.0), 0.0, 1.0));
    default: return x;
    }
}

// As a constant of this kind it keeps loops rolled up in the SPIR-V.
const uint FOUR = 4 + EPILOGUE * 0;
const bool HAS_ADDENDS = HAS_BIAS || HAS_RESIDUAL;

// The bias and the residual, both of `type`, of the output at `index`, which belongs to `channel`.
float addend(uint type, uint channel, uint index) {
    float own = HAS_RESIDUAL ? load_float(residual, type, index) : 0.0;
    return !HAS_BIAS ? own : HAS_RESIDUAL ? load_float(bias, type, channel) + own : load_float(bias, type, channel);
}

// The same for four neighbours, from an `index` that is a multiple of four. If `across_channels` they
// belong to four channels, from a multiple of four, and otherwise all to one.
vec4 addend4(uint type, uint channel, bool across_channels, uint index) {
    vec4 own = HAS_RESIDUAL ? uintBitsToFloat(load4(uvec2(residual), type, index)) : vec4(0.0);
    if (!HAS_BIAS) return own;
    vec4 biases = across_channels ? uintBitsToFloat(load4(uvec2(bias), type, channel)) : vec4(load_float(bias, type, channel));
    return HAS_RESIDUAL ? biases + own : biases;
}

float finish(float sum, uint type, uint channel, uint index) {
    return activate(HAS_ADDENDS ? sum + addend(type, channel, index) : sum);
}

vec4 finish4(vec4 sums, uint type, uint channel, bool across_channels, uint index) {
    if (HAS_ADDENDS) sums += addend4(type, channel, across_channels, index);
    UNROLLED(i, FOUR) sums[i] = activate(sums[i]);
    return sums;
}
