//! Why a command failed, and the exit status that says so.

use std::process::ExitCode;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    /// The command line is wrong.
    Usage(String),
    /// The work could not be done, or gave a wrong result.
    Failed(String),
    /// Whoever read the results has gone, as `head` does. That needs no message.
    OutputClosed,
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::Usage(message) => (2, message),
            Self::Failed(message) => (1, message),
            Self::OutputClosed => return ExitCode::FAILURE,
        };
        crate::console::note(format_args!("error: {message}"));
        ExitCode::from(status)
    }
}

impl From<vkiln::Error> for Failure {
    fn from(error: vkiln::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
