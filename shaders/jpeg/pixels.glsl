// Loads a picture's pixels, eight of a row at a time. The last column and the last row repeat.
#include "jpeg/common.glsl"

uvec2 load_unaligned(In source, uint at) {
    uvec3 words = uvec3(source.words[at / 4], source.words[at / 4 + 1], source.words[(at + 7) / 4]);
    uint shift = at % 4 * 8;
    return words.xy >> shift | words.yz << 1 << 31 - shift;
}

int byte_of(uint word, uint index) { return int(bitfieldExtract(word, int(index % 4 * 8), 8)); }

// R, G and B of the pixels from (x, y) on. A grey picture has three equal channels.
void load_pixels(Picture picture, uint x, uint y, out ivec3 pixels[8]) {
    uint row = picture.first_byte + min(y, picture.height - 1) * picture.row_stride;
    uint packing = x + 8 <= picture.width ? picture.packing : JPEG_SCATTERED;
    uint first = row + x * picture.column_stride, step = packing == JPEG_PLANAR ? picture.channel_stride : 8;
    uvec2 bytes[3] = uvec2[](uvec2(0), uvec2(0), uvec2(0));
    // Each branch has all of its loads, so that they are in flight together.
    if (packing == JPEG_SCATTERED) [[dont_unroll]] for (uint i = 0; i < 8; i++) UNROLLED(c, 3) {
        uint at = row + min(x + i, picture.width - 1) * picture.column_stride + c * picture.channel_stride;
        bytes[c] = bytes[c] >> 8 | uvec2(bytes[c].y, In(picture.address).words[at / 4] >> at % 4 * 8) << 24;
    }
    else if (picture.aligned != 0) UNROLLED(c, 3) bytes[c] = InPairs(picture.address).items[(first + c * step) / 8];
    else UNROLLED(c, 3) bytes[c] = load_unaligned(In(picture.address), first + c * step);

    if (packing == JPEG_INTERLEAVED) UNROLLED(i, 24) pixels[i / 3][i % 3] = byte_of(bytes[i / 8][i / 4 % 2], i);
    else UNROLLED(i, 24) pixels[i % 8][i / 8] = byte_of(bytes[i / 8][i / 4 % 2], i);
}
