//! The functions that a pipeline defines for its queries.

use std::collections::BTreeMap;
use std::sync::Arc;

use headgate_data::event::json;
use headgate_data::event::time::Micros;
use headgate_model::expr::{self, Custom, Value, unknown};
use headgate_model::lookup::{TableSet, Tables};
use headgate_model::plan::{Diagnostics, FunctionPlan, Language, Native, Plan};

/// A function of the user's takes the place of any other aggregate with its name.
const RESERVED_AGGREGATES: [&str; 9] =
    ["count", "sum", "avg", "min", "max", "first", "first_value", "last", "last_value"];

/// A pipeline's user-defined functions, by name, and the tables that `lookup` reads. A scalar function that does not
/// compile has no body.
#[derive(Default)]
pub struct Functions(BTreeMap<String, (FunctionPlan, Option<Arc<dyn Custom>>)>, Tables);

impl Functions {
    pub fn new(plan: &Plan, diagnostics: &mut Diagnostics) -> Functions {
        let compile = |function: &FunctionPlan| {
            let name = &function.name;
            let spot = function.body.spot;
            if expr::is_reserved_function(name) || RESERVED_AGGREGATES.contains(&&**name) {
                diagnostics.error(&plan.text, spot, format!("`{name}` is the name of a built-in function"));
            }
            let body = match (function.language, &function.parameters, &function.native) {
                (Language::Vrl, Some(_), _) => {
                    crate::script::compile_function(function, &plan.text, &plan.tables, diagnostics)
                }
                (Language::Rust, _, Some(native)) => Some(Arc::new(Closure(name.clone(), native.clone())) as _),
                (Language::Rust, ..) => {
                    let why = format!("`{name}` is a Rust closure, which only the program that registers it can run");
                    diagnostics.error(&plan.text, spot, why);
                    None
                }
                _ => None,
            };
            (name.clone(), (function.clone(), body))
        };
        Functions(plan.functions.iter().map(compile).collect(), plan.tables.clone())
    }

    pub(super) fn tables(&self) -> &TableSet {
        &self.1
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The function of this name that takes values, if the user has defined one of that name.
    pub(super) fn of_values(&self, name: &str, arguments: usize) -> Option<Result<Arc<dyn Custom>, String>> {
        let (plan, body) = self.0.get(name)?;
        Some(match plan.parameters.as_ref().map(Vec::len) {
            None => Err(format!("`{name}` takes a table; write FROM TABLE({name}(TABLE t))")),
            Some(count) if count != arguments => Err(format!("`{name}` takes {count} arguments, not {arguments}")),
            Some(_) => body.clone().ok_or_else(|| format!("`{name}` cannot be called until its definition is mended")),
        })
    }

    pub(super) fn of_tables(&self, name: &str) -> Result<&FunctionPlan, String> {
        match self.0.get(&name.to_lowercase()) {
            Some((plan, _)) if plan.parameters.is_none() => Ok(plan),
            Some(_) => Err(format!("`{name}` takes values, not a table")),
            None => Err(unknown(
                "table function",
                name,
                ["TUMBLE", "HOP", "SESSION"].into_iter().chain(self.0.keys().map(String::as_str)),
            )),
        }
    }
}

struct Closure(String, Native);

impl Custom for Closure {
    fn name(&self) -> &str {
        &self.0
    }

    fn call(&self, arguments: &[Value], _: Micros, out: &mut Vec<u8>) -> Result<(), String> {
        let tree = |argument: &Value| {
            let mut text = Vec::new();
            argument.write_json(&mut text).map_err(|fault| fault.to_string())?;
            headgate_model::vars::parse_value(&text).map_err(|error| error.to_string())
        };
        let value = self.1(&arguments.iter().map(tree).collect::<Result<Vec<_>, _>>()?)?;
        json::write_value(out, &value);
        Ok(())
    }
}
