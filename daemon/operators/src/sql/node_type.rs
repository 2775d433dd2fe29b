//! Expands a `sql` node. Each step of its query becomes a node of the graph, with a node type of its own.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::cursor::SqlError;
use super::lineage::lineage;
use super::lowering::Functions;
use super::options::SqlOptions;
use super::planner::{self, Planned, Task, Upstream};
use super::step::{Aggregate, Aggregation, Step};
use super::{parse, run};
use headgate_data::event::time::{self, Micros};
use headgate_model::expr::Term;
use headgate_model::lookup::TableSet;
use headgate_model::node::{
    Changelog, Code, CompileContext, Context, Inflow, Invalid, NodeShape, NodeType, Outflow, Runnable, schema_of,
};
use headgate_model::plan::{Diagnostics, FunctionPlan, Link, NodePlan, Plan};
use headgate_model::vars::{Problem, Spot, parse_duration};

/// One operator of a query.
pub struct Piece {
    pub name: String,
    pub work: Work,
    /// The nodes that FROM names, and other pieces.
    pub inputs: Vec<Link>,
    pub has_variables: bool,
    pub has_late: bool,
}

pub enum Work {
    Step(Arc<dyn NodeType>),
    Call(Box<FunctionPlan>),
}

/// The compiled code of a piece's node: the query's steps, and which of them the piece runs.
pub struct Query {
    /// All steps, without values for their variables.
    steps: Arc<Vec<Step>>,
    own: usize,
}

impl Query {
    pub fn step(&self) -> &Step {
        &self.steps[self.own]
    }
}

struct StepType {
    query: Arc<Query>,
    uses: BTreeMap<String, Spot>,
    digest: u64,
    spot: Spot,
    delay: Micros,
    /// See [`lineage`].
    lineage: Vec<String>,
}

fn is_windowed(step: &Step) -> bool {
    matches!(step, Step::Global(aggregation) if aggregation.window.is_some())
}

/// The longest time for which a step delays a row. An option that is a variable counts as its default.
fn delay(step: &Step, node: &NodePlan) -> Micros {
    let Step::Global(Aggregation { window: Some(window), .. }) = step else { return 0 };
    let option = |name, default| {
        node.options.get(name).and_then(|value| parse_duration(value.scalar()?)).map_or(default, time::span)
    };
    window
        .size
        .saturating_add(option("lateness", 0))
        .saturating_add(option("idle_timeout", time::span(run::IDLE_TIMEOUT)))
}

fn has_variables(step: &Step) -> bool {
    let is_variable = |term: &mut Term| if matches!(term, Term::Variable(_)) { Err(()) } else { Ok(()) };
    step.clone().terms().into_iter().any(|term| term.walk(&mut { is_variable }).is_err())
}

/// Plans a `sql` node's operators, the last of which gives its result. Returns `None` if the query has errors, which
/// have been reported.
pub fn plan_node(
    plan: &Plan,
    node: &NodePlan,
    functions: &Functions,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<Piece>> {
    let written = node.options.get("query")?;
    let text = written.scalar()?;
    let spot = |at: usize| plan.text.locate(written.spot, text, at);
    let planned = parse::parse(text).and_then(|query| planner::plan(&query, functions));
    let report = |SqlError { at, why }| diagnostics.error(&plan.text, spot(at), format!("`query`: {why}"));
    let (planned, variables, warnings) = planned.map_err(report).ok()?;
    for SqlError { at, why } in warnings {
        diagnostics.warn(&plan.text, spot(at), format!("`query`: {why}"));
    }
    let lineages: Vec<_> = (0..planned.len()).map(|index| lineage(&planned, index)).collect();
    let step = |planned: &Planned| if let Task::Step(step) = &planned.task { Some(Step::clone(step)) } else { None };
    let steps: Arc<Vec<_>> = Arc::new(planned.iter().filter_map(step).collect());
    check_options(plan, node, &steps, diagnostics);

    let uses: BTreeMap<_, _> = variables.into_iter().map(|(name, at)| (name, spot(at))).collect();
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    for function in &plan.functions {
        (&function.name, &function.parameters, function.body.scalar()).hash(&mut hasher);
    }
    let mut pieces = Vec::<Piece>::new();
    let mut counts = BTreeMap::new();
    let mut own = 0;
    for (Planned { task, upstreams, at }, lineage) in planned.into_iter().zip(lineages) {
        let link = |upstream: &Upstream| match upstream {
            Upstream::Table(name) => Link::parse(&name.text, spot(name.at)),
            Upstream::Step(index) => Link::parse(&pieces[*index].name, node.spot),
        };
        let inputs = upstreams.iter().map(link).collect();
        let (title, has_variables, has_late, work) = match task {
            Task::Call(function) => {
                let mut has_dollar = function.body.to_json().contains('$');
                has_dollar |= function.options.iter().any(|option| option.value.to_json().contains('$'));
                (function.name.clone(), has_dollar, false, Work::Call(function))
            }
            Task::Step(step) => {
                let query = Arc::new(Query { steps: steps.clone(), own });
                let has_variables = has_variables(&step);
                let uses = if has_variables { uses.clone() } else { BTreeMap::new() };
                own += 1;
                let kind = StepType {
                    query,
                    uses,
                    digest: hasher.finish(),
                    spot: spot(at),
                    delay: delay(&step, node),
                    lineage,
                };
                (step.title().into(), has_variables, is_windowed(&step), Work::Step(Arc::new(kind)))
            }
        };
        // Operators are numbered per title, so that a stateful one keeps its name and state after an edit elsewhere.
        let count: &mut usize = counts.entry(title.clone()).or_default();
        *count += 1;
        pieces.push(Piece { name: format!("{}#{title}{count}", node.name), work, inputs, has_variables, has_late });
    }
    Some(pieces)
}

/// Reports the options that would have no effect on this query.
fn check_options(plan: &Plan, node: &NodePlan, steps: &[Step], diagnostics: &mut Diagnostics) {
    let has_windows = steps.iter().any(is_windowed);
    let has_keys =
        steps.iter().any(|step| matches!(step, Step::Global(_) | Step::Deduplicate(_)) && !is_windowed(step));
    for option in node.options.entries() {
        let needed = match &*option.key {
            "lateness" | "idle_timeout" | "max_future" if !has_windows => "a window that is grouped by",
            "ttl" | "when_full" if !has_keys => "ROW_NUMBER(), or an aggregate without a window",
            "max_keys" if !has_keys && !has_windows => "ROW_NUMBER() or an aggregate",
            _ => continue,
        };
        diagnostics.error(&plan.text, option.spot, format!("`{}`: applies only to a query with {needed}", option.key));
    }
}

impl NodeType for StepType {
    fn title(&self) -> String {
        self.query.step().title().into()
    }

    fn schema(&self) -> Value {
        static SCHEMA: std::sync::LazyLock<Value> = std::sync::LazyLock::new(schema_of::<SqlOptions>);
        SCHEMA.clone()
    }

    fn compile(&self, _: &CompileContext, _: &mut Diagnostics) -> Option<Code> {
        let shape = self.shape(&Value::Null).ok()?;
        let mut reads = TableSet::default();
        for term in self.query.step().clone().terms() {
            term.note_tables(&mut reads);
        }
        Some(Code { shape, uses: self.uses.clone(), reads, digest: self.digest, compiled: Some(self.query.clone()) })
    }

    fn detail(&self) -> Option<Vec<String>> {
        Some(self.query.step().detail())
    }

    fn outflow(&self, inflow: &Inflow) -> Option<Result<Outflow, Problem>> {
        let retracts = inflow.changelog != Changelog::Inserts;
        let updates = if inflow.finite { Changelog::Inserts } else { Changelog::Updates };
        let refuse = |what: &str| {
            let message = format!(
                "`query`: {what} cannot take a changelog, which an unwindowed aggregate or ROW_NUMBER() gives on endless input"
            );
            Err(Problem { spot: self.spot, message })
        };
        let made = |changelog| Ok(Outflow { changelog, creates_rows: true, delay: self.delay });
        Some(match self.query.step() {
            Step::Calc(_) | Step::Union | Step::Windows(_) => return None,
            Step::Local(_) => Ok(Outflow { changelog: inflow.changelog, creates_rows: false, delay: 0 }),
            Step::Deduplicate(_) if retracts => refuse("ROW_NUMBER()"),
            Step::Deduplicate(ranking) if ranking.order.is_empty() && !ranking.keeps_last => {
                Ok(Outflow { changelog: Changelog::Inserts, creates_rows: false, delay: 0 })
            }
            Step::Deduplicate(_) => made(updates),
            Step::Global(aggregation) => {
                match aggregation.calls.iter().find(|call| matches!(call.function, Aggregate::First | Aggregate::Last))
                {
                    _ if aggregation.window.is_some() => {
                        if retracts {
                            refuse("a window")
                        } else {
                            made(Changelog::Inserts)
                        }
                    }
                    Some(call) if retracts => refuse(&format!("`{}`", call.function.name())),
                    _ if !inflow.finite && (retracts || aggregation.having.is_some()) => made(Changelog::Deletes),
                    _ => made(updates),
                }
            }
        })
    }

    fn shape(&self, _: &Value) -> Result<NodeShape, Invalid> {
        let step = self.query.step();
        let mut shape =
            NodeShape { stateful: matches!(step, Step::Global(_) | Step::Deduplicate(_)), ..NodeShape::default() };
        if is_windowed(step) {
            shape.add_output("late").map_err(|why| Invalid::new("", why))?;
        }
        Ok(shape)
    }

    fn prepare(&self, options: Value, context: &Context) -> Result<Runnable, Invalid> {
        let options = SqlOptions::deserialize(options).map_err(|error| Invalid::new("", error))?;
        let bound = |step: &Step| -> Result<Step, Invalid> {
            let mut step = step.clone();
            for term in step.terms() {
                term.bind(&|name| context.variable(name)).map_err(|why| Invalid::new("query", why))?;
            }
            Ok(step)
        };
        // Every step rejects a variable's value that any step rejects. Otherwise the steps would run with different
        // values.
        if !self.uses.is_empty() {
            for step in self.query.steps.iter() {
                bound(step)?;
            }
        }
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        (env!("CARGO_PKG_VERSION"), self.digest, self.query.step().detail()).hash(&mut hasher);
        if let Step::Global(aggregation) = self.query.step() {
            let columns = aggregation.select.columns.iter().map(|(name, formula)| (&*name.name, formula));
            for (name, formula) in columns.chain(aggregation.having.iter().map(|having| ("", having))) {
                (name, &formula.text, formula.term.signature()).hash(&mut hasher);
            }
            for name in self.uses.keys() {
                context.variable(name).hash(&mut hasher);
            }
        }
        Ok(run::runnable(
            self.query.step(),
            &self.lineage,
            bound(self.query.step())?,
            hasher.finish(),
            &options,
            context,
        ))
    }
}
