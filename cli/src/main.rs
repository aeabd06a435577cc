//! The `calve` command: flags and output. All table logic is in the libraries.

mod args;
mod commands;
mod complete;
mod config;
mod cursor;
mod output;
mod signals;
mod spelling;
mod terminal;
mod view;

use std::process::ExitCode;

use calve_core::{Error, ErrorKind};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Why a command did not finish.
enum Failure {
    Error(Error),
    /// A SQL statement failed. This is never a usage error, so the exit status is 1.
    #[cfg(feature = "sql")]
    Statement(Error),
    /// The reader of stdout has closed the pipe, as `head` does.
    ClosedPipe,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Error(Error::from_io(error).at("stdout")),
        }
    }
}

fn main() -> ExitCode {
    let args = config::parse_args();
    terminal::start_logging(args.global.log_format == args::LogFormat::Json);
    let result = commands::run(args);
    match result {
        Ok(()) | Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        #[cfg(feature = "sql")]
        Err(Failure::Statement(error)) => {
            terminal::report_error(&error.spelled(spelling::as_sql_option));
            ExitCode::FAILURE
        }
        Err(Failure::Error(error)) => {
            terminal::report_error(&error.spelled(spelling::as_flag));
            ExitCode::from(if error.kind() == ErrorKind::InvalidArgument { 2 } else { 1 })
        }
    }
}
