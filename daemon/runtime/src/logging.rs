//! Log lines on standard error: for a terminal, for the journal, or as JSON. Secrets never reach them.

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write};

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::registry::LookupSpan;

use headgate_compiler::config::LogFormat;
use headgate_data::event::time::{self, MILLISECOND};
use headgate_model::vars::scrub;

/// Clears what a progress line has left.
pub const CLEAR_LINE: &str = "\r\x1b[K";

pub(crate) fn start(format: LogFormat) {
    // The Kafka client's own lines repeat what its error callback reports, without a limit on their rate.
    let filter = EnvFilter::try_from_env("HEADGATE_LOG")
        .unwrap_or_else(|_| EnvFilter::new("warn,headgate=info,librdkafka=off,rdkafka=off"));
    let writer = Stderr { adds_priority: format == LogFormat::Json && is_journal() };
    let builder = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer).log_internal_errors(false);
    let _ = match format {
        LogFormat::Json => builder
            .json()
            .flatten_event(true)
            .with_target(false)
            .with_current_span(false)
            .with_span_list(false)
            .try_init(),
        LogFormat::Text => {
            builder.event_format(Lines { journal: is_journal(), terminal: io::stderr().is_terminal() }).try_init()
        }
    };
}

/// A child of a service inherits the variable, so it is checked against the descriptor.
fn is_journal() -> bool {
    let own = rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|stream| own == Ok(stream))
}

/// Text with control characters spelt out, so that an event cannot forge a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let spell = |letter: char| {
        if letter.is_control() && letter != '\n' { letter.escape_default().to_string() } else { letter.into() }
    };
    scrub(text).chars().map(spell).collect()
}

/// The start of a line from which the journal takes the priority.
fn priority(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        Level::INFO => "<6>",
        _ => "<7>",
    }
}

struct Stderr {
    adds_priority: bool,
}

impl MakeWriter<'_> for Stderr {
    type Writer = Scrubbed;

    fn make_writer(&self) -> Scrubbed {
        Scrubbed { lead: "" }
    }

    fn make_writer_for(&self, metadata: &Metadata) -> Scrubbed {
        Scrubbed { lead: if self.adds_priority { priority(*metadata.level()) } else { "" } }
    }
}

/// It is given one whole entry at a time.
struct Scrubbed {
    lead: &'static str,
}

impl Write for Scrubbed {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let line = [self.lead, &scrub(&String::from_utf8_lossy(entry))].concat();
        io::stderr().write_all(line.as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Lines {
    /// It has a clock of its own, and reads the priority from the start of each line.
    journal: bool,
    terminal: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Lines {
    fn format_event(&self, _: &FmtContext<S, N>, mut out: Writer, event: &Event) -> fmt::Result {
        let (mut subject, mut message) = (Vec::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "pipeline" | "operator" => subject.push(format!("{value:?}")),
            "message" => _ = write!(message, "{value:?}"),
            _ => {}
        });
        let level = *event.metadata().level();
        let (lead, continuation) = if self.journal {
            (priority(level).into(), format!("\n{}  ", priority(level)))
        } else {
            let now = time::calendar(time::now() / MILLISECOND * MILLISECOND).unwrap_or_default().format("%FT%T%.3fZ");
            (format!("{}{now} {level:>5} ", if self.terminal { CLEAR_LINE } else { "" }), "\n  ".into())
        };
        let text = if subject.is_empty() { message } else { format!("{}: {message}", subject.join("/")) };
        writeln!(out, "{lead}{}", printable(&text).replace('\n', &continuation))
    }
}
