//! Formats kept events as a JSON lines, CSV or HTML file, a chunk at a time.

use std::fmt::Write;
use std::sync::Arc;

use indexmap::IndexSet;

use super::wire::{Results, Row};
use headgate_data::codec::{Codec, Encoder, Encoding, WriteOptions};
use headgate_data::event::{Batch, Builder, Provenance, json};
use headgate_model::node::PortKind;

const MAX_COLUMNS: usize = 1_000;
const CHUNK_BYTES: usize = 256 << 10;
const STYLE: &str = "body{font:14px system-ui,sans-serif}table{border-collapse:collapse}iframe{width:100%;height:90vh;border:0}\
    td,th{border:1px solid #8886;padding:3px 8px;text-align:left;vertical-align:top;white-space:pre-wrap}";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, schemars::JsonSchema, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Jsonl,
    Csv,
    Html,
}

impl Format {
    pub fn extension(self) -> &'static str {
        ["jsonl", "csv", "html"][self as usize]
    }

    pub fn media_type(self) -> &'static str {
        ["application/x-ndjson", "text/csv; charset=utf-8", "text/html; charset=utf-8"][self as usize]
    }
}

pub(crate) struct ExportFile {
    rows: std::vec::IntoIter<Row>,
    kind: PortKind,
    format: Format,
    /// Every field that any row has.
    columns: Vec<String>,
    csv: Encoder,
    head: String,
    tail: Option<&'static str>,
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn indexed(row: &Row) -> Batch {
    let mut builder = Builder::default();
    builder.push_written(Provenance::NOWHERE, |out| out.extend_from_slice(row.get().as_bytes()));
    builder.finish(Arc::default())
}

impl ExportFile {
    pub fn new(Results { kind, rows, .. }: Results, format: Format, title: &str) -> Result<ExportFile, String> {
        let mut columns = IndexSet::new();
        for row in rows.iter().filter(|_| format != Format::Jsonl).map(indexed) {
            columns.extend(row.iter().flat_map(|event| event.members()).map(|(name, _)| name.into_owned()));
            if columns.len() > MAX_COLUMNS {
                return Err(
                    "the events have over 1,000 different fields, which is too many for a table; use `jsonl`".into()
                );
            }
        }
        let columns = Vec::from_iter(columns);
        let start = format!(
            "<!doctype html>\n<meta charset=\"utf-8\"><title>{}</title><style>{STYLE}</style>\n",
            escaped(title)
        );
        let (head, tail) = match (format, kind) {
            (Format::Html, PortKind::Table) => {
                let titles: String = columns.iter().map(|name| format!("<th>{}", escaped(name))).collect();
                (format!("{start}<table>\n<tr>{titles}\n"), Some("</table>\n"))
            }
            (Format::Html, PortKind::Visualization) => (start, None),
            _ => (String::new(), None),
        };
        let csv = Encoder::new(&Encoding {
            codec: Codec::Csv,
            plugin: None,
            options: WriteOptions {
                delimiter: None,
                columns: Some(columns.clone()),
                escape_formulas: true,
                escape_newlines: None,
            },
        });
        Ok(ExportFile { rows: rows.into_iter(), kind, format, columns, csv, head, tail })
    }

    fn write(&mut self, row: &Row, out: &mut String) {
        if self.format == Format::Jsonl {
            let _ = writeln!(out, "{}", row.get());
            return;
        }
        let batch = indexed(row);
        let cell = |name: &str| match batch.get(0).and_then(|event| event.field(name)) {
            None | Some(b"null") => String::new(),
            Some(value) => escaped(&json::as_text(value)),
        };
        let _ = match (self.format, self.kind) {
            (Format::Csv, _) => {
                out.write_str(&String::from_utf8_lossy(self.csv.lines(&batch, &mut Vec::new(), |_, _| {})))
            }
            (_, PortKind::Table) => writeln!(
                out,
                "<tr>{}",
                self.columns.iter().map(|name| format!("<td>{}", cell(name))).collect::<String>()
            ),
            (_, PortKind::Visualization) => {
                writeln!(out, "<iframe sandbox=\"allow-scripts\" srcdoc=\"{}\"></iframe>", cell("html-content"))
            }
        };
    }
}

impl Iterator for ExportFile {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let mut chunk = std::mem::take(&mut self.head);
        while chunk.len() < CHUNK_BYTES
            && let Some(row) = self.rows.next()
        {
            self.write(&row, &mut chunk);
        }
        if chunk.is_empty() { self.tail.take().map(Into::into) } else { Some(chunk) }
    }
}
