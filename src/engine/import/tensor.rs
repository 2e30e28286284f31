//! Tensors, dense and sparse, and the types that values declare.

use std::sync::Arc;

use super::doubles::{self, DOUBLE};
use super::external::External;
use super::invalid;
use super::schema::{dim, kind, shape, sparse, tensor, tensor_kind, value};
use super::wire::Message;
use crate::Result;
use crate::engine::Dim;
use crate::engine::array::Array;
use crate::engine::bytes::Bytes;
use crate::engine::model::onnx_type;
use crate::tensor::DType;

const UINT16: i64 = 4;
const INT16: i64 = 5;
const UINT64: i64 = 13;
const UINT4: i64 = 21;
const INT4: i64 = 22;
const EXTERNAL: i64 = 1;

/// A tensor in a file.
pub(super) enum Stored {
    Native(Array),
    /// `f64`, as the `i64` with its bits.
    Double(Array),
    /// Of a type that vkiln lacks, read as another. `exact` says whether no value changed.
    Converted {
        array: Array,
        exact: bool,
        lacking: String,
    },
    /// Not read. This names its type.
    Lacking(String),
}

impl Stored {
    /// The elements, or the name of their type if vkiln lacks it.
    pub fn native(self) -> Result<Array, String> {
        match self {
            Self::Native(array) => Ok(array),
            Self::Double(_) => Err(doubles::LACKING.into()),
            Self::Converted { lacking, .. } | Self::Lacking(lacking) => Err(lacking),
        }
    }
}

/// The sizes, and the bytes that so many elements of `size` take.
fn sizes(message: Message, field: u64, size: usize) -> Result<(Vec<usize>, usize)> {
    let dims = message.ints(field)?;
    let shown = &dims[..dims.len().min(16)];
    let absurd = || invalid(format!("the dimensions {shown:?} are absurd"));
    let shape = dims.iter().map(|&dim| usize::try_from(dim).map_err(|_| absurd()));
    let shape = shape.collect::<Result<Vec<_>>>()?;
    let bytes = shape.iter().try_fold(size, |bytes, &dim| bytes.checked_mul(dim));
    let bytes = bytes.filter(|_| shown.len() == dims.len()).ok_or_else(absurd)?;
    Ok((shape, bytes))
}

pub(super) fn dense(message: Message, external: &mut External) -> Result<Stored> {
    let number = message.int(tensor::TYPE)?.filter(|&number| number > 0);
    let number = number.ok_or_else(|| invalid("it has no type"))?;
    let dtype = onnx_type(number);
    let size = match (&dtype, number) {
        (Ok(dtype), _) => dtype.size(),
        (_, INT4 | UINT4) => 1,
        (_, INT16 | UINT16) => 2,
        (_, DOUBLE | UINT64) => 8,
        (Err(lacking), _) => return Ok(Stored::Lacking(lacking.clone())),
    };
    let (shape, len) = sizes(message, tensor::DIMS, size)?;
    let len = if let INT4 | UINT4 = number { len.div_ceil(2) } else { len };
    let bytes = if message.int(tensor::LOCATION)? == Some(EXTERNAL) {
        external.read(message, len as u64)?.into()
    } else if let Some(raw) = message.raw(tensor::RAW, |index| external.detached(index))? {
        raw
    } else {
        listed(message, (&dtype, number, size), external)?
    };
    if bytes.len() != len {
        let found = bytes.len();
        return Err(invalid(format!(
            "the dimensions {shape:?} take {len} bytes, and it has {found}"
        )));
    }
    match dtype {
        Ok(dtype) => from_little_endian(dtype, &shape, bytes).map(Stored::Native),
        Err(_) if number == DOUBLE => {
            from_little_endian(DType::I64, &shape, bytes).map(Stored::Double)
        }
        Err(lacking) => {
            let (array, exact) = convert(number, &shape, &bytes)?;
            Ok(Stored::Converted { array, exact, lacking })
        }
    }
}

fn from_little_endian(dtype: DType, shape: &[usize], mut bytes: Arc<Bytes>) -> Result<Array> {
    if cfg!(target_endian = "big") {
        let mut swapped = Bytes::copy_of(&bytes);
        crate::engine::array::swap_little_endian(&mut swapped, dtype);
        bytes = swapped.into();
    }
    let array = Array::sharing(dtype, shape, bytes)?;
    if dtype == DType::Bool && array.bytes().iter().any(|&byte| byte > 1) {
        return Array::from_ints(dtype, shape, array.ints());
    }
    Ok(array)
}

/// The little-endian bytes of elements that are kept as a list of numbers.
fn listed(
    message: Message,
    (dtype, number, size): (&Result<DType, String>, i64, usize),
    external: &mut External,
) -> Result<Arc<Bytes>> {
    let detached = |index| external.detached(index);
    let field = match (dtype, number) {
        (Ok(DType::F32), _) => return message.fixed(tensor::FLOATS, size, detached),
        (_, DOUBLE) => return message.fixed(tensor::DOUBLES, size, detached),
        (Ok(DType::I64), _) => tensor::INT64S,
        (Ok(DType::U32), _) | (_, UINT64) => tensor::UINT64S,
        _ => tensor::INT32S,
    };
    let mut bytes = Vec::new();
    message.for_each_int(field, |item| bytes.extend_from_slice(&item.to_le_bytes()[..size]))?;
    Ok(Arc::new(bytes.into()))
}

/// Integers in the nearest type that there is, and whether all keep their values.
fn convert(number: i64, shape: &[usize], bytes: &[u8]) -> Result<(Array, bool)> {
    let (twos, eights) = (bytes.as_chunks().0.iter().copied(), bytes.as_chunks().0.iter().copied());
    let ints = |dtype, items: &mut dyn Iterator<Item = i64>| Array::from_ints(dtype, shape, items);
    Ok(match number {
        UINT4 | INT4 => {
            let widened = |top: u8| if number == INT4 { (top as i8 >> 4) as u8 } else { top >> 4 };
            let levels = bytes
                .iter()
                .flat_map(|&pair| [pair << 4, pair].map(widened))
                .take(shape.iter().product());
            (
                Array::new(
                    if number == INT4 { DType::I8 } else { DType::U8 },
                    shape,
                    levels.collect(),
                )?,
                true,
            )
        }
        INT16 => (ints(DType::I32, &mut twos.map(|b| i16::from_le_bytes(b).into()))?, true),
        UINT16 => (ints(DType::I32, &mut twos.map(|b| u16::from_le_bytes(b).into()))?, true),
        UINT64 if eights.clone().all(|item| i64::from_le_bytes(item) >= 0) => {
            (ints(DType::I64, &mut eights.map(i64::from_le_bytes))?, true)
        }
        _ => {
            let items = eights.map(|item| f64::from(u64::from_le_bytes(item) as f32));
            (Array::from_floats(DType::F32, shape, items)?, false)
        }
    })
}

/// A sparse tensor with its zeros filled in. `charge` may refuse the bytes that this takes.
pub(super) fn densified(
    message: Message,
    external: &mut External,
    charge: impl FnOnce(usize) -> Result<()>,
) -> Result<Stored> {
    let mut part = |field| dense(message.message(field)?.unwrap_or_default(), external);
    let values = match part(sparse::VALUES)?.native() {
        Ok(values) => values,
        Err(lacking) => return Ok(Stored::Lacking(lacking)),
    };
    let misplaced = || invalid("its sparse indices do not fit its values and dimensions");
    let indices = part(sparse::INDICES)?.native().map_err(|_| misplaced())?;
    let size = values.dtype().size();
    let (shape, len) = sizes(message, sparse::DIMS, size)?;
    charge(len)?;
    // Each value has either one flat index, or one for each axis.
    let bounds = match *indices.shape() {
        [count] if count == values.len() => &[len / size][..],
        [count, rank] if count == values.len() && rank == shape.len() => &shape,
        _ => return Err(misplaced()),
    };
    let (mut bytes, mut indices) = (vec![0; len], indices.ints());
    for item in values.bytes().chunks(size) {
        let place = bounds.iter().try_fold(0, |place: usize, &bound| {
            let index = usize::try_from(indices.next()?).ok().filter(|&index| index < bound)?;
            Some(place * bound + index)
        });
        bytes[place.ok_or_else(misplaced)? * size..][..size].copy_from_slice(item);
    }
    Array::new(values.dtype(), &shape, bytes).map(Stored::Native)
}

/// What a graph says of one of its values.
pub(super) struct Declared<'a> {
    pub name: &'a str,
    /// The type if there is one, or the name of one that vkiln lacks.
    pub dtype: Option<Result<DType, String>>,
    pub shape: Option<Vec<Dim>>,
}

impl<'a> Declared<'a> {
    pub fn read(message: Message<'a>) -> Result<Self> {
        let (name, kind) = (message.text(value::NAME)?, message.message(value::TYPE)?);
        let kind = kind.unwrap_or_default();
        let Some(tensor) = kind.message(kind::TENSOR)? else {
            let others = [
                (kind::SEQUENCE, "sequence"),
                (kind::MAP, "map"),
                (kind::SPARSE_TENSOR, "sparse tensor"),
                (kind::OPTIONAL, "optional"),
            ];
            let other = others.iter().find(|other| kind.has(other.0));
            let dtype = other.map(|other| Err(format!("the type {}", other.1)));
            return Ok(Self { name, dtype, shape: None });
        };
        let dtype = tensor.int(tensor_kind::ELEMENT)?.filter(|&number| number != 0).map(onnx_type);
        let axis = |axis: Result<Message>| {
            let axis = axis?;
            // Some exporters write −1 for a size that they do not know.
            match axis.int(dim::SIZE)?.and_then(|size| usize::try_from(size).ok()) {
                Some(size) => Ok(Dim::Fixed(size)),
                None => Ok(Dim::Dynamic(axis.text(dim::NAME)?.into())),
            }
        };
        // A few more axes than a tensor can have are enough to refuse it.
        let axes = |shape: Message| shape.messages(shape::DIMS).take(16).map(axis).collect();
        Ok(Self { name, dtype, shape: tensor.message(tensor_kind::SHAPE)?.map(axes).transpose()? })
    }
}
