//! What all roles share: the host as the safe layer sees it, and the manifest.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::event::Found;
use crate::{Change, Clock, Field, Level, Result, Value, abi};

/// The host, as the safe layer sees it. An `Err` is a failure that the host has not already reported.
pub(crate) trait Services {
    fn read(&self, field: &Field, kind: abi::Kind, row: u32) -> Result<Found<'_>>;
    fn forward(&self, port: &str, row: u32) -> Result;
    fn edit(&self, port: &str, row: u32, changes: &[Change]) -> Result;
    fn emit(&self, port: &str, cause: u32, bytes: &[u8], opaque: bool) -> Result;
    fn reject(&self, row: u32, message: &str);
    fn set_timer(&self, time: i64);
    fn set_key_timer(&self, key: &str, clock: Clock, time: i64) -> Result;
    fn emit_members(&self, cause: u32, members: &[(&str, Value)]);
    fn set_metadata(&self, json: &[u8]) -> Result;
    fn set_row_kind(&self, kind: &str) -> Result;
    fn record(&self, partition: &str, bytes: &[u8]);
    fn set_partitions(&self, names: &[&str]) -> Result;
    fn retry_row(&self, row: u32, message: &str);
    fn dropped(&self, rows: u64, message: &str);
    fn count(&self, name: &str, labels: &[(&str, &str)], amount: u64);
    fn gauge(&self, name: &str, labels: &[(&str, &str)], value: f64);
    fn log(&self, level: Level, message: &str);
}

/// Turns a panic into an error, since one that reached the daemon would abort it.
#[inline]
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("the plugin panicked: {}", message.unwrap_or("no message")).into())
    })
}

/// `own` has the keys that are particular to the role.
pub(crate) fn manifest<Options: schemars::JsonSchema>(
    name: &str,
    version: &str,
    role: &str,
    own: serde_json::Value,
) -> serde_json::Value {
    let mut manifest =
        serde_json::json!({"name": name, "version": version, "role": role, "options": schemars::schema_for!(Options)});
    for (key, value) in own.as_object().into_iter().flatten() {
        manifest[key] = value.clone();
    }
    manifest
}
