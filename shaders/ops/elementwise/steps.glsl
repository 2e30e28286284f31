// One step of an element-wise program, on one element. A value is two words, of which only i64 uses
// the second; the driver drops it everywhere else.
//
// A step is a word. From the lowest bit: the operation (7 bits), its operands' type (4), and three
// operands (7 each). A cast has its result's type in place of the third.
//
// The including shader defines OVER_STEPS(F, x) as the `|` of F(step, x) over all its steps. That
// gives constant bit sets of the operations and types in use, so the driver drops all other
// functions as dead code at once. Otherwise it would first inline all of them for each step and
// each element, which takes long.
#include "include/elements.glsl"
#include "include/math.glsl"
#include "include/trigonometry.glsl"
#include "include/wide.glsl"

#define OP_BIT(step, word) (((step) & 127u) / 32u == word ? 1u << ((step) & 31u) : 0u)
#define TYPE_BIT(step, unused) (1u << ((step) >> 7 & 15u))
const uint OPS_0 = OVER_STEPS(OP_BIT, 0u), OPS_1 = OVER_STEPS(OP_BIT, 1u), OPS_2 = OVER_STEPS(OP_BIT, 2u);
const uint STEP_TYPES = OVER_STEPS(TYPE_BIT, 0u);
const uint WIDE_TYPES = 1u << TYPE_I64;
const bool HAS_TESTS = (OPS_0 & (2u << OP_IS_FINITE) - (1u << OP_EQ)) != 0u;

#define USES(code) (((code < 32u ? OPS_0 : code < 64u ? OPS_1 : OPS_2) & 1u << code % 32u) != 0u)
#define IS(code) (USES(code) && op == code)
#define IS_AMONG(types) ((STEP_TYPES & (types)) != 0u && (1u << type & (types)) != 0u)

bool compare(uint op, bool less, bool equal, bool greater) {
    return op == OP_EQ ? equal : op == OP_NE ? !equal : op == OP_LT ? less : op == OP_LE ? less || equal
        : op == OP_GT ? greater : greater || equal;
}

bool float_test(uint op, float a, float b) {
    bool ordered = !is_nan(a) && !is_nan(b);
    return op == OP_IS_NAN ? is_nan(a) : op == OP_IS_INF ? is_infinite(a)
        : op == OP_IS_FINITE ? magnitude_bits(a) < INFINITY_BITS
        : compare(op, ordered && a < b, ordered && a == b, ordered && a > b);
}

// `precise` keeps the driver from fusing or reordering steps, so a chain gives what its steps would.
float arithmetic(uint op, float a, float b) {
    precise float result = mix(mix(a + b, a - b, op == OP_SUB), mix(a * b, a / b, op == OP_DIV), op >= OP_MUL);
    return result;
}

// Corrects the edge cases of `whole`, which is x rounded to an integer: large floats are integers
// already, and a zero keeps x's sign.
float rounded(float x, float whole) {
    return magnitude_bits(x) >= floatBitsToUint(8388608.0) ? x : with_sign_of(whole, x);
}

float float_step(uint op, float a, float b, float c) {
    float r = a;
    if (op >= OP_ADD && op <= OP_DIV) r = arithmetic(op, a, b);
    if (IS(OP_REM) || IS(OP_REM_FLOOR)) r = fmod_c(a, b);
    if (IS(OP_REM_FLOOR)) r = floored_remainder(r, b);
    if (IS(OP_POW)) r = pow_c(a, b);
    if (IS(OP_MAXIMUM)) r = maximum(a, b);
    if (IS(OP_MINIMUM)) r = minimum(a, b);
    if (IS(OP_CLAMP)) r = clamp_c(a, b, c);
    if (IS(OP_NEG)) r = uintBitsToFloat(floatBitsToUint(a) ^ SIGN_BIT);
    if (IS(OP_ABS)) r = uintBitsToFloat(magnitude_bits(a));
    if (IS(OP_SIGN)) r = is_nan(a) || magnitude_bits(a) == 0 ? a : with_sign_of(1.0, a);
    if (IS(OP_FLOOR)) r = rounded(a, floor(a));
    if (IS(OP_CEIL)) r = rounded(a, ceil(a));
    if (IS(OP_ROUND)) r = rounded(a, roundEven(a));
    if (IS(OP_TRUNC)) r = rounded(a, trunc(a));
    if (IS(OP_RECIP)) r = arithmetic(OP_DIV, 1.0, a);
    if (IS(OP_SQRT)) r = sqrt_c(a);
    if (IS(OP_RSQRT)) r = rsqrt_c(a);
    if (IS(OP_EXP)) r = exp_c(a);
    if (IS(OP_EXPM1)) r = expm1_c(a);
    if (IS(OP_LOG)) r = log_c(a);
    if (IS(OP_LOG1P)) r = log1p_c(a);
    if (IS(OP_LOG2)) r = log2_c(a);
    if (IS(OP_ERF)) r = erf_c(a);
    if (IS(OP_SIN) || IS(OP_COS) || IS(OP_TAN)) {
        vec2 point = cos_sin(a);
        r = op == OP_SIN ? point.y : op == OP_COS ? point.x : point.y / point.x;
    }
    if (IS(OP_ASIN) || IS(OP_ACOS) || IS(OP_ATAN) || IS(OP_ATAN2)) {
        float other = op == OP_ATAN2 ? b : op == OP_ATAN ? 1.0 : sqrt_one_minus_square(a);
        r = atan2_c(op == OP_ACOS ? other : a, op == OP_ACOS ? a : other);
    }
    if (IS(OP_SINH)) r = sinh_c(a);
    if (IS(OP_COSH)) r = cosh_c(a);
    if (IS(OP_TANH)) r = tanh_c(a);
    if (IS(OP_ASINH)) r = asinh_c(a);
    if (IS(OP_ACOSH)) r = acosh_c(a);
    if (IS(OP_ATANH)) r = atanh_c(a);
    if (IS(OP_RELU)) r = maximum(a, 0.0);
    if (IS(OP_LEAKY_RELU)) r = is_negative(a) ? arithmetic(OP_MUL, a, b) : a;
    if (IS(OP_ELU) || IS(OP_CELU) || IS(OP_SELU)) {
        vec2 scales = op == OP_SELU ? vec2(1.758099341, 1.050700987) : vec2(b, 1.0);
        r = is_negative(a) ? scales.x * expm1_c(op == OP_CELU ? a / b : a) : scales.y * a;
    }
    if (IS(OP_SIGMOID)) r = sigmoid(a);
    if (IS(OP_HARD_SIGMOID)) r = clamp_c(a * b + c, 0.0, 1.0);
    if (IS(OP_SILU)) r = gated(a, sigmoid(a));
    if (IS(OP_HARD_SWISH)) r = hard_swish(a);
    if (IS(OP_GELU)) r = gelu(a);
    if (IS(OP_GELU_TANH)) r = gelu_tanh(a);
    if (IS(OP_SOFTPLUS) || IS(OP_LOG_SIGMOID)) {
        float direction = op == OP_SOFTPLUS ? 1.0 : -1.0;
        r = direction * softplus(direction * a);
    }
    if (IS(OP_SOFTSIGN)) r = !is_nan(a) && abs(a) > 1e9 ? with_sign_of(1.0, a) : a / (1.0 + abs(a));
    if (IS(OP_MISH)) r = mish(a);
    return r;
}

// The low bits of `value` as a register of this integer type holds them.
uint wrap(uint type, uint value) {
    return mix(mix(widen(type, value), value & 0xff, type == TYPE_U8), value & 1, type == STEP_BOOL);
}

uvec2 extended(uint type, uvec2 value) {
    uint sign = mix(0u, wide_of(int(value.x)).y, is_among(type, SIGNED_TYPES));
    return uvec2(value.x, mix(sign, value.y, type == TYPE_I64));
}

// A negative power truncates to 0, unless the base is 1 or -1.
uvec2 integer_pow(uvec2 base, uvec2 exponent) {
    uvec2 result = uvec2(1, 0);
    if (wide_is_negative(exponent)) {
        result.x = uint(wide_abs(base) == result);
        exponent &= uvec2(1, 0);
    }
    for (; !wide_is_zero(exponent); exponent = wide_shr_unsigned(exponent, 1)) {
        if ((exponent.x & 1) != 0) result = wide_mul(result, base);
        base = wide_mul(base, base);
    }
    return result;
}

// Every integer type comes here extended to 64 bits. Unless `wide`, only the result's low word is
// used, and comparing, dividing and shifting take their short forms, so the high words fold away.
bool integer_less(bool wide, bool signed, uvec2 a, uvec2 b) {
    return mix(mix(a.x < b.x, int(a.x) < int(b.x), signed), wide_less(a, b), wide);
}

uvec2 integer_div(bool wide, uvec2 a, uvec2 b, out uvec2 rest) {
    if (wide) return wide_div(a, b, rest);
    uint size = wide_abs(a).x, divisor = max(wide_abs(b).x, 1), times = size / divisor, left = size - times * divisor;
    rest = wide_is_negative(a) ? uvec2(-left, 0) : uvec2(left, 0);
    return uvec2(b.x == 0 ? 0 : wide_is_negative(a ^ b) ? -times : times, 0);
}

uvec2 integer_step(uint op, bool wide, bool signed, uvec2 a, uvec2 b, uvec2 c) {
    bool less = integer_less(wide, signed, a, b), equal = wide ? a == b : a.x == b.x;
    bool shifts_out = (wide && b.y != 0) || b.x >= (wide ? 64 : 32);
    uvec2 r = a, greater = less ? b : a;
    if (op >= OP_EQ && op <= OP_GE) r = uvec2(compare(op, less, equal, !less && !equal), 0);
    if (IS(OP_ADD)) r = wide_add(a, b);
    if (IS(OP_SUB)) r = wide_sub(a, b);
    if (IS(OP_MUL)) r = wide_mul(a, b);
    if (IS(OP_DIV) || IS(OP_REM) || IS(OP_REM_FLOOR)) {
        uvec2 rest, quotient = integer_div(wide, a, b, rest);
        bool floors = op == OP_REM_FLOOR && !wide_is_zero(rest) && wide_is_negative(a ^ b);
        r = op == OP_DIV ? quotient : floors ? wide_add(rest, b) : rest;
    }
    if (IS(OP_POW)) r = integer_pow(a, b);
    if (IS(OP_MAXIMUM)) r = greater;
    if (IS(OP_MINIMUM)) r = less ? a : b;
    if (IS(OP_CLAMP)) r = integer_less(wide, signed, c, greater) ? c : greater;
    if (IS(OP_NEG)) r = wide_neg(a);
    if (IS(OP_ABS)) r = wide_abs(a);
    if (IS(OP_SIGN)) r = wide_of(wide_is_negative(a) ? -1 : int(!wide_is_zero(a)));
    if (IS(OP_RELU)) r = wide_is_negative(a) ? uvec2(0) : a;
    if (IS(OP_NOT)) r = ~a;
    if (IS(OP_AND)) r = a & b;
    if (IS(OP_OR)) r = a | b;
    if (IS(OP_XOR)) r = a ^ b;
    if (IS(OP_SHL)) r = shifts_out ? uvec2(0) : wide ? wide_shl(a, b.x) : a << b.x;
    if (IS(OP_SHR)) r = shifts_out ? wide_of(int(a.y) >> 31) : wide ? wide_shr(a, b.x) : ((a ^ a.y) >> b.x) ^ a.y;
    return r;
}

// Truncates and saturates, and NaN gives 0.
uvec2 float_to_integer(uint to, float x) {
    if (to == TYPE_I64) return wide_from_float(x);
    uint whole = to == TYPE_I32 ? (x >= 2147483648.0 ? 0x7fffffff : uint(int(max(x, -2147483648.0))))
        : to == TYPE_U32 ? (x >= 4294967296.0 ? 0xffffffffu : uint(max(x, 0.0)))
        : uint(int(to == TYPE_I8 ? clamp(x, -128.0, 127.0) : clamp(x, 0.0, 255.0)));
    return uvec2(is_nan(x) ? 0 : whole, 0);
}

// NVIDIA's compiler folds unpackHalf2x16(packHalf2x16(x)) to x, so this rounds to f16 with integers.
uint rounded_to(uint type, uint bits) { return widen(type, mix(narrow(type, bits), half_bits(bits), type == TYPE_F16)); }

// A cast from `type` to `to`. If the result is `stored` as `to` next, the rounding is left to the
// store.
uvec2 convert(uint type, uint to, uvec2 a, bool stored) {
    bool from_float = kind_of(type) == KIND_FLOAT;
    float x = uintBitsToFloat(a.x);
    uvec2 whole = extended(type, a);
    if (to == STEP_BOOL) return uvec2(from_float ? magnitude_bits(x) != 0 : !wide_is_zero(whole), 0);
    if (kind_of(to) != KIND_FLOAT) return from_float ? float_to_integer(to, x) : uvec2(wrap(to, a.x), whole.y);
    // An integer that f32 rounds is infinite in f16, so only bf16 could be rounded twice.
    bool by_bits = type == TYPE_I64 || (to == TYPE_BF16 && (type == TYPE_I32 || type == TYPE_U32));
    if (!from_float) x = by_bits ? wide_to_float(whole, to != TYPE_F32) : type == TYPE_U32 ? float(a.x) : float(int(a.x));
    return uvec2(stored ? floatBitsToUint(x) : rounded_to(to, floatBitsToUint(x)), 0);
}

// `stored_as` is the target's type in the last step, and an integer type in the others.
uvec2 run_step(uint step, uvec2 a, uvec2 b, uvec2 c, uint stored_as) {
    uint op = step & 127, type = step >> 7 & 15;
    uvec2 r = a;
    if (IS(OP_CAST)) {
        r = convert(type, step >> 25, a, step >> 25 == stored_as);
    } else if (IS(OP_SELECT)) {
        r = a.x != 0 ? b : c;
    } else if (op != OP_COPY && IS_AMONG(FLOAT_TYPES)) {
        vec3 x = uintBitsToFloat(uvec3(a.x, b.x, c.x));
        r.x = HAS_TESTS && op <= OP_IS_FINITE ? uint(float_test(op, x.x, x.y)) : floatBitsToUint(float_step(op, x.x, x.y, x.z));
        if (IS(OP_DIV) && type == TYPE_F32) r.x = floatBitsToUint(nearest_quotient(x.x, x.y, uintBitsToFloat(r.x)));
    } else if (op != OP_COPY && IS_AMONG(~FLOAT_TYPES)) {
        bool signed = kind_of(type) == KIND_INT;
        r = integer_step(op, IS_AMONG(WIDE_TYPES), signed, extended(type, a), extended(type, b), extended(type, c));
        r.x = wrap(type, r.x);
    }
    return r;
}
