//! The fuzz target for SQL. It takes any bytes, and panics if it finds a bug.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::json;

use crate::compile::{Compiler, PreviousVersion, RegistryEntry, builtins};
use crate::config::Configuration;
use crate::export::to_sql;
use headgate_host::Resolver;
use headgate_model::plan::{Diagnostics, Plan, SourceText};

/// Plans a query and runs it over a few events. Any other text is read as a `.sql` file. If the input is accepted, its
/// export must be accepted too.
pub fn sql(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let lowered = text.to_lowercase();
    // These would read files that the fuzzer has named.
    if ["plugin", "file:", "script_file"].iter().any(|word| lowered.contains(word)) {
        return;
    }
    let is_query = ["select", "with"].iter().any(|word| lowered.starts_with(word));
    let plan = if is_query { checked("p.json", around_query(text)) } else { checked("p.sql", text.into()) };
    if let Some(exported) = plan.map(|plan| to_sql(&plan, &BTreeMap::new())) {
        let again = checked("p.sql", exported.clone()).map(|plan| to_sql(&plan, &BTreeMap::new()));
        assert_eq!(again.as_ref(), Some(&exported));
    }
}

fn around_query(query: &str) -> String {
    let events = json!([
        {"k": "a", "n": 1, "x": 0.5, "ts": "2026-01-01T00:00:00Z", "o": {"l": [1, "é"]}},
        {"k": "é", "n": i64::MAX, "x": -1e308, "ts": 0},
        {"k": null, "n": i64::MIN, "x": "7", "ts": "never"},
        {},
    ]);
    let pipeline = json!({
        "variables": {"v": 2},
        "sources": {"t": {"type": "stdin"}},
        "operators": {"q": {"type": "sql", "query": query}},
        "sinks": {"out": {"type": "discard", "from": "q"}},
        "tests": [{"steps": [{"send": {"t": events}}, {"advance": "2m"}, {"end": true}], "expect": {"q": []}}],
    });
    pipeline.to_string()
}

fn checked(name: &str, text: String) -> Option<Plan> {
    let mut configuration = Configuration::default();
    let mut diagnostics = Diagnostics::default();
    configuration.add(Arc::new(SourceText { path: name.into(), text }), &mut diagnostics);
    static TYPES: LazyLock<Vec<RegistryEntry>> = LazyLock::new(builtins);
    let plugins = Resolver::new(None, BTreeMap::new());
    let compiler =
        Compiler { types: &TYPES, overrides: &BTreeMap::new(), plugins: &plugins, durable: false, endless: true };
    let plan = configuration.plans.pop();
    compiler.compile(plan.iter().map(|plan| (plan, PreviousVersion::default())).collect(), &mut diagnostics);
    let tests: Vec<_> =
        plan.iter().flat_map(|plan| crate::testbed::prepare(plan, &compiler, &mut diagnostics)).collect();
    drop(diagnostics.to_string());
    if diagnostics.errors() == 0 && name.ends_with(".json") {
        for test in tests {
            drop(test.run());
        }
    }
    plan.filter(|_| diagnostics.errors() == 0)
}

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("sql", sql);
}
