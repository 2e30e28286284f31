// A segment is the run of an image's blocks that one workgroup codes, one block an invocation. In the
// scratch memory each has room for blocks of the greatest length, which is 1,665 bits.
const uint JPEG_SEGMENT_BLOCKS = 96;
const uint JPEG_SEGMENT_WORDS = 5000;

// How the bytes of eight neighbouring pixels lie.
const uint JPEG_SCATTERED = 0;
const uint JPEG_PLANAR = 1;
const uint JPEG_INTERLEAVED = 2;

// A Huffman table. It starts with a word for each symbol, at 16 × size + run, which holds the code,
// `size` zeros, and in five bits the length of both. Then come the number of symbols and, a word each,
// the bytes that the file gives for the table. An image has four: DC and AC, for luma and for chroma.
const uint JPEG_SYMBOLS = 192;
const uint JPEG_TABLE_WORDS = 384;

// Sums of lengths stop here, and so a file of this length is too long.
const uint JPEG_TOO_LONG = 0x7fffffff;
