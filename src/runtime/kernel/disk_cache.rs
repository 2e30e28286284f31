//! The pipeline cache, kept on disk between runs.
//!
//! A file holds [`MAGIC`], the driver's identity, the CRC-32 of the data, and the driver's data.
//! Drivers crash on damaged data, so a file that fails any check is ignored and later replaced.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::Result;
use crate::vk::{Device, PipelineCache, exit};

const MAGIC: &[u8; 8] = b"vkilnpc1";
/// A larger file is ignored, which also starts afresh a cache that has only ever grown.
const MAX_BYTES: u64 = 256 << 20;
/// Compiles come in bursts, which one write should cover.
const SAVE_DELAY: Duration = Duration::from_secs(2);

pub(super) struct DiskCache {
    cache: PipelineCache,
    identity: Vec<u8>,
    path: Option<PathBuf>,
    unsaved: AtomicBool,
    /// The checksum of what the file holds. Its lock lets one thread save at a time.
    saved: Mutex<Option<u32>>,
}

impl DiskCache {
    pub fn open(device: &Arc<Device>, folder: Option<&Path>) -> Result<Self> {
        let identity = PipelineCache::identity(device);
        let path =
            folder.map(|f| f.join(format!("pipelines-{:08x}.bin", crc32fast::hash(&identity))));
        let file = path
            .as_deref()
            .and_then(|p| crate::file::read_at_most(p, MAX_BYTES))
            .unwrap_or_default();
        let data = unwrap(&file, &identity);
        if data.is_none() && !file.is_empty() {
            log::info!("ignoring a damaged or foreign pipeline cache: {path:?}");
        }
        Ok(Self {
            cache: PipelineCache::new(device, data.unwrap_or_default())?,
            saved: Mutex::new(data.map(crc32fast::hash)),
            unsaved: AtomicBool::new(false),
            identity,
            path,
        })
    }

    pub fn driver_cache(&self) -> &PipelineCache {
        &self.cache
    }

    /// Saves from another thread shortly, since the global Context is never dropped.
    pub fn save_soon(self: &Arc<Self>) {
        if self.path.is_none() || self.unsaved.swap(true, Ordering::AcqRel) {
            return;
        }
        let cache = Arc::downgrade(self);
        // Without the thread, the save at drop or exit still happens.
        let _ = std::thread::Builder::new().name("vkiln-cache".into()).spawn(move || {
            std::thread::sleep(SAVE_DELAY);
            if let (Ok(_busy), Some(cache)) = (exit::Busy::enter(), cache.upgrade()) {
                cache.save();
            }
        });
    }

    /// A failure costs only time in the next run, so it is logged and no more.
    pub fn save(&self) {
        let mut saved = self.saved.lock();
        let (Some(path), true) = (&self.path, self.unsaved.swap(false, Ordering::AcqRel)) else {
            return;
        };
        let mut write = || -> Result<()> {
            let data = self.cache.data()?;
            let checksum = crc32fast::hash(&data);
            if *saved != Some(checksum) {
                // If this fails so does the write, with the path in its error.
                let _ = path.parent().map(std::fs::create_dir_all);
                let parts = [MAGIC, &self.identity[..], &checksum.to_le_bytes(), &data];
                crate::file::write_atomically(path, |file| {
                    parts.iter().try_for_each(|p| file.write_all(p))
                })?;
                *saved = Some(checksum);
            }
            Ok(())
        };
        if let Err(error) = write() {
            log::info!("the pipeline cache was not saved: {error}");
        }
    }
}

/// The driver's data in `file`, if it is whole and this driver's.
fn unwrap<'a>(file: &'a [u8], identity: &[u8]) -> Option<&'a [u8]> {
    let (checksum, data) = file.strip_prefix(MAGIC)?.strip_prefix(identity)?.split_first_chunk()?;
    (u32::from_le_bytes(*checksum) == crc32fast::hash(data)).then_some(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_sees_no_damaged_bytes() {
        let data = b"compiled pipelines";
        let file = [MAGIC, &b"driver"[..], &crc32fast::hash(data).to_le_bytes(), data].concat();
        assert_eq!(unwrap(&file, b"driver"), Some(&data[..]));
        assert_eq!(unwrap(&file, b"others"), None);
        for len in 0..file.len() {
            assert_eq!(unwrap(&file[..len], b"driver"), None, "cut to {len} bytes");
        }
        for bit in 0..file.len() * 8 {
            let mut flipped = file.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(unwrap(&flipped, b"driver"), None, "bit {bit} flipped");
        }
    }
}
