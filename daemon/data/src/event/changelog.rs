//! Reads the row kinds of a changelog from the fields that other systems spell them in.

use super::splice::Splicer;
use super::{Batch, Builder, Change, Event, Form, Path, RowKind, Step, json, write_undecoded};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    /// The field `@op`, as sinks write it.
    Op,
    /// Debezium's envelope, with or without `payload` around it.
    Debezium,
}

pub struct ChangelogRows {
    pub rows: Batch,
    pub errors: Batch,
    /// Debezium follows each delete with one, which says nothing more.
    pub tombstones: usize,
}

impl Batch {
    /// The rows that these events stand for. `node` is the name that errors give.
    pub fn read_changelog(&self, spelling: Spelling, node: &str) -> ChangelogRows {
        let (mut rows, mut errors, mut tombstones) = (Builder::for_edits_of(self), Builder::default(), 0);
        // A CSV sink puts a `'` before text that a spreadsheet would run, and that goes for `@op` too.
        let (mut splicer, names) = (Splicer::default(), ["@op", "'@op"].map(Path::field));
        for event in self.iter() {
            let read = match spelling {
                Spelling::Op => read_op(event, &names, &mut splicer, &mut rows),
                Spelling::Debezium => {
                    read_envelope(event, &mut rows).map(|has_rows| tombstones += usize::from(!has_rows))
                }
            };
            if let Err(why) = read {
                write_undecoded(&mut errors, node, self.provenance(), event.row.origin, event.bytes(), &why);
            }
        }
        let [rows, errors] = [rows, errors].map(|builder| builder.finish(self.block.provenance.clone()));
        ChangelogRows { rows, errors, tombstones }
    }
}

fn read_op(event: Event, names: &[Path], splicer: &mut Splicer, rows: &mut Builder) -> Result<(), String> {
    let Some((path, text)) = names.iter().find_map(|path| Some((path, json::as_text(event.get(path)?)))) else {
        rows.copy(event);
        return Ok(());
    };
    let kind = match text.trim_start_matches('\'') {
        "" | "null" => RowKind::Plain,
        label => RowKind::named(label).map_err(|why| format!("`@op`: {why}"))?,
    };
    splicer.splice(event, &[Change { path, value: None }], b"", rows)?;
    rows.set_kind_of_last(kind);
    Ok(())
}

/// Returns false for a tombstone.
fn read_envelope(event: Event, rows: &mut Builder) -> Result<bool, String> {
    let payload = event.field("payload").filter(|_| event.field("op").is_none());
    if matches!(event.form(), Form::Tombstone | Form::Null | Form::Empty) || payload == Some(b"null") {
        return Ok(false);
    }
    let field = |name| payload.map_or_else(|| event.field(name), |payload| Step::member(payload, name));
    let operation = json::as_text(field("op").ok_or("it is not a Debezium record, since it has no `op`")?);
    let parts: &[_] = match &*operation {
        "c" | "r" => &[("after", RowKind::Insert)],
        "u" => &[("before", RowKind::Before), ("after", RowKind::After)],
        "d" => &[("before", RowKind::Delete)],
        "t" => return Err("a table was truncated, and Debezium does not say which rows that has removed".into()),
        other => return Err(format!("Debezium's `op` must be c, r, u or d, not {:?}", json::excerpt(other))),
    };
    let row = |name| field(name).filter(|row| row.starts_with(b"{"));
    if let Some((name, kind)) = parts.iter().find(|(name, _)| row(name).is_none()) {
        let advice = if kind.retracts() { "; in PostgreSQL, set REPLICA IDENTITY FULL on the table" } else { "" };
        return Err(format!("the Debezium record has no row in `{name}`{advice}"));
    }
    for &(name, kind) in parts {
        rows.push_written(event.row.origin, |out| out.extend_from_slice(row(name).unwrap_or_default()));
        rows.set_kind_of_last(kind);
    }
    Ok(true)
}
