//! The sink's options, and its thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::metric::{Metric, MetricOptions, names_of};
use super::series::{SeriesTable, SharedTable, Update};
use headgate_data::event::{Batch, time};
use headgate_model::expr::Scope;
use headgate_model::node::{
    Ack, ConnectorError, Context, Invalid, NodeShape, Options, Runnable, Sink, SinkContext, Span,
};

/// Turns events into series on the daemon's `/metrics`. See [Prometheus](prometheus.md).
#[derive(Deserialize, JsonSchema)]
pub struct SinkOptions {
    /// The metrics by name, each with [`type`, `value`, `labels`, `buckets`, `help` and `where`](prometheus.md#metrics).
    metrics: IndexMap<String, MetricOptions>,
    /// The largest number of series, over all of this sink's metrics. An event that would exceed the limit goes to the
    /// `err` port. Default: 10000.
    #[schemars(range(min = 1, max = 1_000_000))]
    max_series: Option<usize>,
    /// A series that no event has touched for this long is removed. Default: 1h.
    ttl: Option<Span>,
}

impl Options for SinkOptions {
    fn shape(options: &serde_json::Value) -> Result<NodeShape, Invalid> {
        let mut shape = NodeShape::default();
        for (name, metric) in options["metrics"].as_object().into_iter().flatten() {
            for taken in names_of(name, metric["type"] == "histogram").map_err(|why| Invalid::new("metrics", why))? {
                if let Some(taken) = shape.metric_names.replace(taken) {
                    let why = format!("`{taken}` is declared twice, since a histogram takes that name too");
                    return Err(Invalid::new("metrics", why));
                }
            }
        }
        Ok(shape)
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let ttl = Span::or(self.ttl, Duration::from_secs(3_600));
        if self.metrics.is_empty() {
            return Err(Invalid::new("metrics", "needs at least one metric"));
        } else if ttl.is_zero() {
            return Err(Invalid::new("ttl", "must be more than 0"));
        }
        let metrics = self.metrics.into_iter().map(|(name, metric)| metric.build(name, context));
        let metrics = metrics.collect::<Result<_, _>>()?;
        Ok(Runnable::Sink(Arc::new(PrometheusSink { metrics, max_series: self.max_series.unwrap_or(10_000), ttl })))
    }
}

struct PrometheusSink {
    metrics: Vec<Metric>,
    max_series: usize,
    ttl: Duration,
}

impl PrometheusSink {
    fn count(&self, batch: &Batch, table: &mut SeriesTable, updates: &mut [Update]) -> Ack {
        let (now, mut scope) = (Instant::now(), Scope::new(time::now()));
        let (mut text, mut refused) = (String::new(), Vec::new());
        table.expire(now);
        for (row, event) in batch.iter().enumerate() {
            scope.reset();
            let mut pairs = self.metrics.iter().zip(&mut *updates);
            let evaluated = pairs.try_for_each(|(metric, update)| metric.evaluate(event, &scope, &mut text, update));
            if let Err(why) = evaluated.and_then(|()| table.apply(updates, now)) {
                refused.push((row, why));
            }
        }
        Ack { events: batch.len(), refused }
    }
}

impl Sink for PrometheusSink {
    fn takes_row_kinds(&self) -> bool {
        true
    }

    fn run(&self, context: &dyn SinkContext) -> Result<(), ConnectorError> {
        let table = context.stats().attach::<SharedTable>();
        table.lock().declare(self.metrics.iter().map(|metric| metric.declaration.clone()), self.max_series, self.ttl);
        let mut updates = vec![Update::default(); self.metrics.len()];
        while let Some(batch) = context.wait() {
            let ack = self.count(&batch, &mut table.lock(), &mut updates);
            context.confirm(ack);
        }
        Ok(())
    }
}
