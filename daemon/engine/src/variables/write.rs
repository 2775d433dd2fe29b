//! Writes variables for the API. A write applies to all its nodes or to none, and only once it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Builder, Path, Provenance, Step, json};
use headgate_model::expr::unknown;
use headgate_model::vars::{Message, Stamp, Written};
use serde_json::Value;

use super::history::VariableHistory;
use super::update::{Update, refuse};
use super::view::{Refusal, nodes_named};
use crate::binding::{BindRequest, BindResult, Bound, bind};
use crate::dataflow::Dataflow;
use crate::storage::{Scope, Variable};
use crate::variable_change::VariableChange;

/// Control messages can change a node between two steps of a write, which then takes more steps, up to this many.
const MAX_STEPS: usize = 32;

/// A request from the API. A change without a value is an unset.
#[derive(Default)]
pub struct Write {
    pub node: Option<String>,
    pub time: Option<Micros>,
    /// When the write ends.
    pub until: Option<Micros>,
    pub changes: Vec<(Path, Option<Value>)>,
}

/// What the caller must do, off the engine's thread, before it calls [`crate::Engine::write`] again.
pub enum WriteStep {
    /// Call [`PendingWrite::bind`].
    Bind,
    /// Store these, and then call [`PendingWrite::mark_stored`].
    Store(Vec<Variable>),
    /// Nothing: the write has been applied, and every later batch sees it.
    Done,
}

/// A write on its way. The caller must finish one before it begins the next.
pub struct PendingWrite {
    request: Write,
    stamp: Option<Stamp>,
    steps: usize,
    requests: Vec<BindRequest>,
    results: Vec<BindResult>,
    stored: Vec<Variable>,
    change: VariableChange,
    /// The write is only checked, and its message is kept.
    checked: Option<Vec<(String, Written)>>,
}

impl PendingWrite {
    pub fn new(request: Write) -> PendingWrite {
        let (requests, results, stored, change) = Default::default();
        PendingWrite { request, stamp: None, steps: 0, requests, results, stored, change, checked: None }
    }

    /// A write that changes nothing, and is refused if the real one would be.
    pub fn dry_run(request: Write) -> PendingWrite {
        PendingWrite { checked: Some(Vec::new()), ..PendingWrite::new(request) }
    }

    /// After a dry run, what each node would be sent.
    pub fn checked(&self) -> &[(String, Written)] {
        self.checked.as_deref().unwrap_or_default()
    }

    /// The values before and after the write. For one that was refused, those that it asked for.
    pub fn change(&self) -> VariableChange {
        let asked =
            |(path, value): &(Path, Option<Value>)| (path.to_string(), Arc::new(value.clone().unwrap_or_default()));
        let mut change = self.change.clone();
        if change.after.is_empty() {
            change.after = self.request.changes.iter().map(asked).collect();
        }
        let is_unset = self.request.changes.iter().all(|(_, value)| value.is_none());
        VariableChange { until: self.request.until, is_unset, ..change }
    }

    /// Asks the workers of isolated plugins whether they take the new values. This blocks.
    pub fn bind(&mut self) {
        self.results.extend(self.requests.drain(..).map(BindRequest::run));
    }

    pub fn mark_stored(&mut self, variables: Vec<Variable>) {
        self.stored.extend(variables);
    }

    /// What has been stored for this write. After a refusal, the caller must delete it from the store, and then give it
    /// to [`crate::Engine::store_again`].
    pub fn stored(&self) -> &[Variable] {
        &self.stored
    }

    /// Each step checks the write afresh, since the nodes may have changed since the last one.
    pub(crate) fn step(
        &mut self,
        flow: &mut Dataflow,
        history: &mut VariableHistory,
        now: Micros,
    ) -> Result<WriteStep, Refusal> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Err(Refusal::Unavailable(
                "control messages keep changing the nodes of this write; try again".into(),
            ));
        }
        let receivers = self.request.receivers(flow)?;
        let stamp = match self.stamp.clone() {
            Some(stamp) => stamp,
            None => self.stamp.insert(self.request.stamp(flow, &receivers, history.next_arrival(now), now)?).clone(),
        };
        if self.request.until.is_some_and(|until| until <= now) {
            return Err(Refusal::Invalid("the time at which the value should expire has passed already".into()));
        }
        let (mut updates, mut pipeline_writes) = (Vec::new(), Vec::new());
        for index in receivers {
            let checked = self.request.message_for(flow, index, &stamp).and_then(|message| {
                let update = Update::new(flow, index, &message, now)?;
                Ok((self.bind_here(flow, &update)?, update, message))
            });
            let (bound, update, message) = checked.map_err(|why| self.request.refuse(flow, index, why, now))?;
            updates.push((update, bound));
            if self.request.node.is_none() || self.checked.is_some() {
                pipeline_writes.extend(message.writes);
            }
        }
        if !self.requests.is_empty() {
            return Ok(WriteStep::Bind);
        }
        if let Some(checked) = &mut self.checked {
            *checked = pipeline_writes;
            return Ok(WriteStep::Done);
        }
        let by_node = updates
            .iter()
            .flat_map(|(update, _)| variables(Scope::Node(flow.graph().nodes[update.index()].id), update.writes()));
        let all: Vec<_> = by_node.chain(variables(Scope::Pipeline, &pipeline_writes)).collect();
        if flow.is_durable() && !all.iter().all(|variable| self.stored.contains(variable)) {
            return Ok(WriteStep::Store(all));
        }
        for (mut update, bound) in updates {
            self.change.add(std::mem::take(&mut update.change));
            let from_worker = self.find_result(flow, &update).map(|position| self.results.swap_remove(position));
            update.apply(flow, history, bound.or_else(|| from_worker?.into_outcome().ok()));
        }
        history.record(&Scope::Pipeline, &pipeline_writes);
        Ok(WriteStep::Done)
    }

    /// Binds a node that needs no worker. For one that does, checks the worker's answer or asks for one.
    fn bind_here(&mut self, flow: &Dataflow, update: &Update) -> Result<Option<Bound>, String> {
        let Some((values, instance)) = update.binding(flow) else { return Ok(None) };
        let unbound = &flow.graph().nodes[update.index()].unbound;
        if !unbound.is_isolated() {
            return Ok(Some(bind(unbound, values, &instance)?));
        }
        match self.find_result(flow, update).map(|position| self.results[position].error()) {
            Some(Some(why)) => return Err(why.into()),
            Some(None) => {}
            None => self.requests.push(BindRequest::new(flow.graph(), update.index(), values.clone(), instance)),
        }
        Ok(None)
    }

    fn find_result(&self, flow: &Dataflow, update: &Update) -> Option<usize> {
        let place = &flow.graph().nodes[update.index()];
        let mut candidates = self.results.iter().enumerate().filter(|(_, result)| result.node() == place.id).peekable();
        candidates.peek()?;
        let (values, instance) = update.binding(flow)?;
        candidates.find(|(_, result)| result.answers(&place.unbound, values, instance.is_new())).map(|found| found.0)
    }
}

fn variables(scope: Scope, writes: &[(String, Written)]) -> impl Iterator<Item = Variable> {
    writes.iter().cloned().map(move |(name, written)| Variable { scope: scope.clone(), name, written })
}

impl Write {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().map(|(path, _)| &*path.name)
    }

    /// The indices of the nodes that use any of the names.
    fn receivers(&self, flow: &Dataflow) -> Result<Vec<usize>, Refusal> {
        let nodes = &flow.graph().nodes;
        let mut in_scope = nodes_named(flow.graph(), self.node.as_deref())?;
        let uses = |index: usize, name: &str| nodes[index].unbound.uses.contains_key(name);
        if let Some(name) = self.names().find(|name| !in_scope.iter().any(|&index| uses(index, name))) {
            let known = in_scope.iter().flat_map(|&index| nodes[index].unbound.uses.keys().map(String::as_str));
            return Err(Refusal::Invalid(unknown("variable", name, known.collect::<BTreeSet<_>>())));
        }
        let is_set_by_loop = |index: usize, name: &str| {
            let mut blocks = nodes[index].within.iter().filter_map(|&start| nodes[start].block.as_ref());
            blocks.any(|block| block.names_in_use.iter().any(|known| known == name))
        };
        let is_writable = |name: &str| in_scope.iter().any(|&index| uses(index, name) && !is_set_by_loop(index, name));
        if let Some(name) = self.names().find(|name| !is_writable(name)) {
            return Err(Refusal::Invalid(format!("${name} belongs to a loop, which sets it in each iteration")));
        }
        in_scope.retain(|&index| self.names().any(|name| uses(index, name)));
        Ok(in_scope)
    }

    /// Without a time of its own, a write is stamped so that it wins over the present values.
    fn stamp(&self, flow: &Dataflow, receivers: &[usize], arrival: Micros, now: Micros) -> Result<Stamp, Refusal> {
        let present = receivers
            .iter()
            .flat_map(|&index| self.names().filter_map(move |name| flow.node(index).config().written().get(name)));
        let time = match self.time {
            Some(time) => Message::check_time(time, now).map_err(Refusal::Invalid)?,
            None => present.map(|written| written.stamp.time + 1).fold(arrival, Micros::max),
        };
        Ok(Stamp { time, origin: "api".into(), sequence: arrival })
    }

    /// The part of the request that one node uses. A change to one key starts from that node's present value.
    fn message_for(&self, flow: &Dataflow, index: usize, stamp: &Stamp) -> Result<Message, String> {
        let (place, node) = flow.get(index);
        let (unbound, written) = (&place.unbound, node.config().written());
        let mut values: BTreeMap<String, Option<Value>> = BTreeMap::new();
        for (path, new) in self.changes.iter().filter(|(path, _)| unbound.uses.contains_key(&*path.name)) {
            if path.steps.is_empty() {
                values.insert(path.name.to_string(), new.clone());
                continue;
            }
            // The other keys are those of the write that is in force when this one ends, or a value that was meant for a
            // while would last.
            let outlasts = |known: &&Written| known.until.is_none_or(|end| self.until.is_some_and(|own| own <= end));
            let base = written.writes(&path.name).iter().find(outlasts).and_then(|known| known.value.clone());
            let default = unbound.spec.defaults.get(&*path.name).filter(|_| base.is_none());
            if default.is_some_and(|default| default.shown != default.value) && !values.contains_key(&*path.name) {
                return Err(format!(
                    "${path}: the default holds a secret, which changing one key would copy; move the secret to a \
                     variable of its own"
                ));
            }
            let present = || unbound.value(&path.name, &|_| base.clone()).map(Arc::unwrap_or_clone);
            let value = values.entry(path.name.to_string()).or_insert_with(present);
            put(value.get_or_insert_default(), &path.steps, new).map_err(|why| format!("${path}: {why}"))?;
        }
        let with_size = |(name, value): (String, Option<Value>)| {
            let size = value.as_ref().map_or(0, |value| value.to_string().len());
            (name, value, size)
        };
        Ok(Message::new(stamp, self.until, values.into_iter().map(with_size)))
    }

    /// Sends the request to the `err` port of the node that refuses it.
    fn refuse(&self, flow: &mut Dataflow, index: usize, why: String, now: Micros) -> Refusal {
        let refusal = Refusal::Invalid(format!("node `{}` refuses: {why}", flow.graph().nodes[index].config_name()));
        refuse(flow, index, &self.as_event(), &[(0, why)], &flow.origin_without_source(), now);
        refusal
    }

    fn as_event(&self) -> Batch {
        let members: serde_json::Map<_, _> =
            self.changes.iter().map(|(path, value)| (path.to_string(), value.clone().into())).collect();
        let mut builder = Builder::default();
        builder.push_written(Provenance::NOWHERE, |out| json::write_value(out, &members));
        builder.finish(Arc::default())
    }
}

/// Sets or removes the key that `steps` lead to.
fn put(value: &mut Value, steps: &[Step], new: &Option<Value>) -> Result<(), &'static str> {
    if value.is_null() {
        *value = Value::Object(Default::default());
    }
    let (Value::Object(members), [Step::Key(key), deeper @ ..]) = (value, steps) else {
        return Err("only the keys of an object can be changed one at a time");
    };
    match new {
        None if !members.contains_key(&**key) => return Err("there is no such key"),
        _ if !deeper.is_empty() => return put(members.entry(&**key).or_insert(Value::Null), deeper, new),
        Some(new) => members.insert(key.to_string(), new.clone()),
        None => members.shift_remove(&**key),
    };
    Ok(())
}
