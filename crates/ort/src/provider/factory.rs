//! The library's two exports, and the factory that lists devices and makes providers.

use std::ffi::{CStr, c_char};

use ort_sys::*;
use vkiln::{Adapter, AdapterKind};

use super::logging::{Forwarding, Logger};
use super::runtime::{self, Owned, check, entry, ep_api};
use super::{NAME, VENDOR_ID, abi, allocator, ep};
use crate::failure::{Failure, Result};
use crate::ffi;

const VENDOR: &CStr = c"vkiln";
/// The key in a device's metadata of its adapter's index.
const INDEX: &str = "index";

#[repr(C)]
struct Factory {
    table: abi::Factory,
    /// One for all adapters, since a value finds its own way to the session that reads it.
    memory: Owned<OrtMemoryInfo>,
    hardware: Vec<Owned<OrtHardwareDevice>>,
    _log: Forwarding,
}

#[unsafe(no_mangle)]
unsafe extern "system" fn CreateEpFactories(
    _name: *const c_char,
    base: *const OrtApiBase,
    logger: *const OrtLogger,
    factories: *mut *mut abi::Factory,
    room: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    entry(|| {
        runtime::start(base)?;
        #[cfg(windows)]
        pin_library();
        let place = ffi::items_mut(factories, room)
            .first_mut()
            .ok_or_else(|| Failure::invalid("there is no room for a factory"))?;
        let table = abi::Factory {
            version: abi::VERSION,
            name,
            vendor,
            supported_devices,
            create_ep,
            release_ep,
            vendor_id,
            ep_version,
            validate_compiled_model: None,
            create_allocator,
            release_allocator,
            create_data_transfer,
            is_stream_aware,
            create_stream: None,
            later: [None; abi::LATER],
        };
        let (gpu, usual) = (
            OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_GPU,
            OrtDeviceMemoryType::OrtDeviceMemoryType_DEFAULT,
        );
        let kind = OrtAllocatorType::OrtDeviceAllocator;
        let memory = own!(
            ReleaseMemoryInfo,
            CreateMemoryInfo_V2(VENDOR.as_ptr(), gpu, VENDOR_ID, 0, usual, 0, kind)
        )?;
        *place = ffi::give(Factory {
            table,
            memory,
            hardware: Vec::new(),
            _log: Forwarding::to(Logger(logger)),
        });
        *count = 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "system" fn ReleaseEpFactory(factory: *mut abi::Factory) -> OrtStatusPtr {
    ffi::release::<Factory, _>(factory);
    OrtStatusPtr::default()
}

/// What build.rs has the linker do elsewhere.
#[cfg(windows)]
unsafe fn pin_library() {
    const PIN_FROM_ADDRESS: u32 = 1 | 4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const u16, module: *mut *mut ()) -> i32;
    }
    GetModuleHandleExW(PIN_FROM_ADDRESS, pin_library as *const u16, &mut std::ptr::null_mut());
}

extern "system" fn name(_: *const abi::Factory) -> *const c_char {
    NAME.as_ptr()
}

extern "system" fn vendor(_: *const abi::Factory) -> *const c_char {
    VENDOR.as_ptr()
}

extern "system" fn vendor_id(_: *const abi::Factory) -> u32 {
    VENDOR_ID
}

extern "system" fn ep_version(_: *const abi::Factory) -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

extern "system" fn is_stream_aware(_: *const abi::Factory) -> bool {
    false
}

/// The preferred one first, and software devices only if there is no other or one is asked for.
fn offered() -> vkiln::Result<Vec<Adapter>> {
    let (first, all) = (Adapter::preferred()?, Adapter::all()?);
    let is_software = |adapter: &Adapter| adapter.kind() == AdapterKind::Software;
    let has_gpu = !all.iter().all(is_software);
    let others = all
        .iter()
        .filter(|other| other.index() != first.index() && !(has_gpu && is_software(other)));
    Ok([&first].into_iter().chain(others).cloned().collect())
}

impl Factory {
    /// ONNX Runtime's own search misses many GPUs, so each adapter gets an entry of its own. Version 23
    /// cannot make one, and there they borrow one of those that it has `found`.
    unsafe fn hardware(
        &mut self,
        adapter: &Adapter,
        metadata: *const OrtKeyValuePairs,
        found: &[*const OrtHardwareDevice],
    ) -> Result<*const OrtHardwareDevice> {
        let gpu = OrtHardwareDeviceType::OrtHardwareDeviceType_GPU;
        if !runtime::is_at_least(24, 0) {
            let device = found
                .iter()
                .find(|&&device| ort!(HardwareDevice_Type(device)) == gpu)
                .or(found.first());
            return device.copied().ok_or_else(|| Failure::invalid("ONNX Runtime lists no device"));
        }
        let mut device = std::ptr::null_mut();
        check(((*ep_api()).create_hardware_device)(
            gpu,
            VENDOR_ID,
            adapter.index() as u32,
            VENDOR.as_ptr(),
            metadata,
            &mut device,
        ))?;
        self.hardware.push(Owned(device, (*ep_api()).release_hardware_device));
        Ok(device)
    }
}

unsafe extern "system" fn supported_devices(
    this: *mut abi::Factory,
    found: *const *const OrtHardwareDevice,
    found_count: usize,
    devices: *mut *mut OrtEpDevice,
    room: usize,
    count: *mut usize,
) -> OrtStatusPtr {
    entry(|| {
        // A program that also has to run without a GPU finds no device, and goes on.
        let adapters = offered().inspect_err(|error| log::warn!("there is no device: {error}"));
        *count = 0;
        for (adapter, device) in adapters.iter().flatten().zip(ffi::items_mut(devices, room)) {
            let (index, kind) =
                (adapter.index().to_string(), format!("{:?}", adapter.kind()).to_lowercase());
            let metadata = runtime::new_pairs(&[
                (INDEX, &index),
                ("name", adapter.name()),
                ("kind", &kind),
                ("driver", adapter.driver()),
            ]);
            let factory = &mut *this.cast::<Factory>();
            let (hardware, memory) = (
                factory.hardware(adapter, metadata.0, ffi::items(found, found_count))?,
                factory.memory.0,
            );
            check(((*ep_api()).create_ep_device)(
                this,
                hardware,
                metadata.0,
                std::ptr::null(),
                device,
            ))?;
            *count += 1;
            check(((*ep_api()).add_allocator_info)(*device, memory))?;
        }
        Ok(())
    })
}

unsafe extern "system" fn create_ep(
    _: *mut abi::Factory,
    _: *const *const OrtHardwareDevice,
    metadata: *const *const OrtKeyValuePairs,
    count: usize,
    options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    ep: *mut *mut abi::Ep,
) -> OrtStatusPtr {
    entry(|| {
        let metadata = ffi::items(metadata, count).first().map(|&pairs| runtime::pairs(pairs));
        let index = metadata.into_iter().flatten().find(|pair| pair.0 == INDEX);
        let adapter = || index.map_or_else(Adapter::preferred, |index| Adapter::find(&index.1));
        let entries =
            runtime::pairs(own!(ReleaseKeyValuePairs, GetSessionOptionsConfigEntries(options))?.0);
        *ep = ffi::give(ep::Ep::new(&entries, adapter, Logger(logger))?);
        Ok(())
    })
}

unsafe extern "system" fn release_ep(_: *mut abi::Factory, ep: *mut abi::Ep) {
    ffi::release::<ep::Ep, _>(ep);
}

unsafe extern "system" fn create_allocator(
    _: *mut abi::Factory,
    memory: *const OrtMemoryInfo,
    _: *const OrtKeyValuePairs,
    out: *mut *mut OrtAllocator,
) -> OrtStatusPtr {
    *out = ffi::give(allocator::Allocator::new(memory, None));
    OrtStatusPtr::default()
}

unsafe extern "system" fn release_allocator(_: *mut abi::Factory, given: *mut OrtAllocator) {
    ffi::release::<allocator::Allocator, _>(given);
}

unsafe extern "system" fn create_data_transfer(
    _: *mut abi::Factory,
    out: *mut *mut abi::DataTransfer,
) -> OrtStatusPtr {
    *out = ffi::give(allocator::DATA_TRANSFER);
    OrtStatusPtr::default()
}
