//! Hashes and encodings of a value's text.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use sha2::Digest;

use super::definition::{Function, function};
use crate::expr::{Fault, Scope, Value};

pub(super) const ALL: &[Function] = &[
    function(&["md5"], 1..=1, |args, scope| digest::<md5::Md5>(args[0], scope)),
    function(&["sha1"], 1..=1, |args, scope| digest::<sha1::Sha1>(args[0], scope)),
    function(&["sha256"], 1..=1, |args, scope| digest::<sha2::Sha256>(args[0], scope)),
    function(&["sha512"], 1..=1, |args, scope| digest::<sha2::Sha512>(args[0], scope)),
    // One bit is dropped so that `hash(x) % n` is never negative.
    function(&["hash"], 1..=1, |args, scope| {
        Ok(Value::Int((xxhash_rust::xxh3::xxh3_64(args[0].text(scope)?.as_bytes()) >> 1) as i64))
    }),
    function(&["to_base64"], 1..=1, |args, scope| Ok(Value::Text(scope.show(STANDARD.encode(args[0].string()?))))),
    function(&["from_base64"], 1..=1, |args, scope| {
        let text = STANDARD.decode(args[0].string()?).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        Ok(Value::Text(scope.show(text.ok_or_else(|| args[0].is_not("UTF-8 text in base64"))?)))
    }),
];

fn digest<'a, D: Digest>(value: Value<'a>, scope: &'a Scope) -> Result<Value<'a>, Fault> {
    let digest = D::digest(value.text(scope)?);
    let digits =
        digest.iter().flat_map(|byte| [byte >> 4, byte & 15]).filter_map(|digit| char::from_digit(digit.into(), 16));
    Ok(Value::Text(scope.text(|out| out.extend(digits))))
}
