//! Runs a batcher and a protocol on a sink's thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Notify;

use super::batcher::{Attempt, Batcher};
use super::intake::Intake;
use super::meters::Meters;
use super::options::BatchLimits;
use super::protocol::{ItemEncoder, Protocol, Reply, Verdict};
use crate::net::block_on;
use headgate_data::event::time;
use headgate_model::node::{ConnectorError, Next, Runnable, Sink, SinkContext, SinkInput};

/// The most that a sink's buffer grows to by default.
const MAX_WINDOW: usize = 256 << 20;
/// Stands for no timer.
const LONGEST_WAIT: Duration = Duration::from_secs(3_600);

pub struct BatchingSink<P> {
    protocol: P,
    limits: BatchLimits,
}

impl<P: Protocol> BatchingSink<P> {
    pub fn runnable(protocol: P, limits: BatchLimits) -> Runnable {
        Runnable::Sink(Arc::new(BatchingSink { protocol, limits }))
    }

    async fn attempt(&self, client: &P::Client, attempt: Attempt) -> (Attempt, Reply, Duration) {
        let began = Instant::now();
        let reply = self.protocol.send(client, &attempt.request).await;
        (attempt, reply, began.elapsed())
    }

    async fn drive(&self, context: &dyn SinkContext) -> Result<(), String> {
        let client = self.protocol.client()?;
        let changed = Arc::new(Notify::new());
        let notified = changed.clone();
        context.on_change(Box::new(move || notified.notify_one()));
        let meters = Meters::new(context.stats());
        let mut batcher = Batcher::new(self.limits, fastrand::u64(..));
        let mut intake = Intake::new(self.protocol.encoder());
        let mut in_flight = FuturesUnordered::new();
        let (began, mut is_stopping) = (Instant::now(), false);
        loop {
            let mut has_input = false;
            if !is_stopping {
                match context.next(Duration::ZERO) {
                    Next::Input(input) => {
                        has_input = true;
                        take(input, &mut intake, &mut batcher, began.elapsed());
                    }
                    Next::Idle if context.is_draining() => batcher.flush(),
                    Next::Idle => {}
                    Next::Stop => {
                        is_stopping = true;
                        batcher.stop();
                    }
                }
            }
            while let Some(attempt) = batcher.poll(began.elapsed()) {
                in_flight.push(self.attempt(&client, attempt));
            }
            confirm(&mut batcher, context);
            if is_stopping && !(batcher.is_sending() && context.may_finish()) {
                return Ok(());
            }
            let wait = batcher.next_timer().map_or(LONGEST_WAIT, |due| due.saturating_sub(began.elapsed()));
            tokio::select! {
                biased;
                Some((attempt, reply, time)) = in_flight.next() => {
                    meters.count_attempt(attempt.request.is_retry, time, reply.bytes);
                    if let Verdict::Dropped { count, why } = &reply.verdict {
                        meters.count_dropped((*count).min(attempt.request.len() as u64), why);
                    }
                    meters.report(batcher.complete(attempt, reply.verdict, began.elapsed()));
                }
                // The connections get their turn between two batches.
                () = tokio::task::yield_now(), if has_input => {}
                () = changed.notified() => {}
                () = tokio::time::sleep(wait.min(LONGEST_WAIT)) => {}
            }
        }
    }
}

fn take(input: SinkInput, intake: &mut Intake<impl ItemEncoder>, batcher: &mut Batcher, now: Duration) {
    match input {
        SinkInput::Batch(batch) => intake.add(&batch, batcher, time::now(), now),
        SinkInput::Barrier(barrier) if barrier.is_awaited => batcher.flush(),
        _ => {}
    }
}

fn confirm(batcher: &mut Batcher, context: &dyn SinkContext) {
    let Some(ack) = batcher.take_ack() else { return };
    context.confirm(ack);
    // Confirming clears the status, but another request may still be failing.
    if let Some(why) = batcher.failure() {
        context.stats().show_error(why.into());
    }
}

impl<P: Protocol> Sink for BatchingSink<P> {
    fn reserve(&self) -> Result<(), String> {
        self.protocol.client().map(drop)
    }

    fn check_files(&self) -> Result<(), String> {
        self.reserve()
    }

    fn takes_row_kinds(&self) -> bool {
        self.protocol.takes_row_kinds()
    }

    /// Each slot has one request in flight and one that is filling, and an event weighs about half more than its text.
    fn window(&self) -> usize {
        self.limits.max_size.saturating_mul(3 * self.limits.concurrency).min(MAX_WINDOW)
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        block_on(self.drive(context)).map_err(ConnectorError::Temporary)
    }
}
