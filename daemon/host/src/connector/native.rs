//! A native source or sink, which answers requests by calling its hooks.
#![allow(unsafe_code)]

use std::sync::Arc;

use headgate_plugin::abi::{self, Bytes};

use super::items::Items;
use super::positions::MAX_MAP_SIZE;
use super::record_log::RecordLog;
use crate::call::{Call, Returned};
use crate::handle::Handle;
use crate::keyed::Keyed;
use crate::library::Library;
use crate::manifest::Role;
use crate::session::{Permissions, Session};
use crate::worker::{Reply, Request};
use headgate_data::codec::READ_SIZE;

const NO_HOOK: &str = "the plugin has no hook for this request";

pub(crate) struct NativeConnector {
    pub handle: Handle,
}

impl NativeConnector {
    pub fn open(library: &Arc<Library>, mut session: Session, map: &[u8], reply: &mut Reply) -> Result<Self, String> {
        session.permissions = Permissions { retries: true, sees_metadata: true, ..Permissions::default() };
        session.keyed = (library.role == Role::Source).then(|| Keyed::of_source(map, MAX_MAP_SIZE)).transpose()?;
        reply.acknowledges = library.source.committed.is_some();
        Ok(NativeConnector { handle: Handle::create(library, session)? })
    }

    pub fn answer(&mut self, request: &Request, bytes: &[u8], reply: &mut Reply) -> Result<[Vec<u8>; 2], String> {
        match request {
            Request::Poll { now, wait } => return self.poll(*now, *wait, reply),
            Request::Committed => self.committed(bytes, reply)?,
            Request::Send { now, timeout, key, marker } => {
                self.send(
                    &Items::read(bytes).ok_or("the request is damaged")?,
                    [*now, *timeout],
                    [key, marker],
                    reply,
                )?;
            }
            Request::Recover { sink_id } => self.recover(sink_id, reply)?,
            _ => return Err(NO_HOOK.into()),
        }
        Ok(Default::default())
    }

    fn poll(&mut self, now: i64, wait: i64, reply: &mut Reply) -> Result<[Vec<u8>; 2], String> {
        let (Handle { library, raw, session }, mut records) = (&mut self.handle, RecordLog::new());
        let hook = library.source.poll.ok_or(NO_HOOK)?;
        let poll = abi::Poll { size: size_of::<abi::Poll>(), now, wait, max_bytes: READ_SIZE as u64 };
        let mut call = Call::new(session);
        call.records = Some(&mut records);
        // SAFETY: the instance is this library's, and the call and `poll` are live until the hook returns.
        let returned =
            call.run_allowing("poll", &[abi::MORE, abi::END, abi::RETRY], |call| unsafe { hook(call, *raw, &poll) })?;
        drop(call);
        let keyed = session.keyed.as_mut().ok_or(NO_HOOK)?;
        (reply.more, reply.has_ended) = (matches!(returned, Returned::More), matches!(returned, Returned::End));
        if let Returned::Retry(retry) = returned {
            reply.retry = Some(retry);
            keyed.discard_changes();
            return Ok(Default::default());
        }
        Ok([records.finish()?, keyed.take_changes()])
    }

    fn committed(&mut self, map: &[u8], reply: &mut Reply) -> Result<(), String> {
        let Handle { library, raw, session } = &mut self.handle;
        let hook = library.source.committed.ok_or(NO_HOOK)?;
        let present = session.keyed.replace(Keyed::of_source(map, MAX_MAP_SIZE)?);
        let mut call = Call::new(session);
        // SAFETY: the instance is this library's, and the call is live until the hook returns.
        let returned = call.run_allowing("committed", &[abi::RETRY], |call| unsafe { hook(call, *raw) });
        drop(call);
        session.keyed = present;
        if let Returned::Retry(retry) = returned? {
            reply.retry = Some(retry);
        }
        Ok(())
    }

    fn send(
        &mut self,
        items: &Items,
        [now, timeout]: [i64; 2],
        texts: [&String; 2],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let Handle { library, raw, session } = &mut self.handle;
        let hook = library.sink.send.ok_or(NO_HOOK)?;
        let events: Vec<_> = items.events().map(Bytes::of).collect();
        let [key, marker] = texts.map(|text| Bytes::of(text.as_bytes()));
        let (size, rows) = (size_of::<abi::Request>(), events.len() as u32);
        let request = abi::Request { size, now, rows, reserved: 0, events: events.as_ptr(), key, marker, timeout };
        let mut call = Call::new(session);
        call.request = Some((items, &mut reply.sent));
        // SAFETY: the instance is this library's, and the call and the request are live until the hook returns.
        let returned =
            call.run_allowing("send", &[abi::RETRY, abi::SPLIT], |call| unsafe { hook(call, *raw, &request) })?;
        drop(call);
        match returned {
            Returned::Split => _ = reply.sent.split.get_or_insert((false, "the plugin gave no reason".into())),
            Returned::Retry(retry) => (reply.retry, reply.sent.split) = (Some(retry), None),
            _ => reply.sent.split = None,
        }
        Ok(())
    }

    fn recover(&mut self, sink_id: &str, reply: &mut Reply) -> Result<(), String> {
        let (Handle { library, raw, session }, items) = (&mut self.handle, Items::default());
        let hook = library.sink.recover.ok_or(NO_HOOK)?;
        let mut call = Call::new(session);
        call.request = Some((&items, &mut reply.sent));
        // SAFETY: the instance is this library's, and the call and the id are live until the hook returns.
        call.run("recover", |call| unsafe { hook(call, *raw, Bytes::of(sink_id.as_bytes())) })
    }
}
