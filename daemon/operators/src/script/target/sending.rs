//! The events that a run sends. They are queued until the run ends, since a run that fails sends nothing.

use vrl::value::Value;

use super::{Content, PendingEvent, View};
use crate::script::values;
use headgate_data::event::{Change, Event, Form, Output};

const MAX_EMITTED: usize = 256 << 20;

impl View<'_> {
    fn send(&mut self, port: usize, content: Content) -> Result<(), String> {
        let start = self.text.len();
        if let Some(metadata) = self.metadata.get().filter(|_| self.has_new_metadata) {
            values::write(metadata, None, 0, &mut self.text)?;
        }
        self.pending.push(PendingEvent {
            port,
            content,
            metadata: self.has_new_metadata.then_some(start..self.text.len()),
            kind: self.kind,
        });
        if self.text.len() + self.copied > MAX_EMITTED {
            Err("one run emitted more than 256 MiB".into())
        } else {
            Ok(())
        }
    }

    /// Queues an object, or each object of a list.
    pub fn send_value(&mut self, port: usize, value: &Value) -> Result<(), String> {
        let original = self.original();
        self.send_like(port, value, |_| Some(original))
    }

    /// Like [`Self::send_value`], but each object keeps the order and spelling of the text that `model` gives for it.
    pub fn send_like<'m>(
        &mut self,
        port: usize,
        value: &Value,
        model: impl Fn(&Value) -> Option<&'m [u8]>,
    ) -> Result<(), String> {
        for object in value.as_array().unwrap_or(std::slice::from_ref(value)) {
            if !object.is_object() {
                return Err(format!("expected an object or a list of objects, found {}", object.kind()));
            }
            let start = self.text.len();
            values::write(object, model(object), 0, &mut self.text)?;
            self.send(port, Content::Text(start..self.text.len()))?;
        }
        Ok(())
    }

    /// Queues the event as it is now.
    #[inline]
    pub fn send_event(&mut self, port: usize) -> Result<(), String> {
        let (Some(event), None) = (self.event, self.whole.get()) else {
            return self.send_whole(port);
        };
        let first = self.changes.len();
        for (field, value) in &self.written {
            let path = &self.layout.fields[*field];
            let start = self.text.len();
            if let Some(value) = value {
                let before = if value.is_object() || value.is_array() { event.get(path) } else { None };
                values::write(value, before, 1, &mut self.text).map_err(|why| format!("`.{path}`: {why}"))?;
            }
            self.changes.push(Change { path, value: value.as_ref().map(|_| start..self.text.len()) });
        }
        if event.form() == Form::Opaque && !self.written.is_empty() {
            return Err("the event is opaque bytes, which have no fields to edit".into());
        }
        self.copied += event.bytes().len();
        self.send(port, Content::Edited(first..self.changes.len()))
    }

    /// As in Vector, a list is several events, and any other value goes in `message`.
    fn send_whole(&mut self, port: usize) -> Result<(), String> {
        if self.event.is_some() && values::is_read_from(self.whole(), self.original()) {
            self.copied += self.original().len();
            return self.send(port, Content::Edited(0..0));
        }
        self.whole();
        let whole = self.whole.take().unwrap_or(Value::Null);
        let sent = whole.as_array().unwrap_or(std::slice::from_ref(&whole)).iter().try_for_each(|item| match item {
            Value::Object(_) => self.send_value(port, item),
            _ => self.send_value(port, &Value::Object([("message".into(), item.clone())].into())),
        });
        self.whole = whole.into();
        sent
    }

    /// Sends the queued events, with the metadata of `cause`.
    #[inline]
    pub fn deliver(&self, cause: Option<Event>, output: &mut Output) -> Result<(), String> {
        for &PendingEvent { port, ref content, ref metadata, kind } in &self.pending {
            match (content, self.event) {
                (Content::Text(text), _) => output.emit(port, cause, &self.text[text.clone()])?,
                (Content::Edited(changes), Some(event)) if changes.is_empty() => output.forward(port, event),
                (Content::Edited(changes), Some(event)) => {
                    output.edit(port, event, &self.changes[changes.clone()], &self.text)?
                }
                (Content::Edited(_), None) => unreachable!("without an event, `.` is sent as text"),
            }
            if let Some(kind) = kind {
                output.set_kind_of_last(port, kind);
            }
            if let Some(metadata) = metadata {
                output.annotate_last(port, &self.text[metadata.clone()]);
            }
        }
        Ok(())
    }
}
