//! What the member and its tasks share.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::kafka::client::Connection;
use crate::kafka::start::KafkaStart;
use crate::schemas::Schemas;
use headgate_data::codec::Decoding;
use headgate_model::node::{Leases, SourceContext};

/// The source's options.
pub(in crate::kafka) struct LeasedSetup<'a> {
    pub connection: &'a Connection,
    pub topic: &'a str,
    pub state_topic: &'a str,
    pub group: &'a str,
    pub start: KafkaStart,
    pub decoding: &'a Decoding,
    pub schemas: &'a Schemas,
    /// The source may give itself a `group.instance.id`.
    pub names_member: bool,
}

#[derive(Clone, Default)]
pub(super) struct TaskStatus {
    pub is_reading: bool,
    pub has_caught_up: bool,
    pub lag: u64,
    pub failure: Option<String>,
}

pub(super) struct Shared<'a> {
    pub setup: LeasedSetup<'a>,
    pub context: &'a dyn SourceContext,
    pub leases: Arc<Leases>,
    /// Tasks send their chunks under the read lock, so that none follows the source's end.
    pub may_send: RwLock<bool>,
    pub statuses: Mutex<BTreeMap<i32, TaskStatus>>,
}
