//! Writes to standard output and standard error.

use std::io::{ErrorKind, IsTerminal, Write};

use headgate_runtime::Failure;
use headgate_runtime::logging::printable;

/// Writes to standard error, which may be closed.
pub(super) fn print_stderr(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text.trim_end()));
}

/// Writes a line to standard output. A closed pipe, as with `head`, ends the process successfully.
pub(super) fn print(text: &str) -> Result<(), Failure> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(|error| Failure::Run(format!("cannot write to standard output: {error}"))),
    }
}

/// Prints events unchanged, except on a terminal, where control characters are escaped and secrets are masked.
pub(super) fn print_data(lines: &str) -> Result<(), Failure> {
    let lines = lines.strip_suffix('\n').unwrap_or(lines);
    if std::io::stdout().is_terminal() { print(&printable(lines)) } else { print(lines) }
}

pub(super) fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    print_data(&serde_json::to_string_pretty(value).map_err(|error| Failure::Run(error.to_string()))?)
}
