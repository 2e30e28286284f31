//! Reads ONNX.

use std::path::Path;

use super::model::Model;
use crate::{Error, Result};

pub(super) fn from_file(_path: &Path) -> Result<Model> {
    Err(Error::unsupported("reading ONNX", "there is no reader"))
}

pub(super) fn from_bytes(_bytes: &[u8], _folder: Option<&Path>) -> Result<Model> {
    Err(Error::unsupported("reading ONNX", "there is no reader"))
}
