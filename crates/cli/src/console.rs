//! Results on stdout; progress and logs on stderr. Unlike `println!`, nothing here can panic.
//! Names come from files and from users, so no control character gets through.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::{Failure, Result};

/// The results that wait for a file to be saved.
static HELD: Mutex<Option<String>> = Mutex::new(None);

/// Whether an output file goes to stdout.
static STDOUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);

fn held() -> MutexGuard<'static, Option<String>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `c` could break a line, command the terminal or turn the text's direction.
pub fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with control characters spelt as in JSON, so that a line of JSON stays valid.
pub fn escaped(text: impl Display) -> String {
    let escape = |c| match c {
        '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if is_control(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    text.to_string().chars().map(escape).collect()
}

fn write_results(text: &str) -> Result<()> {
    if let Some(held) = &mut *held() {
        held.push_str(text);
        return Ok(());
    }
    if STDOUT_IS_TAKEN.load(Relaxed) {
        text.lines().for_each(note);
        return Ok(());
    }
    let mut stdout = std::io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|error| {
        match error.kind() {
            ErrorKind::BrokenPipe => Failure::Silent,
            _ => Failure::Failed(format!("cannot write to stdout: {error}")),
        }
    })
}

/// Writes a line of results.
pub fn print(text: impl Display) -> Result<()> {
    write_results(&(escaped(text) + "\n"))
}

/// Writes results whose line breaks are the program's own, such as a table.
pub fn print_lines(text: impl Display) -> Result<()> {
    text.to_string().split('\n').try_for_each(print)
}

/// Writes a piece of a model's text at once. Its line breaks and tabs stay.
pub fn stream(piece: &str) -> Result<()> {
    let shown = |c: char| if matches!(c, '\n' | '\t') { c.to_string() } else { escaped(c) };
    write_results(&piece.chars().map(shown).collect::<String>())
}

/// Sends results to stderr from now on, so that they do not end up in a file that goes to stdout.
pub fn give_up_stdout() {
    STDOUT_IS_TAKEN.store(true, Relaxed);
}

/// Keeps results back until [`release_results`]. Printing to a closed stdout ends a command, and
/// must not cost it a file that it has yet to save.
pub fn hold_results() {
    held().get_or_insert_default();
}

/// Prints what [`hold_results`] kept back.
pub fn release_results() -> Result<()> {
    let text = held().take();
    text.map_or(Ok(()), |text| write_results(&text))
}

/// Writes a line to stderr. If that fails there is nowhere left to say so.
pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", escaped(text));
}

/// As [`print_lines`], to stderr.
pub fn note_lines(text: impl Display) {
    text.to_string().split('\n').for_each(note);
}

/// Shows the library's warnings, or what `RUST_LOG` asks for.
pub fn start_logging() {
    env_logger::Builder::new()
        .filter_level(log::LevelFilter::Warn)
        // Its warnings are about how a vocabulary was trained, which a user cannot change.
        .filter_module("tokenizers", log::LevelFilter::Error)
        .parse_default_env()
        .format(|out, record| match record.level() {
            log::Level::Warn => writeln!(out, "warning: {}", escaped(record.args())),
            level => writeln!(out, "{}: {}", level.as_str().to_lowercase(), escaped(record.args())),
        })
        .init();
}

/// A bar of `steps` that shows only on a terminal, and goes when it is dropped.
pub fn progress(steps: usize) -> ProgressBar {
    bar(steps, "{bar:30} {pos}/{len} {wide_msg}")
}

/// As [`progress`], for bytes whose number is set later.
pub fn byte_progress() -> ProgressBar {
    bar(0, "{bar:30} {bytes}/{total_bytes} {wide_msg}")
}

fn bar(steps: usize, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// As [`progress`], for work whose steps are not known.
pub fn spinner(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(250));
    spinner.with_finish(ProgressFinish::AndClear)
}
