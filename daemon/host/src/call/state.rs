//! The services for state: what `save` writes, and the keyed map and timers.

use headgate_plugin::abi;

use super::context::Call;
use crate::keyed::{Keyed, is_kept_by_host};
use headgate_model::node::State;

impl Call<'_> {
    pub fn state_begin(&mut self, version: u32, whole: bool) -> Result<(), String> {
        match &mut self.saving {
            Some((true, _)) if !whole => Err("the whole state was asked for".into()),
            Some((_, state @ None)) => {
                *state = Some(State::of_log(version, whole, Vec::new()));
                Ok(())
            }
            _ => Err("`state_begin` is called once, in `save`".into()),
        }
    }

    pub fn state_put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        let state = self
            .saving
            .as_mut()
            .and_then(|(_, state)| state.as_mut())
            .ok_or("state is written in `save`, after `state_begin`")?;
        if key.len().max(value.map_or(0, <[u8]>::len)) > 1 << 30 {
            return Err("a state key or value is larger than 1 GiB".into());
        } else if is_kept_by_host(key) {
            return Err("a state key starts with a prefix that is reserved for the host's keyed map".into());
        }
        state.put(key, value);
        Ok(())
    }

    pub fn keyed(&self) -> Result<&Keyed, String> {
        self.session
            .keyed
            .as_ref()
            .ok_or_else(|| "only a source, and a stateful operator after `create`, has a keyed map".into())
    }

    pub fn keyed_mut(&mut self) -> Result<&mut Keyed, &'static str> {
        let keyed = self.session.keyed.as_mut().filter(|_| !matches!(self.hook, "create" | "committed"));
        keyed.ok_or("the keyed map is changed only in a source's `poll`, and by a stateful operator after `create`")
    }

    pub fn set_keyed_timer(&mut self, key: &[u8], clock: i32, time: i64) -> Result<(), String> {
        if !self.session.permissions.has_keyed_timers {
            return Err("only an operator that has the `keyed_timer` hook can set a keyed timer".into());
        }
        if self.is_past_end && clock == abi::EVENT_TIME && time != abi::NEVER {
            return Err("all input has ended, so no further timer by event time can be set".into());
        }
        self.keyed_mut()?.set_timer(key, clock, time)
    }
}
