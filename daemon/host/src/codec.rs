//! A plugin as the format of a source or a sink.

use std::sync::Arc;

use super::manifest::{DECODE, ENCODE};
use headgate_data::codec::{BatchFormat, Framing};
use headgate_data::event::{Batch, Output, time};
use headgate_model::node::Transform;

pub(crate) struct PluginFormat {
    pub transform: Arc<dyn Transform>,
    pub framing: Framing,
    pub is_isolated: bool,
}

impl BatchFormat for PluginFormat {
    fn framing(&self) -> Framing {
        self.framing
    }

    fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    fn decode(&self, records: &Batch, output: &mut Output) {
        self.transform.apply(DECODE, records, time::now(), output);
    }

    fn encode(&self, events: &Batch, output: &mut Output) {
        self.transform.apply(ENCODE, events, time::now(), output);
    }
}
