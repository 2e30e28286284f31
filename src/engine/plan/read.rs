//! A plan's bytes as a model. A checksum finds accidents only, so nothing else is trusted either.

use super::{ABSENT, HALVES, MAGIC, VERSION, is_plan, kind};
use crate::Error;
use crate::engine::Dim;
use crate::engine::array::{Array, swap_little_endian};
use crate::engine::import::{LFS_ADVICE, LFS_HEADER};
use crate::engine::model::{
    Attribute, Graph, MAX_NESTING, Model, Node, Schedule, ValueId, ValueInfo, onnx_type,
};
use crate::engine::validate::validate;
use crate::tensor::{DType, MAX_RANK, check_shape};

const NAME: &str = "reading a plan";

type Result<T> = std::result::Result<T, String>;

/// A model of sound structure, whose types are yet to be checked.
pub(crate) fn read(bytes: &[u8]) -> crate::Result<Model> {
    let invalid = |reason: &str| Error::invalid(NAME, reason);
    if bytes.starts_with(LFS_HEADER) {
        return Err(invalid(LFS_ADVICE));
    } else if !is_plan(bytes) {
        return Err(invalid("it does not begin with a plan's magic number"));
    }
    let damaged = || invalid("the file is cut short or damaged: its checksum does not match");
    let (covered, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
    let rest = covered.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
    let intact = crc32fast::hash(covered) == u32::from_le_bytes(*checksum);
    let (version, rest) = rest.filter(|_| intact).ok_or_else(damaged)?;
    let version = u32::from_le_bytes(*version);
    if !(1..=VERSION).contains(&version) {
        let reason = format!("it has version {version}, and this release reads up to {VERSION}");
        return Err(Error::unsupported(NAME, reason));
    }
    Reader { rest, depth: 0 }
        .model()
        .map_err(|reason| invalid(&format!("the file is damaged: {reason}")))
}

struct Reader<'a> {
    rest: &'a [u8],
    /// How many graphs are being read.
    depth: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| "a length reaches past its end".into())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(bytemuck::pod_read_unaligned)
    }

    fn word(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> Result<usize> {
        self.word().map(|size| size as usize)
    }

    fn flag(&mut self) -> Result<bool> {
        match self.bytes()? {
            [flag @ (0 | 1)] => Ok(flag == 1),
            [other] => Err(format!("a flag is {other}")),
        }
    }

    fn text(&mut self) -> Result<String> {
        let len = self.size()?;
        String::from_utf8(self.take(len)?.into()).map_err(|_| "a name is not UTF-8".into())
    }

    /// The list grows with the items that are really there, whatever its length claims.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.size()? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list with an item for each axis.
    fn axes<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        match self.size()? {
            rank @ ..=MAX_RANK => (0..rank).map(|_| item(self)).collect(),
            rank => Err(format!("a tensor has {rank} axes")),
        }
    }

    fn option<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.flag()?.then(|| item(self)).transpose()
    }

    fn dtype(&mut self) -> Result<DType> {
        onnx_type(self.bytes().map(u8::from_le_bytes)?.into())
    }

    fn array(&mut self) -> Result<Array> {
        let (dtype, shape) = (self.dtype()?, self.axes(Self::size)?);
        check_shape(&shape)?;
        let len = shape.iter().product::<usize>().saturating_mul(dtype.size());
        let mut bytes = self.take(len)?.to_vec();
        swap_little_endian(&mut bytes, dtype);
        Array::new(dtype, &shape, bytes).map_err(|error| error.to_string())
    }

    fn dim(&mut self) -> Result<Dim> {
        if self.flag()? { self.size().map(Dim::Fixed) } else { self.text().map(Dim::Dynamic) }
    }

    fn value(&mut self) -> Result<ValueInfo> {
        Ok(ValueInfo {
            name: self.text()?,
            dtype: self.option(Self::dtype)?,
            shape: self.option(|reader| reader.axes(Self::dim))?,
            constant: self.option(Self::array)?,
            channels_last: self.flag()?,
        })
    }

    fn id(&mut self) -> Result<ValueId> {
        self.word().map(ValueId)
    }

    fn optional_id(&mut self) -> Result<Option<ValueId>> {
        self.id().map(|id| (id.0 != ABSENT).then_some(id))
    }

    fn graph(&mut self) -> Result<Graph> {
        if self.depth > MAX_NESTING {
            return Err(format!("subgraphs are nested more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        let (inputs, outputs) = (self.list(Self::id)?, self.list(Self::id)?);
        let nodes = self.list(Self::node)?;
        self.depth -= 1;
        Ok(Graph { inputs, outputs, nodes })
    }

    fn node(&mut self) -> Result<Node> {
        let named = |reader: &mut Self| Ok((reader.text()?, reader.attribute()?));
        Ok(Node {
            name: self.text()?,
            op: self.text()?,
            opset: self.word()?,
            inputs: self.list(Self::optional_id)?,
            outputs: self.list(Self::optional_id)?,
            attributes: self.list(named)?.into_iter().collect(),
            schedule: Schedule::default(),
        })
    }

    fn attribute(&mut self) -> Result<Attribute> {
        let float = |reader: &mut Self| reader.bytes().map(f32::from_le_bytes);
        let int = |reader: &mut Self| reader.bytes().map(i64::from_le_bytes);
        Ok(match self.bytes()? {
            [kind::FLOAT] => Attribute::Float(float(self)?),
            [kind::INT] => Attribute::Int(int(self)?),
            [kind::TEXT] => Attribute::Text(self.text()?),
            [kind::ARRAY] => Attribute::Array(self.array()?),
            [kind::GRAPH] => Attribute::Graph(self.graph()?),
            [kind::FLOATS] => Attribute::Floats(self.list(float)?),
            [kind::INTS] => Attribute::Ints(self.list(int)?),
            [kind::TEXTS] => Attribute::Texts(self.list(Self::text)?),
            [other] => return Err(format!("an attribute is of the kind {other}")),
        })
    }

    fn model(mut self) -> Result<Model> {
        let [precision] = self.bytes()?;
        let half = *HALVES.get(usize::from(precision)).ok_or("its precision is unknown")?;
        let (values, graph) = (self.list(Self::value)?, self.graph()?);
        if !self.rest.is_empty() {
            return Err(format!("{} bytes follow the graph", self.rest.len()));
        }
        let model = Model { values, graph, half, ..Model::default() };
        validate(&model).map(|()| model)
    }
}
