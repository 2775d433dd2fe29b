//! The hooks of a sink. The `unsafe` blocks rest on the same rules as those in `call.rs`.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::call::{Call, PLUGIN, create_with, describe_with, destroy, host, serve, serve_on, start, text};
use crate::abi::{self, Bytes, Status};
use crate::services::manifest;
use crate::{Request, Sink};

/// The body of `headgate_plugin_entry`.
pub fn enter_sink<S: Sink>(host: &'static abi::Host) -> &'static abi::Plugin {
    start(host);
    &const {
        let hooks = &const {
            abi::Sink {
                size: size_of::<abi::Sink>(),
                create: Some(create::<S>),
                destroy: Some(destroy::<S>),
                send: Some(send::<S>),
                recover: if S::EXACTLY_ONCE { Some(recover::<S>) } else { None },
            }
        };
        abi::Plugin {
            describe: Some(describe::<S>),
            check: Some(check::<S>),
            as_sink: Some(NonNull::from_ref(hooks)),
            ..PLUGIN
        }
    }
}

unsafe extern "C" fn describe<S: Sink>(call: abi::Call) -> Status {
    let own = serde_json::json!({"takes_changelog": S::TAKES_CHANGELOG, "reads_metadata": S::READS_METADATA});
    describe_with(call, |_| manifest::<S::Options>(S::NAME, S::VERSION, "sink", own))
}

unsafe extern "C" fn check<S: Sink>(call: abi::Call) -> Status {
    serve(call, |call| S::check(&serde_json::from_slice(call.options())?).map(|()| abi::OK))
}

unsafe extern "C" fn create<S: Sink>(call: abi::Call, made: *mut abi::Instance) -> Status {
    // SAFETY: the host passes room for the pointer.
    unsafe { create_with(call, made, |call| S::open(serde_json::from_slice(call.options())?)) }
}

unsafe extern "C" fn send<S: Sink>(call: abi::Call, instance: abi::Instance, request: *const abi::Request) -> Status {
    // SAFETY: the host passes this plugin's instance, and a request with bytes for each row.
    unsafe {
        let abi::Request { rows, events, key, marker, timeout, .. } = request.read();
        serve_on(call, instance, |call: &Call, sink: &mut S| {
            let rows: Vec<_> = (0..rows as usize).map(|row| (*events.add(row)).as_slice()).collect();
            let marker = Some(call.host_text(marker)).filter(|marker| !marker.is_empty());
            let timeout = std::time::Duration::from_micros(timeout as u64);
            sink.send(Request { services: call, rows: &rows, key: call.host_text(key), marker, timeout })
                .map(|()| abi::OK)
        })
    }
}

unsafe extern "C" fn recover<S: Sink>(call: abi::Call, instance: abi::Instance, sink_id: Bytes) -> Status {
    let hook = |call: &Call, sink: &mut S| {
        let marker = sink.recover(call.host_text(sink_id)).map_err(|error| error.to_string())?;
        Ok(marker.map_or(abi::OK, |marker| host!(call, set_marker, text(&marker))))
    };
    // SAFETY: the host passes this plugin's instance.
    unsafe { serve_on(call, instance, hook) }
}
