//! Records in stored state which query wrote it, so that an edited query keeps the state only if it still fits.

use serde::{Deserialize, Serialize};

use crate::builtin::keyed::{Keyed, StateValue};
use crate::sql::step::{Aggregate, Call, SqlExpr, Step};
use headgate_data::event::time::Micros;
use headgate_model::node::State;

const STATE_VERSION: u32 = 1;
/// The key of the state entry that holds the signature. No group's key can collide with it.
const HEADER: &[u8] = b"query";

/// The serde form of this type is part of the store's format.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Signature {
    /// What the state is organised by: keys, window and sort order.
    shape: Vec<String>,
    #[serde(default)]
    lineage: Vec<String>,
    calls: Vec<String>,
    watermark: Option<Micros>,
}

/// The entries, the stored index of each call's accumulator if the calls have changed, and the watermark.
type Opened<V> = (Keyed<V>, Option<Vec<usize>>, Option<Micros>);

impl Signature {
    pub fn of(step: &Step, lineage: &[String], retracts: bool) -> Signature {
        let of = |formula: &SqlExpr| formula.term.signature();
        let call = |call: &Call| match call.function {
            Aggregate::Min | Aggregate::Max if retracts => format!("retracting {}", call.signature()),
            _ => call.signature(),
        };
        let (shape, calls) = match step {
            Step::Global(aggregation) => {
                let windows = aggregation.window.iter();
                let window = windows.map(|window| {
                    format!(
                        "{} {} {} {} {}",
                        window.kind.name(),
                        window.size,
                        window.slide,
                        window.offset,
                        of(&window.time)
                    )
                });
                (aggregation.keys.iter().map(of).chain(window).collect(), aggregation.calls.iter().map(call).collect())
            }
            Step::Deduplicate(ranking) => {
                let order = ranking
                    .order
                    .iter()
                    .map(|sort| format!("by {} {} {}", sort.descending, sort.nulls_first, of(&sort.by)));
                (
                    ranking.keys.iter().map(of).chain(order).chain([format!("last {}", ranking.keeps_last)]).collect(),
                    Vec::new(),
                )
            }
            _ => Default::default(),
        };
        Signature { shape, lineage: lineage.into(), calls, watermark: None }
    }

    pub fn open<V: StateValue>(&self, state: Option<&State>) -> Result<Opened<V>, String> {
        let mut entries = State::open(state, STATE_VERSION)?;
        let damaged = "its stored state is damaged";
        let stored =
            entries.swap_remove(HEADER).map(serde_json::from_slice::<Signature>).transpose().map_err(|_| damaged)?;
        let keyed = Keyed::restore(entries).ok_or(damaged)?;
        let stored = stored.unwrap_or_default();
        if keyed.is_empty() {
            return Ok((keyed, None, stored.watermark.filter(|_| stored.shape == self.shape)));
        } else if stored.shape != self.shape {
            return Err("its state was kept by other keys, windows or order".into());
        } else if stored.lineage != self.lineage {
            return Err("its state was kept for another part of the query".into());
        }
        let indices =
            self.calls.iter().map(|call| stored.calls.iter().position(|known| known == call)).collect::<Option<_>>();
        let indices = indices.ok_or("its state lacks an aggregate that the query now has")?;
        Ok((keyed, (stored.calls != self.calls).then_some(indices), stored.watermark))
    }

    pub fn save<V: StateValue>(
        &self,
        keyed: &mut Keyed<V>,
        whole: bool,
        watermark: Option<Micros>,
    ) -> Result<State, String> {
        let mut state = keyed.save(whole, STATE_VERSION);
        // An empty state gets no header, since a node can change its type only while its state is empty.
        if !keyed.is_empty() || watermark.is_some() {
            let header =
                serde_json::to_vec(&Signature { watermark, ..self.clone() }).map_err(|error| error.to_string())?;
            state.put(HEADER, Some(&header));
        } else if !state.whole {
            state.put(HEADER, None);
        }
        Ok(state)
    }
}
