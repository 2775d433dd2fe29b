//! The pipeline file as it grows, and what each Vector component has become in it.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::options::{Options, Remark};
use headgate_model::plan::check_name;
use headgate_model::vars::Spot;

const HEADING: &str = "# Imported from Vector. Relative paths now start at this file's folder.\n";
const WITHOUT_DATA_DIR: &str = "# Outside the systemd service, set `daemon.data_dir` to keep positions and buffers.\n";

/// A default that is one reference would become a number or a boolean if it looked like one.
const AS_TEXT: &str = "${env::-}";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    Sources,
    Tables,
    Operators,
    Sinks,
}

/// Why a whole component cannot be carried over.
pub(super) type Converted = Result<(), String>;

pub(super) struct Node {
    section: Section,
    options: Value,
    /// Vector's `inputs`, which become `from` once all components are known.
    inputs: Vec<String>,
    /// The component that the node stems from: its id, its label and its place.
    pub origin: (String, String, Spot),
}

#[derive(Default)]
pub(super) struct Draft {
    pub daemon: Value,
    pub nodes: IndexMap<String, Node>,
    pub tests: Vec<Value>,
    pub remarks: Vec<Remark>,
    /// For each name that Vector's `inputs` may have, the port that gives those events.
    pub outputs: IndexMap<String, String>,
    /// For each transform, the node that takes its input.
    pub entries: HashMap<String, String>,
    /// The components that were left out. Links to them stay, so that the file cannot run with a part missing.
    pub left_out: Vec<String>,
    /// All VRL so far, which shows how the lookup tables are used.
    pub programs: Vec<String>,
    pub has_kafka_source: bool,
    /// The name of the variable for each `${env:…}` that a script reads.
    variables: IndexMap<String, String>,
    ids: HashSet<String>,
}

pub(super) fn no_equal(kind: &str) -> Converted {
    Err(format!("Headgate has no equal for the type `{kind}`"))
}

/// A script that sends its input on.
pub(super) fn script(text: impl Into<String>) -> Value {
    json!({"type": "script", "script": text.into()})
}

impl Draft {
    pub fn convert_each(
        &mut self,
        components: Vec<Options>,
        convert: impl Fn(&str, &mut Options, &mut Draft) -> Converted,
    ) {
        self.ids.extend(components.iter().map(|options| options.id.clone()));
        for mut options in components {
            let kind = options.text("type").ok_or_else(|| "it has no `type`".to_owned());
            options.ignore(&["graph", "healthcheck"]);
            let known = self.nodes.len();
            match check_name("node", &options.id).and(kind).and_then(|kind| convert(&kind, &mut options, self)) {
                Ok(()) => self.remarks.extend(options.finish()),
                Err(why) => {
                    self.nodes.truncate(known);
                    self.left_out.push(options.id.clone());
                    self.remarks.extend(options.give_up(&why));
                }
            }
        }
    }

    /// Adds a node that is named by the component's id and `suffix`, and returns that name. It reads the port `from`, or
    /// else the component's `inputs`.
    pub fn add(&mut self, section: Section, of: &mut Options, suffix: &str, from: Option<&str>, node: Value) -> String {
        let mut name = format!("{}{suffix}", of.id);
        while self.nodes.contains_key(&name) || (name != of.id && self.ids.contains(&name)) {
            name.push('_');
        }
        let mut options = Map::from_iter(node.get("type").map(|kind| ("type".into(), kind.clone())));
        let mut inputs = Vec::new();
        if matches!(section, Section::Operators | Section::Sinks) {
            options.insert("from".into(), from.into());
            if from.is_none() {
                inputs = of.texts("inputs").unwrap_or_default();
                self.entries.insert(of.id.clone(), name.clone());
            }
        }
        options.extend(node.as_object().cloned().unwrap_or_default());
        let origin = (of.id.clone(), of.label.clone(), of.spot);
        self.nodes.insert(name.clone(), Node { section, options: options.into(), inputs, origin });
        name
    }

    /// Adds the last operator of a component, whose `out` is the component's output.
    pub fn add_last(&mut self, of: &mut Options, suffix: &str, from: Option<&str>, node: Value) -> String {
        let name = self.add(Section::Operators, of, suffix, from, node);
        self.outputs.insert(of.id.clone(), name.clone());
        name
    }

    /// The name of a variable whose default is this `${env:…}`.
    pub fn variable(&mut self, reference: &str) -> String {
        if let Some(name) = self.variables.get(reference) {
            return name.clone();
        }
        let letters = reference.trim_start_matches("${env:").chars().take_while(|letter| !":}".contains(*letter));
        let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
        let mut name: String = "env_".chars().chain(letters.map(plain)).collect();
        if self.variables.values().any(|known| *known == name) {
            name += &format!("_{}", self.variables.len() + 1);
        }
        self.variables.insert(reference.into(), name.clone());
        name
    }

    /// The port for one of Vector's outputs. `None` if the file has no such output.
    pub fn port_of(&self, output: &str) -> Option<String> {
        let id = output.split('.').next().unwrap_or_default();
        self.outputs
            .get(output)
            .cloned()
            .or_else(|| self.left_out.iter().any(|known| known == id).then(|| output.into()))
    }

    pub fn resolve_inputs(&mut self) {
        for place in 0..self.nodes.len() {
            let Node { inputs, origin: (id, label, spot), .. } = &self.nodes[place];
            let (mut from, mut remarks) = (indexmap::IndexSet::new(), Vec::new());
            for input in inputs {
                let pattern = glob::Pattern::new(input).unwrap_or_default();
                let known = self.outputs.keys().chain(&self.left_out).filter(|_| input.contains(['*', '?', '[']));
                let matching = known.filter(|output| output.split('.').next() != Some(id) && pattern.matches(output));
                let mut ports: Vec<_> = matching.chain([input]).filter_map(|output| self.port_of(output)).collect();
                if ports.is_empty() {
                    let message = format!("{label}: its input `{input}` is no source of logs in this file");
                    remarks.push(Remark { line: spot.line, is_error: true, message });
                    ports.push(input.clone());
                }
                from.extend(ports);
            }
            self.remarks.append(&mut remarks);
            match from.len() {
                0 => {}
                1 => self.nodes[place].options["from"] = from[0].clone().into(),
                _ => self.nodes[place].options["from"] = from.into_iter().collect(),
            }
        }
    }

    pub fn to_yaml(&self) -> String {
        let nodes = |section| -> Value {
            let own = self.nodes.iter().filter(|(_, node)| node.section == section);
            own.map(|(name, node)| (name.clone(), node.options.clone())).collect()
        };
        let sections = [
            ("daemon", self.daemon.clone()),
            (
                "variables",
                self.variables
                    .iter()
                    .map(|(reference, name)| (name.clone(), format!("{reference}{AS_TEXT}")))
                    .collect(),
            ),
            ("sources", nodes(Section::Sources)),
            ("tables", nodes(Section::Tables)),
            ("operators", nodes(Section::Operators)),
            ("sinks", nodes(Section::Sinks)),
            ("tests", self.tests.clone().into()),
        ];
        let mut text = HEADING.to_owned();
        if self.daemon.get("data_dir").is_none() {
            text += WITHOUT_DATA_DIR;
        }
        if !self.variables.is_empty() {
            text += &format!(
                "# `{AS_TEXT}` is always empty. It keeps a variable text, also if its value is `42` or `true`.\n"
            );
        }
        for (name, content) in sections {
            if ![Value::Null, json!({}), json!([])].contains(&content) {
                text += &format!("\n{}", serde_yaml_ng::to_string(&json!({name: content})).unwrap_or_default());
            }
        }
        text
    }
}
