//! The host's services behind safe calls.
//!
//! Every `unsafe` block here rests on the header's rules: a hook gets a live call, its own instance, and memory that
//! stays valid until it returns.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::OnceLock;

use crate::abi::{self, Bytes, Status};
use crate::event::Found;
use crate::services::{Services, guarded};
use crate::{Change, Clock, Field, Level, OUT, Result, Retry, Split, Value};

static HOST: OnceLock<&'static abi::Host> = OnceLock::new();

/// The table of a plugin that has no role yet.
pub(super) const PLUGIN: abi::Plugin = abi::Plugin {
    size: size_of::<abi::Plugin>(),
    abi_major: abi::MAJOR,
    abi_minor: abi::MINOR,
    describe: None,
    check: None,
    as_operator: None,
    as_source: None,
    as_sink: None,
    as_codec: None,
};

pub(super) fn start(host: &'static abi::Host) {
    HOST.get_or_init(|| host);
    // A panic is reported as an error. The usual hook would also print a backtrace, which can take tens of megabytes.
    std::panic::set_hook(Box::new(|_| {}));
}

/// One call from the host. Only [`serve`] makes one, so its pointer is live.
pub(super) struct Call {
    pub host: &'static abi::Host,
    pub raw: abi::Call,
    /// A cache indexed by field id modulo its size. Ids are sequential, so an operator's fields rarely collide.
    recent: [Cell<Option<CachedField>>; RECENT],
    /// The columns read in this call, by path handle and value kind.
    columns: RefCell<Vec<(u32, abi::Kind, Column)>>,
    changes: RefCell<Vec<abi::Change>>,
    members: RefCell<Vec<abi::Member>>,
}

const RECENT: usize = 64;

type Column = *const abi::Value;

#[derive(Clone, Copy)]
struct CachedField {
    field: u64,
    handle: u32,
    column: Option<(abi::Kind, Column)>,
}

/// Calls a host service with this call's pointer.
macro_rules! host {
    ($call:expr, $service:ident $(, $argument:expr)*) => {
        // SAFETY: the call is live, and the arguments point to memory that outlives this expression.
        unsafe { ($call.host.$service)($call.raw $(, $argument)*) }
    };
}

pub(super) fn text(text: &str) -> Bytes {
    Bytes::of(text.as_bytes())
}

pub(super) use host;

pub(super) fn serve(raw: abi::Call, hook: impl FnOnce(&Call) -> Result<Status>) -> Status {
    let Some(host) = HOST.get() else { return abi::ERROR };
    let recent = [const { Cell::new(None) }; RECENT];
    let (columns, changes, members) = Default::default();
    let call = Call { host, raw, recent, columns, changes, members };
    guarded(|| hook(&call)).unwrap_or_else(|error| {
        match (error.downcast_ref::<Retry>(), error.downcast_ref::<Split>()) {
            (Some(retry), _) => call.retry(abi::NO_ROW, retry),
            (_, Some(split)) => host!(call, split, split.is_too_large.into(), text(&split.message)),
            _ => host!(call, fail, text(&error.to_string())),
        }
    })
}

/// # Safety
/// `instance` came from [`create_with`] for a `T`, and the host is not using it elsewhere.
pub(super) unsafe fn serve_on<T>(
    call: abi::Call,
    instance: abi::Instance,
    hook: impl FnOnce(&Call, &mut T) -> Result<Status>,
) -> Status {
    // SAFETY: the caller's promise.
    serve(call, |call| hook(call, unsafe { &mut *instance.cast() }))
}

/// # Safety
/// `made` is the host's room for the pointer.
pub(super) unsafe fn create_with<T>(
    call: abi::Call,
    made: *mut abi::Instance,
    make: impl FnOnce(&Call) -> Result<T>,
) -> Status {
    serve(call, |call| {
        // A retry means nothing here, so its message is passed on as a plain error.
        let instance = Box::into_raw(Box::new(make(call).map_err(|error| error.to_string())?));
        // SAFETY: the caller's promise.
        unsafe { made.write(instance.cast()) };
        Ok(abi::OK)
    })
}

pub(super) unsafe extern "C" fn destroy<T>(instance: abi::Instance) {
    // SAFETY: `create_with` made this box, and the host is done with it.
    let instance = unsafe { Box::<T>::from_raw(instance.cast()) };
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(instance)));
}

pub(super) fn describe_with(call: abi::Call, manifest: impl FnOnce(&[u8]) -> serde_json::Value) -> Status {
    serve(call, |call| {
        let manifest = manifest(call.options()).to_string();
        Ok(host!(call, manifest, text(&manifest)))
    })
}

#[inline]
fn raw_value(value: Option<Value>) -> abi::Value {
    match value {
        None => abi::Value::of(abi::MISSING),
        Some(Value::Null) => abi::Value::of(abi::NULL),
        Some(Value::Bool(flag)) => abi::Value { integer: flag.into(), ..abi::Value::of(abi::BOOL) },
        Some(Value::Int(integer)) => abi::Value { integer, ..abi::Value::of(abi::INT) },
        Some(Value::Float(number)) => abi::Value { number, ..abi::Value::of(abi::FLOAT) },
        Some(Value::Str(text)) => abi::Value::with_text(abi::STRING, text.as_bytes()),
        Some(Value::Json(text)) => abi::Value::with_text(abi::JSON, text.as_bytes()),
    }
}

fn raw_labels(labels: &[(&str, &str)]) -> Vec<abi::Label> {
    labels.iter().map(|(name, value)| abi::Label { name: text(name), value: text(value) }).collect()
}

fn checked(status: Status, refusal: &str) -> Result {
    if status == abi::OK { Ok(()) } else { Err(refusal.into()) }
}

impl Call {
    #[inline]
    pub fn host_bytes(&self, bytes: Bytes) -> &[u8] {
        // SAFETY: what the host hands out is valid for the whole call.
        unsafe { bytes.as_slice() }
    }

    #[inline]
    pub fn host_text(&self, bytes: Bytes) -> &str {
        // SAFETY: the host's text is UTF-8.
        unsafe { std::str::from_utf8_unchecked(self.host_bytes(bytes)) }
    }

    pub fn retry(&self, row: u32, retry: &Retry) -> Status {
        host!(self, retry, row, retry.after.as_micros().try_into().unwrap_or(i64::MAX), text(&retry.message))
    }

    pub fn options(&self) -> &[u8] {
        let mut value = abi::Value::of(abi::MISSING);
        host!(self, option, text(""), abi::JSON, &mut value);
        self.host_bytes(value.text)
    }

    #[inline]
    fn path(&self, field: &Field) -> Result<u32> {
        match self.recent[field.id as usize % RECENT].get() {
            Some(known) if known.field == field.id => Ok(known.handle),
            _ => self.find_path(field),
        }
    }

    #[cold]
    fn find_path(&self, field: &Field) -> Result<u32> {
        let mut handle = 0;
        if host!(self, path, text(&field.path), &mut handle) != abi::OK {
            return Err(format!("`{}` is not a usable field path", field.path).into());
        }
        self.recent[field.id as usize % RECENT].set(Some(CachedField { field: field.id, handle, column: None }));
        Ok(handle)
    }

    #[inline]
    fn port(&self, name: &str) -> Result<u32> {
        let mut handle = 0;
        if name == OUT || host!(self, port, text(name), &mut handle) == abi::OK {
            Ok(handle)
        } else {
            Err(format!("the plugin does not declare the port `{name}`").into())
        }
    }

    #[inline]
    fn column(&self, field: &Field, kind: abi::Kind) -> Result<Column> {
        match self.recent[field.id as usize % RECENT].get() {
            Some(CachedField { field: id, column: Some((read, column)), .. }) if (id, read) == (field.id, kind) => {
                Ok(column)
            }
            _ => self.find_column(field, kind),
        }
    }

    #[cold]
    fn find_column(&self, field: &Field, kind: abi::Kind) -> Result<Column> {
        let handle = self.path(field)?;
        let mut columns = self.columns.borrow_mut();
        let known = columns.iter().find(|known| (known.0, known.1) == (handle, kind));
        let mut column = known.map_or(std::ptr::null(), |known| known.2);
        if known.is_none() {
            if host!(self, read, handle, kind, &mut column) != abi::OK {
                return Err(format!("`{}` cannot be read here", field.path).into());
            }
            columns.push((handle, kind, column));
        }
        let known = CachedField { field: field.id, handle, column: Some((kind, column)) };
        self.recent[field.id as usize % RECENT].set(Some(known));
        Ok(column)
    }
}

impl Services for Call {
    fn read(&self, field: &Field, kind: abi::Kind, row: u32) -> Result<Found<'_>> {
        // SAFETY: a column has a value for each row, and rows come only from `process` below.
        let value = unsafe { &*self.column(field, kind)?.add(row as usize) };
        Ok(Found::Value(match value.kind {
            abi::MISSING => return Ok(Found::Missing),
            abi::NULL => Value::Null,
            abi::BOOL => Value::Bool(value.integer != 0),
            abi::INT | abi::TIME => Value::Int(value.integer),
            abi::FLOAT => Value::Float(value.number),
            abi::STRING => Value::Str(self.host_text(value.text)),
            abi::JSON => Value::Json(self.host_text(value.text)),
            _ => return Ok(Found::WrongType(self.host_text(value.text))),
        }))
    }

    fn forward(&self, port: &str, row: u32) -> Result {
        let port = self.port(port)?;
        host!(self, forward, port, row);
        Ok(())
    }

    fn edit(&self, port: &str, row: u32, changes: &[Change]) -> Result {
        let port = self.port(port)?;
        let mut raw = self.changes.borrow_mut();
        raw.clear();
        for change in changes {
            raw.push(abi::Change { path: self.path(change.field)?, reserved: 0, value: raw_value(change.value) });
        }
        host!(self, edit, port, row, raw.as_ptr(), raw.len());
        Ok(())
    }

    fn emit(&self, port: &str, cause: u32, bytes: &[u8], opaque: bool) -> Result {
        let port = self.port(port)?;
        let bytes = Bytes::of(bytes);
        if opaque {
            host!(self, emit_bytes, port, cause, bytes);
        } else {
            host!(self, emit, port, cause, bytes);
        }
        Ok(())
    }

    fn reject(&self, row: u32, message: &str) {
        host!(self, reject, row, text(message));
    }

    fn set_timer(&self, time: i64) {
        host!(self, set_timer, time);
    }

    fn set_key_timer(&self, key: &str, clock: Clock, time: i64) -> Result {
        let clock = if clock == Clock::Wall { abi::WALL_CLOCK } else { abi::EVENT_TIME };
        checked(host!(self, set_keyed_timer, text(key), clock, time), "the host cannot keep this timer")
    }

    #[inline]
    fn emit_members(&self, cause: u32, members: &[(&str, Value)]) {
        let mut raw = self.members.borrow_mut();
        raw.clear();
        raw.extend(
            members.iter().map(|&(name, value)| abi::Member { name: text(name), value: raw_value(Some(value)) }),
        );
        host!(self, emit_members, 0, cause, raw.as_ptr(), raw.len());
    }

    fn set_metadata(&self, json: &[u8]) -> Result {
        let refusal = "metadata must be an object without `op`, and is set right after its event has been sent";
        checked(host!(self, set_metadata, Bytes::of(json)), refusal)
    }

    fn set_row_kind(&self, kind: &str) -> Result {
        let refusal = "a row's kind needs `SENDS_CHANGELOG`, and is set right after its event has been sent";
        checked(host!(self, set_row_kind, text(kind)), refusal)
    }

    #[inline]
    fn record(&self, partition: &str, bytes: &[u8]) {
        host!(self, record, text(partition), Bytes::of(bytes));
    }

    fn set_partitions(&self, names: &[&str]) -> Result {
        let names: Vec<_> = names.iter().map(|name| text(name)).collect();
        checked(host!(self, partitions, names.as_ptr(), names.len()), "a source has at most 10,000 partitions")
    }

    fn retry_row(&self, row: u32, message: &str) {
        host!(self, retry_row, row, text(message));
    }

    fn dropped(&self, rows: u64, message: &str) {
        host!(self, dropped, rows, text(message));
    }

    fn count(&self, name: &str, labels: &[(&str, &str)], amount: u64) {
        let labels = raw_labels(labels);
        host!(self, count_with, text(name), labels.as_ptr(), labels.len(), amount);
    }

    fn gauge(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        let labels = raw_labels(labels);
        host!(self, gauge, text(name), labels.as_ptr(), labels.len(), value);
    }

    fn log(&self, level: Level, message: &str) {
        let level = match level {
            Level::Error => 1,
            Level::Warn => 2,
            Level::Info => 3,
            Level::Debug => 4,
        };
        host!(self, log, level, text(message));
    }
}
