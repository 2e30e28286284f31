// Numbers that the host and the shaders share. The build script turns each line into a Rust constant.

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

// The epilogue of a matmul or a convolution: an activation or 0, and two flags.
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

// What a kernel can report through the fault word.
const uint FAULT_GATHER_INDEX = 1;

const uint REDUCE_SUM = 0;
const uint REDUCE_MAX = 1;
const uint REDUCE_MIN = 2;

const uint RANDOM_UNIFORM = 0;
const uint RANDOM_NORMAL = 1;
const uint RANDOM_BERNOULLI = 2;

// The steps of an element-wise program.
const uint OP_ADD = 0;
const uint OP_SUB = 1;
const uint OP_MUL = 2;
const uint OP_DIV = 3;
const uint OP_REM = 4;
const uint OP_POW = 5;
const uint OP_MAXIMUM = 6;
const uint OP_MINIMUM = 7;
const uint OP_EQ = 8;
const uint OP_NE = 9;
const uint OP_LT = 10;
const uint OP_LE = 11;
const uint OP_GT = 12;
const uint OP_GE = 13;
const uint OP_SELECT = 14;
const uint OP_NEG = 15;
const uint OP_ABS = 16;
const uint OP_RELU = 17;
const uint OP_EXP = 18;
const uint OP_LOG = 19;
const uint OP_SQRT = 20;
const uint OP_RSQRT = 21;
const uint OP_TANH = 22;
const uint OP_SIGMOID = 23;
const uint OP_SILU = 24;
const uint OP_GELU = 25;
const uint OP_GELU_TANH = 26;
const uint OP_TO_FLOAT = 27;
const uint OP_TO_INT = 28;
const uint OP_TO_UINT = 29;
const uint OP_TO_BYTE = 30;
const uint OP_TO_BOOL = 31;

// A step's operands: inputs from 0, then earlier steps' results, then scalars.
const uint MAX_INPUTS = 4;
const uint MAX_STEPS = 8;
const uint FIRST_SCALAR = 64;
// Set beside an input's type if it has one value along the innermost axis.
const uint REPEATS = 256;
