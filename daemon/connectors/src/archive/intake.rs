//! Sorts the events of a batch by partition, and gives them to the spool.

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::spool::{Now, Spool};
use crate::parquet::Columns;
use headgate_data::event::{Batch, Event, json};
use headgate_model::expr::Scope;
use headgate_model::node::{Ack, PathTemplate};

/// With the limits on `to` and on a file's name, this keeps a key within the 1,024 bytes that S3 takes.
pub const MAX_PARTITION_BYTES: usize = 700;
/// The table of partitions is emptied between two batches once it has this many.
const MAX_KNOWN_PARTITIONS: usize = 8_192;

pub struct Intake<'a> {
    template: Option<&'a PathTemplate>,
    /// For Parquet: the columns of the feeding port's schema.
    columns: Option<&'a Columns>,
    /// Recent partitions. They outlast a batch so that their names are not allocated again for each.
    partitions: IndexSet<Box<str>, RandomState>,
    /// The index of the partition and the row, for each event of the batch.
    rows: Vec<(u32, u32)>,
    text: String,
}

impl<'a> Intake<'a> {
    pub fn new(template: Option<&'a PathTemplate>, columns: Option<&'a Columns>) -> Intake<'a> {
        Intake { template, columns, partitions: IndexSet::default(), rows: Vec::new(), text: String::new() }
    }

    /// Returns what confirms the batch, once the spool has been written.
    pub fn add(&mut self, batch: &Batch, spool: &mut Spool, now: Now) -> Ack {
        if self.partitions.len() >= MAX_KNOWN_PARTITIONS {
            self.partitions.clear();
        }
        let (mut scope, mut refused) = (Scope::new(now.wall), Vec::new());
        self.rows.clear();
        for (row, event) in batch.iter().enumerate() {
            scope.reset();
            match self.partition_of(event, &scope) {
                Ok(partition) => self.rows.push((partition as u32, row as u32)),
                Err(why) => refused.push((row, why)),
            }
        }
        self.rows.sort_unstable();
        for group in self.rows.chunk_by(|one, other| one.0 == other.0) {
            let events = group.iter().filter_map(|&(_, row)| Some((row as usize, batch.get(row as usize)?)));
            spool.add(&self.partitions[group[0].0 as usize], events, now, &mut refused);
        }
        Ack { events: batch.len(), refused }
    }

    #[inline]
    fn partition_of(&mut self, event: Event, scope: &Scope) -> Result<usize, String> {
        if let Some(columns) = self.columns {
            columns.check(event)?;
        }
        if let Some(template) = self.template {
            template.render(event, scope, &mut self.text)?;
        }
        let partition = self.text.strip_suffix('/').unwrap_or(&self.text);
        if let Some(&(last, _)) = self.rows.last()
            && *self.partitions[last as usize] == *partition
        {
            return Ok(last as usize);
        } else if partition.len() > MAX_PARTITION_BYTES {
            return Err(format!(
                "partition: {:?} is longer than {MAX_PARTITION_BYTES} bytes",
                json::excerpt(partition)
            ));
        }
        Ok(self.partitions.get_index_of(partition).unwrap_or_else(|| self.partitions.insert_full(partition.into()).0))
    }
}
