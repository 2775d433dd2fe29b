//! Writes to standard output and standard error.

use std::io::{ErrorKind, IsTerminal, Write};

use headgate_runtime::Failure;
use headgate_runtime::logging::printable;

/// Writes to standard error, which may be closed.
pub(super) fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text.trim_end()));
}

/// Writes a line to standard output. A reader that has seen enough is no failure.
pub(super) fn print(text: &str) -> Result<(), Failure> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(|error| Failure::Run(format!("cannot write to standard output: {error}"))),
    }
}

/// Prints events as they are, except that they cannot steer a terminal.
pub(super) fn print_data(lines: &str) -> Result<(), Failure> {
    let lines = lines.strip_suffix('\n').unwrap_or(lines);
    if std::io::stdout().is_terminal() { print(&printable(lines)) } else { print(lines) }
}

pub(super) fn print_json(value: &impl serde::Serialize) -> Result<(), Failure> {
    print_data(&serde_json::to_string_pretty(value).map_err(|error| Failure::Run(error.to_string()))?)
}
