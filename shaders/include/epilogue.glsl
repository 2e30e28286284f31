// The fused epilogue of a matmul or a convolution: activation(sum + bias + residual), or with a late
// residual activation(sum + bias) + residual. The residual has the output's layout. It and the bias
// are aligned to eight elements.
//
// The including shader first declares:
//     #include "include/fault.glsl"
//     const uint OUTPUT_TYPE = TYPE_F16;  // or any other float type
//     layout(push_constant) uniform Arguments { In bias; In residual; Fault fault; };
#ifndef EPILOGUE_GLSL
#define EPILOGUE_GLSL

#include "include/activation.glsl"
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/overflow.glsl"

const bool HAS_BIAS = (EPILOGUE & ADDS_BIAS) != 0, HAS_RESIDUAL = (EPILOGUE & ADDS_RESIDUAL) != 0;
const bool HAS_LATE_RESIDUAL = (EPILOGUE & ADDS_LATE_RESIDUAL) != 0;
const uint BIAS_TYPE = EPILOGUE >> BIAS_TYPE_SHIFT & 15u, RESIDUAL_TYPE = EPILOGUE >> RESIDUAL_TYPE_SHIFT & 15u;
const bool DETECTS_OVERFLOW = (EPILOGUE & CHECKS_OVERFLOW) != 0;

// 4, as a loop count that only the driver unrolls.
const uint FOUR = LATE_COUNT(4, EPILOGUE);
const bool HAS_ADDENDS = HAS_BIAS || HAS_RESIDUAL;

// The bias and the residual of the output at `index`, which belongs to `channel`.
float addend(uint channel, uint index) {
    float skip = HAS_RESIDUAL ? load_float(residual, RESIDUAL_TYPE, index) : 0.0;
    if (!HAS_BIAS) return skip;
    float shift = load_float(bias, BIAS_TYPE, channel);
    return HAS_RESIDUAL ? shift + skip : shift;
}

// The same for four adjacent outputs, from an `index` that is a multiple of four. With
// `across_channels` they belong to four channels, from a multiple of four, and otherwise all to
// one.
vec4 addend4(uint channel, bool across_channels, uint index) {
    vec4 skip = HAS_RESIDUAL ? uintBitsToFloat(load4(uvec2(residual), RESIDUAL_TYPE, index)) : vec4(0.0);
    if (!HAS_BIAS) return skip;
    vec4 biases = across_channels ? uintBitsToFloat(load4(uvec2(bias), BIAS_TYPE, channel)) : vec4(load_float(bias, BIAS_TYPE, channel));
    return HAS_RESIDUAL ? biases + skip : biases;
}

// The greatest magnitude so far. Tracking only this costs one instruction a result. It misses an
// overflow only in an invocation that stores an infinity or a NaN anyway.
float largest_result = 0.0;

// Every result passes through one of these on its way to memory, and the kernel then calls `end_epilogue`.
float tracked(float result) {
    largest_result = max(largest_result, abs(result));
    return result;
}

vec4 tracked(vec4 results) {
    largest_result = max(max(max(max(largest_result, abs(results.x)), abs(results.y)), abs(results.z)), abs(results.w));
    return results;
}

void end_epilogue() {
    if (!DETECTS_OVERFLOW) return;
    track_overflow(OUTPUT_TYPE, largest_result);
    report_overflow(OUTPUT_TYPE);
}

float finish(float sum, uint channel, uint index) {
    float result = activate(HAS_ADDENDS ? sum + addend(channel, index) : sum);
    return tracked(HAS_LATE_RESIDUAL ? result + load_float(residual, RESIDUAL_TYPE, index) : result);
}

vec4 finish4(vec4 sums, uint channel, bool across_channels, uint index) {
    if (HAS_ADDENDS) sums += addend4(channel, across_channels, index);
    UNROLLED(i, FOUR) sums[i] = activate(sums[i]);
    if (HAS_LATE_RESIDUAL) sums += uintBitsToFloat(load4(uvec2(residual), RESIDUAL_TYPE, index));
    return tracked(sums);
}

#endif
