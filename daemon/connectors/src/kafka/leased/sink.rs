//! An exactly-once sink behind a state topic. It only encodes its records, and each partition's task writes them.

use std::sync::Arc;

use crate::kafka::sink_setup::SinkSetup;
use crate::outbox::Stager;
use headgate_model::node::{Ack, ConnectorError, Leases, PARTITION_MOVED, Sink, SinkContext, SinkPosition};

pub(in crate::kafka) struct LeasedSink {
    pub setup: SinkSetup,
    pub leases: Arc<Leases>,
    pub name: Arc<str>,
}

impl Sink for LeasedSink {
    fn reserve(&self) -> Result<(), String> {
        self.setup.format.schemas.open().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn takes_row_kinds(&self) -> bool {
        self.setup.format.takes_row_kinds()
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        // The position counts batches.
        let mut staged = context.progress().confirmed.staged;
        self.leases.discard_output(&self.name, staged);
        let (mut stager, stale) = (self.setup.stager(context)?, context.stats().dropped(PARTITION_MOVED));
        while let Some(batch) = context.wait() {
            let (mut records, mut ack) = (Vec::new(), Ack { events: batch.len(), refused: Vec::new() });
            staged += 1;
            if let Some(lease) = self.leases.get(batch.provenance().lease) {
                let Some((_, refused)) = stager.stage(&batch, &mut records) else { break };
                self.leases.add_output(&lease, &self.name, staged, records);
                ack.refused = refused;
            } else {
                stale.add(batch.len() as u64);
            }
            context.confirm_at(ack, SinkPosition { staged, delivered: staged, ..SinkPosition::default() });
        }
        Ok(())
    }
}
