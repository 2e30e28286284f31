// The activation that a kernel applies to its results.
//
// The including shader first declares:
//     const uint OUTPUT_TYPE = TYPE_F16;  // or any other float type
#ifndef ACTIVATION_GLSL
#define ACTIVATION_GLSL

#include "include/math.glsl"

// An ACTIVATION_ code or 0, with the flags and types of epilogue.glsl.
layout(constant_id = 110) const uint EPILOGUE_0 = 0;
// The bits of the activation's parameters.
layout(constant_id = 111) const uint EPILOGUE_1 = 0;
layout(constant_id = 112) const uint EPILOGUE_2 = 0;
#define EPILOGUE EPILOGUE_0

// In half the instructions. Below -32, where the exponential may overflow, f16 has only zero for the result.
float silu_f16(float x) { return mix(x / (1.0 + exp(-x)), 0.0, x < -32.0); }

float activate(float x) {
    switch (EPILOGUE % ADDS_BIAS) {
    case ACTIVATION_RELU: return maximum(x, 0.0);
    case ACTIVATION_LEAKY_RELU: return is_negative(x) ? x * uintBitsToFloat(EPILOGUE_1) : x;
    case ACTIVATION_CLAMP: return minimum(maximum(x, uintBitsToFloat(EPILOGUE_1)), uintBitsToFloat(EPILOGUE_2));
    case ACTIVATION_GELU: return OUTPUT_TYPE == TYPE_F32 ? gelu(x) : gelu_16_bit(x);
    case ACTIVATION_GELU_TANH: return gelu_tanh(x);
    case ACTIVATION_SILU: return OUTPUT_TYPE == TYPE_F16 ? silu_f16(x) : gated(x, sigmoid(x));
    case ACTIVATION_SIGMOID: return sigmoid(x);
    case ACTIVATION_TANH: return tanh_c(x);
    case ACTIVATION_HARD_SWISH: return is_nan(x) ? x : gated(x, clamp((x + 3.0) * (1.0 / 6.0), 0.0, 1.0));
    default: return x;
    }
}

#endif
