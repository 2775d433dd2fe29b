//! A pipeline's end: stop the sources, drain, take a last checkpoint, and let the connectors close.

use std::time::{Duration, Instant};

use super::Pipeline;
use super::source_context::Notice;
use headgate_model::plan::Role;

/// How long a sink whose buffer is stored gets to deliver it instead.
const GRACE: Duration = Duration::from_secs(2);
/// For connectors to say goodbye, where nothing is lost or repeated if they cannot.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const MIN_CLOSE_TIME: Duration = Duration::from_millis(500);

pub(super) struct Shutdown {
    began: Instant,
    deadline: Instant,
    /// Once the last checkpoint is behind: until when connectors are waited for.
    closing: Option<Instant>,
}

impl Pipeline {
    pub(super) fn stop(&mut self, within: Duration) {
        let (began, deadline) = (Instant::now(), Instant::now() + within);
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.deadline = shutdown.deadline.min(deadline);
            return;
        }
        (self.shutdown, self.leaving) = (Some(Shutdown { began, deadline, closing: None }), Vec::new());
        self.engine.stop();
        self.stop_sources();
    }

    /// During a drain: until when a sink that is stopped may wait for the answer to what it has sent.
    pub(super) fn last_call(&self) -> Option<Instant> {
        let draining = self.shutdown.as_ref().filter(|shutdown| shutdown.closing.is_none())?;
        Some(draining.deadline - (draining.deadline.saturating_duration_since(draining.began) / 4).min(GRACE))
    }

    pub(super) fn shutdown_due(&self) -> Option<Instant> {
        let Shutdown { began, deadline, closing } = self.shutdown.as_ref()?;
        let grace_ends = Some(*began + GRACE).filter(|&end| end > Instant::now());
        Some(closing.unwrap_or(grace_ends.unwrap_or(*deadline).min(*deadline)))
    }

    /// Takes the shutdown a step further, and tells whether it did. Call it only when nothing moves.
    pub(super) fn wind_down(&mut self) -> bool {
        let Some(&Shutdown { began, deadline, closing: None }) = self.shutdown.as_ref() else { return false };
        if !self.engine.is_drained() || self.saver.in_hand > 0 {
            return false;
        }
        // A sink must be quiet before its buffer is stored, or what it delivers meanwhile would be repeated.
        let holding: Vec<_> = self.engine.holding().map(|(node, _)| node.id).collect();
        let mut sending =
            self.connectors.iter_mut().filter(|(id, sink)| holding.contains(id) && sink.run.is_some()).peekable();
        if sending.peek().is_some() {
            if began.elapsed() >= GRACE || deadline < began + 3 * GRACE {
                sending.for_each(|(_, sink)| sink.replace(None));
            }
            return false;
        }
        if self.begin_checkpoints() {
            return true;
        }
        if !holding.is_empty() && (!self.handle.is_durable() || self.engine.has_pending_checkpoints()) {
            self.fail(format!("shut down with events neither delivered nor stored: {}", self.backlog()));
        } else if self.engine.has_changes() {
            self.fail("the last checkpoint could not be taken, so the next start repeats events".into());
        }
        self.store_variables().unwrap_or_else(|why| self.fail(why));
        self.close(if self.owes_commit() { deadline } else { deadline.min(Instant::now() + CLOSE_TIMEOUT) });
        true
    }

    fn backlog(&self) -> String {
        self.engine
            .holding()
            .map(|(node, events)| format!("`{}` holds {events}", node.config_name()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Whether a source has yet to tell its origin what no store remembers.
    fn owes_commit(&self) -> bool {
        let graph = self.engine.graph();
        let running = self.connectors.iter().filter(|(_, connector)| connector.run.is_some());
        !self.handle.is_durable()
            && running.filter_map(|(&id, _)| graph.node(id)).any(|node| node.unbound.shape.shares_progress)
    }

    fn close(&mut self, until: Instant) {
        self.shutdown
            .iter_mut()
            .for_each(|shutdown| shutdown.closing = Some(until.max(Instant::now() + MIN_CLOSE_TIME)));
        for connector in self.connectors.values_mut() {
            match connector.role {
                Role::Sink => connector.replace(None),
                _ => connector.run.iter().for_each(|run| run.give(Notice::GiveUp)),
            }
        }
    }

    pub(super) fn has_closed(&mut self) -> bool {
        match self.shutdown {
            Some(Shutdown { closing: Some(_), .. })
                if self.connectors.values().all(|connector| connector.run.is_none()) =>
            {
                true
            }
            Some(Shutdown { closing: Some(until), .. }) if until <= Instant::now() => {
                if self.owes_commit() {
                    self.fail(
                        "Kafka did not take the last offsets within shutdown_timeout, so records will repeat".into(),
                    );
                }
                true
            }
            Some(Shutdown { closing: None, deadline, .. }) if deadline <= Instant::now() => {
                let backlog = Some(self.backlog()).filter(|backlog| !backlog.is_empty());
                let backlog = backlog.unwrap_or_else(|| "a source or the store was still busy".into());
                self.fail(format!("the drain did not finish in time ({backlog}); nothing unconfirmed was committed"));
                self.close(deadline);
                self.has_closed()
            }
            _ => false,
        }
    }
}
