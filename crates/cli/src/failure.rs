//! Why a command failed, and the exit status that says so.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub const USAGE_STATUS: u8 = 2;

#[derive(Debug)]
pub enum Failure {
    /// The command line is wrong.
    Usage(String),
    /// The work could not be done, or gave a wrong result.
    Failed(String),
    /// The same, with a line for each cause.
    Causes(String),
    /// The results say it all, or whoever read them has gone, as `head` does.
    Silent,
}

impl Failure {
    /// `verb` is what could not be done to the file.
    pub fn cannot(verb: &str, path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("cannot {verb} {}: {cause}", path.display()))
    }

    pub fn into_message(self) -> String {
        match self {
            Self::Usage(message) | Self::Failed(message) | Self::Causes(message) => message,
            Self::Silent => String::new(),
        }
    }

    pub fn report(self) -> ExitCode {
        let status = if matches!(self, Self::Usage(_)) { USAGE_STATUS } else { 1 };
        match self {
            Self::Silent => {}
            Self::Causes(lines) => crate::console::note_lines(format_args!("error: {lines}")),
            _ => crate::console::note(format_args!("error: {}", self.into_message())),
        }
        ExitCode::from(status)
    }
}

impl From<vkiln::Error> for Failure {
    fn from(error: vkiln::Error) -> Self {
        match &error {
            // Its line breaks are the library's own, since it quotes every name.
            vkiln::Error::Unsupported { operation, .. }
                if operation == "the model is not supported" =>
            {
                Self::Causes(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}
