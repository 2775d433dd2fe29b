//! Checks an operator: its ports, its calls, and saving and restoring its state.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

use super::report::{CheckStatus, PluginCheck};
use crate::keyed::is_kept_by_host;
use crate::node_type::{PluginNodeType, own_options};
use crate::version::Placement;
use crate::worker::Remote;
use headgate_data::event::{Batch, ERR, Output, json as text, time};
use headgate_model::node::{
    Delay, NodeType, Operator, OperatorFactory, Progress, SaveStatus, Signal, State, Work, stats,
};

const MAX_CALLS: usize = 100_000;

impl PluginCheck {
    pub(super) fn exercise_operator(
        &mut self,
        node_type: &PluginNodeType,
        bound: &Value,
        events: &Batch,
    ) -> Option<()> {
        let Placement::Worker(launcher) = node_type.placement.clone() else { return None };
        let (options, max_batch) = (own_options(bound), node_type.manifest.max_batch());
        let ports = node_type.shape(bound).map_err(|invalid| invalid.why).map(|shape| {
            let outputs: Vec<_> = shape.outputs.iter().map(|port| &*port.name).collect();
            let detail = format!("{} -> {}", shape.inputs.join(", "), outputs.join(", "));
            (Arc::new(shape), detail)
        });
        let remote = Remote {
            launcher,
            options: options.into(),
            shape: self.step("ports", ports)?,
            stats: Arc::default(),
            max_batch,
        };
        let mut instance = self.step("create", remote.build(None).map(|instance| (instance, String::new())))?;
        let timer = instance.timer().map(|_| Work::Signal(Signal::Timer));
        let work = timer.into_iter().chain((0..remote.shape.inputs.len()).map(|port| Work::Batch(port, events)));
        self.drive("process", &remote, &mut *instance, work.collect())?;
        if !remote.shape.stateful {
            return Some(());
        }

        let saved = self.step(
            "save",
            save(&mut *instance).map(|state| {
                let detail = format!(
                    "version {}, {} keys, {} bytes",
                    state.version,
                    state.entries().map_or(0, |entries| entries.len()),
                    state.log.len()
                );
                (state, detail)
            }),
        )?;
        let restored = remote.build(Some(&saved)).and_then(|mut restored| {
            // Until the instance has had a call, a save would only return the state that it was restored from.
            call(&remote, &mut *restored, Work::Batch(0, &Batch::default()), &mut IndexMap::new())?;
            let again = save(&mut *restored)?;
            Ok((restored, again.entries() == saved.entries()))
        });
        let (mut instance, is_same) = self.step("restore", restored.map(|restored| (restored, String::new())))?;
        if !is_same {
            self.note(
                "restore",
                CheckStatus::Warning,
                "a restored instance saves other bytes than the original did, so some state may be lost in a \
                 swap"
                    .into(),
            );
        }
        match remote.build(Some(&State { version: saved.version.saturating_add(1), ..saved.clone() })) {
            _ if saved.entries().is_some_and(|entries| entries.keys().all(|key| is_kept_by_host(key))) => {
                self.note("newer state", CheckStatus::Skipped, "it has no state; give `--events` that make some".into())
            }
            Ok(_) => self.note(
                "newer state",
                CheckStatus::Warning,
                "the plugin accepts state of a newer version than it writes, so after a rollback it could misread that \
                 state".into(),
            ),
            Err(_) => self.note("newer state", CheckStatus::Ok, "refused".into()),
        }
        let ends = (0..remote.shape.inputs.len())
            .map(|port| Work::Signal(Signal::End { port, last: port + 1 == remote.shape.inputs.len() }));
        self.drive("end", &remote, &mut *instance, ends.collect())
    }

    fn drive(
        &mut self,
        check: &'static str,
        remote: &Remote,
        instance: &mut dyn Operator,
        work: Vec<Work>,
    ) -> Option<()> {
        let mut sent = IndexMap::new();
        let errors =
            work.into_iter().map(|work| call(remote, instance, work, &mut sent)).collect::<Result<Vec<_>, _>>();
        let first_error = match errors {
            Ok(errors) => errors.into_iter().flatten().next(),
            Err(why) => {
                self.note(check, CheckStatus::Failed, why);
                return None;
            }
        };
        let counts = sent.iter().map(|(port, count)| format!("{count} on {port}")).collect::<Vec<_>>().join(", ");
        let has_crashed = remote.stats.cell(stats::WORKER_CRASHES, &[]).get() > 0;
        match first_error {
            _ if has_crashed => {
                self.note(check, CheckStatus::Failed, first_error.unwrap_or_else(|| "its worker crashed once".into()))
            }
            Some(why) => self.note(check, CheckStatus::Warning, format!("{counts}; the first on err: {why}")),
            None => self.note(check, CheckStatus::Ok, counts),
        }
        (!has_crashed).then_some(())
    }
}

/// Waits for the worker to give the instance's whole state.
fn save(instance: &mut dyn Operator) -> Result<State, String> {
    loop {
        match instance.poll_save(true, Waker::noop()) {
            SaveStatus::Ready => return instance.save(true),
            SaveStatus::Failed(why) => return Err(why),
            SaveStatus::Saving | SaveStatus::Working => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Runs `work` to its end, counts the events on each port in `sent`, and returns the first error sent to `err`.
fn call(
    remote: &Remote,
    instance: &mut dyn Operator,
    work: Work,
    sent: &mut IndexMap<String, usize>,
) -> Result<Option<String>, String> {
    let ports = &remote.shape.outputs;
    let mut first_error = None;
    let collect = |input: &Batch, write: &mut dyn FnMut(&mut Output)| {
        let mut output = Output::new("", input, &vec![true; ports.len()]);
        write(&mut output);
        output
            .finish()
            .into_iter()
            .enumerate()
            .filter_map(|(port, produced)| Some((port, produced.batch?)))
            .collect::<Vec<_>>()
    };
    let mut rest = if let Work::Batch(_, batch) = work { batch.clone() } else { Batch::default() };
    for _ in 0..MAX_CALLS + rest.len() {
        let work = if let Work::Batch(port, _) = work { Work::Batch(port, &rest) } else { work };
        while let Some(delay) = instance.poll_ready(work, time::now(), Waker::noop()) {
            let (Delay::Paused(why) | Delay::PausedUntil(why, _)) = delay else {
                std::thread::sleep(Duration::from_millis(1));
                continue;
            };
            return Err(why);
        }
        let mut progress = Progress::Done;
        let leaving = match work {
            Work::Batch(port, batch) => {
                let first = batch.slice(0..instance.ready_rows(batch));
                rest = batch.slice(first.len()..batch.len());
                collect(&first, &mut |output| instance.process(port, &first, time::now(), output))
            }
            Work::Signal(signal) => {
                collect(&Batch::default(), &mut |output| progress = instance.signal(signal, time::now(), output))
            }
        };
        let conform = |(port, batch): (usize, Batch)| {
            if ports[port].has_schema() {
                collect(&batch, &mut |output| ports[port].conform(&batch, port, output))
            } else {
                vec![(port, batch)]
            }
        };
        for (port, batch) in leaving.into_iter().flat_map(conform) {
            *sent.entry(ports[port].name.clone()).or_default() += batch.len();
            let why = batch.get(0).filter(|_| port == ERR).and_then(|event| event.field("error"));
            first_error = first_error.or(why.map(|why| text::as_text(why).into_owned()));
        }
        if progress == Progress::Done && rest.is_empty() {
            return Ok(first_error);
        }
    }
    Err("it still answers \"more\" after 100,000 calls".into())
}
