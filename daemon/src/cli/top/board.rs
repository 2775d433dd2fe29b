//! What `top` shows: each operator's rates between two polls of the daemon.

use std::collections::HashMap;
use std::time::Instant;

use indexmap::IndexMap;
use ratatui::widgets::TableState;

use crate::admin::wire::{Live, Operator, Pipelines, Tone};
use crate::cli::remote::verdict_lines;

pub(super) const ORDERS: [&str; 4] = ["file order", "events", "busy", "errors"];

#[derive(Default)]
pub(super) struct Board {
    pub entries: Vec<Entry>,
    /// The worst first.
    pub verdict: Vec<(Tone, String)>,
    /// Why the last poll failed.
    pub poll_error: Option<String>,
    pub cursor: TableState,
    /// An index into [`ORDERS`].
    pub order: usize,
    polled_at: Option<Instant>,
}

/// One operator's row. Rates are per second, and are absent until two polls have seen the operator.
pub(super) struct Entry {
    pub pipeline: String,
    pub operator: Operator,
    pub live: Live,
    pub in_rate: Option<f64>,
    pub out_rates: IndexMap<String, f64>,
    pub busy: Option<f64>,
}

impl Entry {
    /// The total rate of the output ports, apart from `err` and `metrics`.
    pub fn out_rate(&self) -> Option<f64> {
        let own = self.out_rates.iter().filter(|(port, _)| !["err", "metrics"].contains(&port.as_str()));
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
    pub fn update(&mut self, snapshot: Pipelines, time: Instant) {
        let seconds = self.polled_at.replace(time).map_or(1.0, |before| (time - before).as_secs_f64());
        let selected = self.selected().map(Entry::key);
        let before: HashMap<_, _> = self.entries.drain(..).map(|entry| (entry.key(), entry.live)).collect();
        let rate = |now: u64, before: u64| now.saturating_sub(before) as f64 / seconds;
        self.verdict = verdict_lines(&snapshot);
        self.verdict.sort_by_key(|(tone, _)| std::cmp::Reverse(*tone));
        self.poll_error = None;
        for pipeline in snapshot.pipelines {
            for mut operator in pipeline.operators {
                let Some(live) = operator.live.take() else { continue };
                let old = before.get(&(pipeline.name.clone(), operator.id));
                let out_rates = live
                    .out
                    .iter()
                    .filter_map(|(port, &count)| Some((port.clone(), rate(count, *old?.out.get(port)?))));
                self.entries.push(Entry {
                    pipeline: pipeline.name.clone(),
                    in_rate: old
                        .filter(|_| !live.r#in.is_empty())
                        .map(|old| rate(live.r#in.values().sum(), old.r#in.values().sum())),
                    out_rates: out_rates.collect(),
                    busy: old.and_then(|old| Some((live.busy_seconds? - old.busy_seconds?).max(0.0) / seconds)),
                    operator,
                    live,
                });
            }
        }
        self.sort(selected);
    }

    pub fn selected(&self) -> Option<&Entry> {
        self.entries.get(self.cursor.selected()?).or(self.entries.last())
    }

    pub fn next_sort_order(&mut self) {
        self.order = (self.order + 1) % ORDERS.len();
        self.entries.sort_by_key(Entry::key);
        self.sort(None);
    }

    fn sort(&mut self, selected: Option<(String, u32)>) {
        let weight = |entry: &Entry| {
            [None, entry.in_rate.or(entry.out_rate()), entry.busy, Some(entry.errors() as f64)][self.order]
                .unwrap_or(0.0)
        };
        self.entries.sort_by(|left, right| weight(right).total_cmp(&weight(left)));
        self.cursor.select(Some(self.entries.iter().position(|entry| Some(entry.key()) == selected).unwrap_or(0)));
    }
}
