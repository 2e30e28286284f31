//! What a model says about itself.

use std::ffi::c_char;
use std::path::{Path, PathBuf};

use ort_sys::*;
use prost::Message;

use super::{get, give, memory};
use crate::failure::{Failure, Result};
use crate::ffi;
use crate::proto::Entry;

/// The fields of `ModelProto` that are not its graph.
#[derive(Clone, Message)]
pub struct Metadata {
    #[prost(string, tag = "2")]
    producer: String,
    #[prost(string, tag = "4")]
    domain: String,
    #[prost(int64, tag = "5")]
    version: i64,
    #[prost(string, tag = "6")]
    description: String,
    #[prost(message, required, tag = "7")]
    graph: GraphMetadata,
    #[prost(message, repeated, tag = "14")]
    custom: Vec<Entry>,
}

#[derive(Clone, Message)]
struct GraphMetadata {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, tag = "10")]
    description: String,
}

/// Few programs ask, so a file is read again only for those.
pub enum Source {
    File(PathBuf),
    Read(Result<Metadata>),
}

fn decode(bytes: &[u8]) -> Result<Metadata> {
    Metadata::decode(bytes)
        .map_err(|error| Failure::new(OrtErrorCode::ORT_INVALID_PROTOBUF, error.to_string()))
}

impl Source {
    pub fn of_file(path: &Path) -> Self {
        Self::File(std::path::absolute(path).unwrap_or(path.into()))
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::Read(decode(bytes))
    }

    fn read(&self) -> Result<Metadata> {
        match self {
            Self::Read(metadata) => metadata.clone(),
            Self::File(path) => {
                let unreadable = |error| {
                    Failure::new(OrtErrorCode::ORT_NO_SUCHFILE, format!("{path:?}: {error}"))
                };
                decode(&std::fs::read(path).map_err(unreadable)?)
            }
        }
    }
}

pub fn set(api: &mut OrtApi) {
    handles! { api;
        OrtModelMetadata => Metadata, ReleaseModelMetadata;
    }
    macro_rules! texts {
        ($($name:ident: $($field:ident).+;)*) => {
            entries! { api; $(
                fn $name(metadata: *const OrtModelMetadata, _: *mut OrtAllocator, out: *mut *mut c_char) {
                    *out = memory::copy_text(&get(metadata)?.$($field).+)?;
                }
            )* }
        };
    }
    texts! {
        ModelMetadataGetProducerName: producer;
        ModelMetadataGetDomain: domain;
        ModelMetadataGetDescription: description;
        ModelMetadataGetGraphName: graph.name;
        ModelMetadataGetGraphDescription: graph.description;
    }
    entries! { api;
        fn SessionGetModelMetadata(session: *const OrtSession, out: *mut *mut OrtModelMetadata) {
            *out = give(get(session)?.metadata.read()?);
        }
        fn ModelMetadataGetVersion(metadata: *const OrtModelMetadata, out: *mut i64) {
            *out = get(metadata)?.version;
        }
        fn ModelMetadataLookupCustomMetadataMap(
            metadata: *const OrtModelMetadata, _: *mut OrtAllocator, key: *const c_char,
            out: *mut *mut c_char,
        ) {
            let found = get(metadata)?.custom.iter().rfind(|entry| entry.key == ffi::text(key));
            *out = found.map_or(Ok(std::ptr::null_mut()), |entry| memory::copy_text(&entry.value))?;
        }
        fn ModelMetadataGetCustomMetadataMapKeys(
            metadata: *const OrtModelMetadata, _: *mut OrtAllocator, out: *mut *mut *mut c_char,
            count: *mut i64,
        ) {
            let keys = get(metadata)?.custom.iter().map(|entry| memory::copy_text(&entry.key));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            *out = if keys.is_empty() { std::ptr::null_mut() } else { memory::copy(&keys)? };
            *count = keys.len() as i64;
        }
    }
}
