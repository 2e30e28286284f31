//! A model as a plan's bytes.

use std::io::{Error, Result, Write};

use super::{ABSENT, HALVES, MAGIC, VERSION, kind};
use crate::engine::array::{Array, swap_little_endian};
use crate::engine::model::{Attribute, Graph, Node, ValueId, ValueInfo, onnx_type};
use crate::engine::{Dim, Engine, packing};
use crate::tensor::DType;

pub(super) fn write(engine: &Engine, out: &mut dyn Write) -> Result<()> {
    let model = &engine.model;
    let mut writer = Writer { out, checksum: crc32fast::Hasher::new() };
    writer.put(MAGIC)?;
    writer.put(VERSION.to_le_bytes())?;
    writer.put([HALVES.iter().position(|&half| half == model.half).unwrap_or(0) as u8])?;
    let owners = packing::owners(model);
    writer.list(model.values.iter().enumerate(), |writer, (index, value)| {
        writer.value(value, engine.constant(ValueId(index as u32), &owners).map_err(Error::other)?)
    })?;
    writer.graph(&model.graph, packing::hoisted(model).collect())?;
    writer.out.write_all(&writer.checksum.finalize().to_le_bytes())
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    checksum: crc32fast::Hasher,
}

impl Writer<'_> {
    fn put(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.checksum.update(bytes.as_ref());
        self.out.write_all(bytes.as_ref())
    }

    fn size(&mut self, size: usize) -> Result<()> {
        self.put(u32::try_from(size).map_err(Error::other)?.to_le_bytes())
    }

    fn text(&mut self, text: &str) -> Result<()> {
        self.size(text.len())?;
        self.put(text)
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        put: impl Fn(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let mut items = items.into_iter();
        self.size(items.len())?;
        items.try_for_each(|item| put(self, item))
    }

    fn option<T>(&mut self, item: Option<T>, put: fn(&mut Self, T) -> Result<()>) -> Result<()> {
        self.put([item.is_some().into()])?;
        item.map_or(Ok(()), |item| put(self, item))
    }

    fn dtype(&mut self, dtype: DType) -> Result<()> {
        let number = (1..=u8::MAX).find(|&number| onnx_type(number.into()) == Ok(dtype));
        self.put([number.ok_or_else(|| Error::other(format!("{dtype} has no number")))?])
    }

    fn array(&mut self, array: &Array) -> Result<()> {
        self.dtype(array.dtype())?;
        self.list(array.shape(), |writer, &size| writer.size(size))?;
        array.bytes().chunks(1 << 16).try_for_each(|piece| {
            let mut piece = piece.to_vec();
            swap_little_endian(&mut piece, array.dtype());
            self.put(piece)
        })
    }

    fn dim(&mut self, dim: &Dim) -> Result<()> {
        self.put([matches!(dim, Dim::Fixed(_)).into()])?;
        match dim {
            Dim::Fixed(size) => self.size(*size),
            Dim::Dynamic(name) => self.text(name),
        }
    }

    fn value(&mut self, value: &ValueInfo, constant: Option<Array>) -> Result<()> {
        // No `..`, so that a new field cannot be forgotten here.
        let ValueInfo { name, dtype, shape, constant: _, channels_last, blocks: _ } = value;
        self.text(name)?;
        self.option(*dtype, Self::dtype)?;
        self.option(shape.as_ref(), |writer, dims| writer.list(dims, Self::dim))?;
        self.option(constant.as_ref(), Self::array)?;
        self.put([(*channels_last).into()])
    }

    fn id(&mut self, id: Option<ValueId>) -> Result<()> {
        self.put(id.map_or(ABSENT, |id| id.0).to_le_bytes())
    }

    /// With the nodes in `first` before its own.
    fn graph<'g>(
        &mut self,
        Graph { inputs, outputs, nodes }: &'g Graph,
        mut first: Vec<&'g Node>,
    ) -> Result<()> {
        first.extend(nodes);
        self.list(inputs.iter().copied().map(Some), Self::id)?;
        self.list(outputs.iter().copied().map(Some), Self::id)?;
        self.list(first, Self::node)
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let Node { name, op, opset, inputs, outputs, attributes, schedule: _ } = node;
        self.text(name)?;
        self.text(op)?;
        self.put(opset.to_le_bytes())?;
        self.list(inputs.iter().copied(), Self::id)?;
        self.list(outputs.iter().copied(), Self::id)?;
        self.list(attributes, |writer, (name, attribute)| {
            writer.text(name)?;
            writer.attribute(attribute)
        })
    }

    fn begin(&mut self, kind: u8) -> Result<&mut Self> {
        self.put([kind]).map(|()| self)
    }

    fn attribute(&mut self, attribute: &Attribute) -> Result<()> {
        let float = |writer: &mut Self, item: &f32| writer.put(item.to_le_bytes());
        let int = |writer: &mut Self, item: &i64| writer.put(item.to_le_bytes());
        match attribute {
            Attribute::Float(item) => float(self.begin(kind::FLOAT)?, item),
            Attribute::Int(item) => int(self.begin(kind::INT)?, item),
            Attribute::Text(text) => self.begin(kind::TEXT)?.text(text),
            Attribute::Array(array) => self.begin(kind::ARRAY)?.array(array),
            Attribute::Graph(graph) => self.begin(kind::GRAPH)?.graph(graph, Vec::new()),
            Attribute::Floats(items) => self.begin(kind::FLOATS)?.list(items, float),
            Attribute::Ints(items) => self.begin(kind::INTS)?.list(items, int),
            Attribute::Texts(texts) => {
                self.begin(kind::TEXTS)?.list(texts.iter().map(String::as_str), Self::text)
            }
        }
    }
}
