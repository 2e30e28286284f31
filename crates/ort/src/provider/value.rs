//! ONNX Runtime's tensors.

use std::ops::Range;

use ort_sys::{OrtMemoryInfoDeviceType, OrtTensorTypeAndShapeInfo, OrtValue};
use vkiln::Context;

use super::memory::{self, Contents, Value};
use super::runtime::{ep_api, is_at_least};
use super::{VENDOR_ID, abi};
use crate::failure::Result;
use crate::ffi;
use crate::types::{self, Form};

/// ONNX's number for the element type, and the sizes, of which an unknown one is negative.
pub unsafe fn type_and_dims(info: *const OrtTensorTypeAndShapeInfo) -> Result<(i32, Vec<i64>)> {
    let mut dims = vec![0; get!(GetDimensionsCount(info))?];
    call!(GetDimensions(info, dims.as_mut_ptr(), dims.len()))?;
    Ok((get_number!(GetTensorElementType(info))?, dims))
}

#[derive(PartialEq)]
pub enum Side {
    Host,
    Ours,
    Foreign,
}

pub unsafe fn side(device: *const abi::MemoryDevice) -> Side {
    let api = ep_api();
    match (((*api).memory_device_type)(device), ((*api).memory_vendor_id)(device)) {
        (cpu, _) if cpu == OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU as i32 => {
            Side::Host
        }
        (_, VENDOR_ID) => Side::Ours,
        _ => Side::Foreign,
    }
}

#[derive(Clone, Copy)]
pub struct OrtTensor(pub *const OrtValue);

impl OrtTensor {
    pub fn type_and_dims(self) -> Result<(i32, Vec<i64>)> {
        unsafe {
            type_and_dims(own!(ReleaseTensorTypeAndShapeInfo, GetTensorTypeAndShape(self.0))?.0)
        }
    }

    pub fn form(self) -> Result<Form> {
        if !is_at_least(24, 0) {
            return self
                .type_and_dims()
                .and_then(|(element, dims)| Form::new(types::dtype(element)?, &dims));
        }
        // This allocates nothing, which counts for a decoder's many caches.
        let (mut element, mut dims, mut rank) = (0i32, std::ptr::null(), 0);
        unsafe {
            call!(GetTensorElementTypeAndShapeDataReference(
                self.0,
                (&raw mut element).cast(),
                &mut dims,
                &mut rank
            ))?;
            Form::new(types::dtype(element)?, ffi::items(dims, rank))
        }
    }

    fn data(self) -> Result<(*mut u8, usize)> {
        unsafe {
            Ok((
                get!(GetTensorData(self.0))?.cast_mut().cast(),
                get!(GetTensorSizeInBytes(self.0))?,
            ))
        }
    }

    pub fn addresses(self) -> Result<Range<usize>> {
        self.data().map(|(start, len)| start.addr()..start.addr() + len)
    }

    /// A fused node's inputs may be too: the runtime's own copy nodes leave their results there.
    pub fn is_on_host(self) -> bool {
        unsafe { side(((*ep_api()).value_memory_device)(self.0)) == Side::Host }
    }

    /// Its elements. Those on the host are copied, to `context` if that is known.
    pub fn load(self, context: Option<&Context>) -> Result<Value> {
        if !self.is_on_host() {
            return memory::read(self.addresses()?);
        }
        Ok(Contents::copy_of(unsafe { self.bytes() }?, context.zip(self.form().ok()))?.into_value())
    }

    /// # Safety
    /// It is the caller's to write, and `value` has just as many bytes.
    pub unsafe fn store(self, value: Value) -> Result<()> {
        match self.is_on_host() {
            true => value.lock().read(self.bytes_mut()?),
            false => memory::write(self.addresses()?, value),
        }
    }

    /// # Safety
    /// It is on the host, and lives for `'a`.
    pub unsafe fn bytes<'a>(self) -> Result<&'a [u8]> {
        self.data().map(|(start, len)| ffi::items(start, len))
    }

    /// # Safety
    /// As for `bytes`, and it is the caller's to write.
    unsafe fn bytes_mut<'a>(self) -> Result<&'a mut [u8]> {
        self.data().map(|(start, len)| ffi::items_mut(start, len))
    }
}
