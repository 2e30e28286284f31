//! Reads a model's file in one pass, and takes its tensors' elements out on the way, so that the host
//! never has them twice.
//!
//! What is left is a small model with the same messages. In the place of each large field of
//! elements it has a [marker](super::wire::marker).

use std::io::{self, BufRead, Read, Take};
use std::sync::Arc;

use rten_onnx::protobuf::varint::read_varint;

use super::invalid;
use super::schema::{attribute, graph, model, node, tensor};
use super::wire::{damaged, marker};
use crate::Result;
use crate::engine::bytes::Bytes;
use crate::engine::model::MAX_NESTING;

/// Smaller fields are copied without a look inside.
const MIN_DETACHED: u64 = 4096;
/// A subgraph lies in an attribute of a node of a graph. The importer refuses what lies deeper.
const MAX_DEPTH: usize = 3 * (MAX_NESTING + 2);

/// Protobuf's wire types.
const VARINT: u64 = 0;
const EIGHT_BYTES: u64 = 1;
const DELIMITED: u64 = 2;
const FOUR_BYTES: u64 = 5;

/// What lies on the way to weights.
#[derive(Clone, Copy)]
enum Part {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    Elements,
}

impl Part {
    fn field(self, number: u64) -> Option<Self> {
        match (self, number) {
            (Self::Model, model::GRAPH) | (Self::Attribute, attribute::GRAPH) => Some(Self::Graph),
            (Self::Graph, graph::NODES) => Some(Self::Node),
            (Self::Node, node::ATTRIBUTES) => Some(Self::Attribute),
            (Self::Graph, graph::INITIALIZERS) | (Self::Attribute, attribute::TENSOR) => {
                Some(Self::Tensor)
            }
            (Self::Tensor, tensor::RAW | tensor::FLOATS) => Some(Self::Elements),
            _ => None,
        }
    }
}

/// The model without its large elements, and those by their markers' numbers.
pub(super) fn detach(source: &mut dyn BufRead, len: u64) -> Result<(Vec<u8>, Vec<Arc<Bytes>>)> {
    let mut reader = Reader { source: source.take(len), detached: Vec::new() };
    match reader.message(Part::Model, 0) {
        Ok(rest) => Ok((rest, reader.detached)),
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(invalid(error.to_string())),
        Err(error) => Err(damaged(error)),
    }
}

fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

struct Reader<'a> {
    /// Its limit is the end of the message that is being read.
    source: Take<&'a mut dyn BufRead>,
    detached: Vec<Arc<Bytes>>,
}

impl Reader<'_> {
    fn varint(&mut self) -> io::Result<u64> {
        read_varint(&mut self.source).map_err(|_| io::Error::other("an integer has no end"))
    }

    fn copy(&mut self, len: u64, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.try_reserve(usize::try_from(len).map_err(io::Error::other)?)?;
        out.resize(start + len as usize, 0);
        self.source.read_exact(&mut out[start..])
    }

    fn message(&mut self, part: Part, depth: usize) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        while self.source.limit() > 0 {
            let tag = self.varint()?;
            let len = match tag & 7 {
                _ if tag >> 3 == 0 => return Err(io::Error::other("a field has the number 0")),
                VARINT => {
                    [tag, self.varint()?].into_iter().for_each(|x| push_varint(&mut out, x));
                    continue;
                }
                DELIMITED => {
                    self.delimited(tag, part.field(tag >> 3), depth, &mut out)?;
                    continue;
                }
                EIGHT_BYTES => 8,
                FOUR_BYTES => 4,
                _ => return Err(io::Error::other("a field has no known wire type")),
            };
            push_varint(&mut out, tag);
            self.copy(len, &mut out)?;
        }
        Ok(out)
    }

    fn delimited(
        &mut self,
        tag: u64,
        part: Option<Part>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let len = self.varint()?;
        let after = self.source.limit().checked_sub(len);
        let after = after.ok_or_else(|| io::Error::other("a field reaches past the end"))?;
        let mut begin = |words: [u64; 2]| words.into_iter().for_each(|word| push_varint(out, word));
        match part.filter(|_| len >= MIN_DETACHED && depth < MAX_DEPTH) {
            None => {
                begin([tag, len]);
                self.copy(len, out)?;
            }
            Some(Part::Elements) => {
                begin([tag & !7 | VARINT, marker(self.detached.len() as u64)]);
                self.detached.push(Bytes::read(&mut self.source, len)?.into());
            }
            Some(part) => {
                self.source.set_limit(len);
                let inner = self.message(part, depth + 1)?;
                self.source.set_limit(after);
                begin([tag, inner.len() as u64]);
                out.extend(inner);
            }
        }
        Ok(())
    }
}
