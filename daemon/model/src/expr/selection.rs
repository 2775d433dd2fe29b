//! Decides a condition for 64 events at a time, with a bit for each.
//!
//! Which events pass depends on the data, so a branch for each would often be mispredicted. Only comparisons of a field
//! with a constant are decided here. Any other term, and any unusual value, leaves its event to [`Term::holds`].

use super::term::Term;
use super::{Fault, Row, Scope};
use headgate_data::event::{Batch, Event};

/// The events for which a term is known to be true, and those for which it is known to be false.
#[derive(Clone, Copy, Default)]
struct Known {
    holds: u64,
    fails: u64,
}

#[inline(always)]
fn places(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        place
    })
}

impl Term {
    /// Tells `visit` for each event whether the term holds. Events with the same outcome keep their order.
    #[inline]
    pub fn select<'a>(
        &self,
        batch: &'a Batch,
        scope: &mut Scope,
        mut visit: impl FnMut(Event<'a>, Result<bool, Fault>),
    ) {
        let (mut rest, mut events) = (batch.iter(), Vec::with_capacity(batch.len().min(64)));
        while rest.len() > 0 {
            events.clear();
            events.extend(rest.by_ref().take(64));
            let all = u64::MAX >> (64 - events.len());
            let mut known = self.known(&events, all);
            for place in places(all & !known.holds & !known.fails) {
                scope.reset();
                match self.holds(&Row::new(events[place], scope)) {
                    Ok(true) => known.holds |= 1 << place,
                    Ok(false) => known.fails |= 1 << place,
                    Err(fault) => visit(events[place], Err(fault)),
                }
            }
            places(known.holds).for_each(|place| visit(events[place], Ok(true)));
            places(known.fails).for_each(|place| visit(events[place], Ok(false)));
        }
    }

    /// Looks only at the events whose bits are in `wanted`.
    fn known(&self, events: &[Event], wanted: u64) -> Known {
        match self {
            Term::Compare(comparison, pair) if let [Term::Field(path), Term::Constant(constant)] = &**pair => {
                let (mut decided, mut holds) = (0, 0);
                for place in places(wanted) {
                    if let Some(truth) = events[place].raw(path).and_then(|raw| comparison.apply_to_raw(raw, constant))
                    {
                        decided |= 1 << place;
                        holds |= u64::from(truth) << place;
                    }
                }
                Known { holds, fails: decided & !holds }
            }
            Term::Not(term) => term.known(events, wanted).negated_if(true),
            Term::Logic { stops_at, terms } => {
                // An AND is the negation of an OR of negations.
                let mut any = Known { holds: 0, fails: wanted };
                for term in terms {
                    let next = term.known(events, any.fails).negated_if(!stops_at);
                    any = Known { holds: any.holds | next.holds, fails: next.fails };
                }
                any.negated_if(!stops_at)
            }
            _ => Known::default(),
        }
    }
}

impl Known {
    fn negated_if(self, is_negated: bool) -> Known {
        if is_negated { Known { holds: self.fails, fails: self.holds } } else { self }
    }
}
