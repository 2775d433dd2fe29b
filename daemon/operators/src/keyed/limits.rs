//! The options that bound an operator's keys.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::entry::MAIN;
use super::key::{MAX_KEY_BYTES, write_canonical};
use headgate_data::event::time::{self, Micros};
use headgate_data::event::{Batch, Event};
use headgate_model::expr::{Row, Scope, Term};
use headgate_model::node::stats::{self, Cell, node_log};
use headgate_model::node::{Context, Invalid, Span, Sql, Stats};
use headgate_state::Tables;

const KEYS_IN_CACHE: usize = 50_000;

#[derive(Deserialize, JsonSchema)]
pub struct KeyedOptions {
    /// An expression that groups events, such as `user_id`. The node keeps separate state for each value, which is
    /// called a key.
    key: Option<Sql>,
    /// The time to live of a key. A key's state is deleted when no event with that key has arrived for this long.
    ttl: Option<Span>,
    /// The largest number of keys that the node keeps state for at one time. Default: 1,000,000.
    #[schemars(range(min = 1))]
    max_keys: Option<usize>,
    /// What happens to an event with a new key once `max_keys` is reached. `refuse` sends the event to the `err` port.
    /// `evict` deletes the least recently used key to make room.
    when_full: Option<AtMaxKeys>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum AtMaxKeys {
    Refuse,
    Evict,
}

pub struct KeyPolicy {
    key: Option<Term>,
    pub limits: KeyLimits,
}

#[derive(Clone)]
pub struct KeyLimits {
    pub ttl: Option<Micros>,
    pub max_keys: usize,
    pub evicts: bool,
    /// `when_full` is an option of the operator.
    may_evict: bool,
    /// The first key that is forgotten for each cause is logged, since its state may hold what was never sent.
    pub warns: bool,
    expired: Cell,
    evicted: Cell,
    stats: Arc<Stats>,
}

/// Why a key is forgotten.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Ttl,
    Deadline,
    Eviction,
}

impl KeyedOptions {
    pub fn build(self, context: &Context, default_ttl: Option<Duration>) -> Result<KeyPolicy, Invalid> {
        let given = [
            ("ttl", self.ttl.is_some()),
            ("max_keys", self.max_keys.is_some()),
            ("when_full", self.when_full.is_some()),
        ];
        if self.key.is_none() {
            Invalid::refuse_given(&given, "applies only with `key`")?;
        }
        let ttl = self.ttl.map(|ttl| ttl.0).or(default_ttl).filter(|_| self.key.is_some());
        let key = self.key.map(|key| context.expression("key", &key)).transpose()?.map(|key| key.into_term());
        Ok(KeyPolicy { key, limits: KeyLimits::new(ttl, self.max_keys, self.when_full, context.stats) })
    }
}

impl KeyPolicy {
    /// Replaces `out` with the event's key, which is empty for an operator without `key`.
    #[inline]
    pub fn key_of(&self, event: Event, scope: &Scope, out: &mut Vec<u8>) -> Result<(), String> {
        out.clear();
        let Some(key) = &self.key else { return Ok(()) };
        write_canonical(key, &Row::new(event, scope), out).map_err(|fault| format!("key: {fault}"))?;
        if out.len() > MAX_KEY_BYTES { Err("key: it is longer than 1 MiB".into()) } else { Ok(()) }
    }

    /// The hash of each event's key, for [`Tables::prefetch`]. There are none while the keys fit the processor's cache.
    pub fn hashes_to_prefetch(&self, tables: &Tables, batch: &Batch, now: Micros) -> Vec<u64> {
        if tables.len(MAIN) < KEYS_IN_CACHE {
            return Vec::new();
        }
        let (mut scope, mut key) = (Scope::new(now), Vec::new());
        let hash = |event| {
            scope.reset();
            self.key_of(event, &scope, &mut key).map_or(0, |()| tables.key(MAIN, &key).hash())
        };
        batch.iter().map(hash).collect()
    }
}

impl KeyLimits {
    pub fn new(
        ttl: Option<Duration>,
        max_keys: Option<usize>,
        when_full: Option<AtMaxKeys>,
        stats: &Arc<Stats>,
    ) -> KeyLimits {
        let evicts = when_full == Some(AtMaxKeys::Evict);
        let mut limits = KeyLimits { evicts, may_evict: true, stats: stats.clone(), ..KeyLimits::at_most(max_keys) };
        limits.ttl = ttl.map(time::span).filter(|&ttl| ttl < Micros::MAX);
        if limits.ttl.is_some() {
            limits.count_expiry();
        }
        if evicts {
            limits.evicted = stats.cell(stats::KEYS_FORGOTTEN, &[("reason", "evict")]);
        }
        limits
    }

    /// For state that must never be forgotten.
    pub fn at_most(max_keys: Option<usize>) -> KeyLimits {
        let (expired, evicted, stats) = Default::default();
        let max_keys = max_keys.unwrap_or(1_000_000);
        KeyLimits { ttl: None, max_keys, evicts: false, may_evict: false, warns: false, expired, evicted, stats }
    }

    /// The same limits without a refusal, for an operator that calls [`KeyLimits::check_room`] when a row comes, and
    /// adds its key only later.
    pub fn unchecked(&self) -> KeyLimits {
        KeyLimits { max_keys: if self.evicts { self.max_keys } else { usize::MAX }, ..self.clone() }
    }

    #[inline]
    pub fn check_room(&self, tables: &mut Tables, key: &[u8]) -> Result<(), String> {
        let is_full = !self.evicts && tables.len(MAIN) >= self.max_keys;
        if is_full && tables.get(tables.key(MAIN, key)).is_none() {
            Err(self.refusal(tables.len(MAIN)))
        } else {
            Ok(())
        }
    }

    /// Reports the keys that expire, by `ttl` or by deadlines of their own.
    pub fn count_expiry(&mut self) {
        self.expired = self.stats.cell(stats::KEYS_FORGOTTEN, &[("reason", "ttl")]);
    }

    /// Whether keys must be found in the order of their last use.
    pub(super) fn needs_order(&self) -> bool {
        self.ttl.is_some() || self.evicts
    }

    pub(super) fn count(&self, cause: Cause) {
        let (cell, option) =
            if cause == Cause::Eviction { (&self.evicted, "when_full: evict") } else { (&self.expired, "ttl") };
        if self.warns && cause != Cause::Deadline && cell.get() == 0 {
            let metric = stats::KEYS_FORGOTTEN.name;
            node_log!(
                warn,
                self.stats,
                "`{option}` has forgotten a key and deleted the key's `state`; the metric `{metric}` counts such keys"
            );
        }
        cell.add(1);
    }

    pub(super) fn refusal(&self, keys: usize) -> String {
        let or_evict = if self.may_evict { ", or set `when_full: evict`" } else { "" };
        format!("there are already {keys} keys; raise `max_keys`{or_evict}")
    }
}
