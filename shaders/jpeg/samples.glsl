// From a picture's pixels to the samples of a block, with libjpeg's rounding and its edges.
#include "jpeg/common.glsl"

uvec2 load_eight(Picture picture, uint at) {
    if (picture.aligned != 0) return InPairs(picture.address).items[at / 8];
    In source = In(picture.address);
    uvec3 words = uvec3(source.words[at / 4], source.words[at / 4 + 1], source.words[(at + 7) / 4]);
    uint shift = at % 4 * 8;
    return words.xy >> shift | words.yz << 1 << 31 - shift;
}

int byte_of(uvec2 bytes[3], uint index) {
    return int(bitfieldExtract(bytes[index / 8][index / 4 % 2], int(index % 4 * 8), 8));
}

// One component of the eight pixels from (x, y) on. `weights` has those of R, G and B, and a bias.
void convert(Picture picture, ivec4 weights, uint x, uint y, out int values[8]) {
    uint row = picture.first_byte + min(y, picture.height - 1) * picture.row_stride;
    uint packing = x + 8 <= picture.width ? picture.packing : JPEG_SCATTERED;
    uvec2 bytes[3] = uvec2[](uvec2(0), uvec2(0), uvec2(0));
    if (packing == JPEG_SCATTERED) {
        [[dont_unroll]] for (uint i = 0; i < 8; i++) UNROLLED(c, 3) {
            uint at = row + min(x + i, picture.width - 1) * picture.column_stride + c * picture.channel_stride;
            bytes[c] = bytes[c] >> 8 | uvec2(bytes[c].y, In(picture.address).words[at / 4] >> at % 4 * 8) << 24;
        }
    } else {
        uint step = packing == JPEG_PLANAR ? picture.channel_stride : 8;
        UNROLLED(c, 3) bytes[c] = load_eight(picture, row + x * picture.column_stride + c * step);
    }
#define CONVERT(pixel, channel) UNROLLED(i, 8) { \
        int sum = weights.w; \
        UNROLLED(c, 3) sum += weights[c] * byte_of(bytes, i * pixel + c * channel); \
        values[i] = sum >> 16; }
    if (packing == JPEG_INTERLEAVED) CONVERT(3, 1)
    else CONVERT(1, 8)
}

// JFIF's YCbCr in 16 fractional bits. Luma's add up to 1, so a grey picture is three equal channels.
ivec4 weights_of(uint component) {
    const int HALF = 1 << 15, CENTRE = (128 << 16) + HALF - 1;
    return ivec4(component == 0 ? 19595 : component == 1 ? -11059 : HALF,
                 component == 0 ? 38470 : component == 1 ? -21709 : -27439,
                 component == 0 ? 7471 : component == 1 ? HALF : -5329,
                 component == 0 ? HALF : CENTRE);
}

// Eight samples from `position` on, of a component in which one sample stands for `span` pixels.
void load_samples(Picture picture, uint component, uvec2 span, uvec2 position, out int samples[8]) {
    // Below the picture it is the last row of samples that repeats, and not the last row of pixels.
    uint x = position.x * span.x, y = min(position.y, (picture.height - 1) >> span.y - 1) * span.y;
    uint parts = span.x * span.y;
    // Rounds up and down in turn.
    UNROLLED(i, 8) samples[i] = int(i % 2 + span.y - 1);
    [[dont_unroll]] for (uint part = 0; part < parts; part++) {
        int values[8];
        convert(picture, weights_of(component), x + part % 2 * 8, y + part / 2, values);
        if (parts == 1) samples = values;
        else UNROLLED(i, 8) samples[i] += i / 4 == part % 2 ? values[i % 4 * 2] + values[i % 4 * 2 + 1] : 0;
    }
    if (parts > 1) UNROLLED(i, 8) samples[i] >>= span.y;
}
