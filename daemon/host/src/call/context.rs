//! The context of a call, and the services that every hook has.

use headgate_plugin::abi;

use crate::connector::{Items, RecordLog};
use crate::series::{self, Kind};
use crate::session::{Session, log};
use crate::values::read_as;
use crate::worker::{Recording, Retry, SendReport};
use headgate_data::event::{Batch, Change, ERR, Output, Path, Scanner, Step};
use headgate_model::expr::{Scope, unknown};
use headgate_model::node::State;

const MAX_PATHS: usize = 65_536;

pub(crate) struct Call<'a> {
    pub session: &'a mut Session,
    /// The rows that the plugin sees, and where it writes.
    pub flow: Option<(&'a Batch, Output<'a>)>,
    /// In a worker, the plugin's output is recorded for the daemon, and `flow` only detects what the daemon would
    /// refuse.
    pub recording: Option<&'a mut Recording>,
    /// In `poll`: the records that the plugin has given.
    pub records: Option<&'a mut RecordLog>,
    /// In `send` and `recover`: the rows, and what the plugin has said of them.
    pub request: Option<(&'a Items<'a>, &'a mut SendReport)>,
    pub manifest: Option<Vec<u8>>,
    /// In `save`: whether the state must be whole, and what has been written.
    pub saving: Option<(bool, Option<State>)>,
    pub restoring: std::vec::IntoIter<(&'a [u8], &'a [u8])>,
    /// The name of the hook that runs.
    pub(super) hook: &'static str,
    /// All input has ended, so a new timer by event time would be due at once, for ever.
    pub is_past_end: bool,
    pub error: Option<String>,
    retry: Option<Retry>,
    /// The port and the cause of the event that was just sent.
    pub(super) last_sent: Option<(usize, u32)>,
    /// Memory that the plugin may point into until the call ends.
    pub(super) columns: Vec<Vec<abi::Value>>,
    pub(super) members: Vec<Vec<abi::Member>>,
    pub(super) texts: Vec<Vec<u8>>,
    pub(super) scope: Scope,
    /// Buffers for edits.
    pub(super) values: Vec<u8>,
    pub(super) handles: Vec<u32>,
    pub(super) changes: Vec<Change<'static>>,
    pub(super) scanner: Scanner,
    series_key: String,
}

/// How a hook has ended, if it has not failed.
pub(crate) enum Returned {
    Done,
    More,
    End,
    Split,
    Retry(Retry),
}

impl<'a> Call<'a> {
    pub fn new(session: &'a mut Session) -> Self {
        if let Some(keyed) = &mut session.keyed {
            keyed.begin_call();
        }
        Call {
            session,
            flow: None,
            recording: None,
            records: None,
            request: None,
            manifest: None,
            saving: None,
            restoring: Default::default(),
            hook: "",
            is_past_end: false,
            error: None,
            retry: None,
            last_sent: None,
            columns: Vec::new(),
            members: Vec::new(),
            texts: Vec::new(),
            scope: Scope::new(0),
            values: Vec::new(),
            handles: Vec::new(),
            changes: Vec::new(),
            scanner: Scanner::default(),
            series_key: String::new(),
        }
    }

    /// Runs a hook that may return the `allowed` statuses, besides `HG_OK` and `HG_ERROR`.
    pub fn run_allowing(
        &mut self,
        name: &'static str,
        allowed: &[abi::Status],
        hook: impl FnOnce(abi::Call) -> abi::Status,
    ) -> Result<Returned, String> {
        self.hook = name;
        let watcher = self.session.watcher(name);
        let raw = (&raw mut *self).cast();
        let status = watcher(|| hook(raw));
        let misuse = |what: &str| Err(format!("the plugin's `{name}` hook {what}"));
        match (status, allowed.contains(&status)) {
            (abi::OK, _) => Ok(Returned::Done),
            (abi::ERROR, _) => self.error.take().map_or_else(|| misuse("failed without a message"), Err),
            (abi::MORE, true) => Ok(Returned::More),
            (abi::END, true) => Ok(Returned::End),
            (abi::SPLIT, true) => Ok(Returned::Split),
            (abi::RETRY, true) if let Some(retry) = self.retry.take() => Ok(Returned::Retry(retry)),
            (abi::RETRY, true) => misuse("returned HG_RETRY without calling `retry`"),
            (abi::MORE, false) => misuse("returned HG_MORE, which only `timer`, `end` and `poll` may"),
            (abi::RETRY..=abi::END, false) => {
                let word = ["HG_RETRY", "HG_SPLIT", "HG_END"][(status - abi::RETRY) as usize];
                misuse(&format!("returned {word}, which it may not"))
            }
            _ => misuse(&format!("returned {status}, which is no status")),
        }
    }

    pub fn run(&mut self, name: &'static str, hook: impl FnOnce(abi::Call) -> abi::Status) -> Result<(), String> {
        self.run_allowing(name, &[], hook).map(drop)
    }

    pub fn retry(&mut self, row: u32, after: i64, why: &str) -> Result<(), String> {
        let in_flow = self.flow.as_ref().map(|(batch, _)| batch.len());
        let rows = in_flow.or(self.request.as_ref().map(|(items, _)| items.len())).unwrap_or(0);
        let row = if row == abi::NO_ROW { 0 } else { row as usize };
        if !self.session.permissions.retries {
            return Err(format!(
                "only a source, a sink or an operator that has `waits` in its manifest can retry: {why}"
            ));
        } else if row >= rows.max(1) {
            return Err(format!("the plugin named row {row} of a batch of {rows}"));
        }
        self.retry = Some(Retry { row, after, why: why.into() });
        Ok(())
    }

    pub fn log(&mut self, level: i32, message: &str) {
        match &mut self.session.reports {
            Some(reports) => reports.log(level, message),
            None => log(&self.session.stats, level, message),
        }
    }

    /// Adds to a counter, or sets a gauge to the number that has these bits. `parts` are the series' name, and then each
    /// label's name and value.
    pub fn measure(
        &mut self,
        kind: Kind,
        parts: impl Iterator<Item = impl AsRef<str>>,
        number: u64,
    ) -> Result<(), String> {
        let key = &mut self.series_key;
        key.clear();
        for part in parts {
            if part.as_ref().contains('\0') {
                return Err("the name or a label of a series holds a zero byte".into());
            }
            key.extend([part.as_ref(), "\0"]);
        }
        key.pop();
        let Session { series, stats, reports, .. } = &mut *self.session;
        let known = &mut series[kind as usize];
        if !known.contains_key(key) {
            known.insert(key.clone(), series::cell(stats, kind, key)?);
        }
        match (kind, reports) {
            (Kind::Gauge, _) if !f64::from_bits(number).is_finite() => {
                return Err("a gauge must be a finite number".into());
            }
            (Kind::Counter, None) => known[key].add(number),
            (Kind::Gauge, None) => known[key].set(number),
            (Kind::Counter, Some(reports)) => reports.count(key, number),
            (Kind::Gauge, Some(reports)) => _ = reports.gauges.insert(key.clone(), f64::from_bits(number)),
        }
        Ok(())
    }

    pub fn option(&mut self, path: &str, kind: abi::Kind) -> Result<abi::Value, String> {
        let options = &self.session.options[..];
        if path.is_empty() {
            return Ok(read_as(Some(options), kind, &self.scope));
        }
        let path = Path::parse(path)?;
        Ok(read_as(Step::member(options, &path.name).and_then(|value| path.descend(value)), kind, &self.scope))
    }

    pub fn path(&mut self, text: &str) -> Result<u32, String> {
        let Session { paths, handles, .. } = &mut *self.session;
        if let Some(&handle) = handles.get(text) {
            return Ok(handle);
        } else if paths.len() >= MAX_PATHS {
            return Err("an instance has at most 65,536 paths".into());
        }
        paths.push((Path::parse(text.strip_prefix('%').unwrap_or(text))?, text.starts_with('%')));
        Ok(*handles.entry(text.into()).or_insert(paths.len() as u32 - 1))
    }

    pub fn port(&self, name: &str) -> Result<u32, String> {
        let ports = || self.session.ports.iter().zip(0..).filter(|&(_, index)| index != ERR as u32);
        ports()
            .find(|(known, _)| *known == name)
            .map(|(_, index)| index)
            .ok_or_else(|| unknown("port", name, ports().map(|(known, _)| known.as_str())))
    }
}
