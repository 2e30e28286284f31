//! A plan's bytes as a model. A checksum finds accidents only, so nothing else is trusted either.

use std::io::{self, BufRead, Read, Take};

use super::{ABSENT, HALVES, MAGIC, VERSION, is_plan, kind};
use crate::Error;
use crate::engine::Dim;
use crate::engine::array::{Array, swap_little_endian};
use crate::engine::bytes::Bytes;
use crate::engine::import::{LFS_ADVICE, LFS_HEADER};
use crate::engine::model::{
    Attribute, Graph, MAX_NESTING, Model, Node, Schedule, ValueId, ValueInfo, onnx_type,
};
use crate::engine::validate::validate;
use crate::tensor::{DType, MAX_RANK, check_shape};

const NAME: &str = "reading a plan";
const PAST_THE_END: &str = "a length reaches past its end";

type Result<T> = std::result::Result<T, String>;

/// The model in the `len` bytes of `source`. Its structure is sound, and its types are yet to be checked.
pub(crate) fn read(source: &mut dyn BufRead, len: u64) -> crate::Result<Model> {
    let invalid = |reason: &str| Error::invalid(NAME, reason);
    let start = source.fill_buf().unwrap_or_default();
    if start.starts_with(LFS_HEADER) {
        return Err(invalid(LFS_ADVICE));
    } else if !is_plan(start) {
        return Err(invalid("it does not begin with a plan's magic number"));
    }
    let covered = source.take(len.saturating_sub(size_of::<u32>() as u64));
    let mut reader = Reader { covered, checksum: crc32fast::Hasher::new(), depth: 0 };
    let version = (reader.fixed() == Ok(*MAGIC)).then(|| reader.word().ok()).flatten();
    let model = version.filter(|version| (1..=VERSION).contains(version)).map(|_| reader.model());
    // A wrong checksum explains whatever else is wrong.
    match (version.filter(|_| reader.verify()), model) {
        (None, _) => Err(invalid("the file is cut short or damaged: its checksum does not match")),
        (_, Some(model)) => {
            model.map_err(|reason| invalid(&format!("the file is damaged: {reason}")))
        }
        (Some(version), None) => {
            let reason =
                format!("it has version {version}, and this release reads up to {VERSION}");
            Err(Error::unsupported(NAME, reason))
        }
    }
}

struct Reader<'a> {
    /// What is left before the checksum.
    covered: Take<&'a mut dyn BufRead>,
    checksum: crc32fast::Hasher,
    /// How many graphs are being read.
    depth: usize,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.covered.read(buffer).inspect(|&len| self.checksum.update(&buffer[..len]))
    }
}

impl Reader<'_> {
    /// Reads to the end, and says whether the checksum is right.
    fn verify(mut self) -> bool {
        let mut stored = [0; 4];
        io::copy(&mut self, &mut io::sink()).is_ok()
            && self.covered.into_inner().read_exact(&mut stored).is_ok()
            && self.checksum.finalize() == u32::from_le_bytes(stored)
    }

    fn next(&mut self, len: usize) -> Result<Bytes> {
        if len as u64 > self.covered.limit() {
            return Err(PAST_THE_END.into());
        }
        Bytes::read(self, len as u64).map_err(|error| error.to_string())
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes).map_err(|_| PAST_THE_END.into())
    }

    fn word(&mut self) -> Result<u32> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn size(&mut self) -> Result<usize> {
        self.word().map(|size| size as usize)
    }

    fn flag(&mut self) -> Result<bool> {
        match self.fixed()? {
            [flag @ (0 | 1)] => Ok(flag == 1),
            [other] => Err(format!("a flag is {other}")),
        }
    }

    fn text(&mut self) -> Result<String> {
        let len = self.size()?;
        String::from_utf8(self.next(len)?.to_vec()).map_err(|_| "a name is not UTF-8".into())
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
        onnx_type(self.fixed().map(u8::from_le_bytes)?.into())
    }

    fn array(&mut self) -> Result<Array> {
        let (dtype, shape) = (self.dtype()?, self.axes(Self::size)?);
        check_shape(&shape)?;
        let len = shape.iter().product::<usize>().saturating_mul(dtype.size());
        let mut bytes = self.next(len)?;
        swap_little_endian(&mut bytes, dtype);
        Array::sharing(dtype, &shape, bytes.into()).map_err(|error| error.to_string())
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
            blocks: None,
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
        let float = |reader: &mut Self| reader.fixed().map(f32::from_le_bytes);
        let int = |reader: &mut Self| reader.fixed().map(i64::from_le_bytes);
        Ok(match self.fixed()? {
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

    fn model(&mut self) -> Result<Model> {
        let [precision] = self.fixed()?;
        let half = *HALVES.get(usize::from(precision)).ok_or("its precision is unknown")?;
        let (values, graph) = (self.list(Self::value)?, self.graph()?);
        if self.covered.limit() > 0 {
            return Err(format!("{} bytes follow the graph", self.covered.limit()));
        }
        let model = Model { values, graph, half, ..Model::default() };
        validate(&model).map(|()| model)
    }
}
