//! The table of services that plugins get. Each entry only turns pointers into references for [`Call`].
//!
//! Every `unsafe` block here rests on the header's rules: the plugin passes back the call that it was given, while
//! that hook runs, with pointers that are valid for the sizes given.
#![allow(unsafe_code)]

use std::borrow::Cow;

use headgate_plugin::abi::{self, Bytes, Status};

use super::call::Call;
use super::values::NewValue;

/// Defines a service. Its body has the [`Call`] and may use the plugin's pointers; an `Err` becomes `HG_ERROR`.
macro_rules! service {
    (|$call:ident $(, $name:ident: $type:ty)*| $body:expr) => {{
        unsafe extern "C" fn service(raw: abi::Call $(, $name: $type)*) -> Status {
            // SAFETY: see the top of this file.
            unsafe {
                let $call = &mut *raw.cast::<Call>();
                let result: Result<(), String> = $body;
                match result {
                    Ok(()) => abi::OK,
                    Err(why) => {
                        $call.error = Some(why);
                        abi::ERROR
                    }
                }
            }
        }
        service
    }};
}

pub(crate) static HOST: abi::Host = abi::Host {
    size: size_of::<abi::Host>(),
    abi_major: abi::MAJOR,
    abi_minor: abi::MINOR,
    fail: service!(|call, message: Bytes| Err(text(message).into_owned())),
    log,
    count: service!(|call, name: Bytes, amount: u64| call.count(&text(name), amount)),
    option: service!(|call, path: Bytes, kind: abi::Kind, value: *mut abi::Value| call
        .option(&text(path), kind)
        .map(|found| value.write(found))),
    manifest: service!(|call, json: Bytes| {
        call.manifest = Some(json.as_slice().into());
        Ok(())
    }),
    path: service!(|call, path: Bytes, handle: *mut u32| call.path(&text(path)).map(|found| handle.write(found))),
    port: service!(|call, name: Bytes, handle: *mut u32| call.port(&text(name)).map(|found| handle.write(found))),
    set_timer,
    read: service!(|call, path: u32, kind: abi::Kind, column: *mut *const abi::Value| call
        .read(path, kind)
        .map(|found| column.write(found))),
    forward: service!(|call, port: u32, row: u32| call.forward(port, row)),
    edit: service!(|call, port: u32, row: u32, changes: *const abi::Change, count: usize| {
        call.edit(port, row, (0..count).map(|index| new_value(&*changes.add(index))))
    }),
    emit: service!(|call, port: u32, cause: u32, json: Bytes| call.emit(port, cause, json.as_slice(), false)),
    emit_bytes: service!(|call, port: u32, cause: u32, bytes: Bytes| call.emit(port, cause, bytes.as_slice(), true)),
    reject: service!(|call, row: u32, message: Bytes| call.reject(row, &text(message))),
    state_begin: service!(|call, version: u32, whole: i32| call.state_begin(version, whole != 0)),
    state_put: service!(|call, key: Bytes, value: Bytes| call.state_put(key.as_slice(), Some(value.as_slice()))),
    state_delete: service!(|call, key: Bytes| call.state_put(key.as_slice(), None)),
    state_next,
};

unsafe fn text<'a>(bytes: Bytes) -> Cow<'a, str> {
    // SAFETY: see the top of this file.
    String::from_utf8_lossy(unsafe { bytes.as_slice() })
}

unsafe fn new_value(change: &abi::Change) -> NewValue<'_> {
    let has_text = matches!(change.value.kind, abi::STRING | abi::JSON);
    // SAFETY: see the top of this file. Other kinds may leave the text unset.
    let text = if has_text { unsafe { change.value.text.as_slice() } } else { &[] };
    NewValue { path: change.path, raw: &change.value, text }
}

unsafe extern "C" fn log(raw: abi::Call, level: i32, message: Bytes) {
    // SAFETY: see the top of this file.
    unsafe { (*raw.cast::<Call>()).log(level, &text(message)) }
}

unsafe extern "C" fn set_timer(raw: abi::Call, time: i64) {
    // SAFETY: see the top of this file.
    unsafe { (*raw.cast::<Call>()).session.timer = Some(time).filter(|&time| time != abi::NEVER) }
}

unsafe extern "C" fn state_next(raw: abi::Call, key: *mut Bytes, value: *mut Bytes) -> i32 {
    // SAFETY: see the top of this file.
    unsafe {
        let Some((next_key, next_value)) = (*raw.cast::<Call>()).restoring.next() else { return 0 };
        key.write(Bytes::of(next_key));
        value.write(Bytes::of(next_value));
    }
    1
}
