//! The lookup tables of a test, whose rows come from its `rows` steps or from their files.

use headgate_data::codec::{Chunk, Codec};
use headgate_engine::Graph;
use headgate_model::lookup::{RowBuffer, Rows, Table, Version, key};
use headgate_model::node::{Binding, Prepared, Runnable};
use headgate_model::plan::{Role, TestStep};
use headgate_model::vars::Spot;

/// Loads each table's file, unless a step gives the table rows. A table whose file is missing starts empty, so that
/// the tests run on a machine that lacks it.
pub(super) fn load_files(graph: &Graph, steps: &[(Spot, TestStep)]) -> Result<(), String> {
    for node in graph.nodes.iter().filter(|node| node.role() == Role::Source) {
        let Some(table) = &node.unbound.table else { continue };
        let is_given = steps.iter().any(|(_, step)| matches!(step, TestStep::Rows(name, _) if *name == table.name));
        let version = match node.unbound.prepare(&|_| None) {
            Ok(Binding::Ready(Prepared { body: Runnable::Source(source), .. }, _)) if !is_given => source.read_table(),
            _ => None,
        };
        table.publish(version.transpose()?.unwrap_or_else(|| Version::Rows(Rows::default())));
    }
    Ok(())
}

/// Replaces the rows of a table that is read from a file, as a new file would.
pub(super) fn replace_rows(table: &Table, events: &[String]) -> Result<(), String> {
    let (mut rows, mut buffer) = (Rows::default(), RowBuffer::default());
    for event in Chunk::lines(Codec::Json, events.join("\n").into()).decode(&table.name).events.iter() {
        key::of_event(event, &table.key, &mut buffer.key)?;
        rows.encode(event, &mut buffer);
        rows.map.insert(&buffer.key, &buffer.value);
    }
    table.publish(Version::Rows(rows));
    Ok(())
}
