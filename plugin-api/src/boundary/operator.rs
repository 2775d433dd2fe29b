//! The hooks of an operator. The `unsafe` blocks rest on the same rules as those in `call.rs`.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::call::{Call, PLUGIN, create_with, describe_with, destroy, host, serve, serve_on, start, text};
use crate::abi::{self, Bytes, Status};
use crate::instance::{self, Instance, Invocation};
use crate::services::Services;
use crate::{Level, Operator, Progress, Result};

/// The body of `headgate_plugin_entry`.
pub fn enter<O: Operator>(host: &'static abi::Host) -> &'static abi::Plugin {
    start(host);
    &const {
        let hooks = &const {
            abi::Operator {
                size: size_of::<abi::Operator>(),
                create: Some(create::<O>),
                destroy: Some(destroy::<Instance<O>>),
                configure: Some(configure::<O>),
                process: Some(process::<O>),
                timer: Some(timer::<O>),
                end: Some(end::<O>),
                save: Some(save::<O>),
                restore: Some(restore::<O>),
                keyed_timer: Some(keyed_timer::<O>),
            }
        };
        abi::Plugin {
            describe: Some(describe::<O>),
            check: Some(check::<O>),
            as_operator: Some(NonNull::from_ref(hooks)),
            ..PLUGIN
        }
    }
}

/// # Safety
/// As [`serve_on`], and `input` is the host's.
unsafe fn serve_input<O: Operator>(
    call: abi::Call,
    instance: abi::Instance,
    input: *const abi::Input,
    hook: impl FnOnce(&Call, &mut Instance<O>, Invocation, &abi::Input) -> Result<Status>,
) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        let input = &*input;
        serve_on(call, instance, |call, instance| {
            let (port, watermark) = (call.host_text(input.port), input.watermark);
            hook(call, instance, Invocation { services: call, port, now: input.now, watermark }, input)
        })
    }
}

fn status(progress: Progress) -> Status {
    if progress == Progress::More { abi::MORE } else { abi::OK }
}

unsafe extern "C" fn describe<O: Operator>(call: abi::Call) -> Status {
    describe_with(call, instance::manifest::<O>)
}

unsafe extern "C" fn check<O: Operator>(call: abi::Call) -> Status {
    serve(call, |call| instance::prepare::<O>(call.options()).map(|_| abi::OK))
}

unsafe extern "C" fn create<O: Operator>(call: abi::Call, made: *mut abi::Instance) -> Status {
    // SAFETY: the host passes room for the pointer.
    unsafe { create_with(call, made, |call| Instance::<O>::new(call.options())) }
}

unsafe extern "C" fn keyed_timer<O: Operator>(
    call: abi::Call,
    instance: abi::Instance,
    input: *const abi::Input,
    timer: *const abi::Timer,
) -> Status {
    // SAFETY: the host passes this plugin's instance, and its own input and timer.
    unsafe {
        serve_input::<O>(call, instance, input, |call, instance, invocation, _| {
            instance.key_timer(invocation, str::from_utf8(call.host_bytes((*timer).key))?).map(|()| abi::OK)
        })
    }
}

unsafe extern "C" fn configure<O: Operator>(call: abi::Call, instance: abi::Instance) {
    let hook = |call: &Call, instance: &mut Instance<O>| {
        match instance::prepare(call.options()) {
            Ok(operator) => instance.operator = operator,
            Err(error) => {
                call.log(Level::Error, &format!("keeping the old options, as the new ones now fail: {error}"))
            }
        }
        Ok(abi::OK)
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
        serve_input::<O>(call, instance, input, |call, instance, invocation, input| {
            for row in 0..input.rows {
                if let Some(retry) = instance.process(invocation, row, (*input.events.add(row as usize)).as_slice()) {
                    return Ok(call.retry(row, &retry));
                }
            }
            Ok(abi::OK)
        })
    }
}

unsafe extern "C" fn timer<O: Operator>(call: abi::Call, instance: abi::Instance, input: *const abi::Input) -> Status {
    // SAFETY: the host passes this plugin's instance and its own input.
    unsafe {
        serve_input::<O>(call, instance, input, |_, instance, invocation, _| instance.timer(invocation).map(status))
    }
}

unsafe extern "C" fn end<O: Operator>(call: abi::Call, instance: abi::Instance, input: *const abi::Input) -> Status {
    // SAFETY: the host passes this plugin's instance and its own input.
    unsafe {
        serve_input::<O>(call, instance, input, |_, instance, invocation, input| {
            instance.end(invocation, input.last != 0).map(status)
        })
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
        instance.state.save(whole, write).map(|()| abi::OK)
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
        Ok(abi::OK)
    };
    // SAFETY: the host passes this plugin's instance.
    unsafe { serve_on(call, instance, hook) }
}
