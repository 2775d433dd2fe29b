//! The `script` type: its options, and compiling them.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Deserialize;

use super::compile::Environment;
use super::kinds;
use super::machine::Bindings;
use super::operator::{Prepared, STATE, Script};
use super::sections::Section;
use super::stateful::{Setup, Stateful};
use super::syntax::ScriptError;
use super::target::Layout;
use crate::keyed::{Factory, KeyedOptions};
use headgate_data::event::{ERR, OUT};
use headgate_model::expr::unknown;
use headgate_model::lookup::TableSet;
use headgate_model::node::{
    Changelog, Code, CompileContext, Context, FilePath, Invalid, NodeShape, Options, Runnable, Span, Vrl,
};
use headgate_model::plan::{Diagnostics, check_name};
use headgate_model::vars::{self, Spot, Tree};

const SECTIONS: [&str; 5] = [STATE, "script_for", "script", "expire", "finish"];

/// Runs a VRL program for each event: see [Scripts](scripts.md).
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "`compile` reads the sections with their places")]
pub struct ScriptOptions {
    /// The program that runs for each event, unless the event's input port has a handler in `script_for`. Afterwards
    /// the event, `.`, goes to the `out` port, unless the program ended with `abort`.
    script: Option<Vrl>,
    /// A program that gives `state` its initial value.
    state: Option<Vrl>,
    /// A map from input port to a program, called a handler, that runs for that port's events. A handler sends only the
    /// events that it passes to `emit`.
    script_for: Option<IndexMap<String, Vrl>>,
    /// A program that runs just before a key's state is deleted, whether by `ttl`, by a deadline from `expire_in`, or
    /// by eviction.
    expire: Option<Vrl>,
    /// Runs at the end of input, once for each key.
    finish: Option<Vrl>,
    /// A file to use instead of `script`, `state`, `script_for`, `expire` and `finish`. It holds either VRL text, or
    /// YAML with those options. Headgate watches the file for changes.
    #[schemars(extend("x-fixed" = true))]
    script_file: Option<FilePath>,
    /// The longest that one of these programs may run for one event. An event that takes longer goes to the `err` port.
    /// Default: no limit.
    timeout: Option<Span>,
    /// Whether an event for which `script` fails also goes to `out`, as it arrived. It goes to `err` either way.
    /// Default: false.
    forward_on_error: Option<bool>,
    #[serde(flatten)]
    keyed: KeyedOptions,
}

impl Options for ScriptOptions {
    fn compile(setting: &CompileContext, diagnostics: &mut Diagnostics) -> Option<Code> {
        let mut shape = ports(setting, diagnostics);
        let errors = diagnostics.errors();
        let sections = read_sections(setting, &shape.inputs, diagnostics);
        let mut uses = BTreeMap::new();
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for section in &sections {
            section.note_uses(setting, setting.node.spot, &mut uses);
            (&section.name, &section.text, format!("{:?}", section.variables)).hash(&mut hasher);
        }
        let mut reads = TableSet::default();
        let script = if diagnostics.errors() == errors {
            compile(setting, &sections, &shape, hasher.finish(), &mut reads, diagnostics)
        } else {
            None
        };
        shape.stateful = sections.iter().any(|section| [STATE, "finish"].contains(&&*section.name));
        shape.is_keyless = setting.node.options.get("key").is_none_or(|key| key.shape == vars::Shape::Null);
        if let Some(script) = &script {
            if script.sets_row_kinds {
                shape.changelog = Changelog::Deletes;
            }
            for (input, (_, handler)) in script.inputs.iter().enumerate() {
                let reaches = |port: &usize| match handler {
                    Some(handler) => handler.emitted.contains(port) || *port == ERR,
                    None => script.main.emitted.contains(port) || [OUT, ERR].contains(port),
                };
                shape.silent.extend((0..shape.outputs.len()).filter(|port| !reaches(port)).map(|port| (input, port)));
            }
        }
        shape.inputs.hash(&mut hasher);
        for port in &shape.outputs {
            port.name.hash(&mut hasher);
        }
        Some(Code { shape, uses, reads, digest: hasher.finish(), compiled: script.map(|script| Arc::new(script) as _) })
    }

    fn prepare(self, context: &Context) -> Result<Runnable, Invalid> {
        let script = context.compiled::<Script>()?;
        let bindings = Bindings::new(&script.variables, context)?;
        let mut key_policy = self.keyed.build(context, None)?;
        let limits = &mut key_policy.limits;
        limits.warns = script.expire.is_none();
        if script.sets_deadlines {
            limits.count_expiry();
        } else if script.expire.is_some() && limits.ttl.is_none() && !limits.evicts {
            return Err(Invalid::new(
                "expire",
                "it would never run; set `ttl` or `when_full: evict`, or call `expire_in`",
            ));
        }
        let timeout = self.timeout.map(|timeout| timeout.0);
        if timeout.is_some_and(|timeout| timeout < std::time::Duration::from_millis(1)) {
            return Err(Invalid::new("timeout", "must be at least 1ms"));
        }
        let mut prepared = Prepared::new(script, bindings, timeout, context.stats);
        prepared.forwards_on_error = self.forward_on_error.unwrap_or(false);
        Ok(if context.shape.stateful {
            Factory::<Stateful>::runnable(Setup { prepared, key_policy })
        } else {
            prepared.into_stateless()
        })
    }
}

/// A script has the input ports that `from` names, and the output ports that `outputs` does.
fn ports(CompileContext { plan, node, .. }: &CompileContext, diagnostics: &mut Diagnostics) -> NodeShape {
    let mut shape = NodeShape::default();
    for (port, link) in &node.inputs {
        if let Err(why) = check_name("port", port) {
            diagnostics.error(&plan.text, link.spot, why);
        }
    }
    if !node.inputs.is_empty() {
        shape.inputs = node.inputs.iter().map(|(port, _)| port.clone()).collect::<IndexSet<_>>().into_iter().collect();
    }
    for entry in
        node.outputs.iter().flat_map(Tree::entries).filter(|entry| !["out", "err", "metrics"].contains(&&*entry.key))
    {
        if let Err(why) = shape.add_output(&entry.key) {
            diagnostics.error(&plan.text, entry.spot, why);
        }
    }
    shape
}

fn read_sections(setting: &CompileContext, inputs: &[String], diagnostics: &mut Diagnostics) -> Vec<Section> {
    let CompileContext { plan, node, .. } = setting;
    let (file, tree) = node.script_file.as_ref().map_or((&plan.text, &node.options), |(file, tree)| (file, tree));
    let is_shared = node.options.get("script_file").is_some();
    for entry in node.options.entries().iter().filter(|entry| is_shared && SECTIONS.contains(&&*entry.key)) {
        diagnostics.error(&plan.text, entry.spot, format!("with `script_file`, `{}` belongs in that file", entry.key));
    }
    let mut written = Vec::new();
    for entry in tree.entries().iter().filter(|entry| entry.value.shape != vars::Shape::Null) {
        match (&*entry.key, &entry.value.shape) {
            ("script_for", vars::Shape::Map(handlers)) => {
                for handler in handlers {
                    // Another node that shares the file may have that port.
                    if !is_shared && !inputs.contains(&handler.key) {
                        let what = unknown("input port", &handler.key, inputs.iter().map(String::as_str));
                        diagnostics.error(
                            file,
                            handler.spot,
                            format!("`script_for`: {what} (ports are named in `from`)"),
                        );
                    }
                    written.push((format!("script_for.{}", handler.key), &handler.value));
                }
            }
            ("script_for", _) if is_shared => {
                diagnostics.error(file, entry.spot, "`script_for` maps input ports to handlers")
            }
            (STATE | "script" | "expire" | "finish", _) => written.push((entry.key.clone(), &entry.value)),
            _ if node.script_file.is_some() => {
                diagnostics.error(file, entry.spot, unknown("section", &entry.key, SECTIONS))
            }
            _ => {}
        }
    }
    if !written.iter().any(|(name, _)| name == "script") && is_shared == node.script_file.is_some() {
        let spot = if is_shared { Spot::default() } else { node.spot };
        diagnostics.error(file, spot, "`script` is required; write `script: .` to pass events on as they are");
    }
    for (name, tree) in written.iter().filter(|(_, tree)| is_shared && tree.scalar().is_none()) {
        diagnostics.error(
            file,
            tree.spot,
            format!("`{name}`: expected VRL text, in quotes if it starts with a bracket"),
        );
    }
    written.iter().filter_map(|(name, tree)| Section::read(name, tree, file, node, setting, diagnostics)).collect()
}

fn compile(
    setting: &CompileContext,
    sections: &[Section],
    node_shape: &NodeShape,
    digest: u64,
    reads: &mut TableSet,
    diagnostics: &mut Diagnostics,
) -> Option<Script> {
    let named = |name: &str| sections.iter().find(|section| section.name == name);
    let key = setting.node.options.get("key").filter(|key| key.shape != vars::Shape::Null);
    let errors = diagnostics.errors();
    if let (Some(key), None, Some(_)) = (key, named(STATE), named("script")) {
        diagnostics.error(
            &setting.plan.text,
            key.spot,
            "`key` gives each key its own `state`, but there is no `state` section",
        );
    }
    if let (Some(expire), None) = (named("expire"), named(STATE)) {
        expire.report(
            ScriptError::new(0, "it runs when `state` is forgotten, but there is no `state` section"),
            diagnostics,
        );
    }
    let mut environment = Environment {
        has_key: key.is_some(),
        has_state: named(STATE).is_some(),
        tables: setting.plan.tables.clone(),
        ..Environment::default()
    };
    let state = match named(STATE) {
        Some(section) => Some(environment.compile(section, diagnostics)?),
        None => None,
    };
    // Without a `state` section, `state` is an ordinary local, as it is in Vector.
    if let Some(state) = &state {
        environment.persistent.insert(STATE.into(), kinds::generalise(state.result()));
    }
    environment.ports = node_shape.outputs.iter().map(|port| port.name.clone()).collect();
    let handlers: Vec<_> = sections.iter().filter(|section| section.name != STATE).collect();
    environment.widen(&handlers);
    let mut routines: BTreeMap<_, _> = handlers
        .iter()
        .filter_map(|section| Some((&*section.name, environment.compile(section, diagnostics)?)))
        .collect();
    for routine in routines.values().chain(&state) {
        reads.extend(&routine.reads);
    }
    let layout = Layout::new(routines.values().chain(&state).map(|routine| &routine.program));
    let sets_deadlines = routines.values().chain(&state).any(|routine| routine.sets_deadline);
    let sets_row_kinds = routines.values().any(|routine| routine.sets_row_kind);
    let state_text = named(STATE).map(|section| &section.text);
    let state_digest = xxhash_rust::xxh3::xxh3_64(format!("{state_text:?} {:?}", environment.persistent).as_bytes());
    let inputs =
        node_shape.inputs.iter().map(|port| (port.clone(), routines.remove(&*format!("script_for.{port}")))).collect();
    let script = Script {
        main: routines.remove("script")?,
        finish: routines.remove("finish"),
        expire: routines.remove("expire"),
        sets_deadlines,
        sets_row_kinds,
        state_digest,
        variables: sections.iter().flat_map(|section| section.variables.clone()).collect(),
        key: key.map(Tree::to_string).unwrap_or_default(),
        persistent: environment.persistent,
        state,
        inputs,
        layout,
        digest,
    };
    (diagnostics.errors() == errors).then_some(script)
}
