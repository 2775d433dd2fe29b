//! The `watermark` option of an operator plugin: follows the times of its events, and tells the plugin how far they are.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use headgate_data::event::time::{self, Micros};
use headgate_data::event::{Batch, Output};
use headgate_model::expr::{Expression, Scope};
use headgate_model::node::watermark::{Inputs, TimedPort, Watermark, WatermarkPolicy, WatermarkSetup};
use headgate_model::node::{
    Context, Delay, Invalid, Operator, OperatorFactory, Progress, SaveStatus, Signal, Span, Sql, State, Timeout, Work,
};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct WatermarkOptions {
    /// The time of each event, for a plugin that goes by [event time](plugins.md#event-time).
    time: Sql,
    /// How far events may be out of order. Default: 0s.
    lateness: Option<Span>,
    /// When an input has sent no event for this long, the watermark moves on without waiting for that input. With
    /// `never`, the watermark always waits. Default: 1m.
    idle_timeout: Option<Timeout>,
    /// How far an event's time may be ahead of the clock. An event that is further ahead does not move the watermark.
    /// Default: 1h.
    max_future: Option<Span>,
}

/// An instance that has timers by event time.
pub(crate) trait EventTimers: Operator {
    fn set_watermark(&mut self, time: Micros);

    /// The time of the first of them.
    fn event_timer(&self) -> Option<Micros>;
}

type Build = dyn Fn(Option<&State>) -> Result<Box<dyn EventTimers>, String> + Send + Sync;

pub(crate) struct TimedFactory {
    inner: Arc<dyn OperatorFactory>,
    build: Box<Build>,
    time: Arc<Expression>,
    setup: WatermarkSetup,
}

impl WatermarkOptions {
    pub fn wrap<F: OperatorFactory, O: EventTimers>(
        self,
        factory: Arc<F>,
        build: fn(&F, Option<&State>) -> Result<O, String>,
        context: &Context,
    ) -> Result<TimedFactory, Invalid> {
        let idle_timeout = self.idle_timeout.map_or(Some(Duration::from_secs(60)), |timeout| timeout.0);
        let policy = WatermarkPolicy {
            lateness: Some(time::span(Span::or(self.lateness, Duration::ZERO))),
            idle_timeout: idle_timeout.filter(|_| !context.inflow.finite).map(time::span),
            delay: context.inflow.delay,
        };
        let port = |port| TimedPort { sources: context.inflow.port(port).sources.clone(), attribute: None };
        let setup = WatermarkSetup {
            policy,
            ports: (0..context.shape.inputs.len()).map(port).collect(),
            max_future: time::span(Span::or(self.max_future, Duration::from_secs(3_600))),
            stats: context.stats.clone(),
        };
        Ok(TimedFactory {
            inner: factory.clone(),
            build: Box::new(move |state| Ok(Box::new(build(&factory, state)?))),
            time: Arc::new(context.expression("watermark.time", &self.time)?),
            setup,
        })
    }
}

impl OperatorFactory for TimedFactory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let watermark = Watermark::new(None, &self.setup);
        Ok(Box::new(Timed { inner: (self.build)(state)?, time: self.time.clone(), watermark }))
    }
}

/// The plugin's own state holds the watermark, so that it never goes back.
struct Timed {
    inner: Box<dyn EventTimers>,
    time: Arc<Expression>,
    watermark: Watermark,
}

impl Timed {
    fn publish(&mut self, now: Micros) {
        self.watermark.publish(now);
        // The end of all input is a signal of its own.
        if self.watermark.time < Micros::MAX / 2 {
            self.inner.set_watermark(self.watermark.time);
        }
    }
}

impl Operator for Timed {
    fn poll_ready(&mut self, work: Work, now: Micros, waker: &Waker) -> Option<Delay> {
        if let Work::Signal(signal) = work {
            let first = self.inner.event_timer();
            self.watermark.follow(signal, first, now, |reached| first.filter(|&first| first <= reached));
            self.publish(now);
        }
        self.inner.poll_ready(work, now, waker)
    }

    fn ready_rows(&self, batch: &Batch) -> usize {
        self.inner.ready_rows(batch)
    }

    fn process(&mut self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        self.inner.process(port, batch, now, output);
        let (mut scope, mut inputs, latest) = (Scope::new(now), Inputs::default(), self.watermark.latest_allowed(now));
        self.watermark.begin(port, batch, now);
        for event in batch.iter() {
            scope.reset();
            let time = self.time.value(event, &scope).and_then(|value| value.time());
            if let Some(time) = time.ok().filter(|&time| time <= latest) {
                self.watermark.observe(&mut inputs, (port, batch, event), time, now);
            }
        }
        self.publish(now);
    }

    fn signal(&mut self, signal: Signal, now: Micros, output: &mut Output) -> Progress {
        self.inner.signal(signal, now, output)
    }

    fn timer(&self) -> Option<Micros> {
        let by_event_time = self.inner.event_timer().and_then(|time| self.watermark.due(time));
        self.inner.timer().into_iter().chain(by_event_time).min()
    }

    fn suspend_idle_timeouts(&mut self, now: Micros) {
        self.watermark.restart_idle_timeouts(now);
    }

    fn cancel_work(&mut self) {
        self.inner.cancel_work();
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(factory) = (factory as &dyn Any).downcast_ref::<TimedFactory>() {
            self.time = factory.time.clone();
            self.watermark.reconfigure(&factory.setup);
            self.inner.reconfigure(&*factory.inner);
        }
    }

    fn poll_save(&mut self, interrupt: bool, waker: &Waker) -> SaveStatus {
        self.inner.poll_save(interrupt, waker)
    }

    fn save(&mut self, whole: bool) -> Result<State, String> {
        self.inner.save(whole)
    }

    fn last_saved(&self) -> Option<State> {
        self.inner.last_saved()
    }
}
