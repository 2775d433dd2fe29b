//! A user-defined SQL function whose body is VRL.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use vrl::parser::ast::Ident;
use vrl::prelude::Kind;

use super::compile::{Environment, Routine};
use super::machine::{Bindings, Machine};
use super::sections::Section;
use super::syntax::ScriptError;
use super::target::{Layout, View};
use super::values::{self, Reader};
use headgate_data::event::time::Micros;
use headgate_model::expr::{Custom, Value};
use headgate_model::lookup::{TableSet, Tables};
use headgate_model::plan::{Diagnostics, FunctionPlan, SourceText};

struct Function {
    parameters: Vec<Ident>,
    routine: Routine,
    layout: Layout,
    /// Idle machines, at most one for each worker.
    spare: Mutex<Vec<Machine>>,
}

/// Returns `None` if the function has errors, which have been reported.
pub fn compile_function(
    plan: &FunctionPlan,
    file: &Arc<SourceText>,
    tables: &Tables,
    diagnostics: &mut Diagnostics,
) -> Option<Arc<dyn Custom>> {
    let section =
        Section::parse(&plan.name, plan.body.scalar()?, (file, plan.body.spot), &BTreeMap::new(), diagnostics)?;
    if let Some((name, &offset)) = section.syntax.variables.first_key_value() {
        section.report(
            ScriptError::new(offset, format!("a function reads no variables; pass ${name} as an argument")),
            diagnostics,
        );
        return None;
    }
    let names = plan.parameters.iter().flatten();
    let environment = Environment {
        persistent: names.clone().map(|name| (name.clone(), Kind::any())).collect(),
        tables: tables.clone(),
        ..Environment::default()
    };
    let routine = environment.compile(&section, diagnostics)?;
    let parameters = names.map(Ident::new).collect();
    let layout = Layout::new([&routine.program].into_iter());
    Some(Arc::new(Function { parameters, routine, layout, spare: Mutex::default() }))
}

impl Custom for Function {
    fn name(&self) -> &str {
        &self.routine.name
    }

    fn tables(&self) -> TableSet {
        self.routine.reads.clone()
    }

    fn call(&self, arguments: &[Value], now: Micros, out: &mut Vec<u8>) -> Result<(), String> {
        let spare = self.spare.lock().pop();
        let reader = Reader::default();
        let mut machine = spare.unwrap_or_else(|| Machine::new(&Bindings::default()));
        for (parameter, argument) in self.parameters.iter().zip(arguments) {
            argument.write_json(out).map_err(|fault| fault.to_string())?;
            machine.swap(parameter, &mut reader.read(out));
            out.clear();
        }
        let outcome = machine.run(&self.routine, &mut View::new(&self.layout, &reader, "", now));
        self.spare.lock().push(machine);
        // The caller prefixes the error with the function's name, so the name is removed here.
        let outcome = outcome.map_err(|why| why[self.name().len()..].trim_start_matches([':', ',', ' ']).to_owned())?;
        outcome.map_or(Ok(()), |value| values::write(&value, None, 1, out))
    }
}
