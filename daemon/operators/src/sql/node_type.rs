//! Expands a `sql` node. Each step of its query becomes a node of the graph, with a node type of its own.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::catalog::Catalog;
use super::cursor::SqlError;
use super::functions::Functions;
use super::lineage::lineage;
use super::options::SqlOptions;
use super::planner::{self, QueryPlan};
use super::relation::{Planned, Task, Upstream};
use super::step::{Aggregate, Aggregation, Join, JoinKind, Step};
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
    /// The nodes that FROM names and other pieces, each with the input port that it leads to.
    pub inputs: Vec<(&'static str, Link)>,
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

fn input_ports(step: &Step) -> &'static [&'static str] {
    if matches!(step, Step::Join(_)) { &["left", "right"] } else { &["in"] }
}

/// The longest time for which a step delays a row. An option that is a variable counts as its default.
fn delay(step: &Step, node: &NodePlan) -> Micros {
    let own = match step {
        _ if !step.has_watermark() => return 0,
        Step::Global(Aggregation { window: Some(window), .. }) => window.size,
        Step::Join(Join { times: Some(times), .. }) => {
            run::time_bounds(times).map_or(0, |[low, high]| high.max(low.saturating_neg()).max(0))
        }
        _ => 0,
    };
    let option = |name, default| {
        node.options.get(name).and_then(|value| parse_duration(value.scalar()?)).map_or(default, time::span)
    };
    own.saturating_add(option("lateness", 0)).saturating_add(option("idle_timeout", time::span(run::IDLE_TIMEOUT)))
}

fn has_variables(step: &Step) -> bool {
    let is_variable = |term: &mut Term| if matches!(term, Term::Variable(_)) { Err(()) } else { Ok(()) };
    step.clone().terms().into_iter().any(|term| term.walk(&mut { is_variable }).is_err())
}

/// Plans a `sql` node's operators, the last of which gives its result. Returns `None` if the query has errors, which
/// have been reported.
pub fn plan_node<'a>(
    plan: &Plan,
    node: &'a NodePlan,
    functions: &Functions,
    catalog: &mut Catalog<'a>,
    diagnostics: &mut Diagnostics,
) -> Option<Vec<Piece>> {
    let written = node.options.get("query")?;
    let text = written.scalar()?;
    let spot = |at: usize| plan.text.locate(written.spot, text, at);
    let planned = parse::parse(text).and_then(|query| {
        Ok((planner::plan(&query, functions, &|table| catalog.of_table(node, table))?, query.may_have_watermark()))
    });
    let report = |SqlError { at, why }| diagnostics.error(&plan.text, spot(at), format!("`query`: {why}"));
    let (QueryPlan { steps: planned, schema, findings }, may_have_watermark) = planned.map_err(report).ok()?;
    catalog.set_result(node, schema);
    for SqlError { at, why } in findings.warnings {
        diagnostics.warn(&plan.text, spot(at), format!("`query`: {why}"));
    }
    let lineages: Vec<_> = (0..planned.len()).map(|index| lineage(&planned, index)).collect();
    let step = |planned: &Planned| if let Task::Step(step) = &planned.task { Some(Step::clone(step)) } else { None };
    let steps: Arc<Vec<_>> = Arc::new(planned.iter().filter_map(step).collect());
    check_options(plan, node, &steps, may_have_watermark, diagnostics);

    let uses: BTreeMap<_, _> = findings.variables.into_iter().map(|(name, at)| (name, spot(at))).collect();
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
        let ports = if let Task::Step(step) = &task { input_ports(step) } else { &["in"] };
        let inputs = ports.iter().copied().cycle().zip(upstreams.iter().map(link)).collect();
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
                (step.title().into(), has_variables, step.has_watermark(), Work::Step(Arc::new(kind)))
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
fn check_options(
    plan: &Plan,
    node: &NodePlan,
    steps: &[Step],
    may_have_watermark: bool,
    diagnostics: &mut Diagnostics,
) {
    let has_watermark = steps.iter().any(Step::has_watermark);
    let forgets = |step: &Step| match step {
        Step::Over(_) => true,
        Step::Rank(rank) if rank.is_sort => false,
        _ => step.is_stateful() && !step.has_watermark(),
    };
    for option in node.options.entries() {
        let needed = match &*option.key {
            "lateness" | "idle_timeout" | "max_future" if !has_watermark => {
                "a window that is used for grouping, ranking or joining, an interval join, or OVER by time"
            }
            "ttl" | "when_full" if !steps.iter().any(forgets) => {
                "state that no watermark frees, such as that of an aggregate without a window"
            }
            "max_keys" if !steps.iter().any(Step::is_stateful) => "state, such as that of an aggregate, a join or OVER",
            _ => continue,
        };
        let message = format!("`{}`: applies only to a query with {needed}", option.key);
        // A WATERMARK gives its lateness to every view that may need one, at the place of the view's name.
        if option.key != "lateness" || !may_have_watermark {
            diagnostics.error(&plan.text, option.spot, message);
        } else if option.spot != node.spot {
            diagnostics.warn(&plan.text, option.spot, message);
        }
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
                "`query`: {what} cannot take a changelog; on endless input, an aggregate without a window, a rank and \
                 an outer join each produce one"
            );
            Err(Problem { spot: self.spot, message })
        };
        let deletes = if inflow.finite { Changelog::Inserts } else { Changelog::Deletes };
        let made = |changelog| Ok(Outflow { changelog, creates_rows: true, delay: self.delay });
        Some(match self.query.step() {
            Step::Calc(_) | Step::Union | Step::Windows(_) | Step::Correlate(_) => return None,
            Step::Local(_) => Ok(Outflow { changelog: inflow.changelog, creates_rows: false, delay: 0 }),
            Step::Rank(rank) if rank.is_sort && !inflow.finite => Err(Problem {
                spot: self.spot,
                message: "`query`: ORDER BY and LIMIT need input that ends; for the top rows of a stream, write QUALIFY ROW_NUMBER() OVER (ORDER BY …) <= 10".into(),
            }),
            Step::Rank(rank) if rank.window.is_some() && retracts => refuse("a rank for each window"),
            Step::Rank(rank) if rank.window.is_some() => made(Changelog::Inserts),
            Step::Rank(_) => made(deletes),
            Step::Over(_) if retracts => refuse("OVER"),
            Step::Join(Join { times: Some(_), .. }) if retracts => refuse("an interval join or a window join"),
            Step::Over(_) | Step::Join(Join { times: Some(_), .. }) => made(Changelog::Inserts),
            Step::Join(_) if retracts => made(Changelog::Deletes),
            Step::Join(join) => made(if join.pairing.kind == JoinKind::Inner { Changelog::Inserts } else { deletes }),
            Step::Deduplicate(_) if retracts => made(deletes),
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
        let inputs = input_ports(step).iter().map(|&port| port.into()).collect();
        let mut shape =
            NodeShape { inputs, stateful: step.is_stateful(), is_keyless: step.is_keyless(), ..NodeShape::default() };
        if step.has_watermark() {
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
            run::check_constants(&step).map(|()| step).map_err(|why| Invalid::new("query", why))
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
        run::runnable(self.query.step(), &self.lineage, bound(self.query.step())?, hasher.finish(), &options, context)
            .map_err(|why| Invalid::new("query", why))
    }
}
