//! A stateless plugin in a worker, for a caller that has a thread of its own and can wait.

use parking_lot::Mutex;

use super::history::{Call, History};
use super::outcome::{deliver, rows_done};
use super::protocol::Request;
use super::remote::Remote;
use super::supervised::Supervised;
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Output};
use headgate_model::node::Transform;

pub(crate) struct Blocking(Mutex<Supervised>);

impl Blocking {
    /// The worker is started by the first call.
    pub fn new(remote: Remote) -> Blocking {
        let history = History::new(&remote.options, None, remote.shape.inputs.len());
        Blocking(Mutex::new(Supervised::new(remote, history)))
    }
}

impl Transform for Blocking {
    fn apply(&self, port: usize, batch: &Batch, now: Micros, output: &mut Output) {
        let (mut supervised, mut rest) = (self.0.lock(), batch.clone());
        while !rest.is_empty() {
            let request = Request::Process { port, now, watermark: Micros::MIN };
            match supervised.run(&Call { request, batch: Some(rest.clone()) }) {
                Ok(outcomes) if let done @ 1.. = rows_done(&outcomes) => {
                    deliver(outcomes, &supervised.remote.stats, &rest, output);
                    rest = rest.slice(done..rest.len());
                }
                failed => {
                    let why = failed.err().unwrap_or_else(|| "a codec cannot ask for a retry".into());
                    for event in rest.iter() {
                        output.reject(event, &why);
                    }
                    return;
                }
            }
        }
    }
}
