//! Runs one test of this binary again in a process of its own, for what a process does only once.

use std::process::{Command, Output};

const ROLE: &str = "VKILN_TEST_ROLE";
/// A filter that matches no test also exits with 0, so the child has to show that it ran.
const GREETING: &str = "the child has started";

/// In a child, the role that its parent gave it.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok().inspect(|_| println!("{GREETING}"))
}

/// A command that runs `test`, given by its full name, in `role`.
pub fn command(test: &str, role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).env(ROLE, role);
    command
}

/// Runs the child and returns what it printed, or panics with that unless it exits with 0.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(
        status.success() && stdout.contains(GREETING),
        "{command:?}: {status}\n{stdout}\n{stderr}"
    );
    stdout.into_owned()
}
