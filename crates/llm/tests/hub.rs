//! The hub client, against a mock hub on the loopback address.

#[path = "../src/hub.rs"]
mod hub;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{env, fs, thread};

const MODEL: &str = "owner/model";
const CONTENT: &str = "the content of a file";
static REQUESTS: AtomicUsize = AtomicUsize::new(0);

/// Serves `whole.json`, breaks off within `cut.json`, and has no other file. As some mirrors do, it
/// names the commit only when asked by HEAD.
fn answer(mut client: TcpStream) {
    REQUESTS.fetch_add(1, SeqCst);
    let lines = BufReader::new(&client).lines().map(|line| line.unwrap().to_lowercase());
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let asks_for = |file| head[0].contains(&format!(" /{MODEL}/resolve/main/{file} "));
    let Some(file) = ["whole.json", "cut.json"].into_iter().find(|&file| asks_for(file)) else {
        return write!(client, "HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n").unwrap();
    };
    let (commit, body) = match (head[0].starts_with("head "), file) {
        (true, _) => ("x-repo-commit: c0ffee\r\n", ""),
        (false, "cut.json") => ("", &CONTENT[..1]),
        (false, _) => ("", CONTENT),
    };
    let response = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\n{commit}content-length: {}\r\n\r\n{body}",
        CONTENT.len(),
    );
    client.write_all(response.as_bytes()).unwrap();
}

fn set(name: &str, value: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: this program has one test, and its server's thread never reads the environment.
    unsafe { env::set_var(name, value) }
}

#[test]
fn files_come_from_hf_home_and_are_downloaded_unless_offline() {
    let (home, server) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    set("HF_HOME", home.path());
    set("HF_HUB_CACHE", "");
    set("HF_ENDPOINT", format!("http://{}", server.local_addr().unwrap()));
    set("NO_PROXY", "127.0.0.1");
    thread::spawn(move || server.incoming().for_each(|client| answer(client.unwrap())));
    let fetch = |file| hub::fetch(MODEL, file, &mut |_, _| {});
    let error = |file| format!("{:#}", fetch(file).unwrap_err());

    // A cache as Python's client leaves it.
    let cached = home.path().join("hub/models--owner--model");
    let snapshot = cached.join("snapshots/c0ffee");
    fs::create_dir_all(&snapshot).unwrap();
    fs::create_dir_all(cached.join("refs")).unwrap();
    fs::write(cached.join("refs/main"), "c0ffee").unwrap();
    fs::write(snapshot.join("old.json"), "old").unwrap();
    for offline in ["1", "TRUE", "yes", "On"] {
        set("HF_HUB_OFFLINE", offline);
        assert_eq!(fetch("old.json").unwrap(), snapshot.join("old.json"));
        let message = error("whole.json");
        assert!(message.contains("whole.json") && message.contains("HF_HUB_OFFLINE"), "{message}");
    }
    set("HF_HUB_CACHE", home.path().join("elsewhere"));
    assert!(error("old.json").contains("elsewhere"));
    set("HF_HUB_CACHE", "");
    assert_eq!(REQUESTS.load(SeqCst), 0);

    set("HF_HUB_OFFLINE", "0");
    let path = fetch("whole.json").unwrap();
    assert_eq!(path, snapshot.join("whole.json"));
    assert_eq!(fs::read_to_string(&path).unwrap(), CONTENT);
    let requests = REQUESTS.load(SeqCst);
    assert_eq!(fetch("whole.json").unwrap(), path);
    assert_eq!(REQUESTS.load(SeqCst), requests);

    assert!(error("missing.json").contains("404"));
    let requests = REQUESTS.load(SeqCst);
    assert_eq!(fetch("missing.json").unwrap_err().kind(), std::io::ErrorKind::NotFound);
    assert_eq!(REQUESTS.load(SeqCst), requests);
    assert!(error("cut.json").contains("cannot download"));
    assert!(!snapshot.join("cut.json").exists());
}
