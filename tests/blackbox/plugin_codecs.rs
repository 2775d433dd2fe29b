//! Plugins as codecs.

use rustix::process::{Signal, kill_process};

use crate::support::*;

const PLACES: [&str; 2] = ["{plugin: ./codec.so}", "{plugin: ./codec.so, isolation: process}"];

fn messages(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["message"].as_str().unwrap()).collect()
}

fn framed(records: &[&str]) -> Vec<u8> {
    records.iter().flat_map(|record| [&(record.len() as u32).to_be_bytes(), record.as_bytes()].concat()).collect()
}

fn reading(codec: &str) -> String {
    format!(
        "sources: {{in: {{type: stdin, codec: {codec}}}}}
sinks: {{out: {{type: stdout, from: in}}, dead: {{type: file, from: in.err, path: dead.jsonl}}}}"
    )
}

#[test]
fn a_record_that_fails_goes_to_err_alone_with_its_line() {
    for codec in PLACES {
        let sandbox = Sandbox::new();
        sandbox.frozen_plugin("codec", &[]);
        let crash = if codec.contains("process") { "crash\n" } else { "" };
        let input = [b"\xef\xbb\xbfone\r\n\nreject\ntwice\nfail\n\xff\n", crash.as_bytes(), b"last"].concat();
        assert_eq!(messages(&sandbox.run(&reading(codec), input, 0).events()), ["one", "twice", "twice", "last"]);
        let dead = sandbox.events("dead.jsonl");
        let lines: Vec<_> = dead.iter().map(|dead| dead["position"]["line"].as_u64().unwrap()).collect();
        assert_eq!(lines, [3, 5, 6, 7][..3 + usize::from(!crash.is_empty())]);
        assert_eq!((&dead[0]["raw"], &dead[0]["error"]), (&json!("reject"), &json!("that is no record")));
    }
}

#[test]
fn records_after_their_lengths_are_written_and_read_back() {
    for codec in PLACES {
        let sandbox = Sandbox::new();
        sandbox.frozen_plugin("codec", &["-DFRAMING=length"]);
        let writing = format!(
            "sources: {{in: {{type: stdin}}}}
sinks:
  one: {{type: file, from: in, path: one.bin, codec: {codec}}}
  each: {{type: file, from: in, path_template: '{{{{ id }}}}.bin', codec: {codec}}}
  dead: {{type: stdout, from: one.err}}
  more: {{type: discard, from: each.err}}"
        );
        let input = "{\"id\":1,\"message\":\"a\\nb\"}\n{\"id\":1}\n{\"id\":2,\"message\":\"\"}\n";
        assert_has(&sandbox.run(&writing, input, 0).stdout, "the codec gave no record for this event");
        let read = |name| std::fs::read(sandbox.path(name)).unwrap();
        assert_eq!([read("one.bin"), read("1.bin")], [framed(&["a\nb", ""]), framed(&["a\nb"])]);
        let input = [read("one.bin"), framed(&["too long", "end"]), vec![0, 0, 0, 2, b'x']].concat();
        let done = sandbox.run(&reading(&format!("{codec}, max_event_size: 5")), input, 0);
        assert_eq!(messages(&done.events()), ["a\nb", "", "end"]);
        for why in ["larger than max_event_size", "ends in the middle of a record"] {
            assert_has(&sandbox.text("dead.jsonl"), why);
        }
    }
}

#[test]
fn a_message_is_a_whole_input_or_request_and_fits_no_stream() {
    let (sandbox, server) = (Sandbox::new(), web::Server::healthy());
    sandbox.frozen_plugin("codec", &["-DFRAMING=message"]);
    assert_eq!(messages(&sandbox.run(&reading(PLACES[0]), "a\nb\n", 0).events()), ["a\nb\n"]);
    let sending = |sink: &str| {
        format!("sources: {{in: {{type: stdin}}}}\nsinks: {{out: {{type: {sink}, from: in, codec: {}}}}}", PLACES[1])
    };
    sandbox.run(&sending(&format!("http, url: '{}'", server.url)), "{\"message\":\"a\"}\n{\"message\":\"b\\n\"}\n", 0);
    assert!(server.requests().iter().map(|request| &request.body[..]).eq(["a", "b\n"]));
    assert_has(&sandbox.run(&sending("stdout"), "", 2).stderr, "cannot be told apart in one stream");
    assert_has(&sandbox.run(&sending("archive, to: a"), "", 2).stderr, "cannot use a codec plugin");
}

#[test]
fn a_record_with_a_line_break_cannot_forge_another_line() {
    let sandbox = Sandbox::new();
    sandbox.frozen_plugin("codec", &[]);
    let config =
        format!("sources: {{in: {{type: stdin}}}}\nsinks: {{out: {{type: stdout, from: in, codec: {}}}}}", PLACES[0]);
    let done = sandbox.run(&config, "{\"message\":\"a\\nb\"}\n{\"message\":\"c\"}\n", 3);
    assert!(done.stdout == "c\n" && done.stderr.contains("holds a line break"));
}

#[test]
fn a_swap_a_rollback_and_a_killed_worker_under_load_lose_and_repeat_nothing() {
    for codec in PLACES {
        let mut sandbox = Sandbox::new();
        sandbox.frozen_plugin("codec", &[]);
        sandbox.write("in.jsonl", "");
        sandbox.start(&format!(
            "sources: {{logs: {{type: file, path: in.jsonl, follow: true, codec: {codec}}}}}
sinks:
  out: {{type: file, from: logs, path: out.jsonl}}
  copy: {{type: file, from: logs, path: copy.jsonl, codec: {codec}}}"
        ));
        let runs = |version| until(|| column(&sandbox.output(1), "version").last() == Some(&version));
        let count = sandbox.with_traffic(|| {
            runs(1);
            sandbox.frozen_plugin("codec", &["-DVERSION=2"]);
            runs(2);
            for worker in sandbox.workers() {
                let _ = kill_process(worker, Signal::KILL);
            }
            sandbox.cli("plugin rollback plain");
            runs(1);
        });
        assert!(ids(&sandbox.wait_for("copy.jsonl", count as usize)) == range(count), "{codec}");
        assert_has(&sandbox.cli("plugin list"), "p/copy");
    }
}

#[test]
fn cef_is_read_as_vrl_reads_it_and_written_back() {
    let sandbox = Sandbox::new();
    sandbox.compile("plugins/cef/cef.c", &[], "plugins/cef.so");
    let input = r"CEF:0|Sec\|ure|threat\\manager|1.0|100|worm stopped|10|src=10.0.0.1 msg=a \= b\nand c act=blocked a|b
<134>Sep 19 08:26:10 host CEF:1|A|B|2|x|scan|Low|dst=2.1.2.2
";
    let events = sandbox.run(&reading("{plugin: cef}"), input, 0).events();
    let by_vrl = "sources: {in: {type: stdin, codec: text}}
operators: {parse: {type: script, from: in, script: '. = parse_cef!(.message)'}}
sinks: {out: {type: stdout, from: parse}}";
    assert_eq!(events, sandbox.run(by_vrl, input, 0).events());
    assert_eq!(events[0]["msg"], "a = b\nand c");
    let copying = "sources: {in: {type: stdin, codec: {plugin: cef}}}\nsinks: {out: {type: stdout, from: in, codec: {plugin: cef}}}";
    assert_eq!(sandbox.run(copying, input, 0).stdout, input.replace("<134>Sep 19 08:26:10 host ", ""));
    assert_has(&sandbox.cli("plugin check plugins/cef.so"), "odd records");

    let mut rng = fastrand::Rng::with_seed(1);
    let piece = |rng: &mut fastrand::Rng| *rng.choice(&["|", "\\", "=", " ", "a", "é", " k=", "\\n"]).unwrap();
    let line = |_| format!("CEF:0|a|b|c|d|{}\n", (0..rng.usize(..14)).map(|_| piece(&mut rng)).collect::<String>());
    let events = sandbox.run(&reading("{plugin: cef}"), (0..3_000).map(line).collect::<String>(), 0).stdout;
    assert_eq!(events.lines().count() + sandbox.events("dead.jsonl").len(), 3_000);
    let written = sandbox.run(&copying.replace("stdin, codec: {plugin: cef}", "stdin"), &events, 0).stdout;
    assert!(events.lines().count() > 300 && sandbox.run(&reading("{plugin: cef}"), written, 0).stdout == events);
}
