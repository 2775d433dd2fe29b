//! The hooks of a codec. The `unsafe` blocks rest on the same rules as those in `call.rs`.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use super::call::{Call, PLUGIN, create_with, describe_with, destroy, serve, serve_on, start};
use crate::abi::{self, Status};
use crate::codec::{decode_row, encode_row};
use crate::services::manifest;
use crate::{Codec, Event};

/// The body of `headgate_plugin_entry`.
pub fn enter_codec<C: Codec>(host: &'static abi::Host) -> &'static abi::Plugin {
    start(host);
    &const {
        let hooks = &const {
            abi::Codec {
                size: size_of::<abi::Codec>(),
                create: Some(create::<C>),
                destroy: Some(destroy::<C>),
                decode: if C::DECODES { Some(decode::<C>) } else { None },
                encode: if C::ENCODES { Some(encode::<C>) } else { None },
            }
        };
        abi::Plugin {
            describe: Some(describe::<C>),
            check: Some(check::<C>),
            as_codec: Some(NonNull::from_ref(hooks)),
            ..PLUGIN
        }
    }
}

unsafe extern "C" fn describe<C: Codec>(call: abi::Call) -> Status {
    describe_with(call, |_| {
        manifest::<C::Options>(C::NAME, C::VERSION, "codec", serde_json::json!({"framing": C::FRAMING}))
    })
}

unsafe extern "C" fn check<C: Codec>(call: abi::Call) -> Status {
    serve(call, |call| C::new(serde_json::from_slice(call.options())?).map(|_| abi::OK))
}

unsafe extern "C" fn create<C: Codec>(call: abi::Call, made: *mut abi::Instance) -> Status {
    // SAFETY: the host passes room for the pointer.
    unsafe { create_with(call, made, |call| C::new(serde_json::from_slice(call.options())?)) }
}

/// # Safety
/// As [`serve_on`], and `input` is the host's.
unsafe fn serve_rows<C>(
    call: abi::Call,
    instance: abi::Instance,
    input: *const abi::Input,
    mut hook: impl FnMut(&mut C, Event),
) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        serve_on(call, instance, |call: &Call, codec: &mut C| {
            for row in 0..(*input).rows {
                hook(codec, Event { services: call, row, bytes: (*(*input).events.add(row as usize)).as_slice() });
            }
            Ok(abi::OK)
        })
    }
}

unsafe extern "C" fn decode<C: Codec>(call: abi::Call, instance: abi::Instance, input: *const abi::Input) -> Status {
    // SAFETY: the host passes this plugin's instance and its own input.
    unsafe { serve_rows(call, instance, input, decode_row::<C>) }
}

unsafe extern "C" fn encode<C: Codec>(call: abi::Call, instance: abi::Instance, input: *const abi::Input) -> Status {
    let mut record = Vec::new();
    // SAFETY: the host passes this plugin's instance and its own input.
    unsafe { serve_rows(call, instance, input, |codec, event| encode_row::<C>(codec, event, &mut record)) }
}
