//! Carries a script's state over an edit. Each key's state is converted when it is next used, so an edit takes no time.

use serde::{Deserialize, Serialize};
use vrl::value::Value;

use super::kinds;
use super::machine::Machine;
use super::operator::{Prepared, STATE, Script};
use super::states::{self, States};
use super::target::View;
use super::values::Reader;
use crate::keyed::{DAMAGED, KeyLimits, Keyed, Log, MAIN, Sweep};
use headgate_state::Tables;

/// The name of the header. A state of version 1 has it as a key, which is not valid JSON and so is no event's key.
const HEADER: &str = "script";

/// Says which script has written the state. Its serde form is part of the store's format.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Header {
    /// The text of `key`.
    key: String,
    digest: u64,
    state_digest: u64,
    /// Counts the edits that may have changed the type of `state`.
    pub generation: u64,
    /// The sweep that runs `finish`, so that a successor goes on with it.
    pub finishing: Option<Sweep>,
}

impl Header {
    /// The header for this script, and whether the stored keys must be converted for it.
    pub fn open(script: &Script, tables: &Tables) -> Result<(Header, bool), String> {
        let stored = tables.header(HEADER).filter(|_| !tables.is_empty()).map(serde_json::from_slice::<Header>);
        let own = Header {
            key: script.key.clone(),
            digest: script.digest,
            state_digest: script.state_digest,
            ..Header::default()
        };
        let Some(stored) = stored.transpose().map_err(|_| DAMAGED)? else { return Ok((own, false)) };
        if stored.key != script.key {
            return Err("its stored state was built with another `key`".into());
        } else if script.state.is_none() {
            return Err("it has state, but the script has no `state` section any more".into());
        }
        let is_edited = stored.digest != script.digest && stored.state_digest != script.state_digest;
        Ok((
            Header { generation: stored.generation + u64::from(is_edited), finishing: stored.finishing, ..own },
            is_edited,
        ))
    }

    pub fn flush(&self, tables: &mut Tables) {
        tables.set_header(HEADER, serde_json::to_vec(self).unwrap_or_default());
    }
}

/// In version 1, the header is the script's digest (u64, little-endian) and the text of its `key`.
pub(super) fn import(script: &Script, mut log: Log, tables: &mut Tables) -> Option<()> {
    let mut header = Header { key: script.key.clone(), digest: script.digest, ..Header::default() };
    if let Some(old) = log.swap_remove(HEADER.as_bytes()) {
        let (digest, key) = old.split_first_chunk()?;
        header.digest = u64::from_le_bytes(*digest);
        header.key = str::from_utf8(key).ok()?.into();
    }
    header.flush(tables);
    Keyed::import(log, tables, |_, _, _, old, new| {
        // The value is empty if the `state` section has failed for the key.
        if !old.is_empty() {
            states::write_small(0, old, new);
        }
        Some(())
    })
}

/// Runs the `state` section, for the key in `view`.
pub(super) fn first_state(script: &Script, machine: &mut Machine, view: &mut View) -> Result<Value, String> {
    let Some(section) = &script.state else { return Ok(Value::Null) };
    let event = view.event();
    view.start_run(None);
    let first = machine.run(section, view);
    view.start_run(event);
    first?.ok_or_else(|| "state: it ended in `abort`".into())
}

/// Converts the state that an earlier script has written for the key in `view`. It gets the fields that the `state`
/// section has gained.
pub(super) fn convert(script: &Script, machine: &mut Machine, view: &mut View, state: &Value) -> Result<Value, String> {
    let mut state = state.clone();
    let first = first_state(script, machine, view);
    view.expire_in = None;
    kinds::add_missing_fields(&mut state, &first?);
    if let Some(kind) = script.persistent.get(STATE) {
        kinds::coerce(&mut state, kind, STATE)
            .map_err(|why| format!("its state does not fit the script, where {why}"))?;
    }
    Ok(state)
}

/// Tries the conversion on the keys in a sweep's next step.
pub(super) fn check_step(prepared: &Prepared, tables: &mut Tables, sweep: &mut Sweep) -> Result<(), String> {
    let (script, reader, mut machine) = (&prepared.script, Reader::default(), prepared.machine());
    let (mut keyed, mut states) = (Keyed::new(KeyLimits::at_most(None), tables), States::new());
    let mut view = None;
    for key in sweep.step(tables).iter() {
        let Some(mut entry) = keyed.load(tables, tables.key(MAIN, key)) else { continue };
        let view = view.get_or_insert_with(|| View::new(&script.layout, &reader, "", entry.last_use()));
        key.clone_into(&mut view.key);
        states.check_out(tables, &mut entry, keyed.value());
        states.discard();
        convert(script, &mut machine, view, &states.current)?;
    }
    Ok(())
}
