//! Runs the `tests` of a pipeline file on the real engine, with a virtual clock and no connectors.

mod diff;
mod metadata;
mod player;
mod scratch;
mod tables;
mod wiring;

use player::Player;
pub(crate) use player::START;
pub use scratch::{Scratch, Tried};
use wiring::{feed_inner_nodes, listen_through, listen_to, takes_events};

use crate::compile::{Compiler, PreviousVersion};
use headgate_engine::Graph;
use headgate_model::expr::unknown;
use headgate_model::plan::{Diagnostics, Link, NodePlan, Plan, Role, TestPlan, TestStep};
use headgate_model::vars::Tree;

/// A test that is ready to run.
pub struct Test {
    pub pipeline: String,
    pub plan: TestPlan,
    graph: Graph,
    /// For each expectation, the sink that takes its port's events.
    listeners: Vec<String>,
    /// For each port of `expect_any`, the sink that takes its events, and the two sinks behind each of its conditions.
    any_listeners: Vec<(String, Vec<[String; 2]>)>,
}

/// The tests are fit to run only if `diagnostics` has no errors afterwards.
pub fn prepare(plan: &Plan, compiler: &Compiler, diagnostics: &mut Diagnostics) -> Vec<Test> {
    let prepare = |test: &TestPlan| {
        check_steps(plan, test, diagnostics);
        let (mut wired, mut steps) = (plan.clone(), test.steps.clone());
        feed_inner_nodes(&mut wired, &mut steps);
        let names = || plan.nodes.iter().map(|node| node.name.as_str());
        let mut is_known = |port: &Link| {
            let is_known = names().any(|name| name == port.node);
            if !is_known {
                diagnostics.error(&plan.text, port.spot, unknown("node", &port.node, names()));
            }
            is_known
        };
        let expected = test.expect.iter().filter(|(port, _)| is_known(port));
        let listeners = expected.map(|(port, _)| listen_to(port, &mut wired)).collect();
        let listen = |(port, conditions): &(Link, Vec<Tree>)| {
            let tested = conditions.iter().map(|condition| listen_through(port, condition, &mut wired)).collect();
            (listen_to(port, &mut wired), tested)
        };
        let any_listeners = test.expect_any.iter().filter(|(port, _)| is_known(port)).map(listen).collect();
        // Warnings about the extra sinks would mean nothing to the user.
        let mut own = Diagnostics::default();
        let graph = compiler.compile(vec![(&wired, PreviousVersion::default())], &mut own).remove(0).graph;
        diagnostics.take_errors(own);
        Test { pipeline: plan.name.clone(), plan: TestPlan { steps, ..test.clone() }, graph, listeners, any_listeners }
    };
    plan.tests.iter().map(prepare).collect()
}

fn check_steps(plan: &Plan, test: &TestPlan, diagnostics: &mut Diagnostics) {
    let names = |is_wanted: fn(&&NodePlan) -> bool| plan.nodes.iter().filter(is_wanted).map(|node| node.name.as_str());
    let takers = || names(|node| (node.role == Role::Source || takes_events(node)) && !node.is_table);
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
            TestStep::Send(node, _) if !takers().any(|known| known == node) => {
                let message = if names(|_| true).any(|known| known == node) {
                    format!("`{node}` has no input port `in`; send the events to a node in front of it")
                } else {
                    unknown("node", node, takers())
                };
                diagnostics.error(&plan.text, *spot, message);
            }
            TestStep::Send(..) | TestStep::Rows(..) if has_ended => {
                diagnostics.error(&plan.text, *spot, "nothing can be sent after `end`")
            }
            _ => has_ended |= matches!(step, TestStep::End),
        }
    }
}

impl Test {
    /// The error says how the outcome differs from what was expected.
    pub fn run(self) -> Result<(), String> {
        tables::load_files(&self.graph, &self.plan.steps)?;
        let of_conditions = self.any_listeners.iter().flat_map(|(all, tested)| tested.iter().flatten().chain([all]));
        let listeners: Vec<_> = self.listeners.iter().chain(of_conditions).cloned().collect();
        let mut player = Player::new(self.graph, &listeners, START)?;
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
        let mut differences: Vec<_> = self.plan.expect.iter().zip(&self.listeners).filter_map(compare).collect();
        for ((port, conditions), (all, tested)) in self.plan.expect_any.iter().zip(&self.any_listeners) {
            let (name, events) = (format!("{}.{}", port.node, port.port), &player.received[all]);
            if events.is_empty() {
                differences.push(format!("{name} (line {}) has no events", port.spot.line));
                continue;
            }
            for (condition, [meeting, errors]) in conditions.iter().zip(tested) {
                if player.received[meeting].is_empty() {
                    differences.push(diff::unmet(&name, condition.spot.line, events, &player.received[errors]));
                }
            }
        }
        if differences.is_empty() { Ok(()) } else { Err([differences, player.hints()].concat().join("\n")) }
    }
}
