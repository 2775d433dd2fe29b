//! The `loop_start` and `loop_end` types: their options, and compiling a loop's four cells together.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use vrl::prelude::{Collection, Kind};

use super::compile::{Environment, Routine};
use super::looping::{Cells, EndFactory, LAST, ROWS, StartFactory};
use super::machine::Bindings;
use super::sections::Section;
use super::target::Layout;
use headgate_model::expr::{is_variable_name, unknown};
use headgate_model::lookup::{TableSet, Tables};
use headgate_model::node::{Code, CompileContext, Context, Invalid, LoopEdge, NodeShape, Options, Runnable, Vrl};
use headgate_model::plan::{Diagnostics, NodePlan};
use headgate_model::vars::{self, Tree};

const CELLS: [&str; 4] = ["init", "output", "update", "while"];

/// Begins a block that runs once for each iteration: see [Loops](../how-to/loops.md).
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "`compile` reads the cells with their places")]
pub struct LoopStartOptions {
    /// Runs once, before the first iteration.
    init: Option<Vrl>,
    /// Runs first in each iteration. If it ends in a bare expression, that object or list is sent as events to the
    /// nodes inside the loop.
    output: Option<Vrl>,
    /// With `input`, the loop runs once, and the list `rows` holds its whole input. With `event`, the whole loop runs
    /// for each event, and `rows` holds only that event.
    #[schemars(extend("x-fixed" = true))]
    per: Option<Per>,
    /// The largest number of iterations. A loop that would need more stops with an error. Default: 1,000,000.
    #[schemars(range(min = 1))]
    max_iterations: Option<u64>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Per {
    Input,
    Event,
}

/// Ends a loop's block, and passes its rows on.
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "`compile` reads the cells with their places")]
pub struct LoopEndOptions {
    /// The name of its `loop_start`.
    #[schemars(extend("x-fixed" = true))]
    r#loop: String,
    /// Runs after each iteration's body.
    update: Option<Vrl>,
    /// Runs after `update`, and says whether there is another iteration. Default: false.
    r#while: Option<Vrl>,
}

fn is(node: &NodePlan, kind: &str) -> bool {
    node.kind.as_ref().is_some_and(|(name, _)| name == kind)
}

fn start_of(end: &NodePlan) -> Option<&str> {
    end.options.get("loop").and_then(Tree::scalar).filter(|_| is(end, "loop_end"))
}

impl Options for LoopStartOptions {
    fn compile(setting: &CompileContext, diagnostics: &mut Diagnostics) -> Option<Code> {
        let CompileContext { plan, node, .. } = setting;
        let name = &setting.node.name;
        let mut ends = plan.nodes.iter().filter(|end| start_of(end) == Some(name));
        let end = ends.next();
        for other in ends {
            diagnostics.error(&plan.text, other.spot, format!("the loop `{name}` already has a `loop_end`"));
        }
        let is_misspelt =
            |end: &NodePlan| start_of(end).is_some_and(|start| !plan.nodes.iter().any(|node| node.name == start));
        if end.is_none() && !plan.nodes.iter().any(is_misspelt) {
            diagnostics.error(&plan.text, node.spot, format!("the loop needs a `loop_end` with `loop: {name}`"));
        }
        let per_event = node.options.get("per").and_then(Tree::scalar) == Some("event");
        Some(compile(setting, [Some(node), end], 0, diagnostics, |names| LoopEdge::Start { names, per_event }))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let cells = context.compiled::<Cells>()?;
        let bindings = Bindings::new(&cells.variables, context)?;
        let max_iterations = self.max_iterations.unwrap_or(1_000_000);
        Ok(Runnable::Stateful(Arc::new(StartFactory {
            cells,
            bindings: Arc::new(bindings),
            max_iterations,
            per_event: self.per == Some(Per::Event),
        })))
    }
}

impl Options for LoopEndOptions {
    fn compile(setting: &CompileContext, diagnostics: &mut Diagnostics) -> Option<Code> {
        let CompileContext { plan, node, .. } = setting;
        let starts = || plan.nodes.iter().filter(|node| is(node, "loop_start"));
        let start = starts().find(|start| start_of(node) == Some(&start.name));
        if let (None, Some(name), Some(written)) = (start, start_of(node), node.options.get("loop")) {
            diagnostics.error(
                &plan.text,
                written.spot,
                unknown("loop", name, starts().map(|start| start.name.as_str())),
            );
        }
        let start_name = start.map(|start| start.name.clone()).unwrap_or_default();
        Some(compile(setting, [start, Some(node)], 1, diagnostics, |_| LoopEdge::End { start: start_name }))
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let cells = context.compiled::<Cells>()?;
        Ok(Runnable::Stateful(Arc::new(EndFactory {
            bindings: Arc::new(Bindings::new(&cells.variables, context)?),
            cells,
        })))
    }
}

/// Compiles one end of a loop: `side` is 0 for the start and 1 for the end. Both ends read all four cells, since a
/// name's type depends on every cell that assigns it.
fn compile(
    setting: &CompileContext,
    ends: [Option<&NodePlan>; 2],
    side: usize,
    diagnostics: &mut Diagnostics,
    edge: impl FnOnce(BTreeSet<String>) -> LoopEdge,
) -> Code {
    let mut is_whole = ends.iter().all(Option::is_some);
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let sections: [Option<Section>; 4] = std::array::from_fn(|place| {
        let name = CELLS[place];
        let node = ends[place / 2]?;
        let tree = node.options.get(name).filter(|tree| tree.shape != vars::Shape::Null)?;
        let section = Section::read(name, tree, &setting.plan.text, node, setting, diagnostics);
        is_whole &= section.is_some();
        if let Some(section) = &section {
            (name, &section.text, format!("{:?}", section.variables)).hash(&mut hasher);
        }
        section
    });
    let assigned = sections[..3].iter().flatten().flat_map(|section| &section.syntax.assigned);
    let names: BTreeSet<_> =
        assigned.filter(|name| is_variable_name(name) && ![ROWS, LAST].contains(&name.as_str())).cloned().collect();
    let own = &sections[2 * side..][..2];
    let mut uses = BTreeMap::new();
    for section in own.iter().flatten() {
        section.note_uses(setting, setting.node.spot, &mut uses);
    }
    let errors = diagnostics.errors();
    let mut reads = TableSet::default();
    let cells = is_whole.then(|| {
        let routines = routines(&sections, &names, side, &setting.plan.tables, diagnostics);
        for routine in routines.iter().flatten() {
            reads.extend(&routine.reads);
        }
        Cells {
            layout: Layout::new(routines.iter().flatten().map(|routine| &routine.program)),
            has_value: own[1].as_ref().is_some_and(|section| section.syntax.ends_in_value()),
            variables: own.iter().flatten().flat_map(|section| section.variables.clone()).collect(),
            names: names.clone(),
            routines,
        }
    });
    let compiled = cells.filter(|_| diagnostics.errors() == errors).map(|cells| Arc::new(cells) as _);
    let has_no_output = side == 0 && !own[1].as_ref().is_some_and(|output| output.syntax.ends_in_value());
    let silent = if has_no_output { vec![(0, headgate_data::event::OUT)] } else { Vec::new() };
    let shape = NodeShape { stateful: true, silent, loop_edge: Some(edge(names)), ..NodeShape::default() };
    Code { shape, uses, reads, digest: hasher.finish(), compiled }
}

fn routines(
    sections: &[Option<Section>; 4],
    names: &BTreeSet<String>,
    side: usize,
    tables: &Tables,
    diagnostics: &mut Diagnostics,
) -> [Option<Routine>; 2] {
    let mut environment = Environment {
        persistent: names.iter().map(|name| (name.clone(), Kind::never())).collect(),
        tables: tables.clone(),
        ..Environment::default()
    };
    environment.persistent.insert(ROWS.into(), Kind::array(Collection::from_unknown(Kind::any_object())));
    // A name exists only from the first cell that assigns it, so each cell is first typed as in the first iteration.
    let mut environments = Vec::new();
    for (place, section) in sections.iter().enumerate() {
        if place == 2 {
            environment.persistent.insert(LAST.into(), Kind::any_object().or_null());
        }
        environments.push(environment.clone());
        if let Some(section) = section {
            environment.widen_once(section);
        }
    }
    environment.widen(&sections[1..].iter().flatten().collect::<Vec<_>>());
    for earlier in &mut environments[1..] {
        for (name, kind) in &mut earlier.persistent {
            let is_new = kind.is_never();
            *kind = environment.persistent[name].clone();
            if is_new {
                kind.add_null();
            }
        }
    }
    [2 * side, 2 * side + 1].map(|place| {
        let section = sections[place].as_ref()?;
        let name = CELLS[place];
        let routine = environments[place].compile(section, diagnostics)?;
        let kind = routine.result();
        let wanted = match name {
            "while" if !kind.contains_boolean() => "true or false",
            "output"
                if section.syntax.ends_in_value()
                    && !(kind.contains_object() || kind.contains_array() || kind.contains_null()) =>
            {
                "an object or a list of objects"
            }
            _ => return Some(routine),
        };
        section.report(super::syntax::ScriptError::new(0, format!("it must give {wanted}, not {kind}")), diagnostics);
        None
    })
}
