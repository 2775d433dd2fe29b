//! Runs an operator in a unit test, with no daemon.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::event::Found;
use crate::instance::{self, Instance, Invocation, Services};
use crate::{Change, Field, Level, OUT, Operator, Progress, Result, Value, abi};

/// An operator with a clock that starts at zero and moves only when told. Events have no metadata here, and port
/// schemas are not applied.
pub struct Harness<O: Operator> {
    instance: Instance<O>,
    options: Vec<u8>,
    host: Host,
    now: i64,
}

#[derive(Default)]
struct Host {
    ports: Vec<String>,
    event: Json,
    /// Owns the JSON text that the operator has borrowed for the current event.
    borrowed: Texts,
    sent: RefCell<HashMap<String, Vec<Json>>>,
    counters: RefCell<HashMap<String, u64>>,
    timer: Cell<i64>,
}

/// A list that grows behind a shared reference.
#[derive(Default)]
struct Texts(OnceCell<Box<(String, Texts)>>);

impl Texts {
    fn keep(&self, text: String) -> &str {
        match self.0.get() {
            Some(taken) => taken.1.keep(text),
            None => &self.0.get_or_init(|| Box::new((text, Texts::default()))).0,
        }
    }
}

impl<O: Operator> Harness<O> {
    /// Makes the operator from its options.
    pub fn new(options: Json) -> Result<Self> {
        let bytes = serde_json::to_vec(&options)?;
        let ports = O::outputs(serde_json::from_value(options).ok().as_ref()).into_iter().map(|port| port.name);
        let host = Host { ports: ports.chain([OUT.into()]).collect(), ..Host::default() };
        let mut harness = Harness { instance: Instance::new(&bytes)?, options: bytes, host, now: 0 };
        harness.advance(Duration::ZERO);
        Ok(harness)
    }

    /// Changes the options, as a control message does.
    pub fn configure(&mut self, options: Json) -> Result {
        let options = serde_json::to_vec(&options)?;
        self.instance.operator = instance::prepare(&options)?;
        self.options = options;
        Ok(())
    }

    /// Sends an event to the first input port.
    pub fn send(&mut self, event: Json) {
        self.send_to(O::INPUTS.first().unwrap_or(&"in"), event);
    }

    /// Sends an event to an input port.
    pub fn send_to(&mut self, port: &str, event: Json) {
        let bytes = event.to_string();
        self.host.event = event;
        self.host.borrowed = Texts::default();
        self.instance.process(Invocation { services: &self.host, port, now: self.now }, 0, bytes.as_bytes());
    }

    /// Moves the clock on, and fires the timer each time that it comes due.
    pub fn advance(&mut self, by: Duration) {
        let until = self.now + by.as_micros() as i64;
        while !O::STATELESS && self.host.timer.get() <= until {
            self.now = self.now.max(self.host.timer.replace(abi::NEVER));
            self.finish("", |instance, invocation| instance.timer(invocation));
        }
        self.now = until;
    }

    /// Ends every input port.
    pub fn end(&mut self) {
        for (index, port) in O::INPUTS.iter().enumerate().filter(|_| !O::STATELESS) {
            self.finish(port, |instance, invocation| instance.end(invocation, index + 1 == O::INPUTS.len()));
        }
    }

    fn finish(&mut self, port: &str, hook: impl Fn(&mut Instance<O>, Invocation) -> Result<Progress>) {
        loop {
            match hook(&mut self.instance, Invocation { services: &self.host, port, now: self.now }) {
                Ok(Progress::More) => {}
                Ok(Progress::Done) => return,
                Err(error) => return self.host.reject(abi::NO_ROW, &error.to_string()),
            }
        }
    }

    /// Saves the state and restores it into another version, or into the same one.
    pub fn swap<New: Operator>(mut self) -> Result<Harness<New>> {
        let mut new = Instance::<New>::new(&self.options)?;
        let mut restored = Vec::new();
        self.instance.state.save(true, |key, json| {
            restored.push(new.restore(O::STATE_VERSION, key.as_bytes(), json.unwrap_or_default()))
        })?;
        restored.into_iter().collect::<Result>()?;
        let ports = Harness::<New>::new(serde_json::from_slice(&self.options)?)?.host.ports;
        let mut harness = Harness {
            instance: new,
            options: self.options,
            host: Host { ports, timer: Cell::new(0), ..self.host },
            now: self.now,
        };
        harness.advance(Duration::ZERO);
        Ok(harness)
    }

    /// Takes what has left by a port. On `err`, that is `{"error", "event"}`.
    pub fn take(&mut self, port: &str) -> Vec<Json> {
        self.host.sent.get_mut().remove(port).unwrap_or_default()
    }

    /// The value of a counter.
    pub fn counter(&self, name: &str) -> u64 {
        self.host.counters.borrow().get(name).copied().unwrap_or(0)
    }
}

/// A path's keys, and its list positions from 0.
fn steps(field: &Field) -> Vec<String> {
    let mut steps = Vec::new();
    let mut quoted = false;
    let mut step = String::new();
    for letter in field.path.replace("\"\"", "\0").chars() {
        match letter {
            '"' => quoted = !quoted,
            '.' | '[' if !quoted => steps.push(std::mem::take(&mut step)),
            ']' if !quoted => step = step.parse::<usize>().map_or(step, |number| number.wrapping_sub(1).to_string()),
            _ => step.push(if letter == '\0' { '"' } else { letter }),
        }
    }
    steps.push(step);
    steps
}

fn change(tree: &mut Json, steps: &[String], new: Option<Json>) -> Result {
    let Some((step, deeper)) = steps.split_first() else {
        *tree = new.unwrap_or_default();
        return Ok(());
    };
    if tree.is_null() && new.is_some() {
        *tree = json!({});
    }
    let removes = new.is_none() && deeper.is_empty();
    match (tree, step.parse::<usize>()) {
        (Json::Object(members), _) if removes => _ = members.shift_remove(step),
        (Json::Object(members), _) if new.is_some() || members.contains_key(step) => {
            change(members.entry(step).or_insert(Json::Null), deeper, new)?
        }
        (Json::Array(items), Ok(at)) if at < items.len() && removes => _ = items.remove(at),
        (Json::Array(items), Ok(at)) if at < items.len() => change(&mut items[at], deeper, new)?,
        _ if new.is_some() => return Err(format!("cannot set `{step}` there").into()),
        _ => {}
    }
    Ok(())
}

impl Host {
    fn send(&self, port: &str, event: Json) -> Result {
        if !self.ports.iter().any(|declared| declared == port) {
            return Err(format!("the plugin does not declare the port `{port}`").into());
        }
        self.sent.borrow_mut().entry(port.into()).or_default().push(event);
        Ok(())
    }
}

impl Services for Host {
    fn read(&self, field: &Field, kind: abi::Kind, _: u32) -> Result<Found<'_>> {
        let found = steps(field)
            .iter()
            .try_fold(&self.event, |tree, step| tree.get(step).or_else(|| tree.get(step.parse::<usize>().ok()?)));
        let Some(found) = found else { return Ok(Found::Missing) };
        let number =
            || found.as_f64().or_else(|| found.as_str()?.trim().parse().ok()).filter(|number| number.is_finite());
        let whole =
            || number().filter(|number| number.fract() == 0.0 && number.abs() < 9.2e18).map(|number| number as i64);
        let value = match kind {
            _ if found.is_null() => Some(Value::Null),
            abi::BOOL => found.as_bool().map(Value::Bool),
            abi::INT => found.as_i64().or_else(whole).map(Value::Int),
            abi::FLOAT => number().map(Value::Float),
            abi::STRING => found.as_str().map(Value::Str),
            _ => Some(Value::Json(self.borrowed.keep(found.to_string()))),
        };
        Ok(value.map_or_else(|| Found::WrongType(self.borrowed.keep(found.to_string())), Found::Value))
    }

    fn forward(&self, port: &str, _: u32) -> Result {
        self.send(port, self.event.clone())
    }

    fn edit(&self, port: &str, _: u32, changes: &[Change]) -> Result {
        let mut event = self.event.clone();
        for Change { field, value } in changes {
            let new = match *value {
                None => None,
                Some(Value::Null) => Some(Json::Null),
                Some(Value::Bool(flag)) => Some(flag.into()),
                Some(Value::Int(number)) => Some(number.into()),
                Some(Value::Float(number)) => {
                    Some(serde_json::Number::from_f64(number).ok_or("not a number that JSON can hold")?.into())
                }
                Some(Value::Str(text)) => Some(text.into()),
                Some(Value::Json(text)) => Some(serde_json::from_str(text)?),
            };
            change(&mut event, &steps(field), new)?;
        }
        self.send(port, event)
    }

    fn emit(&self, port: &str, _: u32, bytes: &[u8], opaque: bool) -> Result {
        let event = if opaque {
            json!({"raw": String::from_utf8_lossy(bytes)})
        } else {
            Json::Object(serde_json::from_slice(bytes)?)
        };
        self.send(port, event)
    }

    fn reject(&self, row: u32, message: &str) {
        let error = json!({"error": message, "event": (row != abi::NO_ROW).then_some(&self.event)});
        self.sent.borrow_mut().entry("err".into()).or_default().push(error);
    }

    fn set_timer(&self, time: i64) {
        self.timer.set(time);
    }

    fn count(&self, name: &str, amount: u64) {
        *self.counters.borrow_mut().entry(name.into()).or_default() += amount;
    }

    fn log(&self, level: Level, message: &str) {
        eprintln!("{level:?}: {message}");
    }
}
