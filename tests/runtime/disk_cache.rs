//! The pipeline cache on disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use vkiln::{Buffer, ContextConfig};

use crate::child;
use crate::fixtures::{increase, private, skip};

/// Compiles and checks a kernel on a new Context, which saves its cache as it is dropped.
fn work_with_cache(folder: &Path) {
    let context = private(ContextConfig::default().cache_dir(Some(folder.into())));
    let items = Buffer::from_slice(&context, &[1u32]).unwrap();
    increase().dispatch([1]).output(&items).push(&1u32).enqueue().unwrap();
    assert_eq!(items.to_vec().unwrap(), [2]);
}

/// The cache file, beside which no temporary file may be left.
#[track_caller]
fn only_file(folder: &Path) -> PathBuf {
    let files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

/// The part of a whole file that names the format and the driver: all before the checksum.
#[track_caller]
fn header(file: &[u8]) -> &[u8] {
    let is_checksum =
        |&at: &usize| file[at..at + 4] == crc32fast::hash(&file[at + 4..]).to_le_bytes();
    &file[..(8..file.len().saturating_sub(4).min(128)).find(is_checksum).expect("a whole file")]
}

#[test]
fn the_cache_is_written_and_read_again() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("not/there/yet");
    work_with_cache(&folder);
    let path = only_file(&folder);
    let first = fs::read(&path).unwrap();
    assert!(header(&first).starts_with(b"vkiln"));

    // Only a Context that has read the file can know that it has nothing to add.
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30);
    File::options().write(true).open(&path).unwrap().set_modified(long_ago).unwrap();
    work_with_cache(&folder);
    if fs::read(&path).unwrap() != first {
        return skip("the driver's cache data differs from run to run");
    }
    assert_eq!(path.metadata().unwrap().modified().unwrap(), long_ago);
}

#[test]
fn a_damaged_or_foreign_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    work_with_cache(folder.path());
    let path = only_file(folder.path());
    let good = fs::read(&path).unwrap();
    let flipped = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] ^= 1;
        bytes
    };
    let (last, foreign) = (good.len() - 1, flipped(header(&good).len() - 1));
    for bad in [vec![], good[..5].to_vec(), good[..last].to_vec(), flipped(last), foreign] {
        fs::write(&path, bad).unwrap();
        work_with_cache(folder.path());
        assert_eq!(header(&fs::read(only_file(folder.path())).unwrap()), header(&good));
    }
}

#[test]
fn a_cache_that_cannot_be_written_is_left_alone() {
    // Permissions would not stop a test that runs as root, so the wrong kinds of file are in the
    // way.
    let folder = tempfile::tempdir().unwrap();
    work_with_cache(folder.path());
    let path = only_file(folder.path());
    let before = fs::read(&path).unwrap();
    work_with_cache(&path);
    assert_eq!(fs::read(&path).unwrap(), before);

    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    work_with_cache(folder.path());
    assert!(only_file(folder.path()).is_dir());
}

#[test]
fn two_processes_never_leave_half_a_file() {
    if let Some(path) = child::role().map(PathBuf::from) {
        for _ in 0..8 {
            // With the file gone, each round has to write. The other process may have been first.
            let _ = fs::remove_file(&path);
            work_with_cache(path.parent().unwrap());
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    work_with_cache(folder.path());
    let path = only_file(folder.path());
    let good = fs::read(&path).unwrap();
    let write = || {
        let test = "disk_cache::two_processes_never_leave_half_a_file";
        child::run(&mut child::command(test, path.to_str().unwrap()));
    };
    std::thread::scope(|scope| {
        let writers = [scope.spawn(write), scope.spawn(write)];
        while !writers.iter().all(|writer| writer.is_finished()) {
            if let Ok(seen) = fs::read(&path) {
                assert_eq!(header(&seen), header(&good));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    assert_eq!(header(&fs::read(only_file(folder.path())).unwrap()), header(&good));
}

#[test]
fn the_global_context_saves_at_exit() {
    if child::role().is_some() {
        let items = Buffer::<u32>::zeros(&vkiln::context().unwrap(), 1).unwrap();
        return increase().dispatch([1]).output(&items).push(&1u32).enqueue().unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = child::command("disk_cache::the_global_context_saves_at_exit", "go");
    child::run(command.env("VKILN_CACHE_DIR", folder.path()));
    assert!(header(&fs::read(only_file(folder.path())).unwrap()).starts_with(b"vkiln"));
}
