//! A pipeline as plain data: nodes, links and their places in the user's file. Nothing here has been checked.

mod diagnostic;
mod test_events;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use diagnostic::{Diagnostics, SourceText};
pub use test_events::{TestEvents, TestKafka, TestMetadata};

use crate::lookup::Tables;
pub use crate::node::Role;
use crate::vars::{Entry, Secrets, Spot, Tree};

#[derive(Clone)]
pub struct Plan {
    pub name: String,
    pub text: Arc<SourceText>,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub variables: Vec<Entry>,
    pub control: Vec<Link>,
    /// Sources, operators, sinks and tables, each in file order.
    pub nodes: Vec<NodePlan>,
    /// What expressions and scripts can read. The compiler adds a table for each node that is one.
    pub tables: Tables,
    pub secrets: Arc<Secrets>,
    pub tests: Vec<TestPlan>,
    pub functions: Vec<FunctionPlan>,
    /// The whole file, from which it can be written again.
    pub written: Arc<Tree>,
}

/// What `CREATE FUNCTION` defines.
#[derive(Clone)]
pub struct FunctionPlan {
    /// In lower case.
    pub name: String,
    /// `None` for a function that takes a table.
    pub parameters: Option<Vec<String>>,
    pub language: Language,
    pub body: Tree,
    pub options: Vec<Entry>,
    /// The closure that a program has registered under the name in `body`.
    pub native: Option<Native>,
}

pub type Native = Arc<dyn Fn(&[serde_json::Value]) -> Result<serde_json::Value, String> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Vrl,
    Plugin,
    Rust,
}

impl Language {
    pub const ALL: [(&str, Language); 3] =
        [("VRL", Language::Vrl), ("PLUGIN", Language::Plugin), ("RUST", Language::Rust)];
}

/// Events and values are JSON text.
#[derive(Clone)]
pub struct TestPlan {
    pub name: String,
    pub steps: Vec<(Spot, TestStep)>,
    pub expect: Vec<(Link, Vec<String>)>,
    /// Conditions in VRL, each of which some event of the port must meet.
    pub expect_any: Vec<(Link, Vec<Tree>)>,
}

#[derive(Clone)]
pub enum TestStep {
    /// A source and the events that it gives, or another node and the events that it takes.
    Send(String, TestEvents),
    /// A lookup table, and rows for it.
    Rows(String, TestEvents),
    /// A name without a value is unset.
    Write(Vec<(String, Option<String>)>),
    Advance(std::time::Duration),
    End,
}

#[derive(Clone)]
pub struct NodePlan {
    pub name: String,
    pub spot: Spot,
    pub role: Role,
    /// The node is a lookup table. One that is read from a file runs as a source, and any other as an operator.
    pub is_table: bool,
    /// `None` if `type` was missing or unreadable, which has been reported.
    pub kind: Option<(String, Spot)>,
    /// Each link, with the name of the input port that it leads to.
    pub inputs: Vec<(String, Link)>,
    pub control: Vec<Link>,
    pub variables: Vec<Entry>,
    pub description: Option<String>,
    pub outputs: Option<Tree>,
    /// With `view`: how many rows of each port are kept.
    pub keep: Option<usize>,
    /// The options that the node's type interprets.
    pub options: Tree,
    /// The file that `script_file` names, with its sections.
    pub script_file: Option<(Arc<SourceText>, Tree)>,
}

impl NodePlan {
    /// The options that every node has, and that its type never sees.
    pub const OPTIONS: [&str; 8] = ["type", "from", "control", "variables", "description", "outputs", "view", "keep"];

    /// What messages call the node.
    pub fn noun(&self) -> String {
        if self.is_table { "table".into() } else { self.role.to_string() }
    }

    /// A node with no options and no links.
    pub fn plain(name: &str, role: Role, kind: &str, spot: Spot) -> NodePlan {
        NodePlan {
            name: name.into(),
            spot,
            role,
            is_table: false,
            kind: Some((kind.into(), spot)),
            inputs: Vec::new(),
            control: Vec::new(),
            variables: Vec::new(),
            description: None,
            outputs: None,
            keep: None,
            options: Tree::default(),
            script_file: None,
        }
    }
}

/// A reference to an output port.
#[derive(Clone)]
pub struct Link {
    pub node: String,
    pub port: String,
    pub spot: Spot,
}

impl Link {
    pub fn parse(text: &str, spot: Spot) -> Link {
        let (node, port) = text.split_once('.').unwrap_or((text, "out"));
        Link { node: node.into(), port: port.into(), spot }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Role::Source => "source",
            Role::Operator => "operator",
            Role::Sink => "sink",
        })
    }
}

/// The node as its user knows it. The operators of a query `q` are `q#Calc1` and so on, which no user can write.
pub fn written_name(name: &str) -> &str {
    name.split_once('#').map_or(name, |(written, _)| written)
}

/// Whether a node or port may be called this. Such names are safe in links, labels and URLs.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let shown = headgate_data::event::json::excerpt(name);
    if name.starts_with('$') {
        return Err(format!("a {what} name is fixed when the pipeline is built, so it cannot be the variable {shown}"));
    }
    let plain = name.chars().all(|letter| letter.is_alphanumeric() || letter == '_' || letter == '-');
    if plain && (1..=128).contains(&name.len()) {
        Ok(())
    } else {
        Err(format!("`{shown}` cannot name a {what}: use up to 128 letters, digits, `_` and `-`"))
    }
}
