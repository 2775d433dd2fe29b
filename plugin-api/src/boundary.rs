//! The plugin's side of the C boundary: the hook tables, and the host's services behind safe calls.
//!
//! Every `unsafe` block here rests on the header's rules: a hook gets a live call, its own instance, and memory that
//! stays valid until it returns.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::abi::{self, Bytes, Status};
use crate::event::Found;
use crate::instance::{self, Instance, Invocation, Services, guarded};
use crate::{Change, Field, Level, OUT, Operator, Progress, Result, Value};

static HOST: OnceLock<&'static abi::Host> = OnceLock::new();

/// The body of `headgate_plugin_entry`.
pub fn enter<O: Operator>(host: &'static abi::Host) -> &'static abi::Plugin {
    HOST.get_or_init(|| host);
    // A panic is reported as an error. The usual hook would also print a backtrace, which can take tens of megabytes.
    std::panic::set_hook(Box::new(|_| {}));
    &const {
        abi::Plugin {
            size: size_of::<abi::Plugin>(),
            abi_major: abi::MAJOR,
            abi_minor: abi::MINOR,
            describe: Some(describe::<O>),
            check: Some(check::<O>),
            as_operator: Some(NonNull::from_ref(
                &const {
                    abi::Operator {
                        size: size_of::<abi::Operator>(),
                        create: Some(create::<O>),
                        destroy: Some(destroy::<O>),
                        configure: Some(configure::<O>),
                        process: Some(process::<O>),
                        timer: Some(timer::<O>),
                        end: Some(end::<O>),
                        save: Some(save::<O>),
                        restore: Some(restore::<O>),
                    }
                },
            )),
        }
    }
}

/// One call from the host. Only [`serve`] makes one, so its pointer is live.
struct Call {
    host: &'static abi::Host,
    raw: abi::Call,
    /// A cache indexed by field id modulo its size. Ids are sequential, so an operator's fields rarely collide.
    recent: [Cell<Option<CachedField>>; RECENT],
    /// The columns read in this call, by path handle and value kind.
    columns: RefCell<Vec<(u32, abi::Kind, Column)>>,
    changes: RefCell<Vec<abi::Change>>,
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

fn text(text: &str) -> Bytes {
    Bytes::of(text.as_bytes())
}

fn serve(raw: abi::Call, hook: impl FnOnce(&Call) -> Result<Progress>) -> Status {
    let Some(host) = HOST.get() else { return abi::ERROR };
    let recent = [const { Cell::new(None) }; RECENT];
    let call = Call { host, raw, recent, columns: RefCell::default(), changes: RefCell::default() };
    match guarded(|| hook(&call)).map_err(|error| error.to_string()) {
        Ok(Progress::Done) => abi::OK,
        Ok(Progress::More) => abi::MORE,
        Err(message) => host!(call, fail, text(&message)),
    }
}

impl Call {
    #[inline]
    fn host_bytes(&self, bytes: Bytes) -> &[u8] {
        // SAFETY: what the host hands out is valid for the whole call.
        unsafe { bytes.as_slice() }
    }

    #[inline]
    fn host_text(&self, bytes: Bytes) -> &str {
        // SAFETY: the host's text is UTF-8.
        unsafe { std::str::from_utf8_unchecked(self.host_bytes(bytes)) }
    }

    fn options(&self) -> &[u8] {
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
            abi::INT => Value::Int(value.integer),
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
            let value = match change.value {
                None => abi::Value::of(abi::MISSING),
                Some(Value::Null) => abi::Value::of(abi::NULL),
                Some(Value::Bool(flag)) => abi::Value { integer: flag.into(), ..abi::Value::of(abi::BOOL) },
                Some(Value::Int(integer)) => abi::Value { integer, ..abi::Value::of(abi::INT) },
                Some(Value::Float(number)) => abi::Value { number, ..abi::Value::of(abi::FLOAT) },
                Some(Value::Str(text)) => abi::Value::with_text(abi::STRING, text.as_bytes()),
                Some(Value::Json(text)) => abi::Value::with_text(abi::JSON, text.as_bytes()),
            };
            raw.push(abi::Change { path: self.path(change.field)?, reserved: 0, value });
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

    fn count(&self, name: &str, amount: u64) {
        host!(self, count, text(name), amount);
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

/// # Safety
/// `instance` came from `create::<O>`, and the host is not using it elsewhere.
unsafe fn serve_on<O: Operator>(
    call: abi::Call,
    instance: abi::Instance,
    hook: impl FnOnce(&Call, &mut Instance<O>) -> Result<Progress>,
) -> Status {
    // SAFETY: the caller's promise.
    serve(call, |call| hook(call, unsafe { &mut *instance.cast() }))
}

/// # Safety
/// As [`serve_on`], and `input` is the host's.
unsafe fn serve_input<O: Operator>(
    call: abi::Call,
    instance: abi::Instance,
    input: *const abi::Input,
    hook: impl FnOnce(&mut Instance<O>, Invocation, &abi::Input) -> Result<Progress>,
) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        let input = &*input;
        serve_on(call, instance, |call, instance| {
            hook(instance, Invocation { services: call, port: call.host_text(input.port), now: input.now }, input)
        })
    }
}

unsafe extern "C" fn describe<O: Operator>(call: abi::Call) -> Status {
    serve(call, |call| {
        let manifest = instance::manifest::<O>(call.options()).to_string();
        host!(call, manifest, text(&manifest));
        Ok(Progress::Done)
    })
}

unsafe extern "C" fn check<O: Operator>(call: abi::Call) -> Status {
    serve(call, |call| instance::prepare::<O>(call.options()).map(|_| Progress::Done))
}

unsafe extern "C" fn create<O: Operator>(call: abi::Call, made: *mut abi::Instance) -> Status {
    serve(call, |call| {
        let instance = Box::into_raw(Box::new(Instance::<O>::new(call.options())?));
        // SAFETY: the host passes room for the pointer.
        unsafe { made.write(instance.cast()) };
        Ok(Progress::Done)
    })
}

unsafe extern "C" fn destroy<O: Operator>(instance: abi::Instance) {
    // SAFETY: `create` made this box, and the host is done with it.
    let instance = unsafe { Box::<Instance<O>>::from_raw(instance.cast()) };
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(instance)));
}

unsafe extern "C" fn configure<O: Operator>(call: abi::Call, instance: abi::Instance) {
    let hook = |call: &Call, instance: &mut Instance<O>| {
        match instance::prepare(call.options()) {
            Ok(operator) => instance.operator = operator,
            Err(error) => {
                call.log(Level::Error, &format!("keeping the old options, as the new ones now fail: {error}"))
            }
        }
        Ok(Progress::Done)
    };
    // SAFETY: the host passes this plugin's instance.
    unsafe { serve_on(call, instance, hook) };
}

unsafe extern "C" fn process<O: Operator>(
    call: abi::Call,
    instance: abi::Instance,
    input: *const abi::Input,
) -> Status {
    // SAFETY: the host passes this plugin's instance, and bytes for each row.
    unsafe {
        serve_input::<O>(call, instance, input, |instance, invocation, input| {
            for row in 0..input.rows {
                instance.process(invocation, row, (*input.events.add(row as usize)).as_slice());
            }
            Ok(Progress::Done)
        })
    }
}

unsafe extern "C" fn timer<O: Operator>(call: abi::Call, instance: abi::Instance, input: *const abi::Input) -> Status {
    // SAFETY: the host passes this plugin's instance and its own input.
    unsafe { serve_input::<O>(call, instance, input, |instance, invocation, _| instance.timer(invocation)) }
}

unsafe extern "C" fn end<O: Operator>(call: abi::Call, instance: abi::Instance, input: *const abi::Input) -> Status {
    // SAFETY: the host passes this plugin's instance and its own input.
    unsafe {
        serve_input::<O>(call, instance, input, |instance, invocation, input| instance.end(invocation, input.last != 0))
    }
}

unsafe extern "C" fn save<O: Operator>(call: abi::Call, instance: abi::Instance, whole: i32) -> Status {
    let hook = |call: &Call, instance: &mut Instance<O>| {
        let whole = whole != 0 || instance.state.needs_whole_save();
        host!(call, state_begin, O::STATE_VERSION, whole.into());
        let write = |key: &str, json: Option<&[u8]>| match json {
            Some(json) => _ = host!(call, state_put, text(key), Bytes::of(json)),
            None => _ = host!(call, state_delete, text(key)),
        };
        instance.state.save(whole, write).map(|()| Progress::Done)
    };
    // SAFETY: the host passes this plugin's instance.
    unsafe { serve_on(call, instance, hook) }
}

unsafe extern "C" fn restore<O: Operator>(call: abi::Call, instance: abi::Instance, version: u32) -> Status {
    let hook = |call: &Call, instance: &mut Instance<O>| {
        let mut key = text("");
        let mut value = text("");
        while host!(call, state_next, &mut key, &mut value) != 0 {
            instance.restore(version, call.host_bytes(key), call.host_bytes(value))?;
        }
        Ok(Progress::Done)
    };
    // SAFETY: the host passes this plugin's instance.
    unsafe { serve_on(call, instance, hook) }
}
