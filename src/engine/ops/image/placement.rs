//! Results that are written straight into the concatenation of channels that they will be part of.
//!
//! The first such part allocates the whole, its *room*. The `Concat` node copies in the parts that are not
//! there yet, so it is right whether or not a node takes its place.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::engine::call::Call;
use crate::engine::model::ValueId;
use crate::tensor::{DType, Dims};
use crate::{Result, Tensor};

/// Where a node's result lies in a concatenation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Place {
    /// The output of the `Concat` node.
    pub whole: ValueId,
    /// Its channels, and the first of those that are this result.
    pub channels: usize,
    pub first: usize,
}

/// The rooms of a run, by `Place::whole`.
pub(crate) type Rooms = RefCell<HashMap<ValueId, Tensor>>;

/// The view into which the node should write a result of this `shape` and `dtype`, if it has one.
pub(in crate::engine::ops) fn place_of_result(
    call: &Call,
    shape: &[usize],
    dtype: DType,
) -> Result<Option<Tensor>> {
    let place = call.node.schedule.place.filter(|_| !shape.contains(&0));
    let Some(Place { whole, channels, first }) = place else { return Ok(None) };
    let mut wide = Dims::from(shape);
    wide[1] = channels;
    let mut rooms = call.run.rooms.borrow_mut();
    let room = match rooms.get(&whole) {
        Some(room) => room.clone(),
        None => Tensor::allocate_channels_last("concat", call.run.context, &wide, dtype)?,
    };
    rooms.insert(whole, room.clone());
    let fits = (room.shape(), room.dtype()) == (&wide[..], dtype);
    fits.then(|| room.slice(1, first..first + shape[1])).transpose()
}

/// The result of a `Concat` node, if it has a room.
pub(in crate::engine::ops) fn concat_in_room(call: &Call) -> Result<Option<Tensor>> {
    let room = call.node.output(0).and_then(|whole| call.run.rooms.borrow_mut().remove(&whole));
    let Some(room) = room else { return Ok(None) };
    let parts = (0..call.len()).map(|index| call.tensor(index)).collect::<Result<Vec<_>>>()?;
    room.complete_concat(&Vec::from_iter(&parts)).map(Some)
}
