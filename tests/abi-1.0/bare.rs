//! Sets `double` to twice the field `id`.

#[allow(dead_code)]
mod abi;

use std::ptr::{NonNull, null};
use std::sync::OnceLock;

use abi::{Bytes, Call, Instance, Status};

static HOST: OnceLock<&abi::Host> = OnceLock::new();

unsafe extern "C" fn describe(call: Call) -> Status {
    unsafe { (HOST.wait().manifest)(call, Bytes::of(br#"{"name": "bare", "version": "1", "stateless": true}"#)) }
}

unsafe extern "C" fn create(_: Call, _: *mut Instance) -> Status {
    abi::OK
}

unsafe extern "C" fn process(call: Call, _: Instance, input: *const abi::Input) -> Status {
    let (host, mut id, mut double, mut column) = (HOST.wait(), 0, 0, null());
    unsafe {
        (host.path)(call, Bytes::of(b"id"), &mut id);
        (host.path)(call, Bytes::of(b"double"), &mut double);
        (host.read)(call, id, abi::INT, &mut column);
        for row in 0..(*input).rows {
            let value = abi::Value { integer: (*column.add(row as usize)).integer * 2, ..abi::Value::of(abi::INT) };
            (host.edit)(call, 0, row, &abi::Change { path: double, reserved: 0, value }, 1);
        }
    }
    abi::OK
}

#[unsafe(no_mangle)]
pub extern "C" fn headgate_plugin_entry(host: &'static abi::Host) -> &'static abi::Plugin {
    HOST.get_or_init(|| host);
    let size = size_of::<abi::Operator>();
    let hooks = abi::Operator { size, create: Some(create), process: Some(process), ..Default::default() };
    Box::leak(Box::new(abi::Plugin {
        size: size_of::<abi::Plugin>(),
        abi_major: abi::MAJOR,
        abi_minor: abi::MINOR,
        describe: Some(describe),
        check: None,
        as_operator: Some(NonNull::from(Box::leak(Box::new(hooks)))),
    }))
}
