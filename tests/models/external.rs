use std::fs;
use std::path::{Path, PathBuf};

use vkiln::engine::Engine;

use crate::fixtures::*;
use crate::onnx::*;

/// Adds two floats that lie four bytes into `location`.
fn adding(location: &str) -> Proto {
    let entry = |key, value| proto().with(1, key).with(2, value);
    let entries = [entry("location", location), entry("offset", "4"), entry("length", "8")];
    let weight = tensor("w", F32, &[2]).all(13, &entries).int(14, 1);
    model(unary(&[node("Add", &["x", "w"], "y")]).initializer(weight))
}

fn put(path: PathBuf, bytes: impl AsRef<[u8]>) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

fn put_data(path: PathBuf) -> PathBuf {
    put(path, [9f32, 1.0, 2.0].map(f32::to_le_bytes).as_flattened())
}

fn build_in(folder: &Path, location: &str) -> vkiln::Result<Engine> {
    Engine::builder().build_file(put(folder.join("model.onnx"), adding(location)))
}

#[track_caller]
fn assert_adds(engine: vkiln::Result<Engine>) {
    assert_eq!(run(&engine.unwrap(), &[10.0, 20.0]).unwrap(), [11.0, 22.0]);
}

#[test]
fn data_is_read_from_the_models_folder() {
    let root = tempfile::tempdir().unwrap();
    put_data(root.path().join("weights/w.bin"));
    assert_adds(build_in(root.path(), "./weights/w.bin"));
    let bytes = adding("weights/w.bin").0;
    assert_adds(Engine::builder().external_data(root.path()).build_bytes(&bytes));
    assert_refused(build(bytes), &["external_data"]);
}

#[test]
fn bad_data_names_its_fault() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outer) = (root.path().join("model"), put_data(root.path().join("outer.bin")));
    put(folder.join("short.bin"), [0; 11]);
    put(folder.join("pointer.bin"), "version https://git-lfs.github.com/spec/v1\n");
    let cases = [
        ("none.bin", "missing"),
        ("short.bin", "cut short"),
        ("pointer.bin", "Git LFS pointer"),
        (".", "not a plain file"),
        ("../outer.bin", "outside"),
        (outer.to_str().unwrap(), "outside"),
    ];
    for (location, word) in cases {
        assert_refused(build_in(&folder, location), &["\"w\"", word]);
    }
}

#[cfg(unix)]
#[test]
fn links_may_lead_only_to_the_models_own_store() {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let (folder, blobs) = (root.path().join("snapshots/main/onnx"), root.path().join("blobs"));
    fs::create_dir_all(&folder).unwrap();
    symlink(put(blobs.join("1"), adding("w.bin")), folder.join("linked.onnx")).unwrap();
    symlink(put_data(blobs.join("2")), folder.join("w.bin")).unwrap();
    assert_adds(Engine::builder().build_file(folder.join("linked.onnx")));
    assert_adds(Engine::builder().external_data(&folder).build_bytes(&adding("w.bin").0));

    symlink(put_data(root.path().join("outer.bin")), folder.join("file.bin")).unwrap();
    symlink(root.path(), folder.join("up")).unwrap();
    for location in ["file.bin", "up/outer.bin"] {
        assert_refused(build_in(&folder, location), &["outside"]);
    }
}
