//! Reads the `tests` of a pipeline file.

use super::reader::Reader;
use headgate_model::expr::unknown;
use headgate_model::plan::{Link, TestEvents, TestMetadata, TestPlan, TestStep};
use headgate_model::vars::{Entry, Shape, Tree, parse_duration};

const KEYS: [&str; 4] = ["name", "steps", "expect", "expect_any"];
const STEPS: [&str; 6] = ["send", "rows", "set", "unset", "advance", "end"];

impl Reader<'_> {
    pub(super) fn tests(&mut self, file: &Tree) -> Vec<TestPlan> {
        let tests = file.get("tests").map_or(&[][..], |tests| self.items(tests, "`tests`"));
        tests.iter().zip(1..).map(|(test, number)| self.test(test, number)).collect()
    }

    fn items<'t>(&mut self, tree: &'t Tree, what: &str) -> &'t [Tree] {
        match &tree.shape {
            Shape::List(items) => return items,
            _ => self.error(tree.spot, format!("{what} must be a list, found {}", tree.brief())),
        }
        &[]
    }

    fn test(&mut self, test: &Tree, number: usize) -> TestPlan {
        let unknown_keys: Vec<_> =
            self.entries(test, "a test").iter().filter(|entry| !KEYS.contains(&&*entry.key)).collect();
        for entry in &unknown_keys {
            self.error(entry.spot, unknown("key", &entry.key, KEYS));
        }
        let expected = test.get("expect").map_or(&[][..], |expect| self.entries(expect, "`expect`"));
        let wanted = test.get("expect_any").map_or(&[][..], |expect| self.entries(expect, "`expect_any`"));
        if expected.is_empty() && wanted.is_empty() && unknown_keys.is_empty() {
            self.error(test.spot, "a test needs `expect` or `expect_any`, with at least one port");
        }
        let mut steps = Vec::new();
        for step in test.get("steps").map_or(&[][..], |steps| self.items(steps, "`steps`")) {
            let actions: Vec<_> = self.entries(step, "a step").iter().filter(|entry| entry.key != "metadata").collect();
            match actions[..] {
                [only] => {
                    let metadata = self.metadata(step.get("metadata"), only);
                    steps.extend(self.step(only, &metadata).into_iter().map(|read| (only.spot, read)));
                }
                _ => self.error(step.spot, format!("a step has exactly one of `{}`", STEPS.join("`, `"))),
            }
        }
        TestPlan {
            name: test.get("name").map_or_else(|| format!("test {number}"), Tree::to_string),
            steps,
            expect: expected.iter().map(|entry| (Link::parse(&entry.key, entry.spot), self.events(entry))).collect(),
            expect_any: wanted
                .iter()
                .map(|entry| (Link::parse(&entry.key, entry.spot), self.conditions(entry)))
                .collect(),
        }
    }

    fn metadata(&mut self, written: Option<&Tree>, action: &Entry) -> TestMetadata {
        let Some(written) = written else { return TestMetadata::default() };
        let parsed = serde_json::from_str(&written.to_json()).and_then(serde_json::from_value);
        match parsed {
            _ if !matches!(&*action.key, "send" | "rows") => {
                self.error(written.spot, "`metadata` goes with `send` or `rows`")
            }
            Ok(metadata) => return metadata,
            Err(error) => self.error(written.spot, format!("`metadata`: {error}")),
        }
        TestMetadata::default()
    }

    fn step(&mut self, Entry { key, spot, value }: &Entry, metadata: &TestMetadata) -> Vec<TestStep> {
        let message = match (key.as_str(), &value.shape) {
            ("send" | "rows", _) => {
                let make = if key == "send" { TestStep::Send } else { TestStep::Rows };
                let entries = self.entries(value, &format!("`{key}`")).iter();
                let step = |entry: &Entry| {
                    make(entry.key.clone(), TestEvents { events: self.events(entry), metadata: metadata.clone() })
                };
                return entries.map(step).collect();
            }
            ("set", _) => {
                let writes =
                    self.entries(value, "`set`").iter().map(|entry| (entry.key.clone(), Some(entry.value.to_json())));
                return vec![TestStep::Write(writes.collect())];
            }
            ("unset", Shape::List(names)) => {
                return vec![TestStep::Write(names.iter().map(|name| (name.to_string(), None)).collect())];
            }
            ("unset", Shape::Text(name)) => return vec![TestStep::Write(vec![(name.clone(), None)])],
            ("unset", _) => "`unset` takes a name or a list of names".into(),
            ("advance", _) if let Some(span) = value.scalar().and_then(parse_duration) => {
                return vec![TestStep::Advance(span)];
            }
            ("advance", _) => "`advance` takes a duration such as 250ms, 5s or 1m".into(),
            ("end", Shape::Bool(true)) => return vec![TestStep::End],
            ("end", _) => "write `end: true`".into(),
            _ => unknown("step", key, STEPS),
        };
        self.error(*spot, message);
        Vec::new()
    }

    fn conditions(&mut self, entry: &Entry) -> Vec<Tree> {
        let conditions = self.items(&entry.value, &format!("the conditions of `{}`", entry.key));
        for condition in conditions.iter().filter(|condition| condition.scalar().is_none()) {
            self.error(condition.spot, format!("a condition must be VRL text, found {}", condition.brief()));
        }
        conditions.into()
    }

    /// The entry's events as JSON text. A `$` in them is not expanded.
    fn events(&mut self, entry: &Entry) -> Vec<String> {
        let events = self.items(&entry.value, &format!("the events of `{}`", entry.key));
        for event in events.iter().filter(|event| !matches!(event.shape, Shape::Map(_))) {
            self.error(event.spot, format!("an event must be an object, found {}", event.brief()));
        }
        events.iter().map(Tree::to_json).collect()
    }
}
