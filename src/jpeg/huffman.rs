//! The Huffman tables of ITU-T T.81, annex K.3, in the form that `jpeg/codes.glsl` gives.

use std::sync::LazyLock;

use crate::runtime::kernels::codes::{JPEG_SYMBOLS, JPEG_TABLE_WORDS};

/// The words of an image's four tables.
pub(super) const SET_WORDS: usize = 4 * JPEG_TABLE_WORDS as usize;

/// The symbols by the length of their code, from 1 bit on.
type Lengths = &'static [&'static [u8]];

const DC_LUMA: Lengths = &[&[], &[0], &[1, 2, 3, 4, 5], &[6], &[7], &[8], &[9], &[10], &[11]];
const DC_CHROMA: Lengths =
    &[&[], &[0, 1, 2], &[3], &[4], &[5], &[6], &[7], &[8], &[9], &[10], &[11]];
// All other AC symbols have 16 bits, in rising order.
const AC_LUMA: Lengths = &[
    &[],
    &[0x01, 0x02],
    &[0x03],
    &[0x00, 0x04, 0x11],
    &[0x05, 0x12, 0x21],
    &[0x31, 0x41],
    &[0x06, 0x13, 0x51, 0x61],
    &[0x07, 0x22, 0x71],
    &[0x14, 0x32, 0x81, 0x91, 0xa1],
    &[0x08, 0x23, 0x42, 0xb1, 0xc1],
    &[0x15, 0x52, 0xd1, 0xf0],
    &[0x24, 0x33, 0x62, 0x72],
    &[],
    &[],
    &[0x82],
];
const AC_CHROMA: Lengths = &[
    &[],
    &[0x00, 0x01],
    &[0x02],
    &[0x03, 0x11],
    &[0x04, 0x05, 0x21, 0x31],
    &[0x06, 0x12, 0x41, 0x51],
    &[0x07, 0x61, 0x71],
    &[0x13, 0x22, 0x32, 0x81],
    &[0x08, 0x14, 0x42, 0x91, 0xa1, 0xb1, 0xc1],
    &[0x09, 0x23, 0x33, 0x52, 0xf0],
    &[0x15, 0x62, 0x72, 0xd1],
    &[0x0a, 0x16, 0x24, 0x34],
    &[],
    &[0xe1],
    &[0x25, 0xf1],
];

pub(super) static STANDARD: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let with_the_rest = |short: Lengths| {
        let listed = short.concat();
        let rest = (0..=255).filter(|s| (1..=10).contains(&(s & 15)) && !listed.contains(s));
        table(&[short, &[&Vec::from_iter(rest)[..]]].concat())
    };
    [table(DC_LUMA), with_the_rest(AC_LUMA), table(DC_CHROMA), with_the_rest(AC_CHROMA)].concat()
});

fn table(lengths: &[&[u8]]) -> Vec<u32> {
    let (mut words, mut code) = (vec![0; JPEG_SYMBOLS as usize], 0);
    for (symbols, len) in lengths.iter().zip(1..) {
        for &symbol in *symbols {
            let size = u32::from(symbol & 15);
            words[usize::from(symbol.rotate_left(4))] = code << (size + 5) | (len + size);
            code += 1;
        }
        code *= 2;
    }
    let symbols = lengths.concat();
    words.push(symbols.len() as u32);
    words.extend((0..16).map(|len| lengths.get(len).map_or(0, |symbols| symbols.len() as u32)));
    words.extend(symbols.into_iter().map(u32::from));
    words.resize(JPEG_TABLE_WORDS as usize, 0);
    words
}
