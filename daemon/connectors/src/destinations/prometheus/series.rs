//! The series of one sink. They are attached to the node's `Stats`, so they outlast reloads and go with the node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

/// Looking for expired series visits them all, so it is done no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

pub(super) type SharedTable = Mutex<SeriesTable>;

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

pub(super) struct Declaration {
    pub name: String,
    pub help: String,
    pub kind: Kind,
    pub label_names: Vec<String>,
    /// The upper bounds of a histogram's buckets, without the infinite one.
    pub bounds: Vec<f64>,
}

/// What one event does to one metric.
#[derive(Clone, Default)]
pub(super) struct Update {
    pub applies: bool,
    /// As they stand between the braces on the page.
    pub labels: String,
    /// `None` removes the series.
    pub value: Option<f64>,
    /// The series' place in its family, if it exists.
    place: Option<usize>,
}

struct Series {
    /// For a histogram, the sum.
    value: f64,
    /// For a histogram, the observations that fell in each bucket and in no lower one.
    counts: Box<[u64]>,
    touched: Instant,
}

struct Family {
    declaration: Arc<Declaration>,
    series: IndexMap<Arc<str>, Series, foldhash::fast::RandomState>,
}

/// A copy of a family, which can be formatted without holding events up.
pub(super) struct Snapshot {
    pub declaration: Arc<Declaration>,
    /// Each series' labels and value.
    pub series: Vec<(Arc<str>, f64)>,
    /// The counts of all series, one after the other.
    pub counts: Vec<u64>,
}

#[derive(Default)]
pub(super) struct SeriesTable {
    families: Vec<Family>,
    max_series: usize,
    ttl: Duration,
    /// When the table was last swept, and how long after that the next series may expire.
    last_sweep: Option<(Instant, Duration)>,
}

impl SeriesTable {
    /// Replaces the metrics. One keeps its series if its type, label names and buckets are as they were.
    pub fn declare(&mut self, declarations: impl Iterator<Item = Arc<Declaration>>, max_series: usize, ttl: Duration) {
        let mut before = std::mem::take(&mut self.families);
        let family = |new: Arc<Declaration>| {
            let is_same = |Family { declaration: old, .. }: &&mut Family| {
                (&old.name, old.kind, &old.label_names, &old.bounds)
                    == (&new.name, new.kind, &new.label_names, &new.bounds)
            };
            let series = before.iter_mut().find(is_same).map(|old| std::mem::take(&mut old.series));
            Family { declaration: new, series: series.unwrap_or_default() }
        };
        *self = SeriesTable { families: declarations.map(family).collect(), max_series, ttl, last_sweep: None };
    }

    pub fn expire(&mut self, now: Instant) {
        if self.last_sweep.is_some_and(|(then, wait)| now.duration_since(then) < wait) {
            return;
        }
        let mut oldest = Duration::ZERO;
        for family in &mut self.families {
            family.series.retain(|_, series| {
                let age = now.duration_since(series.touched);
                if age < self.ttl {
                    oldest = oldest.max(age);
                }
                age < self.ttl
            });
        }
        self.last_sweep = Some((now, (self.ttl - oldest).max(SWEEP_INTERVAL)));
    }

    /// Makes all of an event's updates, or none. There is one for each metric, in the order of their declarations.
    pub fn apply(&mut self, updates: &mut [Update], now: Instant) -> Result<(), String> {
        let mut count: usize = self.families.iter().map(|family| family.series.len()).sum();
        for (family, update) in self.families.iter().zip(&mut *updates).filter(|(_, update)| update.applies) {
            update.place = family.series.get_index_of(&*update.labels);
            if update.place.is_none() && update.value.is_some() {
                count += 1;
                if count > self.max_series {
                    let (name, most) = (&family.declaration.name, self.max_series);
                    return Err(format!("metrics.{name}: a new series would exceed `max_series`, which is {most}"));
                }
            }
        }
        for (family, update) in self.families.iter_mut().zip(updates).filter(|(_, update)| update.applies) {
            family.apply(update, now);
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Vec<Snapshot> {
        let copy = |family: &Family| Snapshot {
            declaration: family.declaration.clone(),
            series: family.series.iter().map(|(labels, series)| (labels.clone(), series.value)).collect(),
            counts: family.series.values().flat_map(|series| &series.counts).copied().collect(),
        };
        self.families.iter().map(copy).collect()
    }
}

impl Family {
    fn apply(&mut self, update: &Update, now: Instant) {
        let Some(value) = update.value else {
            self.series.swap_remove(&*update.labels);
            return;
        };
        let Declaration { kind, bounds, .. } = &*self.declaration;
        let place = update.place.unwrap_or_else(|| {
            let counts = vec![0; if *kind == Kind::Histogram { bounds.len() + 1 } else { 0 }].into();
            self.series.insert_full(update.labels.as_str().into(), Series { value: 0.0, counts, touched: now }).0
        });
        let series = &mut self.series[place];
        series.touched = now;
        match kind {
            Kind::Counter => series.value += value,
            Kind::Gauge => series.value = value,
            Kind::Histogram => {
                series.value += value;
                series.counts[bounds.partition_point(|&bound| bound < value)] += 1;
            }
        }
    }
}
