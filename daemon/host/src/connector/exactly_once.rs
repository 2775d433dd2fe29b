//! A plugin as an outbox's destination. The plugin stores each marker with the events before it.

use std::collections::BTreeMap;

use super::connection::{Connection, Endpoint};
use super::items::write_item;
use crate::worker::{Reply, Request};
use headgate_connectors::outbox::{Destination, Failure, Part, Session, Transaction, Transactions};
use headgate_data::event::Batch;

pub(super) struct PluginDestination {
    pub endpoint: Endpoint,
    pub takes_row_kinds: bool,
    pub reads_metadata: bool,
}

struct Writer<'a> {
    destination: &'a PluginDestination,
    session: &'a Session<'a>,
    connection: Connection,
}

impl Writer<'_> {
    fn ask(&mut self, request: &Request, bytes: &[u8]) -> Result<Reply, Failure> {
        let is_cancelled = || !(self.session.is_running)() && !self.session.context.may_finish();
        match self.connection.ask(request, bytes, &is_cancelled) {
            Ok(answer) => Ok(answer.reply),
            Err(_) if is_cancelled() => Err(Failure::Stop),
            Err(failure) => Err(Failure::Unknown(failure.into())),
        }
    }
}

impl Destination for PluginDestination {
    const MAX_ITEMS: usize = 10_000;

    fn reserve(&self) -> Result<(), String> {
        Ok(())
    }

    fn takes_row_kinds(&self) -> bool {
        self.takes_row_kinds
    }

    fn connect<'a>(&'a self, session: &'a Session) -> Result<(Box<dyn Transactions + 'a>, Option<String>), Failure> {
        let connection =
            self.endpoint.open(&[], &|| !(session.is_running)()).map_err(|it| Failure::Unknown(it.into()))?;
        let mut writer = Writer { destination: self, session, connection };
        let marker = writer.ask(&Request::Recover { sink_id: session.id.into() }, &[])?.sent.marker;
        Ok((Box::new(writer), marker))
    }
}

impl Transactions for Writer<'_> {
    fn write(&mut self, Transaction { parts, marker, refuse }: Transaction) -> Result<(), Failure> {
        let batches = parts.iter().map(Part::batch).collect::<Result<Vec<_>, _>>()?;
        let mut events: BTreeMap<_, _> = batches.iter().flat_map(Batch::iter).enumerate().collect();
        loop {
            let mut items = Vec::new();
            for event in events.values() {
                write_item(*event, self.destination.reads_metadata, &mut items);
            }
            let request = self.destination.endpoint.send_request("", marker);
            let Reply { retry, sent, .. } = self.ask(&request, &items)?;
            if let Some(retry) = retry {
                self.session.context.stats().show_error(retry.why.clone());
                self.session.context.sleep(retry.least_wait());
                return Err(Failure::Unknown(retry.why));
            } else if let Some((_, why)) = sent.failures.values().find(|(is_retried, _)| *is_retried) {
                return Err(Failure::Unknown(why.clone()));
            } else if let Some((_, why)) = sent.split {
                return Err(Failure::Invalid(why));
            } else if sent.failures.is_empty() {
                let dropped = sent.dropped.map_or(0, |(rows, _)| rows.min(events.len() as u64));
                self.session.context.stats().dropped("rejected").add(dropped);
                return Ok(());
            }
            let positions: Vec<_> = events.keys().copied().collect();
            let refusals: Vec<_> =
                sent.failures.into_iter().filter_map(|(row, (_, why))| Some((*positions.get(row)?, why))).collect();
            if refusals.is_empty() {
                return Err(Failure::Unknown("the plugin's worker sent a damaged answer".into()));
            }
            for (position, _) in &refusals {
                events.remove(position);
            }
            refuse(refusals)?;
        }
    }
}
