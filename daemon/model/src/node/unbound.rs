//! A node's type and written options, from which the node is prepared anew whenever a variable changes.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::common_options::{ChangelogOption, CommonOptions, Limits, SourceOptions, WhenFull, with_limits};
use super::leases::PartitionedFactory;
use super::{Changelog, Code, Context, Inflow, Invalid, Leases, NodeShape, NodeType, Runnable, Stats, VariableDefault};
use crate::expr::Parsed;
use crate::lookup::{Table, TableSet, Tables};
use crate::plan::{NodePlan, Role};
use crate::vars::{Binder, Lookup, Problem, Secrets, Spot, Tree};
use headgate_data::event::Spelling;

#[derive(Clone)]
pub struct Prepared {
    pub body: Runnable,
    pub finite: bool,
}

pub enum Binding {
    Ready(Prepared, Limits),
    /// These variables have no value.
    Missing(Vec<String>, Limits),
}

/// What an [`UnboundNode`] is made from.
pub struct NodeSpec {
    pub node: String,
    pub role: Role,
    pub kind: Arc<dyn NodeType>,
    pub options: Tree,
    pub code: Option<Code>,
    pub defaults: BTreeMap<String, VariableDefault>,
    pub folder: PathBuf,
    pub secrets: Arc<Secrets>,
    pub stats: Arc<Stats>,
    pub tables: Tables,
}

impl NodeSpec {
    fn shape(&self, options: &Value) -> Result<NodeShape, Invalid> {
        self.code.as_ref().map_or_else(|| self.kind.shape(options), |code| Ok(code.shape.clone()))
    }
}

pub struct UnboundNode {
    pub spec: NodeSpec,
    pub shape: NodeShape,
    /// The variables that the node uses, each with the place of its first use.
    pub uses: BTreeMap<String, Spot>,
    /// The lookup tables that the node reads.
    pub reads: TableSet,
    /// The lookup table that the node is.
    pub table: Option<Arc<Table>>,
    pub schema: Value,
    /// For a source: how its events spell their row kinds.
    pub changelog: Option<Spelling>,
    /// Left at its default for a node type that works the same on any input.
    pub inflow: Inflow,
    /// Set for a source with a state topic, and for the stateful operators and exactly-once sinks behind it.
    pub leases: Option<Arc<Leases>>,
    parsed: HashMap<String, Parsed>,
    is_isolated: bool,
    secrets_used: Vec<String>,
}

impl UnboundNode {
    /// Checks the options as far as the defaults allow. A node is returned even if there are problems, so that its
    /// ports and variables can be checked too.
    pub fn new(spec: NodeSpec) -> (UnboundNode, Vec<Problem>) {
        let mut schema = with_limits(spec.kind.schema(), spec.role);
        // The options of every node are never present here. They are listed so that a misspelt one gets a hint.
        for name in NodePlan::OPTIONS {
            schema["properties"][name] = true.into();
        }

        let lookup = |name: &str| spec.defaults.get(name).map(|default| default.value.clone());
        let mut binder = Binder::new(&lookup, &spec.secrets);
        let options = binder.bind(&spec.options, "", &schema);
        let Binder { mut problems, used: mut uses, sql, secrets_used, .. } = binder;
        let mut parsed = HashMap::new();
        let mut reads = spec.code.as_ref().map(|code| code.reads.clone()).unwrap_or_default();
        for (spot, option, text) in sql {
            match Parsed::with_tables(&text, &spec.tables) {
                Ok(expression) => {
                    for name in &expression.variables {
                        uses.entry(name.clone()).or_insert(spot);
                    }
                    expression.note_tables(&mut reads);
                    parsed.insert(text, expression);
                }
                Err(why) => problems.push(Problem { spot, message: format!("`{option}`: {why}") }),
            }
        }
        let mut shape = match spec.shape(&options) {
            Ok(shape) => shape,
            Err(invalid) => {
                problems.push(locate(&spec.options, invalid));
                NodeShape::default()
            }
        };
        let given = SourceOptions::deserialize(&options).ok().filter(|_| spec.role == Role::Source);
        let changelog = match given.and_then(|given| given.changelog) {
            Some(_) if spec.tables.get(&spec.node).is_some() => {
                problems.push(locate(
                    &spec.options,
                    Invalid::new(
                        "changelog",
                        "does not apply to a table with `path`, \
                    whose file is always read whole",
                    ),
                ));
                None
            }
            Some(ChangelogOption::Op) => Some(Spelling::Op),
            Some(ChangelogOption::Debezium) => Some(Spelling::Debezium),
            // Upserts take state, so an operator reads them.
            Some(ChangelogOption::Upsert) | None => None,
        };
        if changelog.is_some() {
            shape.changelog = Changelog::Deletes;
        }
        if let Some(code) = &spec.code {
            uses.extend(code.uses.clone());
        }
        let unbound = UnboundNode {
            is_isolated: spec.kind.revisions().iter().any(|revision| revision.is_isolated),
            table: spec.tables.get(&spec.node).cloned(),
            shape,
            spec,
            uses,
            reads,
            schema,
            changelog,
            inflow: Inflow::default(),
            leases: None,
            parsed,
            secrets_used,
        };
        if problems.is_empty()
            && unbound.is_compiled()
            && let Err(found) = unbound.prepare(&|_| None)
        {
            problems.extend(found);
        }
        (unbound, problems)
    }

    /// Whether the same variables would prepare the same thing.
    pub fn is_same(&self, other: &UnboundNode) -> bool {
        let (this, that) = (&self.spec, &other.spec);
        (this.kind.title(), this.kind.revisions(), &this.options, &this.folder)
            == (that.kind.title(), that.kind.revisions(), &that.options, &that.folder)
            && self.inflow == other.inflow
            && self.reads == other.reads
            && self.leases.as_ref().map(Arc::as_ptr) == other.leases.as_ref().map(Arc::as_ptr)
            && self.table.as_ref().map(Arc::as_ptr) == other.table.as_ref().map(Arc::as_ptr)
            && this.code.as_ref().map(|code| code.digest) == that.code.as_ref().map(|code| code.digest)
            && self.secrets_used.iter().all(|reference| this.secrets.get(reference) == that.secrets.get(reference))
    }

    /// Whether the node is a plugin in a worker process, so that [`UnboundNode::prepare`] may wait for that worker.
    pub fn is_isolated(&self) -> bool {
        self.is_isolated
    }

    /// False if the node has programs with errors.
    pub fn is_compiled(&self) -> bool {
        self.spec.code.as_ref().is_none_or(|code| code.compiled.is_some())
    }

    pub fn is_expression(&self, text: &str) -> bool {
        self.parsed.contains_key(text)
    }

    /// The written value if there is one, or else the default.
    pub fn value(&self, name: &str, written: Lookup) -> Option<Arc<Value>> {
        written(name).or_else(|| self.spec.defaults.get(name).map(|default| default.value.clone()))
    }

    pub fn prepare(&self, written: Lookup) -> Result<Binding, Vec<Problem>> {
        let NodeSpec { node, kind, options: tree, code, folder, secrets, stats, .. } = &self.spec;
        let lookup = |name: &str| self.value(name, written);
        let mut binder = Binder::new(&lookup, secrets);
        let mut options = binder.bind(tree, "", &self.schema);
        if !binder.problems.is_empty() {
            return Err(binder.problems);
        }
        let missing: Vec<_> = self.uses.keys().filter(|name| lookup(name).is_none()).cloned().collect();
        let defaults = || self.uses.keys().filter_map(|name| self.spec.defaults.get(name));
        let is_needed = |reference: &str| {
            self.secrets_used.iter().any(|used| used == reference)
                || defaults().any(|default| default.shown.to_string().contains(reference))
        };
        if !missing.is_empty() || secrets.excused().any(is_needed) {
            return Ok(Binding::Missing(missing, CommonOptions::deserialize(&options).unwrap_or_default().limits(0)));
        }
        let mut prepare = || {
            let shape = self.spec.shape(&options)?;
            let NodeShape { inputs, outputs, stateful, acknowledges, .. } = &self.shape;
            if (&shape.inputs, &shape.outputs, &shape.stateful, &shape.acknowledges)
                != (inputs, outputs, stateful, acknowledges)
            {
                return Err(Invalid::new(
                    "",
                    "these options would change the node's ports or its kind of state, which takes a reload",
                ));
            }
            if shape.metric_names != self.shape.metric_names {
                return Err(Invalid::new("", "these options would change the names of metrics, which takes a reload"));
            }
            let common = CommonOptions::deserialize(&options).map_err(|error| Invalid::new("", error))?;
            let compiled = code.as_ref().and_then(|code| code.compiled.as_ref());
            let body = kind.prepare(
                options.take(),
                &Context {
                    node,
                    folder,
                    stats,
                    shape: &shape,
                    inflow: &self.inflow,
                    max_spill: common.max_spill(),
                    leases: self.leases.as_ref(),
                    codec: None,
                    compiled,
                    table: self.table.as_ref(),
                    lookup: &lookup,
                    parsed: &self.parsed,
                },
            )?;
            let body = match (body, self.leases.clone()) {
                (Runnable::Stateful(inner), Some(leases)) => {
                    let (node, title, stats) = (node.clone(), kind.title(), stats.clone());
                    Runnable::Stateful(Arc::new(PartitionedFactory { inner, leases, node, title, stats }))
                }
                (body, _) => body,
            };
            let limits = common.limits(if let Runnable::Sink(sink) = &body { sink.window() } else { 0 });
            if shape.is_exactly_once && limits.when_full == WhenFull::Drop {
                return Err(Invalid::new("buffer.when_full", "`drop` cannot go with `delivery: exactly_once`"));
            }
            Ok(Binding::Ready(Prepared { body, finite: shape.finite }, limits))
        };
        prepare().map_err(|invalid| vec![locate(tree, invalid)])
    }
}

pub fn locate(options: &Tree, Invalid { option, why }: Invalid) -> Problem {
    let written = option.split('.').try_fold(options, |tree, key| tree.get(key));
    let message = if option.is_empty() { why } else { format!("`{option}`: {why}") };
    Problem { spot: written.unwrap_or(options).spot, message }
}
