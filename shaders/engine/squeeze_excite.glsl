// What the two kernels of squeeze-and-excite share. The image is channels-last, and all weights are f32.
//
// The grid of both is (slices of the channels, chunks of the pixels, images). A slice is `runs` vectors of
// WIDTH channels. An invocation takes one of those vectors in every `THREADS / runs`-th pixel of its chunk.
//
// The including shader first declares the push constants `source`, `pixels`, `chunk`, `channels`, `runs` and
// `hidden`.
#include "include/vectors.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint INPUT_TYPE = TYPE_F16;
layout(constant_id = 2) const uint WIDTH = 8;

const uint THREADS = gl_WorkGroupSize.x;
// The pixels, and the rows of a matrix, whose loads are in flight together.
const uint PIXEL_LOADS = 4, ROW_LOADS = LATE_COUNT(16, WIDTH);
// The most invocations that share a column of a matrix.
const uint MAX_TEAMS = LATE_COUNT(16, WIDTH);

// A value for each channel of the slice, from OF_CHANNELS, and for each hidden unit, from OF_HIDDEN. Before
// there are hidden values, each invocation's sums over its pixels lie in their place.
const uint OF_CHANNELS = 0, OF_HIDDEN = EXCITE_SLICE;
shared float values[OF_HIDDEN + EXCITE_MAX_HIDDEN];
shared float partial[THREADS];

uint first_channel() { return gl_WorkGroupID.x * runs * WIDTH; }
uint slice_channels() { return min(runs * WIDTH, channels - first_channel()); }
uint pixel_step() { return THREADS / runs; }
// This invocation's channels within the slice, its first pixel, and the end of its pixels, which is 0 if it
// has none.
uint own_channel() { return gl_LocalInvocationID.x % runs * WIDTH; }
uint first_pixel() { return gl_WorkGroupID.y * chunk + gl_LocalInvocationID.x / runs; }
uint end_pixel() {
    bool idle = gl_LocalInvocationID.x >= pixel_step() * runs || own_channel() >= slice_channels();
    return idle ? 0 : min((gl_WorkGroupID.y + 1) * chunk, pixels);
}

uint index_of(uint pixel) { return (gl_WorkGroupID.z * pixels + pixel) * channels + first_channel() + own_channel(); }

Vector load_pixel(uint pixel) {
    return load_vector_or_zeros(source, INPUT_TYPE, WIDTH, index_of(pixel), pixel < end_pixel());
}

// A matrix of f32 in memory, or without an address in `values`.
struct Matrix { uvec2 address; bool is_shared; uint start, pitch, rows, columns; };
const uint NO_FACTORS = ~0u;

// Sums each column, with the rows weighted by the `values` from `factors` on, into the `values` from
// `results` on. The whole workgroup calls it.
void sum_columns(Matrix matrix, uint factors, uint results) {
    uint id = gl_LocalInvocationID.x, width = min(matrix.columns, THREADS);
    uint teams = min(THREADS / width, MAX_TEAMS), team = id / width;
    for (uint first = 0; first < matrix.columns; first += width) {
        uint start = matrix.start + min(first + id % width, matrix.columns - 1);
        float sum = 0.0;
        for (uint row = team < teams ? team : matrix.rows; row < matrix.rows; row += teams * ROW_LOADS) {
            float terms[ROW_LOADS];
            UNROLLED(i, ROW_LOADS) {
                uint at = start + min(row + i * teams, matrix.rows - 1) * matrix.pitch;
                terms[i] = matrix.is_shared ? values[at] : uintBitsToFloat(In(matrix.address).words[at]);
            }
            UNROLLED(i, ROW_LOADS) {
                float factor = factors == NO_FACTORS ? 1.0 : values[factors + min(row + i * teams, matrix.rows - 1)];
                sum += row + i * teams < matrix.rows ? terms[i] * factor : 0.0;
            }
        }
        partial[id] = sum;
        barrier();
        if (id < min(width, matrix.columns - first)) {
            sum = 0.0;
            UNROLLED(i, MAX_TEAMS) sum += mix(0.0, partial[min(i, teams - 1) * width + id], i < teams);
            values[results + first + id] = sum;
        }
        barrier();
    }
}
