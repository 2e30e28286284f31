//! ONNX Runtime's C API on the engine alone, as far as the `ort` crate needs it to run tensors through a model.
//!
//! # Safety
//! One contract covers the `unsafe` here: each entry is called as ONNX Runtime's C API describes, and so with
//! handles that another entry has made and that are not released yet.
#![allow(
    clippy::undocumented_unsafe_blocks,
    unsafe_op_in_unsafe_fn,
    reason = "see the module's contract"
)]

/// Sets entries of `api` that return a status. A body may use `?`, and may not unwind into the caller.
macro_rules! entries {
    ($api:ident; $(fn $name:ident($($argument:tt: $kind:ty),* $(,)?) $body:block)*) => {$({
        unsafe extern "system" fn entry($($argument: $kind),*) -> OrtStatusPtr {
            #[allow(unreachable_code, reason = "some only fail")]
            $crate::backend::status($crate::failure::caught(|| {
                $body;
                Ok(())
            }))
        }
        $api.$name = entry;
    })*};
}

/// Says which of our types stands behind each of the API's, and sets the entry that releases it.
macro_rules! handles {
    ($api:ident; $($opaque:ty => $ours:ty, $release:ident;)*) => {$(
        #[allow(non_local_definitions, reason = "it belongs with its release")]
        impl $crate::backend::Handle for $opaque {
            type Ours = $ours;
        }
        $api.$release = $crate::ffi::release::<$ours, $opaque>;
    )*};
}

mod binding;
mod memory;
mod metadata;
mod missing;
mod run;
mod session;
mod settings;
mod value;

use ort_sys::{OrtApi, OrtStatusPtr, stub};

use crate::failure::{Failure, Result};

/// The backend, for `ort::set_api`. Call that before anything else of `ort`'s.
///
/// ```
/// ort::set_api(vkiln_ort::api());
/// assert!(ort::info().contains("vkiln"));
/// ```
pub fn api() -> OrtApi {
    let mut api = stub::api();
    missing::set(&mut api);
    for set in [
        binding::set,
        memory::set,
        metadata::set,
        run::set,
        session::set,
        settings::set,
        value::set,
    ] {
        set(&mut api);
    }
    api
}

fn status(outcome: Result<()>) -> OrtStatusPtr {
    let error = |failure: Failure| {
        stub::Error::new_sys(failure.code, failure.c_message().to_string_lossy())
    };
    outcome.err().map_or_else(OrtStatusPtr::default, error)
}

trait Handle {
    type Ours;
}

fn give<C: Handle>(ours: C::Ours) -> *mut C {
    crate::ffi::give(ours)
}

unsafe fn get<'a, C: Handle>(handle: *const C) -> Result<&'a C::Ours> {
    handle.cast::<C::Ours>().as_ref().ok_or_else(|| Failure::invalid("a handle is null"))
}

unsafe fn get_mut<'a, C: Handle>(handle: *mut C) -> Result<&'a mut C::Ours> {
    handle.cast::<C::Ours>().as_mut().ok_or_else(|| Failure::invalid("a handle is null"))
}
