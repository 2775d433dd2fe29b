//! Runs the `tests` of a pipeline file on the real engine, with a virtual clock and no connectors.

mod diff;
mod metadata;
mod player;
mod scratch;
mod tables;

use player::Player;
pub use scratch::{Scratch, Tried};

use crate::compile::{Compiler, PreviousVersion};
use headgate_engine::Graph;
use headgate_model::expr::unknown;
use headgate_model::plan::{Diagnostics, Link, NodePlan, Plan, Role, TestPlan, TestStep};

/// A test that is ready to run.
pub struct Test {
    pub pipeline: String,
    pub plan: TestPlan,
    graph: Graph,
    /// For each expectation, the sink that takes its port's events.
    listeners: Vec<String>,
}

/// The tests are fit to run only if `diagnostics` has no errors afterwards.
pub fn prepare(plan: &Plan, compiler: &Compiler, diagnostics: &mut Diagnostics) -> Vec<Test> {
    let prepare = |test: &TestPlan| {
        check_steps(plan, test, diagnostics);
        let (mut wired, mut steps) = (plan.clone(), test.steps.clone());
        tables::feed_port_tables(&mut wired, &mut steps);
        let names = || plan.nodes.iter().map(|node| node.name.as_str());
        let (known, unknown_ports): (Vec<_>, Vec<_>) =
            test.expect.iter().map(|(port, _)| port).partition(|port| names().any(|name| name == port.node));
        for port in unknown_ports {
            diagnostics.error(&plan.text, port.spot, unknown("node", &port.node, names()));
        }
        let listeners = known.into_iter().map(|port| listen_to(port, &mut wired)).collect();
        // Warnings about the extra sinks would mean nothing to the user.
        let mut own = Diagnostics::default();
        let graph = compiler.compile(vec![(&wired, PreviousVersion::default())], &mut own).remove(0).graph;
        diagnostics.take_errors(own);
        Test { pipeline: plan.name.clone(), plan: TestPlan { steps, ..test.clone() }, graph, listeners }
    };
    plan.tests.iter().map(prepare).collect()
}

fn check_steps(plan: &Plan, test: &TestPlan, diagnostics: &mut Diagnostics) {
    let names = |is_wanted: fn(&&NodePlan) -> bool| plan.nodes.iter().filter(is_wanted).map(|node| node.name.as_str());
    let sources = || names(|node| node.role == Role::Source && !node.is_table);
    let tables = || names(|node| node.is_table);
    let mut has_ended = false;
    for (spot, step) in &test.steps {
        match step {
            TestStep::Send(table, _) if tables().any(|known| known == table) => {
                diagnostics.error(&plan.text, *spot, format!("`{table}` is a table, which takes `rows`, not `send`"));
            }
            TestStep::Rows(table, _) if !tables().any(|known| known == table) => {
                diagnostics.error(&plan.text, *spot, unknown("table", table, tables()));
            }
            TestStep::Send(source, _) if !sources().any(|known| known == source) => {
                diagnostics.error(&plan.text, *spot, unknown("source", source, sources()));
            }
            TestStep::Send(..) | TestStep::Rows(..) if has_ended => {
                diagnostics.error(&plan.text, *spot, "nothing can be sent after `end`")
            }
            _ => has_ended |= matches!(step, TestStep::End),
        }
    }
}

/// The name of a sink that gets the port's events: the node itself if it is a sink, or else a sink that is added to the
/// plan.
fn listen_to(port: &Link, plan: &mut Plan) -> String {
    if port.port == "out" && plan.nodes.iter().any(|node| node.name == port.node && node.role == Role::Sink) {
        return port.node.clone();
    }
    // The space avoids a clash, since the names of the user's nodes cannot contain one.
    let name = format!("expectation {}", plan.nodes.len());
    plan.nodes.push(NodePlan {
        inputs: vec![("in".into(), port.clone())],
        ..NodePlan::plain(&name, Role::Sink, "discard", port.spot)
    });
    name
}

impl Test {
    /// The error says how the outcome differs from what was expected.
    pub fn run(self) -> Result<(), String> {
        tables::load_files(&self.graph, &self.plan.steps)?;
        let mut player = Player::new(self.graph, &self.listeners, player::START)?;
        for (spot, step) in &self.plan.steps {
            player.play(step).map_err(|why| format!("line {}: {why}", spot.line))?;
        }
        let compare = |((port, expected), listener): (&(Link, Vec<String>), &String)| {
            let lines = diff::compare(expected, &player.received[listener])?;
            Some(format!(
                "{}.{} (line {}), with - for expected and + for found:\n{lines}",
                port.node, port.port, port.spot.line
            ))
        };
        let differences: Vec<_> = self.plan.expect.iter().zip(&self.listeners).filter_map(compare).collect();
        if differences.is_empty() { Ok(()) } else { Err([differences, player.hints()].concat().join("\n")) }
    }
}
