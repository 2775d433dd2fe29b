//! Runs a loop's cells when the engine calls for them.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

use vrl::parser::ast::Ident;
use vrl::value::Value;

use super::compile::Routine;
use super::kinds::Kinds;
use super::machine::{Bindings, Machine};
use super::stored;
use super::target::{Layout, View};
use super::values::{self, Reader};
use headgate_data::event::time::Micros;
use headgate_data::event::{Batch, Event, Form, OUT, Output};
use headgate_model::node::{LoopDriver, Operator, OperatorFactory, State};

pub(super) const ROWS: &str = "rows";
pub(super) const LAST: &str = "last";
const STATE_VERSION: u32 = 1;
/// The key of the state entry that holds the iteration count (u64, little-endian), followed by 1 if the loop runs for
/// each event. The other entries hold the loop's names.
const PROGRESS: &[u8] = b"";

/// The two cells of one of a loop's ends.
pub(super) struct Cells {
    pub routines: [Option<Routine>; 2],
    /// Whether the second cell ends in a value.
    pub has_value: bool,
    /// The names that any of the loop's cells assigns.
    pub names: BTreeSet<String>,
    pub layout: Layout,
    pub variables: Kinds,
}

#[derive(Clone)]
pub(super) struct StartFactory {
    pub cells: Arc<Cells>,
    pub bindings: Arc<Bindings>,
    pub max_iterations: u64,
    pub per_event: bool,
}

#[derive(Clone)]
pub(super) struct EndFactory {
    pub cells: Arc<Cells>,
    pub bindings: Arc<Bindings>,
}

struct Start {
    options: StartFactory,
    machine: Machine,
    /// How many iterations have ended for the present rows.
    iterations: u64,
    has_rows: bool,
    originals: Originals,
    /// The variables that the machine holds, which may be those of either end.
    bindings: Option<Arc<Bindings>>,
}

/// The loop's input rows, kept so that a row which `output` passes on keeps its bytes.
#[derive(Default)]
struct Originals {
    batches: Vec<Batch>,
    /// Maps the hash of a row's value to its batch and its index in that batch.
    places: HashMap<u64, (usize, usize), foldhash::fast::RandomState>,
    has_opaque: bool,
}

impl Originals {
    fn new(batches: &[Batch], values: &[Value]) -> Originals {
        let mut originals = Originals { batches: batches.to_vec(), ..Originals::default() };
        let places =
            batches.iter().enumerate().flat_map(|(index, batch)| (0..batch.len()).map(move |row| (index, row)));
        for (value, place) in values.iter().zip(places) {
            originals.places.entry(originals.places.hasher().hash_one(value)).or_insert(place);
        }
        originals.has_opaque = batches.iter().flat_map(Batch::iter).any(|event| event.form() == Form::Opaque);
        originals
    }

    fn find(&self, value: &Value) -> Option<Event<'_>> {
        let &(batch, row) = self.places.get(&self.places.hasher().hash_one(value))?;
        self.batches[batch].get(row)
    }
}

struct End {
    options: EndFactory,
    last: Option<Batch>,
}

impl OperatorFactory for StartFactory {
    fn build(&self, state: Option<&State>) -> Result<Box<dyn Operator>, String> {
        let machine = Machine::new(&Bindings::default());
        let mut start = Start {
            options: self.clone(),
            machine,
            iterations: 0,
            has_rows: false,
            originals: Originals::default(),
            bindings: None,
        };
        for (name, mut bytes) in State::open(state, STATE_VERSION)? {
            match (name, bytes.split_first_chunk()) {
                (PROGRESS, Some((count, per_event))) if per_event == [u8::from(self.per_event)] => {
                    start.iterations = u64::from_le_bytes(*count)
                }
                (PROGRESS, _) => return Err("the loop is partway through its input, so `per` cannot change".into()),
                _ => {
                    let mut value = stored::read(&mut bytes).ok_or("its stored state is damaged")?;
                    start.machine.swap(&Ident::new(String::from_utf8_lossy(name)), &mut value);
                }
            }
        }
        Ok(Box::new(start))
    }
}

impl OperatorFactory for EndFactory {
    fn build(&self, _: Option<&State>) -> Result<Box<dyn Operator>, String> {
        Ok(Box::new(End { options: self.clone(), last: None }))
    }
}

fn read(event: Event) -> Value {
    Reader::default().read(if event.form() == Form::Opaque { b"{}" } else { event.bytes() })
}

impl Start {
    fn set(&mut self, name: &str, mut value: Value) {
        self.machine.swap(&Ident::new(name), &mut value);
    }

    fn bind(&mut self, bindings: &Arc<Bindings>) {
        if !bindings.is_empty() && !self.bindings.as_ref().is_some_and(|known| Arc::ptr_eq(known, bindings)) {
            self.machine.bind(bindings);
            self.bindings = Some(bindings.clone());
        }
    }

    /// The cell's value, or null if there is no such cell.
    fn run(&mut self, cells: &Cells, place: usize, view: &mut View) -> Result<Value, String> {
        let Some(routine) = &cells.routines[place] else { return Ok(Value::Null) };
        self.machine.run(routine, view)?.ok_or_else(|| format!("{}: it ended in `abort`", routine.name))
    }
}

impl LoopDriver for Start {
    fn has_rows(&self) -> bool {
        self.has_rows
    }

    fn take_rows(&mut self, batches: &[Batch]) {
        let rows: Vec<_> = batches.iter().flat_map(Batch::iter).map(read).collect();
        if self.options.cells.has_value {
            self.originals = Originals::new(batches, &rows);
        }
        self.set(ROWS, Value::Array(rows));
        self.has_rows = true;
    }

    fn open(&mut self, cause: Option<Event>, now: Micros, output: &mut Output) -> Result<(), String> {
        let StartFactory { cells, bindings, max_iterations, .. } = self.options.clone();
        let reader = Reader::default();
        if self.iterations >= max_iterations {
            return Err(format!(
                "the loop has not ended after {} iterations, which is its `max_iterations`",
                self.iterations
            ));
        }
        let mut view = View::new(&cells.layout, &reader, "", now);
        self.bind(&bindings);
        if self.iterations == 0 {
            self.run(&cells, 0, &mut view)?;
        }
        let data = self.run(&cells, 1, &mut view)?;
        if self.originals.has_opaque {
            return Err("output: a row is opaque bytes, which a cell cannot pass on".into());
        } else if cells.has_value && !data.is_null() {
            let model = |row: &Value| self.originals.find(row).or(cause).map(Event::bytes);
            view.send_like(OUT, &data, model).map_err(|why| format!("output: {why}"))?;
        }
        view.deliver(cause, output)
    }

    fn value(&self, name: &str) -> Result<serde_json::Value, String> {
        values::to_variable(self.machine.get(&Ident::new(name))).map_err(|why| format!("${name}: {why}"))
    }

    fn close(&mut self, end: &dyn Operator, now: Micros) -> Result<bool, String> {
        let End { options: EndFactory { cells, bindings }, last } =
            (end as &dyn Any).downcast_ref().ok_or("the loop has no end")?;
        let reader = Reader::default();
        let mut view = View::new(&cells.layout, &reader, "", now);
        self.iterations += 1;
        self.bind(bindings);
        self.set(LAST, last.as_ref().and_then(|batch| batch.get(batch.len() - 1)).map_or(Value::Null, read));
        self.run(cells, 0, &mut view)?;
        match self.run(cells, 1, &mut view)? {
            Value::Boolean(goes_on) => Ok(goes_on),
            _ if cells.routines[1].is_none() => Ok(false),
            other => Err(format!("while: expected true or false, found {}", other.kind())),
        }
    }

    fn forget(&mut self) {
        let cells = self.options.cells.clone();
        for name in &cells.names {
            self.set(name, Value::Null);
        }
        self.set(ROWS, Value::Null);
        self.iterations = 0;
        self.has_rows = false;
        self.originals = Originals::default();
    }
}

impl Operator for Start {
    fn process(&mut self, _: usize, _: &Batch, _: Micros, _: &mut Output) {
        unreachable!("the engine holds a loop's input until its iterations are over");
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(new) = (factory as &dyn Any).downcast_ref() {
            self.options.clone_from(new);
        }
    }

    fn save(&mut self, _: bool) -> Result<State, String> {
        let mut state = State::of_log(STATE_VERSION, true, Vec::new());
        if self.iterations > 0 {
            state.put(PROGRESS, Some(&[&self.iterations.to_le_bytes()[..], &[self.options.per_event.into()]].concat()));
            for name in &self.options.cells.names {
                let mut bytes = Vec::new();
                stored::write(self.machine.get(&Ident::new(name)), &mut bytes);
                state.put(name.as_bytes(), Some(&bytes));
            }
        }
        Ok(state)
    }

    fn as_loop_driver(&mut self) -> Option<&mut dyn LoopDriver> {
        Some(self)
    }
}

impl Operator for End {
    fn process(&mut self, _: usize, batch: &Batch, _: Micros, output: &mut Output) {
        for event in batch.iter() {
            output.forward(OUT, event);
        }
        self.last = Some(batch.clone());
    }

    fn reconfigure(&mut self, factory: &dyn OperatorFactory) {
        if let Some(new) = (factory as &dyn Any).downcast_ref() {
            self.options.clone_from(new);
        }
    }

    fn save(&mut self, _: bool) -> Result<State, String> {
        Ok(State { whole: true, ..State::default() })
    }
}
