//! What `top` shows: each operator's rates between two surveys.

use std::collections::HashMap;
use std::time::Instant;

use indexmap::IndexMap;
use ratatui::widgets::TableState;

use crate::admin::wire::{Live, Operator, Pipelines};

pub(super) const ORDERS: [&str; 4] = ["file order", "events", "busy", "errors"];

#[derive(Default)]
pub(super) struct Board {
    pub entries: Vec<Entry>,
    pub hindrances: Vec<String>,
    /// Why the last survey failed.
    pub report_error: Option<String>,
    pub cursor: TableState,
    /// A place in [`ORDERS`].
    pub order: usize,
    surveyed: Option<Instant>,
}

/// Rates are for one second, and there are none until an operator has been seen twice.
pub(super) struct Entry {
    pub pipeline: String,
    pub operator: Operator,
    pub live: Live,
    pub taken: Option<f64>,
    pub given: IndexMap<String, f64>,
    pub busy: Option<f64>,
}

impl Entry {
    /// What leaves by the ports that carry results.
    pub fn passed(&self) -> Option<f64> {
        let own = self.given.iter().filter(|(port, _)| !["err", "metrics"].contains(&port.as_str()));
        own.map(|(_, rate)| *rate).reduce(|sum, rate| sum + rate)
    }

    pub fn errors(&self) -> u64 {
        self.live.out.get("err").copied().unwrap_or(0)
    }

    fn key(&self) -> (String, u32) {
        (self.pipeline.clone(), self.operator.id)
    }
}

impl Board {
    pub fn update(&mut self, survey: Pipelines, time: Instant) {
        let seconds = self.surveyed.replace(time).map_or(1.0, |before| (time - before).as_secs_f64());
        let chosen = self.chosen().map(Entry::key);
        let before: HashMap<_, _> = self.entries.drain(..).map(|entry| (entry.key(), entry.live)).collect();
        let rate = |now: u64, before: u64| now.saturating_sub(before) as f64 / seconds;
        self.hindrances.clear();
        self.report_error = None;
        for pipeline in survey.pipelines {
            self.hindrances
                .extend(pipeline.hindrances.iter().map(|found| format!("{}: {}", pipeline.name, found.message)));
            for mut operator in pipeline.operators {
                let Some(live) = operator.live.take() else { continue };
                let old = before.get(&(pipeline.name.clone(), operator.id));
                let given = live
                    .out
                    .iter()
                    .filter_map(|(port, &count)| Some((port.clone(), rate(count, *old?.out.get(port)?))));
                self.entries.push(Entry {
                    pipeline: pipeline.name.clone(),
                    taken: old
                        .filter(|_| !live.r#in.is_empty())
                        .map(|old| rate(live.r#in.values().sum(), old.r#in.values().sum())),
                    given: given.collect(),
                    busy: old.and_then(|old| Some((live.busy_seconds? - old.busy_seconds?).max(0.0) / seconds)),
                    operator,
                    live,
                });
            }
        }
        self.sort(chosen);
    }

    pub fn chosen(&self) -> Option<&Entry> {
        self.entries.get(self.cursor.selected()?).or(self.entries.last())
    }

    pub fn sort_otherwise(&mut self) {
        self.order = (self.order + 1) % ORDERS.len();
        self.entries.sort_by_key(Entry::key);
        self.sort(None);
    }

    fn sort(&mut self, chosen: Option<(String, u32)>) {
        let weight = |entry: &Entry| {
            [None, entry.taken.or(entry.passed()), entry.busy, Some(entry.errors() as f64)][self.order].unwrap_or(0.0)
        };
        self.entries.sort_by(|left, right| weight(right).total_cmp(&weight(left)));
        self.cursor.select(Some(self.entries.iter().position(|entry| Some(entry.key()) == chosen).unwrap_or(0)));
    }
}
