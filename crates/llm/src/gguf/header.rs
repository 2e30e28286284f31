//! Reads a GGUF file's metadata and its list of tensors. No count in it is trusted.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;

use vkiln::GgufType;

use super::metadata::{Metadata, Value};
use crate::tensors::{Kind, Source, Tensors};
use crate::{Error, Result, files};

/// The largest vocabularies take some 15 MB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_ENTRIES: u64 = 1 << 16;
const MAX_ITEMS: u64 = 1 << 21;
const MAX_RANK: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
/// The types that are not supported, from number 9 on. Those without a name are, or no longer exist.
const OTHER_TYPES: [&str; 31] = [
    "Q8_1", "Q2_K", "Q3_K", "", "", "", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "",
    "IQ3_S", "IQ2_S", "", "I8", "I16", "I32", "I64", "F64", "IQ1_M", "", "", "", "", "TQ1_0",
    "TQ2_0", "", "", "", "MXFP4",
];

struct Reader<R> {
    source: R,
    position: u64,
    len: u64,
}

impl<R: Read> Reader<R> {
    /// An error unless the header can have so many more bytes.
    fn expect(&self, bytes: u64) -> Result<(), String> {
        match self.position.saturating_add(bytes) {
            end if end > self.len => Err(format!(
                "it is cut short or damaged: its header needs {end} bytes or more, and it has {}",
                self.len
            )),
            end if end > MAX_HEADER_BYTES => {
                Err(format!("it is damaged: its header has over {MAX_HEADER_BYTES} bytes"))
            }
            _ => Ok(()),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), String> {
        self.expect(bytes.len() as u64)?;
        self.position += bytes.len() as u64;
        self.source.read_exact(bytes).map_err(|error| error.to_string())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn word(&mut self) -> Result<u32, String> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn long(&mut self) -> Result<u64, String> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn count(&mut self, what: &str, most: u64) -> Result<u64, String> {
        match self.long()? {
            count if count > most => {
                Err(format!("it is damaged: it claims {count} {what}, and the limit is {most}"))
            }
            count => self.expect(count).map(|()| count),
        }
    }

    fn text(&mut self) -> Result<String, String> {
        let mut bytes = vec![0; self.count("bytes of text", MAX_HEADER_BYTES)? as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// Integers past 2⁵³ lose digits, and are past every limit anyway.
    fn number(&mut self, kind: u32) -> Result<f64, String> {
        Ok(match kind {
            0 | 7 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.word()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            10 => self.long()? as f64,
            11 => i64::from_le_bytes(self.bytes()?) as f64,
            12 => f64::from_le_bytes(self.bytes()?),
            _ => {
                return Err(format!(
                    "it is damaged: no value of its metadata can have the type {kind}"
                ));
            }
        })
    }

    /// `items` is what all arrays together may still have.
    fn value(&mut self, items: &mut u64) -> Result<Value, String> {
        match self.word()? {
            STRING => self.text().map(Value::Text),
            ARRAY => {
                let (kind, count) = (self.word()?, self.count("items in an array", *items)?);
                *items -= count;
                match kind {
                    STRING => {
                        (0..count).map(|_| self.text()).collect::<Result<_, _>>().map(Value::Texts)
                    }
                    _ => (0..count)
                        .map(|_| self.number(kind))
                        .collect::<Result<_, _>>()
                        .map(Value::Numbers),
                }
            }
            kind => self.number(kind).map(Value::Number),
        }
    }

    /// A tensor's name, type, shape and offset among the data.
    fn tensor(&mut self) -> Result<(String, Kind, Vec<usize>, u64), String> {
        let (name, rank) = (self.text()?, self.word()?);
        if rank > MAX_RANK {
            return Err(format!("it is damaged: the tensor {name:?} has {rank} axes"));
        }
        let size = |_| Ok(usize::try_from(self.long()?).unwrap_or(usize::MAX));
        let mut shape = (0..rank).map(size).collect::<Result<Vec<_>, String>>()?;
        shape.reverse();
        let number = self.word()?;
        let Some(kind) =
            GgufType::from_number(number).map(Kind::Gguf).or((number == 0).then_some(Kind::F32))
        else {
            let known =
                OTHER_TYPES.get((number as usize).wrapping_sub(9)).filter(|name| !name.is_empty());
            let (kind, all) = (
                known.map_or(number.to_string(), |name| name.to_string()),
                GgufType::ALL.iter().map(GgufType::to_string),
            );
            return Err(format!(
                "the tensor {name:?} has the type {kind}, and only F32, {} are supported",
                Vec::from_iter(all).join(", ")
            ));
        };
        Ok((name, kind, shape, self.long()?))
    }
}

/// The file's metadata. Its tensors join the `tensors`.
pub(super) fn read(path: &Path, tensors: &mut Tensors) -> Result<Metadata> {
    let (file, len) = files::open(path)?;
    let mut reader = Reader { source: BufReader::new(&file), position: 0, len };
    let mut read = || {
        match (&reader.bytes().unwrap_or_default(), reader.word()) {
            (b"GGUF", Ok(2 | 3)) => {}
            (b"GGUF", Ok(version)) if version.swap_bytes() <= 3 && version > 0 => {
                return Err("it is big-endian, which is not supported".into());
            }
            (b"GGUF", version) => {
                return Err(format!(
                    "it has version {} of GGUF, and only 2 and 3 are supported",
                    version?
                ));
            }
            (b"vers", _) => {
                return Err("it is a pointer of Git LFS, and not the model itself".into());
            }
            _ => return Err("it is not a GGUF file".to_string()),
        }
        let [tensor_count, entries] = [
            reader.count("tensors", MAX_ENTRIES)?,
            reader.count("entries of metadata", MAX_ENTRIES)?,
        ];
        let (mut values, mut items) = (BTreeMap::new(), MAX_ITEMS);
        for _ in 0..entries {
            let key = reader.text()?;
            if values.insert(key.clone(), reader.value(&mut items)?).is_some() {
                return Err(format!("it is damaged: it has the key {key:?} twice"));
            }
        }
        let metadata = Metadata(values);
        let alignment = metadata.size("general.alignment")?.unwrap_or(32) as u64;
        if !alignment.is_power_of_two() {
            return Err(format!("it is damaged: its alignment is {alignment}"));
        }
        let listed = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<Vec<_>, _>>()?;
        if let Some((name, ..)) = listed.iter().find(|tensor| tensor.3 % alignment != 0) {
            return Err(format!("it is damaged: the tensor {name:?} is not aligned"));
        }
        Ok((metadata, listed, reader.position.next_multiple_of(alignment)))
    };
    let (metadata, listed, start) =
        read().map_err(|reason| Error::file(path, format!("{reason:.400}")))?;
    let source = Source::new(path, (file, len));
    for (name, kind, shape, offset) in listed {
        tensors.add(&source, name, kind, shape, start.saturating_add(offset))?;
    }
    Ok(metadata)
}
