//! The hooks of a source. The `unsafe` blocks rest on the same rules as those in `call.rs`.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use std::time::Duration;

use super::call::{Call, PLUGIN, create_with, describe_with, destroy, host, serve, serve_on, start, text};
use crate::abi::{self, Bytes, Status};
use crate::services::manifest;
use crate::source::{Running, read_position};
use crate::{Polled, Records, Result, Source};

const KEY: &str = "position";

/// The body of `headgate_plugin_entry`.
pub fn enter_source<S: Source>(host: &'static abi::Host) -> &'static abi::Plugin {
    start(host);
    &const {
        let hooks = &const {
            abi::Source {
                size: size_of::<abi::Source>(),
                create: Some(create::<S>),
                destroy: Some(destroy::<Running<S>>),
                poll: Some(poll::<S>),
                committed: Some(committed::<S>),
            }
        };
        abi::Plugin {
            describe: Some(describe::<S>),
            check: Some(check::<S>),
            as_source: Some(NonNull::from_ref(hooks)),
            ..PLUGIN
        }
    }
}

fn stored(call: &Call) -> Result<Option<&[u8]>> {
    let (mut value, mut found) = (text(""), 0);
    let status = host!(call, keyed_get, text(KEY), &mut value, &mut found);
    if status == abi::OK {
        Ok((found != 0).then(|| call.host_bytes(value)))
    } else {
        Err("the position cannot be read".into())
    }
}

unsafe extern "C" fn describe<S: Source>(call: abi::Call) -> Status {
    describe_with(call, |_| {
        manifest::<S::Options>(S::NAME, S::VERSION, "source", serde_json::json!({"finite": S::FINITE}))
    })
}

unsafe extern "C" fn check<S: Source>(call: abi::Call) -> Status {
    serve(call, |call| S::check(&serde_json::from_slice(call.options())?).map(|()| abi::OK))
}

unsafe extern "C" fn create<S: Source>(call: abi::Call, made: *mut abi::Instance) -> Status {
    // SAFETY: the host passes room for the pointer.
    unsafe { create_with(call, made, |call| Running::<S>::open(call.options(), stored(call)?)) }
}

unsafe extern "C" fn poll<S: Source>(call: abi::Call, instance: abi::Instance, poll: *const abi::Poll) -> Status {
    // SAFETY: the host passes its own `poll`.
    let abi::Poll { wait, max_bytes, .. } = unsafe { poll.read() };
    let hook = |call: &Call, running: &mut Running<S>| {
        let records =
            Records { services: call, wait: Duration::from_micros(wait as u64), max_bytes: max_bytes as usize };
        let (polled, position) = running.poll(records)?;
        if position.is_some_and(|position| host!(call, keyed_put, text(KEY), Bytes::of(position)) != abi::OK) {
            return Ok(abi::ERROR);
        }
        Ok(match polled {
            Polled::CaughtUp => abi::OK,
            Polled::More => abi::MORE,
            Polled::End => abi::END,
        })
    };
    // SAFETY: the host passes this plugin's instance.
    unsafe { serve_on(call, instance, hook) }
}

unsafe extern "C" fn committed<S: Source>(call: abi::Call, instance: abi::Instance) -> Status {
    let hook = |call: &Call, running: &mut Running<S>| {
        running.source.committed(&read_position::<S>(stored(call)?)?).map(|()| abi::OK)
    };
    // SAFETY: the host passes this plugin's instance.
    unsafe { serve_on(call, instance, hook) }
}
