//! One suite for every way of running a plugin. The plugin is the puppet that `tests/abi-1.0` describes.

use std::fs;

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    C,
    Rust,
    Python,
}

pub struct Puppet {
    pub sandbox: Sandbox,
    language: Language,
    built: Vec<u8>,
    options: &'static str,
}

impl Puppet {
    pub fn new(language: Language, options: &'static str) -> Puppet {
        let sandbox = Sandbox::new();
        let file = match language {
            Language::C => {
                sandbox.compile_against("tests/abi-1.0", "tests/abi-1.0/puppet.c", &[], "built.so");
                sandbox.path("built.so")
            }
            Language::Rust => {
                let built = std::env::current_exe().unwrap().with_file_name("libpuppet.so");
                succeed(sandbox.command("strip").arg(built).args(["-o", "built.so"]));
                sandbox.path("built.so")
            }
            Language::Python => project("tests/abi-1.0/puppet.py"),
        };
        fs::create_dir(sandbox.path("plugins")).unwrap();
        let puppet = Puppet { built: fs::read(file).unwrap(), sandbox, language, options };
        puppet.install(1);
        puppet
    }

    fn file(&self) -> &'static str {
        if self.language == Language::Python { "plugins/puppet.py" } else { "plugins/puppet.so" }
    }

    pub fn install(&self, edition: u64) {
        let mut bytes = self.built.clone();
        let at = memchr::memmem::find(&bytes, b"edition-0001").unwrap();
        bytes[at + 8..at + 12].copy_from_slice(format!("{edition:04}").as_bytes());
        self.sandbox.save(self.file(), bytes);
    }

    pub fn config(&self, follow: bool) -> String {
        format!(
            "daemon: {{data_dir: data, checkpoint_interval: 50ms}}
variables: {{step: 1}}
sources: {{logs: {{type: file, path: in.jsonl, follow: {follow}}}}}
operators: {{puppet: {{type: plugin, from: logs, plugin: puppet, options: {{step: $step}}, {}}}}}
sinks:
  out: {{type: file, from: puppet, path: out.jsonl}}
  side: {{type: file, from: puppet.side, path: side.jsonl}}
  dead: {{type: file, from: puppet.err, path: dead.jsonl}}",
            self.options
        )
    }

    pub fn start(&mut self) {
        self.sandbox.write("in.jsonl", "");
        let config = self.config(true);
        self.sandbox.start(&config);
    }

    /// Sends a plain event, and gives its count and edition.
    #[track_caller]
    fn next(&self, id: u64) -> [u64; 2] {
        self.sandbox.append("in.jsonl", numbered(id..id + 1));
        let found = || self.sandbox.events("out.jsonl").into_iter().find(|event| event["id"] == id);
        until(|| found().is_some());
        ["n", "edition"].map(|field| found().unwrap()[field].as_u64().unwrap())
    }

    fn errors(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.sandbox
            .events("dead.jsonl")
            .iter()
            .map(|dead| (text(&dead["event"]["do"]), text(&dead["error"])))
            .collect()
    }
}

pub fn orders(words: &[&str]) -> String {
    words.iter().map(|word| format!("{{\"do\":\"{word}\"}}\n")).collect()
}

fn events_leave_by_their_ports_with_their_bytes(puppet: Puppet) {
    let odd = r#"{"z":1.50,"n":"old","big":123456789012345678901234567890,"é":[1e3,null]"#;
    let input = format!("{odd}}}\n{{\"do\":\"side\",\"id\":\"7\"}}\n{}{{}}\n", orders(&["make", "side"]));
    puppet.sandbox.write("in.jsonl", input);
    puppet.sandbox.run(&puppet.config(false), "", 0);
    let rest = "{\"made\":true}\n{\"n\":2,\"edition\":1}\n{\"total\":2}\n";
    assert_eq!(puppet.sandbox.text("out.jsonl"), format!("{},\"edition\":1}}\n{rest}", odd.replace("\"old\"", "1")));
    assert_eq!(puppet.sandbox.events("side.jsonl"), [json!({"do": "side", "id": 7})]);
    assert_has(&puppet.errors()[0].1, "`id`");
}

fn a_mistake_costs_only_its_event(puppet: Puppet) {
    let expected = [("reject", "not this one"), ("panic", "not this one"), ("astray", "port"), ("garble", "JSON")];
    puppet.sandbox.write("in.jsonl", numbered(0..2) + &orders(&expected.map(|(order, _)| order)) + &numbered(2..4));
    puppet.sandbox.run(&puppet.config(false), "", 0);
    assert_eq!(column(&puppet.sandbox.events("out.jsonl")[..4], "n"), [1, 2, 3, 4]);
    assert_eq!(puppet.errors().len(), expected.len());
    for ((order, error), (wanted, part)) in puppet.errors().iter().zip(expected) {
        assert_eq!(order, wanted);
        assert_has(error, part);
    }
}

fn state_outlasts_options_swaps_rollbacks_and_a_kill(mut puppet: Puppet) {
    puppet.start();
    assert_eq!(puppet.next(0), [1, 1]);
    assert_has(&puppet.sandbox.refused("set step=0", 1), "a step of 0 goes nowhere");
    puppet.sandbox.cli("set step=10");
    assert_eq!(puppet.next(1), [11, 1]);
    puppet.install(2);
    puppet.sandbox.cli("reload");
    assert_eq!(puppet.next(2), [21, 2]);
    puppet.install(9999);
    assert_has(&puppet.sandbox.refused("reload", 1), "this edition starts afresh");
    assert_has(&puppet.sandbox.cli("plugin list"), "swap failed");
    assert_eq!(puppet.next(3), [31, 2]);
    puppet.sandbox.cli("plugin rollback puppet");
    puppet.sandbox.cli("reload");
    assert_eq!(puppet.next(4), [41, 1]);
    puppet.install(3);
    puppet.sandbox.cli("reload");
    assert_eq!(puppet.next(5), [51, 3]);
    puppet.sandbox.kill();
    puppet.sandbox.resume();
    assert_eq!(puppet.next(6), [61, 3]);
}

fn timers_logs_and_counters_reach_the_daemon(mut puppet: Puppet) {
    puppet.start();
    puppet.sandbox.append("in.jsonl", orders(&["later", "report"]));
    puppet.sandbox.logs("a word from the puppet");
    until(|| puppet.sandbox.metric("plugin_counter_total", &["counter=\"reports\"", "Puppet[2]"]) == 2.0);
    puppet.install(2);
    puppet.sandbox.cli("reload");
    assert_eq!(puppet.sandbox.output(1), [json!({"woke": true})]);
}

fn it_runs_on_the_virtual_clock_and_passes_plugin_check(puppet: Puppet) {
    let steps = "[{send: {logs: [{do: later}]}}, {advance: 999ms}, {send: {logs: [{do: make}]}}, {advance: 1ms}]";
    let test = format!("\ntests: [{{name: t, steps: {steps}, expect: {{puppet: [{{made: true}}, {{woke: true}}]}}}}]");
    puppet.sandbox.write("p.yaml", puppet.config(true) + &test);
    puppet.sandbox.cli("test p.yaml");
    let report: Value =
        serde_json::from_str(&puppet.sandbox.cli(&format!("plugin check {} --json", puppet.file()))).unwrap();
    assert_eq!(report["manifest"]["name"], "puppet");
    assert!(report["checks"].as_array().unwrap().iter().all(|check| check["verdict"] == "ok"), "{report}");
    puppet.sandbox.write("fatal.jsonl", orders(&["abort"]));
    assert_has(&puppet.sandbox.refused(&format!("plugin check {} --events fatal.jsonl", puppet.file()), 1), "signal 6");
}

fn a_fatal_event_costs_only_itself(puppet: Puppet) {
    let fatal = ["segfault", "abort", "spin", "hog"];
    let input =
        fatal.iter().zip(0..).map(|(order, turn)| numbered(turn * 50..turn * 50 + 50) + &orders(&[order, "print"]));
    puppet.sandbox.write("in.jsonl", input.collect::<String>());
    let limited = puppet.config(false).replace("plugin: puppet", "plugin: puppet, timeout: 2s, max_memory: 256MiB");
    let done = puppet.sandbox.run(&limited, "", 0);
    let (events, errors) = (puppet.sandbox.events("out.jsonl"), puppet.errors());
    assert!(ids(&events[..200]) == range(200) && column(&events[..200], "n").into_iter().eq(1..=200));
    assert_eq!(events[200..], [json!({"total": 200})]);
    assert!(errors.iter().map(|(order, _)| order).eq(fatal), "{errors:?}");
    for ((_, error), part) in errors.iter().zip(["signal 11", "signal 6", "within 2s"]) {
        assert_has(error, part);
    }
    assert!(done.stdout.is_empty() && done.stderr.contains("printed by the puppet"), "{}", done.stderr);
}

fn a_killed_worker_comes_back_with_the_state(mut puppet: Puppet) {
    puppet.start();
    for id in 0..3 {
        assert_eq!(puppet.next(id), [id + 1, 1]);
        for worker in puppet.sandbox.workers() {
            let _ = rustix::process::kill_process(worker, rustix::process::Signal::KILL);
        }
    }
    assert_eq!(puppet.next(3), [4, 1]);
    assert_eq!((ids(&puppet.sandbox.output(4)), puppet.errors()), (range(4), Vec::new()));
    assert_eq!(puppet.sandbox.metric("plugin_crashes_total", &[]), 3.0);
    let workers = puppet.sandbox.workers();
    puppet.sandbox.kill();
    until(|| !workers.iter().any(|&worker| is_running(worker)));
}

fn a_hung_worker_holds_up_neither_variables_nor_a_swap(mut puppet: Puppet) {
    puppet.start();
    puppet.next(0);
    puppet.sandbox.checkpointed();
    puppet.sandbox.append("in.jsonl", orders(&["spin"]));
    until(|| puppet.sandbox.node("logs")["out"]["out"] == 2);
    puppet.sandbox.cli("set step=10");
    let at = memchr::memmem::find_iter(&puppet.built, b"spin").collect::<Vec<_>>();
    for at in at {
        puppet.built[at..at + 4].copy_from_slice(b"spun");
    }
    puppet.install(2);
    puppet.sandbox.cli("reload");
    assert_eq!(puppet.next(1), [11, 2]);
    assert_has(&puppet.sandbox.wait_for("dead.jsonl", 1)[0].to_string(), "not this one");
}

macro_rules! suite {
    ($name:ident, $language:ident, $options:literal, $($test:ident),*) => {
        mod $name {
            suite!(@tests $language, $options, $($test,)*
                events_leave_by_their_ports_with_their_bytes,
                a_mistake_costs_only_its_event,
                state_outlasts_options_swaps_rollbacks_and_a_kill,
                timers_logs_and_counters_reach_the_daemon,
                it_runs_on_the_virtual_clock_and_passes_plugin_check);
        }
    };
    (@tests $language:ident, $options:literal, $($test:ident),*) => {$(
        #[test]
        fn $test() {
            super::$test(super::Puppet::new(super::Language::$language, $options));
        }
    )*};
    (isolated $name:ident, $language:ident) => {
        suite!($name, $language, "isolation: process",
            a_fatal_event_costs_only_itself,
            a_killed_worker_comes_back_with_the_state,
            a_hung_worker_holds_up_neither_variables_nor_a_swap);
    };
}

suite!(c, C, "",);
suite!(rust, Rust, "",);
suite!(isolated c_isolated, C);
suite!(isolated rust_isolated, Rust);
suite!(isolated python, Python);
