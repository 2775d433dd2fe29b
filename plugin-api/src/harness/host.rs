//! A model of the daemon's services.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};

use serde_json::{Value as Json, json};

use crate::event::Found;
use crate::services::Services;
use crate::{Change, Clock, Field, Level, OUT, Result, Value, abi};

#[derive(Default)]
pub(super) struct Host {
    pub ports: Vec<String>,
    /// The rows of the present call, each with its metadata.
    rows: Vec<(Json, Json)>,
    /// Owns the JSON text that the plugin has borrowed in the present call.
    borrowed: Texts,
    /// By port: each event, with the metadata that the plugin has set for it.
    pub sent: RefCell<HashMap<String, Vec<(Json, Json)>>>,
    last_port: RefCell<String>,
    /// What a source has given, or a codec has written.
    pub records: RefCell<Vec<Vec<u8>>>,
    /// The sum over all labels of each counter, and the last value of each gauge.
    pub counters: RefCell<HashMap<String, u64>>,
    pub gauges: RefCell<HashMap<String, f64>>,
    pub timer: Cell<i64>,
    pub is_past_end: bool,
    pub key_timers: RefCell<BTreeMap<(Clock, String), i64>>,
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

/// A path's keys, and its list positions from 0.
fn steps(path: &str) -> Vec<String> {
    let mut steps = Vec::new();
    let mut quoted = false;
    let mut step = String::new();
    for letter in path.replace("\"\"", "\0").chars() {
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

fn to_json(value: Value) -> Result<Json> {
    Ok(match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(number) => number.into(),
        Value::Float(number) => serde_json::Number::from_f64(number).ok_or("not a number that JSON can hold")?.into(),
        Value::Str(text) => text.into(),
        Value::Json(text) => serde_json::from_str(text)?,
    })
}

/// Reads `2026-01-02T03:04:05.678Z`, with any number of decimals.
fn utc_time(text: &str) -> Option<i64> {
    let (whole, fraction) = text.strip_suffix('Z').map(|text| text.split_once('.').unwrap_or((text, "")))?;
    let parts: Vec<i64> = whole.split(['-', 'T', ':']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [year, month, day, hour, minute, second] = parts[..] else { return None };
    // Years are counted from March, so that a leap day comes last.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Some(
        (((days * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000
            + format!("{fraction:0<6.6}").parse::<i64>().ok()?,
    )
}

impl Host {
    pub fn with_out() -> Host {
        Host { ports: vec![OUT.into()], ..Host::default() }
    }

    pub fn begin(&mut self, rows: Vec<(Json, Json)>) {
        (self.rows, self.borrowed) = (rows, Texts::default());
    }

    pub fn take(&mut self, port: &str) -> Vec<(Json, Json)> {
        self.sent.get_mut().remove(port).unwrap_or_default()
    }

    pub fn take_events(&mut self, port: &str) -> Vec<Json> {
        self.take(port).into_iter().map(|(event, _)| event).collect()
    }

    fn event(&self, row: u32) -> Json {
        self.rows.get(row as usize).map_or(Json::Null, |(event, _)| event.clone())
    }

    fn push(&self, port: &str, event: Json) {
        self.sent.borrow_mut().entry(port.into()).or_default().push((event, json!({})));
        self.last_port.replace(port.into());
    }

    fn send(&self, port: &str, event: Json) -> Result {
        if !self.ports.iter().any(|declared| declared == port) {
            return Err(format!("the plugin does not declare the port `{port}`").into());
        }
        self.push(port, event);
        Ok(())
    }
}

impl Services for Host {
    fn read(&self, field: &Field, kind: abi::Kind, row: u32) -> Result<Found<'_>> {
        let (event, metadata) = self.rows.get(row as usize).ok_or("there is no such event")?;
        let (root, path) = field.path.strip_prefix('%').map_or((event, &*field.path), |path| (metadata, path));
        let found = steps(path)
            .iter()
            .try_fold(root, |tree, step| tree.get(step).or_else(|| tree.get(step.parse::<usize>().ok()?)));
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
            abi::TIME => {
                found.as_f64().map(|millis| (millis * 1e3) as i64).or_else(|| utc_time(found.as_str()?)).map(Value::Int)
            }
            abi::STRING => found.as_str().map(Value::Str),
            _ => Some(Value::Json(self.borrowed.keep(found.to_string()))),
        };
        Ok(value.map_or_else(|| Found::WrongType(self.borrowed.keep(found.to_string())), Found::Value))
    }

    fn forward(&self, port: &str, row: u32) -> Result {
        self.send(port, self.event(row))
    }

    fn edit(&self, port: &str, row: u32, changes: &[Change]) -> Result {
        let mut event = self.event(row);
        for Change { field, value } in changes {
            change(&mut event, &steps(&field.path), value.map(to_json).transpose()?)?;
        }
        self.send(port, event)
    }

    fn emit(&self, port: &str, _: u32, bytes: &[u8], opaque: bool) -> Result {
        let event = if opaque {
            self.records.borrow_mut().push(bytes.into());
            json!({"raw": String::from_utf8_lossy(bytes)})
        } else {
            Json::Object(serde_json::from_slice(bytes)?)
        };
        self.send(port, event)
    }

    fn reject(&self, row: u32, message: &str) {
        self.push("err", json!({"error": message, "event": self.event(row)}));
    }

    fn set_timer(&self, time: i64) {
        self.timer.set(time);
    }

    fn set_key_timer(&self, key: &str, clock: Clock, time: i64) -> Result {
        let mut timers = self.key_timers.borrow_mut();
        match time {
            abi::NEVER => timers.remove(&(clock, key.into())),
            _ if self.is_past_end && clock == Clock::EventTime => return Err("all input has ended".into()),
            _ => timers.insert((clock, key.into()), time),
        };
        Ok(())
    }

    fn emit_members(&self, cause: u32, members: &[(&str, Value)]) {
        match members.iter().map(|&(name, value)| Ok((name, to_json(value)?))).collect::<Result<Json>>() {
            Ok(event) => self.push(OUT, event),
            Err(error) => self.reject(cause, &error.to_string()),
        }
    }

    fn set_metadata(&self, json: &[u8]) -> Result {
        let mut sent = self.sent.borrow_mut();
        let last = sent.get_mut(&*self.last_port.borrow()).and_then(|events| events.last_mut());
        let (_, metadata) = last.ok_or("metadata is set right after its event has been sent")?;
        for (name, value) in serde_json::from_slice::<serde_json::Map<_, _>>(json)? {
            metadata[name] = value;
        }
        Ok(())
    }

    fn set_row_kind(&self, kind: &str) -> Result {
        self.set_metadata(json!({"op": kind}).to_string().as_bytes())
    }

    fn record(&self, _: &str, bytes: &[u8]) {
        self.records.borrow_mut().push(bytes.into());
        self.push(OUT, Json::Null);
    }

    fn set_partitions(&self, _: &[&str]) -> Result {
        Ok(())
    }

    fn retry_row(&self, row: u32, message: &str) {
        self.push("retry", json!({"error": message, "event": self.event(row)}));
    }

    fn dropped(&self, rows: u64, _: &str) {
        self.count("dropped", &[], rows);
    }

    fn count(&self, name: &str, _: &[(&str, &str)], amount: u64) {
        *self.counters.borrow_mut().entry(name.into()).or_default() += amount;
    }

    fn gauge(&self, name: &str, _: &[(&str, &str)], value: f64) {
        self.gauges.borrow_mut().insert(name.into(), value);
    }

    fn log(&self, level: Level, message: &str) {
        eprintln!("{level:?}: {message}");
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn utc_times_are_read() {
        assert_eq!(super::utc_time("1970-01-01T00:00:00Z"), Some(0));
        assert_eq!(super::utc_time("2024-02-29T03:04:05.25Z"), Some(1_709_175_845_250_000));
    }
}
