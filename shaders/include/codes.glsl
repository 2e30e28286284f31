// Numbers that the host and the shaders share. The build script turns each line into a Rust constant.
#ifndef CODES_GLSL
#define CODES_GLSL

// How elements are stored. U16 moves 16-bit elements without looking at them.
const uint TYPE_F32 = 0;
const uint TYPE_F16 = 1;
const uint TYPE_I32 = 2;
const uint TYPE_U32 = 3;
const uint TYPE_U16 = 4;
const uint TYPE_U8 = 5;
const uint TYPE_BF16 = 6;
const uint TYPE_I8 = 7;
const uint TYPE_I64 = 8;

// How 32 bits in a register are read.
const uint KIND_FLOAT = 0;
const uint KIND_INT = 1;
const uint KIND_UINT = 2;

// The epilogue of a matmul or a convolution: an activation or 0, and flags.
const uint ACTIVATION_RELU = 1;
const uint ACTIVATION_LEAKY_RELU = 2;
const uint ACTIVATION_CLAMP = 3;
const uint ACTIVATION_GELU = 4;
const uint ACTIVATION_GELU_TANH = 5;
const uint ACTIVATION_SILU = 6;
const uint ACTIVATION_SIGMOID = 7;
const uint ACTIVATION_TANH = 8;
const uint ACTIVATION_HARD_SWISH = 9;
const uint ADDS_BIAS = 64;
const uint ADDS_RESIDUAL = 128;
const uint CHECKS_OVERFLOW = 256;
// In place of ADDS_RESIDUAL, for a convolution that adds it after the activation.
const uint ADDS_LATE_RESIDUAL = 2048;
// Where an epilogue's code has the types of its addends.
const uint BIAS_TYPE_SHIFT = 12;
const uint RESIDUAL_TYPE_SHIFT = 16;

// Quantised weights: the elements of a block, and how their levels are stored.
const uint BLOCK_LEN = 32;
const uint LEVELS_4 = 0;
const uint LEVELS_5 = 1;
const uint LEVELS_6 = 2;
const uint LEVELS_8 = 3;
const uint LEVELS_IQ4 = 4;
const uint LEVELS_F16 = 5;
const uint LEVELS_BF16 = 6;
// Their scales. Nested ones are bytes, which an f16 for each eight blocks multiplies.
const uint SCALES_NONE = 0;
const uint SCALES_F16 = 1;
const uint SCALES_F32 = 2;
const uint SCALES_NESTED = 3;
// What follows each scale: nothing, a zero point to subtract from the levels, or an offset to add.
const uint SHIFT_NONE = 0;
const uint SHIFT_ZERO_POINT = 1;
const uint SHIFT_OFFSET = 2;
// What they are packed from. GGUF's types have their own numbers.
const uint FROM_F16 = 1;
const uint FROM_Q4_0 = 2;
const uint FROM_Q4_1 = 3;
const uint FROM_Q5_0 = 6;
const uint FROM_Q5_1 = 7;
const uint FROM_Q8_0 = 8;
const uint FROM_Q4_K = 12;
const uint FROM_Q5_K = 13;
const uint FROM_Q6_K = 14;
const uint FROM_IQ4_NL = 20;
const uint FROM_IQ4_XS = 23;
const uint FROM_BF16 = 30;
const uint FROM_AFFINE = 255;
// What quantized_unpack.comp gives of each element.
const uint UNPACK_WEIGHTS = 0;
const uint UNPACK_LEVELS = 1;
const uint UNPACK_SCALES = 2;
const uint UNPACK_ZERO_POINTS = 3;
// What quantized_gemv.comp does with a pair of sums.
const uint PAIRS_STORED = 0;
const uint PAIRS_GATED = 1;
const uint PAIRS_QKV = 2;

// How many zero points or scales an integer matmul has: none, one for all, or one for each row or column.
const uint COUNT_NONE = 0;
const uint COUNT_ONE = 1;
const uint COUNT_EACH = 2;

// Squeeze-and-excite: the most channels of a workgroup, and the most hidden units, which is also room for
// eight sums of each of 256 invocations.
const uint EXCITE_SLICE = 64;
const uint EXCITE_MAX_HIDDEN = 2048;

// The elements that an invocation of adamw.comp updates.
const uint ADAMW_ITEMS = 4;

// Attention's masks: none, bool that is true for visible keys, or floats added to the scores.
const uint MASK_NONE = 0;
const uint MASK_BOOL = 1;
const uint MASK_ADDITIVE = 2;
// The passes of attention in training.
const uint TRAINING_STATISTICS = 0;
const uint TRAINING_RESULT = 1;
const uint TRAINING_QUERIES = 2;
const uint TRAINING_KEYS = 3;
// The rows of a mask that share their extents.
const uint EXTENT_ROWS = 16;

// What a kernel can report with `report_fault`.
const uint FAULT_GATHER_INDEX = 1;
const uint FAULT_GATHER_ELEMENTS_INDEX = 2;
const uint FAULT_GATHER_ND_INDEX = 3;
const uint FAULT_SCATTER_INDEX = 4;
const uint FAULT_SCATTER_ELEMENTS_INDEX = 5;
const uint FAULT_SCATTER_ND_INDEX = 6;
const uint FAULT_SCATTER_CONTENTION = 7;
const uint FAULT_OVERFLOW = 8;
const uint FAULT_KV_LEN = 9;
const uint FAULT_SLICE_START = 10;
const uint FAULT_EXTENT = 11;
const uint FAULT_ROI_IMAGE = 12;
const uint FAULT_ROI_SAMPLES = 13;
const uint FAULT_CACHE_FULL = 14;

// What a scatter does with an update, and the stages in which it does so.
const uint COMBINE_REPLACE = 0;
const uint COMBINE_ADD = 1;
const uint COMBINE_MUL = 2;
const uint COMBINE_MIN = 3;
const uint COMBINE_MAX = 4;
const uint SCATTER_STORE = 0;
const uint SCATTER_OPEN = 1;
const uint SCATTER_MERGE = 2;
const uint SCATTER_CLOSE = 3;

// How remap.comp maps a coordinate of the result to one of the source.
const uint REMAP_CONSTANT = 0;
const uint REMAP_REFLECT = 1;
const uint REMAP_EDGE = 2;
const uint REMAP_WRAP = 3;
const uint REMAP_FLIP = 4;
const uint REMAP_UPPER = 5;
const uint REMAP_LOWER = 6;

const uint RESIZE_NEAREST = 0;
const uint RESIZE_LINEAR = 1;
const uint RESIZE_CUBIC = 2;
const uint RESIZE_LANCZOS = 3;

const uint REDUCE_SUM = 0;
const uint REDUCE_PRODUCT = 1;
const uint REDUCE_MIN_MAX = 2;
const uint REDUCE_ARG_MIN_MAX = 3;
const uint REDUCE_ANY = 4;
const uint REDUCE_MOMENTS = 5;
const uint REDUCE_LOG_SUM_EXP = 6;

// What one load of a reduction reads: one element, a vec4 of one row, a vec4 with one element from
// each of four adjacent rows, or a partial state that an earlier pass wrote.
const uint READ_ELEMENT = 0;
const uint READ_ALONG_ROW = 1;
const uint READ_ACROSS_ROWS = 2;
const uint READ_STATE = 3;

// What a reduction writes: partial states for another pass, the result, or the two statistics that
// normalize_apply.comp takes. With WRITE_LOG_STATISTICS those are for log-softmax.
const uint WRITE_STATE = 0;
const uint WRITE_RESULT = 1;
const uint WRITE_STATISTICS = 2;
const uint WRITE_LOG_STATISTICS = 3;

const uint NORM_SOFTMAX = 0;
const uint NORM_LOG_SOFTMAX = 1;
const uint NORM_MEAN_VARIANCE = 2;
const uint NORM_RMS = 3;

// How a vec4 of elements loads its statistics or weights: one value for all four, one aligned vec4,
// or four scalar loads.
const uint LOOK_UP_BROADCAST = 0;
const uint LOOK_UP_VECTOR = 1;
const uint LOOK_UP_SCALAR = 2;

// The entries that one invocation of a sort holds.
const uint SORT_ITEMS = 8;

const uint RANDOM_UNIFORM = 0;
const uint RANDOM_NORMAL = 1;
const uint RANDOM_BERNOULLI = 2;

// The steps of an element-wise program, below 96. Those from OP_EQ to OP_IS_FINITE give bool.
const uint OP_COPY = 0;
const uint OP_CAST = 1;
const uint OP_SELECT = 2;
const uint OP_EQ = 3;
const uint OP_NE = 4;
const uint OP_LT = 5;
const uint OP_LE = 6;
const uint OP_GT = 7;
const uint OP_GE = 8;
const uint OP_IS_NAN = 9;
const uint OP_IS_INF = 10;
const uint OP_IS_FINITE = 11;
const uint OP_ADD = 12;
const uint OP_SUB = 13;
const uint OP_MUL = 14;
const uint OP_DIV = 15;
const uint OP_REM = 16;
const uint OP_REM_FLOOR = 17;
const uint OP_POW = 18;
const uint OP_MAXIMUM = 19;
const uint OP_MINIMUM = 20;
const uint OP_CLAMP = 21;
const uint OP_NEG = 22;
const uint OP_ABS = 23;
const uint OP_SIGN = 24;
const uint OP_NOT = 25;
const uint OP_AND = 26;
const uint OP_OR = 27;
const uint OP_XOR = 28;
const uint OP_SHL = 29;
const uint OP_SHR = 30;
const uint OP_FLOOR = 31;
const uint OP_CEIL = 32;
const uint OP_ROUND = 33;
const uint OP_TRUNC = 34;
const uint OP_RECIP = 35;
const uint OP_SQRT = 36;
const uint OP_RSQRT = 37;
const uint OP_EXP = 38;
const uint OP_EXPM1 = 39;
const uint OP_LOG = 40;
const uint OP_LOG1P = 41;
const uint OP_LOG2 = 42;
const uint OP_ERF = 43;
const uint OP_SIN = 44;
const uint OP_COS = 45;
const uint OP_TAN = 46;
const uint OP_ASIN = 47;
const uint OP_ACOS = 48;
const uint OP_ATAN = 49;
const uint OP_ATAN2 = 50;
const uint OP_SINH = 51;
const uint OP_COSH = 52;
const uint OP_TANH = 53;
const uint OP_ASINH = 54;
const uint OP_ACOSH = 55;
const uint OP_ATANH = 56;
const uint OP_RELU = 57;
const uint OP_LEAKY_RELU = 58;
const uint OP_ELU = 59;
const uint OP_CELU = 60;
const uint OP_SELU = 61;
const uint OP_SIGMOID = 62;
const uint OP_LOG_SIGMOID = 63;
const uint OP_HARD_SIGMOID = 64;
const uint OP_SILU = 65;
const uint OP_HARD_SWISH = 66;
const uint OP_GELU = 67;
const uint OP_GELU_TANH = 68;
const uint OP_SOFTPLUS = 69;
const uint OP_SOFTSIGN = 70;
const uint OP_MISH = 71;

// Within a program bool is a type of its own. In memory it is TYPE_U8.
const uint STEP_BOOL = 15;
// A step's operands: inputs from 0, then earlier steps' results, the element's index, and scalars.
const uint MAX_INPUTS = 6;
const uint MAX_STEPS = 16;
const uint ELEMENT_INDEX = 31;
const uint FIRST_SCALAR = 32;
// How an invocation accesses its elements of a tensor: as one aligned vector, as one broadcast
// element, or with a scalar access each.
const uint ACCESS_VECTOR = 0;
const uint ACCESS_BROADCAST = 1;
const uint ACCESS_SCALAR = 2;

#endif
