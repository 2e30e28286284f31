//! Moves a model's constants to the device, one at a time, and reads them back for a plan.

use super::Engine;
use super::array::Array;
use super::executor::{Generators, Run};
use super::model::{Model, ValueId, ValueInfo};
use super::packing::{self, Owners};
use super::passes::{self, Role};
use super::value::{Stored, Value};
use crate::tensor::DType;
use crate::{Context, PackedWeights, Result};

/// Constants up to this size stay on the host too, where shapes are computed from them.
const MAX_KEPT_BYTES: usize = 16 << 10;
/// The same for `i64`, which are positions and sizes, and never weights.
const MAX_KEPT_INDEX_BYTES: usize = 1 << 20;
/// Smaller uploads leave too little in the caches to be worth emptying them.
const MIN_TRIMMED_BYTES: u64 = 16 << 20;

/// The bytes of the constants.
pub(super) fn size(model: &Model) -> u64 {
    let arrays = model.values.iter().filter_map(|value| value.constant.as_ref());
    arrays.map(|array| array.bytes().len() as u64).sum()
}

/// Each constant on the device, by value. The large ones leave the model, where they then look like
/// values that nothing defines. So whatever analyses a model has to do so before this.
pub(super) fn upload(model: &mut Model, context: &Context) -> Result<Vec<Option<Value>>> {
    let (bytes, roles) = (size(model), passes::roles(model));
    let packed = packing::pack(model, context)?;
    let values = model.values.iter_mut().zip(roles).zip(packed);
    let constants = values
        .map(|((value, role), packed)| Ok(packed.or(upload_one(value, role, context)?)))
        .collect();
    if bytes >= MIN_TRIMMED_BYTES {
        // Staging blocks, and the copies from before packing, have sizes that no run asks for.
        context.trim_cache();
    }
    constants
}

fn upload_one(value: &mut ValueInfo, role: Role, context: &Context) -> Result<Option<Value>> {
    let Some(array) = value.constant.take() else { return Ok(None) };
    let mut tensor = array.upload(context)?;
    let most = if array.dtype() == DType::I64 { MAX_KEPT_INDEX_BYTES } else { MAX_KEPT_BYTES };
    value.constant = Some(array).filter(|array| array.bytes().len() <= most);
    if let Role::RightSide { transposed } = role
        && let &[rows, columns] = tensor.shape()
        && matches!(tensor.dtype(), DType::F16 | DType::BF16)
    {
        let matrix = if transposed { tensor.t()? } else { tensor };
        let stored = Stored { shape: [rows, columns], transposed, dequantised: None };
        return Ok(Some(Value::Packed(stored, PackedWeights::new(&matrix)?)));
    }
    if value.channels_last && (3..=5).contains(&tensor.rank()) {
        tensor = passes::arranged_filters(&tensor)?;
    } else if role == Role::TransposedFilters && (3..=5).contains(&tensor.rank()) {
        // Their first axis is the input's channels.
        tensor = tensor.transpose(0, 1)?.channels_last()?.transpose(0, 1)?;
    } else if role == Role::IntegerFilters && (3..=5).contains(&tensor.rank()) {
        tensor = tensor.channels_last()?;
    } else if role == Role::IntegerRightSide && tensor.rank() >= 2 {
        tensor = tensor.transpose(-1, -2)?.contiguous()?.transpose(-1, -2)?;
    }
    Ok(Some(match value.constant.clone() {
        Some(array) => Value::Constant(array, tensor),
        None => Value::Device(tensor),
    }))
}

impl Engine {
    /// The elements that a plan holds of a value, if any. This may wait for the device.
    pub(super) fn constant(&self, id: ValueId, owners: &Owners) -> Result<Option<Array>> {
        if self.model[id].is_constant() {
            return Ok(self.model[id].constant.clone());
        } else if let Some(&owner) = owners.get(&id) {
            return self.unpacked(owner);
        }
        let (value, generators) = (self.constants[id.index()].as_ref(), Generators::default());
        value.map(|value| Run::new(&self.context, &generators).array(value)).transpose()
    }
}
