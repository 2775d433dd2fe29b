//! Reading and writing variables for the API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::Engine;
use super::slot::{scoped_value, written_value};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Builder, Path, Provenance, Step, json};
use headgate_model::expr::unknown;
use headgate_model::node::{Scope, Variable};
use headgate_model::vars::{Message, Stamp, Written};

/// A request from the API. A change without a value is an unset.
pub struct Write {
    pub node: Option<String>,
    pub time: Option<Micros>,
    pub changes: Vec<(Path, Option<Value>)>,
}

pub enum Refusal {
    NoSuchNode(String),
    Invalid(String),
    NotStored(String),
}

pub struct VariableView {
    pub node: String,
    pub name: String,
    pub value: Arc<Value>,
    /// `None` for a default.
    pub stamp: Option<Stamp>,
    /// It is the value of a loop's iteration, and has no stamp either.
    pub is_scoped: bool,
}

impl Engine {
    /// Applies a request to every node that uses its names, once `store` has kept it. The engine must be at rest.
    pub fn write(
        &mut self,
        request: &Write,
        now: Micros,
        store: impl FnOnce(&[Variable]) -> Result<(), String>,
    ) -> Result<(), Refusal> {
        let graph = self.graph.clone();
        let in_scope = self.nodes_named(request.node.as_deref())?;
        let names = || request.changes.iter().map(|(path, _)| &*path.name);
        let known = || in_scope.iter().flat_map(|&index| graph.nodes[index].unbound.uses.keys().map(String::as_str));
        if let Some(name) = names().find(|name| !known().any(|known| known == *name)) {
            return Err(Refusal::Invalid(unknown("variable", name, known().collect::<BTreeSet<_>>())));
        }
        let is_of_loop = |index: usize, name: &str| {
            let mut blocks = graph.nodes[index].within.iter().filter_map(|&start| graph.nodes[start].block.as_ref());
            blocks.any(|block| block.names_in_use.iter().any(|known| known == name))
        };
        let is_open = |name: &str| {
            in_scope.iter().any(|&index| graph.nodes[index].unbound.uses.contains_key(name) && !is_of_loop(index, name))
        };
        if let Some(name) = names().find(|name| !is_open(name)) {
            return Err(Refusal::Invalid(format!("${name} belongs to a loop, which sets it in each iteration")));
        }
        let arrival = self.ledger.arrivals.next(now);
        let current = in_scope.iter().flat_map(|&index| names().map(move |name| (index, name)));
        let latest = current
            .filter_map(|(index, name)| self.slots[index].written.get(name))
            .map(|written| written.stamp.time + 1)
            .max();
        let time =
            request.time.map_or(Ok(arrival.max(latest.unwrap_or(arrival))), |time| Message::check_time(time, now));
        let stamp = Stamp { time: time.map_err(Refusal::Invalid)?, origin: "api".into(), sequence: arrival };

        let (mut updates, mut history) = (Vec::new(), Vec::new());
        for index in
            in_scope.into_iter().filter(|&index| names().any(|name| graph.nodes[index].unbound.uses.contains_key(name)))
        {
            let accepted = self.message_for(index, request, &stamp).and_then(|message| {
                updates.push(self.accept(index, &message)?);
                history.extend(message.writes.into_iter().filter(|_| request.node.is_none()));
                Ok(())
            });
            if let Err(why) = accepted {
                self.refuse(index, &request.as_event(), &[(0, why.clone())], now);
                return Err(Refusal::Invalid(format!("node `{}` refuses: {why}", graph.nodes[index].config_name())));
            }
        }
        let rows = |scope: Scope, writes: &[(String, Written)]| {
            writes
                .iter()
                .cloned()
                .map(|(name, written)| Variable { scope: scope.clone(), name, written })
                .collect::<Vec<_>>()
        };
        let by_node = updates.iter().flat_map(|update| rows(Scope::Node(graph.nodes[update.index].id), &update.writes));
        store(&by_node.chain(rows(Scope::Pipeline, &history)).collect::<Vec<_>>()).map_err(Refusal::NotStored)?;
        updates.into_iter().for_each(|update| self.apply(update));
        self.ledger.record(Scope::Pipeline, &history);
        Ok(())
    }

    fn nodes_named(&self, name: Option<&str>) -> Result<Vec<usize>, Refusal> {
        let nodes = &self.graph.nodes;
        let found: Vec<_> =
            (0..nodes.len()).filter(|&index| name.is_none_or(|name| nodes[index].config_name() == name)).collect();
        match name.filter(|_| found.is_empty()) {
            Some(name) => Err(Refusal::NoSuchNode(unknown("node", name, nodes.iter().map(|node| node.config_name())))),
            None => Ok(found),
        }
    }

    /// The part of a request that one node uses. A change to one key starts from that node's current value.
    fn message_for(&self, index: usize, request: &Write, stamp: &Stamp) -> Result<Message, String> {
        let (unbound, written) = (&self.graph.nodes[index].unbound, &self.slots[index].written);
        let mut values: BTreeMap<String, Option<Value>> = BTreeMap::new();
        for (path, new) in request.changes.iter().filter(|(path, _)| unbound.uses.contains_key(&*path.name)) {
            let current = || unbound.value(&path.name, &|name| written_value(written, name)).map(Arc::unwrap_or_clone);
            if path.steps.is_empty() {
                values.insert(path.name.to_string(), new.clone());
                continue;
            }
            let default =
                unbound.spec.defaults.get(&*path.name).filter(|_| written_value(written, &path.name).is_none());
            if default.is_some_and(|default| default.shown != default.value) && !values.contains_key(&*path.name) {
                return Err(format!(
                    "${path}: the default holds a secret, which this would copy; give it a variable of its own"
                ));
            }
            let value = values.entry(path.name.to_string()).or_insert_with(current);
            put(value.get_or_insert_default(), &path.steps, new).map_err(|why| format!("${path}: {why}"))?;
        }
        let sized = |(name, value): (String, Option<Value>)| {
            let size = value.as_ref().map_or(0, |value| value.to_string().len());
            (name, value, size)
        };
        Ok(Message::new(stamp, values.into_iter().map(sized)))
    }

    /// Each node's variables that have a value: those that it uses, and any others that were written to it.
    pub fn variables(&self, node: Option<&str>) -> Result<Vec<VariableView>, Refusal> {
        let mut views = Vec::new();
        for index in self.nodes_named(node)? {
            let (node, written) = (&self.graph.nodes[index], &self.slots[index].written);
            for name in node.unbound.uses.keys().chain(written.iter().map(|(name, _)| name)).collect::<BTreeSet<_>>() {
                let own =
                    written.get(name).and_then(|written| Some((written.value.clone()?, Some(written.stamp.clone()))));
                let scoped = scoped_value(&self.slots[index].frames, name).map(|value| (value, None));
                let is_scoped = scoped.is_some();
                let found =
                    scoped.or(own).or_else(|| Some((node.unbound.spec.defaults.get(name)?.shown.clone(), None)));
                views.extend(found.map(|(value, stamp)| VariableView {
                    node: node.config_name().into(),
                    name: name.clone(),
                    value,
                    stamp,
                    is_scoped,
                }));
            }
        }
        // The operators of one query have the same values.
        let mut seen = BTreeSet::new();
        views.retain(|view| seen.insert((view.node.clone(), view.name.clone())));
        Ok(views)
    }
}

fn put(value: &mut Value, steps: &[Step], new: &Option<Value>) -> Result<(), &'static str> {
    if value.is_null() {
        *value = Value::Object(Default::default());
    }
    match (value, steps, new) {
        (Value::Object(members), [Step::Key(key), ..], None) if !members.contains_key(&**key) => {
            return Err("there is no such key");
        }
        (Value::Object(members), [Step::Key(key)], Some(new)) => _ = members.insert(key.to_string(), new.clone()),
        (Value::Object(members), [Step::Key(key)], None) => _ = members.shift_remove(&**key),
        (Value::Object(members), [Step::Key(key), deeper @ ..], _) => {
            put(members.entry(&**key).or_insert(Value::Null), deeper, new)?
        }
        _ => return Err("only the keys of an object can be changed one at a time"),
    }
    Ok(())
}

impl Write {
    fn as_event(&self) -> Batch {
        let members: serde_json::Map<_, _> =
            self.changes.iter().map(|(path, value)| (path.to_string(), value.clone().into())).collect();
        let mut builder = Builder::default();
        builder.push_written(Provenance::NOWHERE, |out| json::write_value(out, &members));
        builder.finish(Arc::default())
    }
}
