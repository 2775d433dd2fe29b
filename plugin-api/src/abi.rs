//! `headgate_plugin.h` in Rust, for this crate and the daemon. The header states the rules.
#![allow(missing_docs, unsafe_code)]

use std::ffi::c_void;
use std::ptr::NonNull;

pub const MAJOR: u32 = 1;
pub const MINOR: u32 = 1;

pub type Status = i32;
pub const OK: Status = 0;
pub const ERROR: Status = 1;
pub const MORE: Status = 2;
pub const RETRY: Status = 3;
pub const SPLIT: Status = 4;
pub const END: Status = 5;

pub type Kind = i32;
pub const MISSING: Kind = 0;
pub const NULL: Kind = 1;
pub const BOOL: Kind = 2;
pub const INT: Kind = 3;
pub const FLOAT: Kind = 4;
pub const STRING: Kind = 5;
pub const JSON: Kind = 6;
pub const WRONG_TYPE: Kind = 7;
pub const OUT_OF_RANGE: Kind = 8;
pub const TIME: Kind = 9;

pub const NO_ROW: u32 = u32::MAX;
pub const NEVER: i64 = i64::MAX;
pub const NO_WATERMARK: i64 = i64::MIN;

pub const WALL_CLOCK: i32 = 0;
pub const EVENT_TIME: i32 = 1;

/// The host's context of one call, opaque to plugins.
pub type Call = *mut c_void;
pub type Instance = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub data: *const u8,
    pub size: usize,
}

impl Bytes {
    pub const fn of(bytes: &[u8]) -> Bytes {
        Bytes { data: bytes.as_ptr(), size: bytes.len() }
    }

    /// # Safety
    /// The pointer is null, or the bytes are readable and unchanged for `'a`.
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        if self.data.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(self.data, self.size) } }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Value {
    pub kind: Kind,
    pub reserved: i32,
    pub integer: i64,
    pub number: f64,
    pub text: Bytes,
}

impl Value {
    pub const fn of(kind: Kind) -> Value {
        Value { kind, reserved: 0, integer: 0, number: 0.0, text: Bytes::of(&[]) }
    }

    pub const fn with_text(kind: Kind, text: &[u8]) -> Value {
        Value { text: Bytes::of(text), ..Value::of(kind) }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Change {
    pub path: u32,
    pub reserved: u32,
    pub value: Value,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Member {
    pub name: Bytes,
    pub value: Value,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Label {
    pub name: Bytes,
    pub value: Bytes,
}

#[repr(C)]
pub struct Input {
    pub size: usize,
    pub now: i64,
    pub port: Bytes,
    pub rows: u32,
    pub last: u32,
    pub events: *const Bytes,
    pub watermark: i64,
}

#[repr(C)]
pub struct Timer {
    pub size: usize,
    pub key: Bytes,
    pub time: i64,
    pub clock: i32,
    pub reserved: i32,
}

#[repr(C)]
pub struct Poll {
    pub size: usize,
    pub now: i64,
    pub wait: i64,
    pub max_bytes: u64,
}

#[repr(C)]
pub struct Request {
    pub size: usize,
    pub now: i64,
    pub rows: u32,
    pub reserved: u32,
    pub events: *const Bytes,
    pub key: Bytes,
    pub marker: Bytes,
    pub timeout: i64,
}

#[repr(C)]
pub struct Host {
    pub size: usize,
    pub abi_major: u32,
    pub abi_minor: u32,
    pub fail: unsafe extern "C" fn(Call, Bytes) -> Status,
    pub log: unsafe extern "C" fn(Call, i32, Bytes),
    pub count: unsafe extern "C" fn(Call, Bytes, u64) -> Status,
    pub option: unsafe extern "C" fn(Call, Bytes, Kind, *mut Value) -> Status,
    pub manifest: unsafe extern "C" fn(Call, Bytes) -> Status,
    pub path: unsafe extern "C" fn(Call, Bytes, *mut u32) -> Status,
    pub port: unsafe extern "C" fn(Call, Bytes, *mut u32) -> Status,
    pub set_timer: unsafe extern "C" fn(Call, i64),
    pub read: unsafe extern "C" fn(Call, u32, Kind, *mut *const Value) -> Status,
    pub forward: unsafe extern "C" fn(Call, u32, u32) -> Status,
    pub edit: unsafe extern "C" fn(Call, u32, u32, *const Change, usize) -> Status,
    pub emit: unsafe extern "C" fn(Call, u32, u32, Bytes) -> Status,
    pub emit_bytes: unsafe extern "C" fn(Call, u32, u32, Bytes) -> Status,
    pub reject: unsafe extern "C" fn(Call, u32, Bytes) -> Status,
    pub state_begin: unsafe extern "C" fn(Call, u32, i32) -> Status,
    pub state_put: unsafe extern "C" fn(Call, Bytes, Bytes) -> Status,
    pub state_delete: unsafe extern "C" fn(Call, Bytes) -> Status,
    pub state_next: unsafe extern "C" fn(Call, *mut Bytes, *mut Bytes) -> i32,
    pub count_with: unsafe extern "C" fn(Call, Bytes, *const Label, usize, u64) -> Status,
    pub gauge: unsafe extern "C" fn(Call, Bytes, *const Label, usize, f64) -> Status,
    pub retry: unsafe extern "C" fn(Call, u32, i64, Bytes) -> Status,
    pub read_members: unsafe extern "C" fn(Call, u32, *mut *const Member, *mut usize) -> Status,
    pub emit_members: unsafe extern "C" fn(Call, u32, u32, *const Member, usize) -> Status,
    pub set_metadata: unsafe extern "C" fn(Call, Bytes) -> Status,
    pub set_row_kind: unsafe extern "C" fn(Call, Bytes) -> Status,
    pub keyed_get: unsafe extern "C" fn(Call, Bytes, *mut Bytes, *mut i32) -> Status,
    pub keyed_seek: unsafe extern "C" fn(Call, Bytes, i32, *mut Bytes, *mut Bytes, *mut i32) -> Status,
    pub keyed_put: unsafe extern "C" fn(Call, Bytes, Bytes) -> Status,
    pub keyed_delete: unsafe extern "C" fn(Call, Bytes) -> Status,
    pub set_keyed_timer: unsafe extern "C" fn(Call, Bytes, i32, i64) -> Status,
    pub record: unsafe extern "C" fn(Call, Bytes, Bytes) -> Status,
    pub partitions: unsafe extern "C" fn(Call, *const Bytes, usize) -> Status,
    pub retry_row: unsafe extern "C" fn(Call, u32, Bytes) -> Status,
    pub split: unsafe extern "C" fn(Call, i32, Bytes) -> Status,
    pub dropped: unsafe extern "C" fn(Call, u64, Bytes) -> Status,
    pub set_marker: unsafe extern "C" fn(Call, Bytes) -> Status,
}

pub type CreateHook = unsafe extern "C" fn(Call, *mut Instance) -> Status;
pub type DestroyHook = unsafe extern "C" fn(Instance);
pub type InputHook = unsafe extern "C" fn(Call, Instance, *const Input) -> Status;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Operator {
    pub size: usize,
    pub create: Option<CreateHook>,
    pub destroy: Option<DestroyHook>,
    pub configure: Option<unsafe extern "C" fn(Call, Instance)>,
    pub process: Option<InputHook>,
    pub timer: Option<InputHook>,
    pub end: Option<InputHook>,
    pub save: Option<unsafe extern "C" fn(Call, Instance, i32) -> Status>,
    pub restore: Option<unsafe extern "C" fn(Call, Instance, u32) -> Status>,
    pub keyed_timer: Option<unsafe extern "C" fn(Call, Instance, *const Input, *const Timer) -> Status>,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Source {
    pub size: usize,
    pub create: Option<CreateHook>,
    pub destroy: Option<DestroyHook>,
    pub poll: Option<unsafe extern "C" fn(Call, Instance, *const Poll) -> Status>,
    pub committed: Option<unsafe extern "C" fn(Call, Instance) -> Status>,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Sink {
    pub size: usize,
    pub create: Option<CreateHook>,
    pub destroy: Option<DestroyHook>,
    pub send: Option<unsafe extern "C" fn(Call, Instance, *const Request) -> Status>,
    pub recover: Option<unsafe extern "C" fn(Call, Instance, Bytes) -> Status>,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Codec {
    pub size: usize,
    pub create: Option<CreateHook>,
    pub destroy: Option<DestroyHook>,
    pub decode: Option<InputHook>,
    pub encode: Option<InputHook>,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Plugin {
    pub size: usize,
    pub abi_major: u32,
    pub abi_minor: u32,
    pub describe: Option<unsafe extern "C" fn(Call) -> Status>,
    pub check: Option<unsafe extern "C" fn(Call) -> Status>,
    /// Not a reference, since an older plugin's table may be shorter.
    pub as_operator: Option<NonNull<Operator>>,
    pub as_source: Option<NonNull<Source>>,
    pub as_sink: Option<NonNull<Sink>>,
    pub as_codec: Option<NonNull<Codec>>,
}
