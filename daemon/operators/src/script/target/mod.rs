//! An event as a script sees it. A field is decoded when it is read, and written anew only if it was assigned.
//!
//! Only a script that takes `.` as a whole gets a value tree of the whole event.

mod sending;

use std::cell::OnceCell;
use std::fmt;
use std::ops::Range;

use vrl::compiler::{Program, SecretTarget, Target};
use vrl::path::{OwnedSegment, OwnedTargetPath, OwnedValuePath, PathPrefix};
use vrl::value::{ObjectMap, Value};

use super::pins::PinGuard;
use super::values::Reader;
use headgate_data::event::time::{self, Micros};
use headgate_data::event::{Change, Event, Form, Path, RowKind, Step, json};

/// How Headgate's functions reach the host: each is encoded as an index into the metadata. Metadata is an object, so no
/// real path looks like that.
#[derive(Clone, Copy)]
pub(super) enum Channel {
    Now,
    Port,
    Key,
    ExpireIn,
    RowKind,
    Emit(usize),
    EmitEvent(usize),
}

impl Channel {
    pub fn path(self) -> OwnedTargetPath {
        let code = match self {
            Channel::Now => 0,
            Channel::Port => 1,
            Channel::Key => 2,
            Channel::ExpireIn => 3,
            Channel::RowKind => 4,
            Channel::Emit(port) => 6 + 2 * port,
            Channel::EmitEvent(port) => 7 + 2 * port,
        };
        OwnedTargetPath::metadata(vec![OwnedSegment::Index(isize::MIN + code as isize)].into())
    }

    fn of(path: &OwnedTargetPath) -> Option<Channel> {
        let [OwnedSegment::Index(index)] = path.path.segments[..] else { return None };
        Some(match index.abs_diff(isize::MIN) {
            0 => Channel::Now,
            1 => Channel::Port,
            2 => Channel::Key,
            3 => Channel::ExpireIn,
            4 => Channel::RowKind,
            code @ 6..1_000_000 if code % 2 == 0 => Channel::Emit(code / 2 - 3),
            code @ 6..1_000_000 => Channel::EmitEvent(code / 2 - 3),
            _ => return None,
        })
    }
}

/// The paths that a node's programs name.
#[derive(Default)]
pub(super) struct Layout {
    /// Top-level fields, the assigned ones first and in the order of the text.
    fields: Vec<Path>,
    /// The paths that are read, each with the index of its top-level field in `fields`, if it has one.
    reads: Vec<(OwnedTargetPath, Option<usize>)>,
    /// For each of those, the same path in the form that events find quickly, unless it counts from a list's end.
    compiled_reads: Vec<Option<Path>>,
}

impl Layout {
    pub fn new<'p>(programs: impl Iterator<Item = &'p Program> + Clone) -> Layout {
        let mut layout = Layout::default();
        let queries = programs.clone().flat_map(|program| &program.info().target_queries);
        for path in programs.flat_map(|program| &program.info().target_assignments).chain(queries.clone()) {
            if let (PathPrefix::Event, Some(OwnedSegment::Field(name)), None) =
                (path.prefix, path.path.segments.first(), layout.field(path))
            {
                layout.fields.push(Path::field(name));
            }
        }
        for path in queries {
            if !layout.reads.iter().any(|(known, _)| known == path) {
                let step = |segment: &OwnedSegment| match *segment {
                    OwnedSegment::Field(ref name) => Some(Step::Key(name.as_str().into())),
                    OwnedSegment::Index(index) => index.try_into().ok().map(Step::Index),
                };
                let compile = |field: usize| {
                    let steps = path.path.segments[1..].iter().map(step).collect::<Option<_>>()?;
                    Some(Path { steps, ..layout.fields[field].clone() })
                };
                layout.compiled_reads.push(layout.field(path).and_then(compile));
                layout.reads.push((path.clone(), layout.field(path)));
            }
        }
        layout
    }

    #[inline]
    fn field(&self, path: &OwnedTargetPath) -> Option<usize> {
        let (PathPrefix::Event, Some(OwnedSegment::Field(name))) = (path.prefix, path.path.segments.first()) else {
            return None;
        };
        self.fields.iter().position(|field| &*field.name == name.as_str())
    }
}

/// An event that a run will send unless the run fails.
struct PendingEvent {
    port: usize,
    content: Content,
    /// The range of `text` that holds the event's metadata, if the script has written any.
    metadata: Option<Range<usize>>,
    kind: Option<RowKind>,
}

enum Content {
    /// The event, with this range of the changes.
    Edited(Range<usize>),
    Text(Range<usize>),
}

/// The VRL target, reused for each event of one batch in turn.
pub(super) struct View<'a> {
    layout: &'a Layout,
    reader: &'a Reader,
    event: Option<Event<'a>>,
    now: Value,
    port: Value,
    pub key: Vec<u8>,
    /// What `expire_in` was last given: a wait, or null. Its reader clears it.
    pub expire_in: Option<Option<Micros>>,
    key_value: OnceCell<Value>,
    /// What each of the layout's reads found in the event as it arrived.
    found: Vec<OnceCell<Option<Value>>>,
    /// The fields that were assigned or removed, by their index in the layout.
    written: Vec<(usize, Option<Value>)>,
    /// The value tree of the whole event. Once it is built, all reads and writes use it.
    whole: OnceCell<Value>,
    metadata: OnceCell<Value>,
    has_new_metadata: bool,
    /// What `set_row_kind` was last given in this run.
    kind: Option<RowKind>,
    pending: Vec<PendingEvent>,
    changes: Vec<Change<'a>>,
    text: Vec<u8>,
    /// The size of the copies of the event that are to be sent.
    copied: usize,
    _pins: PinGuard,
}

impl<'a> View<'a> {
    pub fn new(layout: &'a Layout, reader: &'a Reader, port: &str, now: Micros) -> View<'a> {
        View {
            layout,
            reader,
            event: None,
            now: time::calendar(now).unwrap_or_default().into(),
            port: port.into(),
            key: Vec::new(),
            expire_in: None,
            key_value: OnceCell::new(),
            found: vec![OnceCell::new(); layout.reads.len()],
            written: Vec::new(),
            whole: OnceCell::new(),
            metadata: OnceCell::new(),
            has_new_metadata: false,
            kind: None,
            pending: Vec::new(),
            changes: Vec::new(),
            text: Vec::new(),
            copied: 0,
            _pins: PinGuard,
        }
    }

    /// Starts a run. Without an event, `.` is `{}`.
    #[inline]
    pub fn start_run(&mut self, event: Option<Event<'a>>) {
        for cell in self.found.iter_mut().filter(|cell| cell.get().is_some()) {
            cell.take();
        }
        for cell in
            [&mut self.whole, &mut self.metadata, &mut self.key_value].into_iter().filter(|cell| cell.get().is_some())
        {
            cell.take();
        }
        self.written.clear();
        self.pending.clear();
        self.changes.clear();
        self.text.clear();
        self.event = event;
        self.has_new_metadata = false;
        self.kind = None;
        self.copied = 0;
    }

    pub fn event(&self) -> Option<Event<'a>> {
        self.event
    }

    fn original(&self) -> &'a [u8] {
        self.event.filter(|event| event.form() != Form::Opaque).map_or(b"{}", Event::bytes)
    }

    fn whole(&self) -> &Value {
        self.whole.get_or_init(|| {
            let mut members = self.reader.read(self.original()).into_object().unwrap_or_default();
            for (field, value) in &self.written {
                let name = &*self.layout.fields[*field].name;
                match value {
                    Some(value) => members.insert(name.into(), value.clone()),
                    None => members.remove(name),
                };
            }
            Value::Object(members)
        })
    }

    /// The metadata with no `%kafka` unless a script has written that, since it is large.
    fn metadata(&self) -> &Value {
        self.metadata.get_or_init(|| {
            let mut text = Vec::new();
            if let Some(event) = self.event {
                event.write_own_metadata(&mut text);
            }
            if text.is_empty() { Value::Object(ObjectMap::new()) } else { self.reader.read(&text) }
        })
    }

    fn read_metadata(&self, path: &OwnedValuePath) -> Option<Value> {
        let kafka = |steps: Vec<Step>| {
            let mut text = Vec::new();
            self.event?.write_metadata(&Path { steps, ..Path::field("kafka") }, &mut text);
            (!text.is_empty()).then(|| self.reader.read(&text))
        };
        let is_written =
            || self.has_new_metadata && self.metadata().as_object().is_some_and(|all| all.contains_key("kafka"));
        match &path.segments[..] {
            _ if is_written() => self.metadata().get(path).cloned(),
            [OwnedSegment::Field(name), OwnedSegment::Field(part), deeper @ ..] if name.as_str() == "kafka" => {
                kafka(vec![Step::Key(part.as_str().into())])?.get(deeper).cloned()
            }
            [OwnedSegment::Field(name), deeper @ ..] if name.as_str() == "kafka" => {
                kafka(Vec::new())?.get(deeper).cloned()
            }
            [] => {
                let mut all = self.metadata().as_object()?.clone();
                if let Some(kafka) = kafka(Vec::new()) {
                    all.insert("kafka".into(), kafka);
                }
                Some(Value::Object(all))
            }
            _ => self.metadata().get(path).cloned(),
        }
    }

    #[inline]
    fn read_field(&self, field: usize, deeper: &[OwnedSegment]) -> Option<Value> {
        let step = |text: &'a [u8], segment: &OwnedSegment| match *segment {
            OwnedSegment::Field(ref name) => Step::member(text, name),
            OwnedSegment::Index(index @ 0..) => Step::Index(index as usize).follow(text),
            OwnedSegment::Index(index) => {
                Step::Index(json::items(text).count().checked_add_signed(index)?).follow(text)
            }
        };
        deeper.iter().try_fold(self.event?.get(&self.layout.fields[field])?, step).map(|text| self.reader.read(text))
    }

    /// Changes the event or its metadata at `path`. `change` is given an object that holds at least that path's field.
    fn change<T>(&mut self, path: &OwnedTargetPath, change: impl FnOnce(&mut Value) -> T) -> Option<T> {
        if path.prefix == PathPrefix::Metadata {
            let is_kafka =
                matches!(path.path.segments.first(), Some(OwnedSegment::Field(name)) if name.as_str() == "kafka");
            let kafka = is_kafka.then(|| self.read_metadata(&vrl::owned_value_path!("kafka"))).flatten();
            self.metadata();
            self.has_new_metadata = true;
            for cell in &mut self.found {
                cell.take();
            }
            let metadata = self.metadata.get_mut()?;
            if let (Some(kafka), Some(all)) = (kafka, metadata.as_object_mut()) {
                all.insert("kafka".into(), kafka);
            }
            let outcome = change(metadata);
            // Without the field, the record's own metadata would count again.
            if let Some(all) = metadata.as_object_mut().filter(|_| is_kafka) {
                all.entry("kafka".into()).or_insert(Value::Null);
            }
            return Some(outcome);
        }
        let Some(field) = self.layout.field(path).filter(|_| self.whole.get().is_none()) else {
            self.whole();
            return self.whole.get_mut().map(change);
        };
        let name = &*self.layout.fields[field].name;
        let present = self.replace(field, None).unwrap_or_else(|| self.read_field(field, &[]));
        let mut holder = Value::Object(present.map(|value| (name.into(), value)).into_iter().collect());
        let outcome = change(&mut holder);
        self.replace(field, holder.as_object_mut()?.remove(name));
        Some(outcome)
    }

    /// Sets or removes a field, and returns this run's earlier write to it, if any.
    #[inline]
    fn replace(&mut self, field: usize, value: Option<Value>) -> Option<Option<Value>> {
        match self.written.iter_mut().find(|(known, _)| *known == field) {
            Some((_, old)) => Some(std::mem::replace(old, value)),
            None => {
                self.written.push((field, value));
                None
            }
        }
    }

    /// The field that `path` names, if it is a top-level one that can be changed by itself.
    #[inline]
    fn top_level(&self, path: &OwnedTargetPath) -> Option<usize> {
        self.layout.field(path).filter(|_| path.path.segments.len() == 1 && self.whole.get().is_none())
    }
}

impl Target for View<'_> {
    fn target_get(&self, path: &OwnedTargetPath) -> Result<Option<&Value>, String> {
        let read = self.layout.reads.iter().position(|(known, _)| known == path);
        Ok(match (path.prefix, read.map(|read| (read, self.layout.reads[read].1))) {
            (PathPrefix::Event, Some((read, Some(field)))) if self.whole.get().is_none() => {
                let deeper = &path.path.segments[1..];
                match self.written.iter().find(|(known, _)| *known == field) {
                    Some((_, value)) => value.as_ref().and_then(|value| value.get(deeper)),
                    None => {
                        let find = || match &self.layout.compiled_reads[read] {
                            Some(path) => Some(self.reader.read(self.event?.get(path)?)),
                            None => self.read_field(field, deeper),
                        };
                        self.found[read].get_or_init(find).as_ref()
                    }
                }
            }
            (PathPrefix::Event, _) => self.whole().get(&path.path),
            (PathPrefix::Metadata, Some((read, _))) => {
                self.found[read].get_or_init(|| self.read_metadata(&path.path)).as_ref()
            }
            (PathPrefix::Metadata, None) => match Channel::of(path) {
                Some(Channel::Now) => Some(&self.now),
                Some(Channel::Port) => Some(&self.port),
                Some(Channel::Key) => Some(self.key_value.get_or_init(|| self.reader.read(&self.key))),
                _ => self.metadata().get(&path.path),
            },
        })
    }

    fn target_get_mut(&mut self, path: &OwnedTargetPath) -> Result<Option<&mut Value>, String> {
        let root = OwnedTargetPath::root(path.prefix);
        self.change(&root, |_| ());
        let holder = if path.prefix == PathPrefix::Event { &mut self.whole } else { &mut self.metadata };
        Ok(holder.get_mut().and_then(|holder| holder.get_mut(&path.path)))
    }

    fn target_insert(&mut self, path: &OwnedTargetPath, value: Value) -> Result<(), String> {
        if let Some(field) = self.top_level(path) {
            self.replace(field, Some(value));
            return Ok(());
        }
        match Channel::of(path).filter(|_| path.prefix == PathPrefix::Metadata) {
            Some(Channel::Emit(port)) => return self.send_value(port, &value),
            Some(Channel::EmitEvent(port)) => return self.send_event(port),
            Some(Channel::RowKind) => {
                self.kind = Some(RowKind::named(&value.to_str_lossy().unwrap_or_default())?);
                return Ok(());
            }
            Some(Channel::ExpireIn) => {
                self.expire_in = Some(match value {
                    Value::Integer(seconds) => Some(seconds.saturating_mul(time::SECOND)),
                    Value::Float(seconds) => Some((*seconds * time::SECOND as f64).round() as Micros),
                    Value::Null => None,
                    other => return Err(format!("expected a number of seconds, found {}", other.kind())),
                });
                return Ok(());
            }
            _ => {}
        }
        // Digits that are assigned are a string, even where they replace the same number.
        let value = match value {
            Value::Bytes(bytes) => bytes.clone().try_into().map_or(Value::Bytes(bytes), Value::String),
            other => other,
        };
        self.change(path, |holder| holder.insert(&path.path, value));
        Ok(())
    }

    fn target_remove(&mut self, path: &OwnedTargetPath, compact: bool) -> Result<Option<Value>, String> {
        Ok(match self.top_level(path) {
            Some(field) => self.replace(field, None).unwrap_or_else(|| self.read_field(field, &[])),
            None => self.change(path, |holder| holder.remove(&path.path, compact)).flatten(),
        })
    }
}

/// Events carry no secrets, and no function that we offer asks for one.
impl SecretTarget for View<'_> {
    fn get_secret(&self, _: &str) -> Option<&str> {
        None
    }

    fn insert_secret(&mut self, _: &str, _: &str) {}

    fn remove_secret(&mut self, _: &str) {}
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.whole().fmt(out)
    }
}
