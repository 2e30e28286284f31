// From a segment's pixels to its blocks' samples in shared memory, with libjpeg's rounding and its
// edges. Each pixel is loaded once, for all three components.
//
// The including shader first declares `H_SAMPLING`, `V_SAMPLING`, `BLOCKS`, `COLOUR_MCUS` and `blocks`.
#include "jpeg/pixels.glsl"

// JFIF's YCbCr in 16 fractional bits: the weights of R, G and B, and a bias. Luma's add up to 1, so
// it leaves a grey picture as it is.
const int HALF = 1 << 15, CENTRE = (128 << 16) + HALF - 1;
const ivec4 TO_Y = ivec4(19595, 38470, 7471, HALF);
const ivec4 TO_CB = ivec4(-11059, -21709, HALF, CENTRE);
const ivec4 TO_CR = ivec4(HALF, -27439, -5329, CENTRE);

int convert(ivec3 pixel, ivec4 weights) {
    return weights.w + weights.r * pixel.r + weights.g * pixel.g + weights.b * pixel.b >> 16;
}

// Puts samples `4 * word` to `4 * word + 3` of a block into the column of the invocation that codes it.
void store_samples(uint block, uint local_mcu, uint word, ivec4 samples) {
    blocks[word * BLOCKS + block * COLOUR_MCUS + local_mcu] =
        uint(samples.x | samples.y << 8 | samples.z << 16 | samples.w << 24);
}

// An invocation takes some rows of one strip, which is 8 pixels wide and as high as an MCU. `grid`
// counts the picture's MCUs. A barrier has to follow.
void stage_samples(Picture picture, uvec2 sampling, uvec2 grid, uint first_mcu) {
    const uint STRIPS = COLOUR_MCUS * H_SAMPLING;
    bool is_grey = picture.channels == 1;
    uint first_row = is_grey ? 0 : gl_LocalInvocationID.x / STRIPS, strip = gl_LocalInvocationID.x - first_row * STRIPS;
    uint local_mcu = strip >> sampling.x - 1, side = strip & sampling.x - 1, mcu = first_mcu + local_mcu;
    if (mcu >= grid.x * grid.y) return;
    uint x = 8 * (mcu % grid.x * sampling.x + side), top = 8 * (mcu / grid.x);

    // `row` is one of chroma, and stands for `sampling.y` rows of pixels.
    [[dont_unroll]] for (uint row = first_row; row < 8; row += is_grey ? 1 : BLOCKS / STRIPS) {
        // Below the picture it is the last row of chroma that repeats, and not the last row of pixels.
        uint source_row = min(top + row, picture.height - 1 >> sampling.y - 1);
        // Averages round down and up in turn.
        int least = int(V_SAMPLING - 1), most = least + int(H_SAMPLING - 1);
        ivec4 bias = ivec4(least, most, least, most), cb[2] = ivec4[](bias, bias), cr[2] = cb;
        [[dont_unroll]] for (uint part = 0; part < sampling.y; part++) {
            ivec3 pixels[8];
            load_pixels(picture, x, source_row * sampling.y + part, pixels);
            uint luma_row = row * sampling.y + part, block = luma_row / 8 * H_SAMPLING + side;
            UNROLLED(word, 2) {
                ivec4 luma;
                UNROLLED(i, 4) luma[i] = convert(pixels[4 * word + i], TO_Y);
                store_samples(block, local_mcu, luma_row % 8 * 2 + word, luma);
                // For luma the last row of pixels repeats, and only the second part has that.
                if (part == 1 && source_row < top + row) store_samples(block, local_mcu, luma_row % 8 * 2 - 2 + word, luma);
            }
            UNROLLED(i, LATE_COUNT(8, H_SAMPLING)) {
                cb[i / H_SAMPLING / 4][i / H_SAMPLING % 4] += convert(pixels[i], TO_CB);
                cr[i / H_SAMPLING / 4][i / H_SAMPLING % 4] += convert(pixels[i], TO_CR);
            }
        }
        const uint LUMA_BLOCKS = H_SAMPLING * V_SAMPLING, SHIFT = H_SAMPLING + V_SAMPLING - 2;
        if (!is_grey) UNROLLED(word, 2 / H_SAMPLING) {
            store_samples(LUMA_BLOCKS, local_mcu, 2 * row + side + word, cb[word] >> SHIFT);
            store_samples(LUMA_BLOCKS + 1, local_mcu, 2 * row + side + word, cr[word] >> SHIFT);
        }
    }
}
