//! The tables of ONNX Runtime's plugin interface as of its version 23, which ort-sys leaves out.
//!
//! Each of ours is the first field of a `#[repr(C)]` struct, so its address is that struct's.

use std::ffi::{c_char, c_void};

use ort_sys::*;

/// The version that the tables declare. ONNX Runtime reads no field that came later.
pub const VERSION: u32 = 23;

/// An optional entry that is left out, or one of ONNX Runtime's that is not called.
pub type Unused = Option<unsafe extern "system" fn()>;

pub enum GraphSupportInfo {}
pub enum MemoryDevice {}

#[repr(C)]
pub struct EpApi {
    pub create_ep_device: unsafe extern "system" fn(
        *mut Factory,
        *const OrtHardwareDevice,
        *const OrtKeyValuePairs,
        *const OrtKeyValuePairs,
        *mut *mut OrtEpDevice,
    ) -> OrtStatusPtr,
    _release_ep_device: Unused,
    pub add_nodes_to_fuse: unsafe extern "system" fn(
        *mut GraphSupportInfo,
        *const *const OrtNode,
        usize,
        *const FusionOptions,
    ) -> OrtStatusPtr,
    _single_nodes: [Unused; 2],
    pub add_allocator_info:
        unsafe extern "system" fn(*mut OrtEpDevice, *const OrtMemoryInfo) -> OrtStatusPtr,
    _memory_info_device: Unused,
    pub value_memory_device: unsafe extern "system" fn(*const OrtValue) -> *const MemoryDevice,
    _are_equal: Unused,
    pub memory_device_type: unsafe extern "system" fn(*const MemoryDevice) -> i32,
    _memory_type: Unused,
    pub memory_vendor_id: unsafe extern "system" fn(*const MemoryDevice) -> u32,
    _device_id_and_streams: [Unused; 4],
    /// This and the next are there from version 24 on.
    pub create_hardware_device: unsafe extern "system" fn(
        OrtHardwareDeviceType,
        u32,
        u32,
        *const c_char,
        *const OrtKeyValuePairs,
        *mut *mut OrtHardwareDevice,
    ) -> OrtStatusPtr,
    pub release_hardware_device: unsafe extern "system" fn(*mut OrtHardwareDevice),
}

#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drop_constant_initializers: bool,
}

#[repr(C)]
pub struct Factory {
    pub version: u32,
    pub name: unsafe extern "system" fn(*const Factory) -> *const c_char,
    pub vendor: unsafe extern "system" fn(*const Factory) -> *const c_char,
    pub supported_devices: unsafe extern "system" fn(
        *mut Factory,
        *const *const OrtHardwareDevice,
        usize,
        *mut *mut OrtEpDevice,
        usize,
        *mut usize,
    ) -> OrtStatusPtr,
    pub create_ep: unsafe extern "system" fn(
        *mut Factory,
        *const *const OrtHardwareDevice,
        *const *const OrtKeyValuePairs,
        usize,
        *const OrtSessionOptions,
        *const OrtLogger,
        *mut *mut Ep,
    ) -> OrtStatusPtr,
    pub release_ep: unsafe extern "system" fn(*mut Factory, *mut Ep),
    pub vendor_id: unsafe extern "system" fn(*const Factory) -> u32,
    pub ep_version: unsafe extern "system" fn(*const Factory) -> *const c_char,
    pub validate_compiled_model: Unused,
    pub create_allocator: unsafe extern "system" fn(
        *mut Factory,
        *const OrtMemoryInfo,
        *const OrtKeyValuePairs,
        *mut *mut OrtAllocator,
    ) -> OrtStatusPtr,
    pub release_allocator: unsafe extern "system" fn(*mut Factory, *mut OrtAllocator),
    pub create_data_transfer:
        unsafe extern "system" fn(*mut Factory, *mut *mut DataTransfer) -> OrtStatusPtr,
    pub is_stream_aware: unsafe extern "system" fn(*const Factory) -> bool,
    pub create_stream: Unused,
    /// Some releases look at later entries whatever the version.
    pub later: [Unused; LATER],
}

#[repr(C)]
pub struct Ep {
    pub version: u32,
    pub name: unsafe extern "system" fn(*const Ep) -> *const c_char,
    pub capability:
        unsafe extern "system" fn(*mut Ep, *const OrtGraph, *mut GraphSupportInfo) -> OrtStatusPtr,
    pub compile: unsafe extern "system" fn(
        *mut Ep,
        *const *const OrtGraph,
        *const *const OrtNode,
        usize,
        *mut *mut ComputeInfo,
        *mut *mut OrtNode,
    ) -> OrtStatusPtr,
    pub release_compute_infos: unsafe extern "system" fn(*mut Ep, *mut *mut ComputeInfo, usize),
    pub layouts_options_and_runs: [Unused; 5],
    pub create_allocator: unsafe extern "system" fn(
        *mut Ep,
        *const OrtMemoryInfo,
        *mut *mut OrtAllocator,
    ) -> OrtStatusPtr,
    pub later: [Unused; LATER],
}

pub const LATER: usize = 32;

#[repr(C)]
pub struct ComputeInfo {
    pub version: u32,
    pub create_state:
        unsafe extern "system" fn(*mut ComputeInfo, *mut c_void, *mut *mut c_void) -> OrtStatusPtr,
    pub compute: unsafe extern "system" fn(
        *mut ComputeInfo,
        *mut c_void,
        *mut OrtKernelContext,
    ) -> OrtStatusPtr,
    pub release_state: unsafe extern "system" fn(*mut ComputeInfo, *mut c_void),
}

#[repr(C)]
pub struct DataTransfer {
    pub version: u32,
    pub release: unsafe extern "system" fn(*mut DataTransfer),
    pub can_copy: unsafe extern "system" fn(
        *const DataTransfer,
        *const MemoryDevice,
        *const MemoryDevice,
    ) -> bool,
    pub copy: unsafe extern "system" fn(
        *mut DataTransfer,
        *const *const OrtValue,
        *const *mut OrtValue,
        *mut *mut OrtSyncStream,
        usize,
    ) -> OrtStatusPtr,
}
