//! Protobuf messages, read in place and one level at a time.
//!
//! rten-onnx's own message types recurse as deep as a file asks, and allocate whatever length it
//! claims. So only its field reader is used, over a slice that it cannot leave.

use std::sync::Arc;

use rten_onnx::protobuf::varint::read_varint;
use rten_onnx::protobuf::{ErrorKind, FieldTypes, FieldValue, Fields, ProtobufError, ReadValue};

use super::invalid;
use crate::engine::bytes::Bytes;
use crate::{Error, Result};

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    invalid(format!("the file is cut short, damaged or not ONNX: {what}"))
}

fn mistyped(number: u64) -> Error {
    damaged(format_args!("field {number} has the wrong type"))
}

/// The integer that stands for the detached field with this number, and the other way round. No
/// model has an integer in such a field.
pub(super) fn marker(number: u64) -> u64 {
    !number
}

/// What is left of a message.
struct Rest<'a>(&'a [u8]);

impl<'a> Rest<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], ProtobufError> {
        self.read_bytes(N).map(bytemuck::pod_read_unaligned)
    }

    fn field(&mut self) -> Result<Option<(u64, Field<'a>)>, ProtobufError> {
        let mut fields = Fields::new(self, None);
        let Some(mut field) = fields.next()? else { return Ok(None) };
        let value = match field.value() {
            FieldValue::Varint(value) => Field::Varint(value),
            FieldValue::I32(value) => Field::Four(value.to_le_bytes()),
            FieldValue::I64(value) => Field::Eight(value.to_le_bytes()),
            FieldValue::Len(_) => Field::Bytes(field.read_bytes()?),
            _ => return Err(ProtobufError::new(ErrorKind::InvalidWireType)),
        };
        Ok(Some((field.number(), value)))
    }
}

impl<'a> FieldTypes for Rest<'a> {
    type String = &'a str;
    type Bytes = &'a [u8];
}

impl<'a> ReadValue for Rest<'a> {
    type Types = Self;

    fn read_i32(&mut self) -> Result<i32, ProtobufError> {
        self.take().map(i32::from_le_bytes)
    }

    fn read_i64(&mut self) -> Result<i64, ProtobufError> {
        self.take().map(i64::from_le_bytes)
    }

    fn read_varint(&mut self) -> Result<u64, ProtobufError> {
        Ok(read_varint(&mut self.0)?)
    }

    fn read_bytes(&mut self, len: usize) -> Result<&'a [u8], ProtobufError> {
        self.0.split_off(..len).ok_or_else(|| ProtobufError::new(ErrorKind::Eof))
    }

    fn read_string(&mut self, len: usize) -> Result<&'a str, ProtobufError> {
        str::from_utf8(self.read_bytes(len)?)
            .map_err(|_| ProtobufError::new(ErrorKind::InvalidUtf8))
    }

    fn skip(&mut self, len: usize) -> Result<(), ProtobufError> {
        self.read_bytes(len).map(drop)
    }

    /// The field reader adds a claimed length to this unchecked. The slice is the limit instead.
    fn position(&self) -> u64 {
        0
    }
}

#[derive(Clone, Copy)]
enum Field<'a> {
    Varint(u64),
    Four([u8; 4]),
    Eight([u8; 8]),
    Bytes(&'a [u8]),
}

/// Gives the bytes of the detached field with some number, if there is one.
pub(super) trait Detached: FnMut(u64) -> Result<Option<Arc<Bytes>>> {}
impl<F: FnMut(u64) -> Result<Option<Arc<Bytes>>>> Detached for F {}

impl Field<'_> {
    /// The bytes of packed elements of `size`.
    fn elements(
        self,
        number: u64,
        size: usize,
        detached: &mut impl Detached,
    ) -> Result<Arc<Bytes>> {
        let bytes = match self {
            Self::Bytes(bytes) => Some(Arc::new(Bytes::copy_of(bytes))),
            Self::Varint(value) => detached(marker(value))?,
            _ => None,
        };
        bytes.filter(|bytes| bytes.len() % size == 0).ok_or_else(|| mistyped(number))
    }
}

/// A message whose own fields are whole. Of a field that should be single, the last one counts.
#[derive(Clone, Copy, Default)]
pub(super) struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let mut rest = Rest(bytes);
        while let Some((number, _)) = rest.field().map_err(|error| damaged(error.kind()))? {
            if number == 0 {
                return Err(damaged("a field has the number 0"));
            }
        }
        Ok(Self(bytes))
    }

    /// In bytes.
    pub fn size(self) -> usize {
        self.0.len()
    }

    fn fields(self, number: u64) -> impl Iterator<Item = Field<'a>> {
        let mut rest = Rest(self.0);
        std::iter::from_fn(move || rest.field().ok().flatten())
            .filter_map(move |field| (field.0 == number).then_some(field.1))
    }

    pub fn has(self, number: u64) -> bool {
        self.fields(number).next().is_some()
    }

    pub fn byte_strings(self, number: u64) -> impl Iterator<Item = Result<&'a [u8]>> {
        self.fields(number).map(move |field| match field {
            Field::Bytes(bytes) => Ok(bytes),
            _ => Err(mistyped(number)),
        })
    }

    pub fn bytes(self, number: u64) -> Result<Option<&'a [u8]>> {
        self.byte_strings(number).last().transpose()
    }

    pub fn texts(self, number: u64) -> impl Iterator<Item = Result<&'a str>> {
        self.byte_strings(number)
            .map(|bytes| str::from_utf8(bytes?).map_err(|_| damaged("a name is not UTF-8")))
    }

    /// Empty if it is absent.
    pub fn text(self, number: u64) -> Result<&'a str> {
        self.texts(number).last().unwrap_or(Ok(""))
    }

    pub fn messages(self, number: u64) -> impl Iterator<Item = Result<Self>> {
        self.byte_strings(number).map(|bytes| Self::new(bytes?))
    }

    pub fn message(self, number: u64) -> Result<Option<Self>> {
        self.bytes(number)?.map(Self::new).transpose()
    }

    /// Hands `visit` each integer, whether they are packed or not.
    pub fn for_each_int(self, number: u64, mut visit: impl FnMut(i64)) -> Result<()> {
        for field in self.fields(number) {
            match field {
                Field::Varint(value) => visit(value as i64),
                Field::Bytes(mut packed) => {
                    while !packed.is_empty() {
                        let value = read_varint(&mut packed);
                        visit(value.map_err(|_| damaged("an integer has no end"))? as i64);
                    }
                }
                _ => return Err(mistyped(number)),
            }
        }
        Ok(())
    }

    pub fn ints(self, number: u64) -> Result<Vec<i64>> {
        let mut values = Vec::new();
        self.for_each_int(number, |value| values.push(value)).map(|()| values)
    }

    pub fn int(self, number: u64) -> Result<Option<i64>> {
        let mut last = None;
        self.for_each_int(number, |value| last = Some(value)).map(|()| last)
    }

    /// The little-endian bytes of numbers of `size` bytes each, whether they are packed or not.
    /// `detached` gives those that a marker's number stands for.
    pub fn fixed(
        self,
        number: u64,
        size: usize,
        mut detached: impl Detached,
    ) -> Result<Arc<Bytes>> {
        let mut fields = self.fields(number);
        if let (Some(only @ (Field::Bytes(_) | Field::Varint(_))), None) =
            (fields.next(), fields.next())
        {
            return only.elements(number, size, &mut detached);
        }
        let mut all = Vec::new();
        for field in self.fields(number) {
            match field {
                Field::Four(bytes) if size == 4 => all.extend(bytes),
                Field::Eight(bytes) if size == 8 => all.extend(bytes),
                packed => all.extend_from_slice(&packed.elements(number, size, &mut detached)?),
            }
        }
        Ok(Arc::new(all.into()))
    }

    /// A single field of bytes, which may have been detached.
    pub fn raw(self, number: u64, mut detached: impl Detached) -> Result<Option<Arc<Bytes>>> {
        self.fields(number).last().map(|field| field.elements(number, 1, &mut detached)).transpose()
    }

    pub fn floats(self, number: u64) -> Result<Vec<f32>> {
        let bytes = self.fixed(number, 4, |_| Ok(None))?;
        Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
    }
}
