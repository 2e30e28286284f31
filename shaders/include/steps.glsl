// One step of an element-wise program, on the 32 bits of one element.

uint compare(uint op, bool less, bool equal, bool greater) {
    switch (op) {
    case OP_EQ: return uint(equal);
    case OP_NE: return uint(!equal);
    case OP_LT: return uint(less);
    case OP_LE: return uint(less || equal);
    case OP_GT: return uint(greater);
    default: return uint(greater || equal);
    }
}

float float_function(uint op, float a, float b) {
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_REM: return fmod_c(a, b);
    case OP_POW: return pow_c(a, b);
    case OP_MAXIMUM: return maximum(a, b);
    case OP_MINIMUM: return minimum(a, b);
    case OP_RELU: return maximum(a, 0.0);
    case OP_EXP: return exp_c(a);
    case OP_LOG: return log_c(a);
    case OP_SQRT: return sqrt_c(a);
    case OP_RSQRT: return rsqrt_c(a);
    case OP_TANH: return tanh_c(a);
    case OP_SIGMOID: return sigmoid(a);
    case OP_SILU: return gated(a, sigmoid(a));
    case OP_GELU: return gelu(a);
    default: return gelu_tanh(a);
    }
}

// Casts to integers truncate and saturate, and NaN gives 0.
uint float_step(uint op, uint a_bits, uint b_bits) {
    float a = uintBitsToFloat(a_bits), b = uintBitsToFloat(b_bits);
    bool ordered = !is_nan(a) && !is_nan(b);
    if (op >= OP_EQ && op <= OP_GE) return compare(op, ordered && a < b, ordered && a == b, ordered && a > b);
    switch (op) {
    case OP_NEG: return a_bits ^ SIGN_BIT;
    case OP_ABS: return a_bits & ~SIGN_BIT;
    case OP_TO_INT:
        return is_nan(a) ? 0 : a >= 2147483648.0 ? 0x7fffffff : uint(int(max(a, -2147483648.0)));
    case OP_TO_UINT: return is_nan(a) ? 0 : a >= 4294967296.0 ? 0xffffffffu : uint(max(a, 0.0));
    case OP_TO_BYTE: return is_nan(a) ? 0 : uint(clamp(a, 0.0, 255.0));
    case OP_TO_BOOL: return uint(magnitude_bits(a) != 0);
    default: return floatBitsToUint(float_function(op, a, b));
    }
}

// Integers wrap. Division truncates, and by zero both it and the remainder give 0.
uint integer_step(uint op, bool signed, uint a, uint b) {
    bool less = signed ? int(a) < int(b) : a < b;
    if (op >= OP_EQ && op <= OP_GE) return compare(op, less, a == b, !less && a != b);
    bool a_negative = signed && int(a) < 0, b_negative = signed && int(b) < 0;
    uint a_size = a_negative ? -a : a, b_size = max(b_negative ? -b : b, 1);
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return b == 0 ? 0 : a_negative != b_negative ? -(a_size / b_size) : a_size / b_size;
    case OP_REM: return a_negative ? -(a_size % b_size) : a_size % b_size;
    case OP_MAXIMUM: return less ? b : a;
    case OP_MINIMUM: return less ? a : b;
    case OP_NEG: return -a;
    case OP_ABS: return a_size;
    case OP_RELU: return a_negative ? 0 : a;
    case OP_TO_FLOAT: return floatBitsToUint(signed ? float(int(a)) : float(a));
    case OP_TO_BOOL: return uint(a != 0);
    default: return a;
    }
}

uint run_step(uint op, uint kind, uint a, uint b, uint c) {
    if (op == OP_SELECT) return a != 0 ? b : c;
    return kind == KIND_FLOAT ? float_step(op, a, b) : integer_step(op, kind == KIND_INT, a, b);
}
