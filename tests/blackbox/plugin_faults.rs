//! Plugins that crash or hang inside the daemon, cannot save, or need libraries beside them.

use std::os::unix::process::ExitStatusExt;

use crate::plugin_services::{sessions, visits};
use crate::support::*;

fn started() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.frozen_plugin("sessions", &[]);
    sandbox.write("in.jsonl", "");
    sandbox.start(&sessions("./sessions.so"));
    sandbox
}

#[test]
fn a_crash_names_the_plugin_and_the_next_start_isolates_that_version() {
    let mut sandbox = started();
    sandbox.append("in.jsonl", visits(&[("a", 1), ("crash", 1), ("b", 1)]));
    assert_eq!(sandbox.daemon.take().unwrap().wait().unwrap().signal(), Some(11));
    sandbox.logs(
        "version 1 of the plugin `sessions` has crashed the daemon; the next start runs this version in a worker",
    );
    sandbox.resume();
    sandbox.logs("has crashed or hung the daemon before, so it runs in a worker");
    assert_eq!(sandbox.wait_for("dead.jsonl", 1)[0]["event"]["user"], "crash");
    sandbox.wait_for("seen.jsonl", 2);
    assert_has(&sandbox.cli("plugin list"), "p/work (process)");
    sandbox.frozen_plugin("sessions", &["-DVERSION=2"]);
    sandbox.cli("reload");
    assert!(!sandbox.cli("plugin list").contains("(process)"));
}

#[test]
fn a_hang_is_named_fails_the_health_check_and_refuses_a_reload() {
    let mut sandbox = started();
    sandbox.append("in.jsonl", visits(&[("hang", 1)]));
    let hang = "version 1 of the plugin `sessions` has been in its `process` hook for";
    sandbox.logs(hang);
    sandbox.wait_for_error("work", hang);
    assert_eq!(sandbox.api("GET /health", "").0, 503);
    sandbox.save("p.yaml", sessions("./sessions.so").replace("out.jsonl", "other.jsonl"));
    assert_has(&sandbox.refused("reload", 1), hang);
    sandbox.kill();
    sandbox.write("up", "");
    sandbox.resume();
    assert_has(&sandbox.cli("plugin list"), "p/work (process)");
}

#[test]
fn a_source_that_hangs_in_the_daemon_is_named_until_it_returns() {
    let mut sandbox = Sandbox::new();
    sandbox.frozen_plugin("source", &[]);
    sandbox.write("hang", "");
    sandbox.start(
        "daemon: {data_dir: data}
sources: {numbers: {type: plugin, plugin: ./source.so, timeout: 1s}}
sinks: {out: {type: discard, from: numbers}}",
    );
    sandbox.wait_for_error("numbers", "the plugin `numbers` has been in its `poll` hook");
    assert_eq!(sandbox.api("GET /health", "").0, 503);
    sandbox.remove("hang");
    until(|| sandbox.api("GET /health", "").0 == 200);
    sandbox.stop();
    sandbox.resume();
    assert!(!sandbox.cli("plugin list").contains("(process)"));
}

#[test]
fn a_version_that_cannot_save_is_replaced_from_its_last_save_and_the_events_since() {
    let code = |collect: &str| {
        format!(
            "from headgate_plugin import Operator
class Seen(Operator):
    def process(self, event, port):
        self.state['ids'] = {collect}([*self.state.get('ids', []), event['id']])
        yield {{'count': len(self.state['ids'])}}"
        )
    };
    let mut sandbox = Sandbox::new();
    sandbox.write("seen.py", code("list"));
    sandbox.write("in.jsonl", numbered(0..2));
    sandbox.start(
        "daemon: {data_dir: data, checkpoint_interval: 50ms}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators: {seen: {type: plugin, from: logs, plugin: ./seen.py}}
sinks: {out: {type: file, from: seen, path: out.jsonl}}",
    );
    sandbox.output(2);
    sandbox.save("seen.py", code("set"));
    sandbox.cli("reload");
    sandbox.append("in.jsonl", numbered(2..4));
    sandbox.output(4);
    sandbox.cli("plugin rollback seen");
    sandbox.logs("starts from its last good save, and is given the events since that save again");
    sandbox.append("in.jsonl", numbered(4..5));
    assert_eq!(column(&sandbox.output(5), "count"), [1, 2, 3, 4, 5]);
    sandbox.checkpointed();
}

#[test]
fn a_native_version_that_cannot_save_is_replaced_from_its_last_save() {
    let mut sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("in.jsonl", numbered(0..2));
    sandbox.start(crate::plugins::COUNTED);
    sandbox.output(2);
    let tally = std::fs::read_to_string(project("plugins/tally/tally.c")).unwrap();
    sandbox.write(
        "broken.c",
        tally.replace("host->state_begin(", "1 ? host->fail(call, HG_TEXT(\"no\")) : host->state_begin("),
    );
    sandbox.compile(sandbox.path("broken.c").to_str().unwrap(), &["-DTALLY_VERSION=2"], "broken.so");
    sandbox.rename("broken.so", "plugins/tally.so");
    sandbox.cli("reload");
    sandbox.cli("plugin rollback tally");
    sandbox.logs("starts from its last good save, and its state lacks the events since that save");
    sandbox.append("in.jsonl", numbered(2..3));
    assert_eq!(column(&sandbox.output(3), "n"), [1, 2, 3]);
}

#[test]
fn origin_in_a_search_path_is_the_plugins_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("helper.c", "int helper(void) { return 7; }");
    let helper = sandbox.path("helper.c");
    for (folder, search_path) in [("plugins", "$ORIGIN"), ("lib", "$ORIGIN/../lib")] {
        sandbox.compile(helper.to_str().unwrap(), &[], &format!("{folder}/libhelper{folder}.so"));
        let flags =
            [format!("-Wl,--no-as-needed,-rpath,{search_path}"), format!("-L{folder}"), format!("-lhelper{folder}")];
        sandbox.compile("plugins/tally/tally.c", &flags.each_ref().map(String::as_str), "plugins/tally.so");
        let config = "sources: {in: {type: stdin}}
operators: {count: {type: plugin, from: in, plugin: tally}}
sinks: {out: {type: stdout, from: count}}";
        assert_eq!(column(&sandbox.run(config, numbered(0..1), 0).events(), "n"), [1]);
    }
}
