//! The table of services that plugins get. Each entry only turns pointers into references for [`Call`].
//!
//! Every `unsafe` block here rests on the header's rules: the plugin passes back the call that it was given, while
//! that hook runs, with pointers that are valid for the sizes given.
#![allow(unsafe_code)]

use std::borrow::Cow;

use headgate_plugin::abi::{self, Bytes, Status};

use super::call::Call;
use super::series::Kind;
use super::values::NewValue;

/// Defines a service. Its body has the [`Call`] and may use the plugin's pointers; an `Err` becomes `HG_ERROR`.
macro_rules! service {
    (|$call:ident $(, $name:ident: $type:ty)*| $body:expr) => {
        service!(abi::OK, |$call $(, $name: $type)*| $body)
    };
    ($success:expr, |$call:ident $(, $name:ident: $type:ty)*| $body:expr) => {{
        unsafe extern "C" fn service(raw: abi::Call $(, $name: $type)*) -> Status {
            // SAFETY: see the top of this file.
            unsafe {
                let $call = &mut *raw.cast::<Call>();
                let result: Result<(), String> = $body;
                match result {
                    Ok(()) => $success,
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
    count: service!(|call, name: Bytes, amount: u64| call.measure(Kind::Counter, [text(name)].into_iter(), amount)),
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
        call.edit(port, row, items(changes, count).iter().map(|change| (change.path, new_value(&change.value))))
    }),
    emit: service!(|call, port: u32, cause: u32, json: Bytes| call.emit(port, cause, json.as_slice(), false)),
    emit_bytes: service!(|call, port: u32, cause: u32, bytes: Bytes| call.emit(port, cause, bytes.as_slice(), true)),
    reject: service!(|call, row: u32, message: Bytes| call.reject(row, &text(message))),
    state_begin: service!(|call, version: u32, whole: i32| call.state_begin(version, whole != 0)),
    state_put: service!(|call, key: Bytes, value: Bytes| call.state_put(key.as_slice(), Some(value.as_slice()))),
    state_delete: service!(|call, key: Bytes| call.state_put(key.as_slice(), None)),
    state_next,
    count_with: service!(|call, name: Bytes, labels: *const abi::Label, count: usize, amount: u64| {
        call.measure(Kind::Counter, series(name, items(labels, count)), amount)
    }),
    gauge: service!(|call, name: Bytes, labels: *const abi::Label, count: usize, value: f64| {
        call.measure(Kind::Gauge, series(name, items(labels, count)), value.to_bits())
    }),
    retry: service!(abi::RETRY, |call, row: u32, after: i64, message: Bytes| call.retry(row, after, &text(message))),
    read_members: service!(|call, row: u32, members: *mut *const abi::Member, count: *mut usize| {
        call.read_members(row).map(|found| (members.write(found.as_ptr()), count.write(found.len())).0)
    }),
    emit_members: service!(|call, port: u32, cause: u32, members: *const abi::Member, count: usize| {
        call.emit_members(
            port,
            cause,
            items(members, count).iter().map(|it| (it.name.as_slice(), new_value(&it.value))),
        )
    }),
    set_metadata: service!(|call, json: Bytes| call.set_metadata(json.as_slice())),
    set_row_kind: service!(|call, kind: Bytes| call.set_row_kind(&text(kind))),
    keyed_get: service!(|call, key: Bytes, value: *mut Bytes, found: *mut i32| {
        found.write(0);
        call.keyed().map(|keyed| {
            if let Some(stored) = keyed.get(key.as_slice()) {
                value.write(Bytes::of(stored));
                found.write(1);
            }
        })
    }),
    keyed_seek: service!(|call, from: Bytes, after: i32, key: *mut Bytes, value: *mut Bytes, found: *mut i32| {
        found.write(0);
        flag(after).and_then(|is_after| Ok(call.keyed()?.seek(from.as_slice(), is_after))).map(|entry| {
            if let Some(entry) = entry {
                key.write(Bytes::of(entry.0));
                value.write(Bytes::of(entry.1));
                found.write(1);
            }
        })
    }),
    keyed_put: service!(|call, key: Bytes, value: Bytes| {
        call.keyed_mut().map_err(Into::into).and_then(|keyed| keyed.put(key.as_slice(), Some(value.as_slice())))
    }),
    keyed_delete: service!(|call, key: Bytes| {
        call.keyed_mut().map_err(Into::into).and_then(|keyed| keyed.put(key.as_slice(), None))
    }),
    set_keyed_timer: service!(|call, key: Bytes, clock: i32, time: i64| call.set_keyed_timer(
        key.as_slice(),
        clock,
        time
    )),
    record: service!(|call, partition: Bytes, bytes: Bytes| {
        call.record_log().map_err(Into::into).and_then(|log| log.record(partition.as_slice(), bytes.as_slice()))
    }),
    partitions: service!(|call, names: *const Bytes, count: usize| {
        let names: Vec<_> = items(names, count).iter().map(|name| text(*name)).collect();
        call.record_log().map_err(Into::into).and_then(|log| log.announce(&names))
    }),
    retry_row: service!(|call, row: u32, message: Bytes| call.answer_for_row(row, &text(message), true)),
    split: service!(abi::SPLIT, |call, too_large: i32, message: Bytes| {
        flag(too_large)
            .and_then(|flag| call.report_of("send").map(|report| report.split = Some((flag, text(message).into()))))
    }),
    dropped: service!(|call, rows: u64, message: Bytes| call
        .report_of("send")
        .map(|it| it.add_dropped(rows, &text(message)))),
    set_marker: service!(|call, marker: Bytes| call
        .report_of("recover")
        .map(|it| it.marker = Some(text(marker).into()))),
};

/// Other values are refused, so that a later version can give them a meaning.
fn flag(value: i32) -> Result<bool, String> {
    if matches!(value, 0 | 1) {
        Ok(value == 1)
    } else {
        Err(format!("the plugin passed {value} for a flag, which is 0 or 1"))
    }
}

unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: see the top of this file.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

unsafe fn series<'a>(name: Bytes, labels: &'a [abi::Label]) -> impl Iterator<Item = Cow<'a, str>> {
    let parts = [name].into_iter().chain(labels.iter().flat_map(|label| [label.name, label.value]));
    // SAFETY: see the top of this file.
    parts.map(|part| unsafe { text(part) })
}

unsafe fn text<'a>(bytes: Bytes) -> Cow<'a, str> {
    // SAFETY: see the top of this file.
    String::from_utf8_lossy(unsafe { bytes.as_slice() })
}

unsafe fn new_value(raw: &abi::Value) -> NewValue<'_> {
    let has_text = matches!(raw.kind, abi::STRING | abi::JSON);
    // SAFETY: see the top of this file. Other kinds may leave the text unset.
    NewValue { raw, text: if has_text { unsafe { raw.text.as_slice() } } else { &[] } }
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
