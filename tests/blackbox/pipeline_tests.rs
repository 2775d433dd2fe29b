//! `headgate test`, and through it whatever needs a virtual clock. Those cases are the files in `tests/pipelines`.

use crate::support::*;

#[test]
fn the_tests_in_pipeline_files_pass() {
    let sandbox = Sandbox::new();
    sandbox.install_plugins();
    for folder in ["tests/pipelines", "configs/examples"] {
        let output = sandbox
            .command(BINARY)
            .arg("test")
            .arg(project(folder))
            .args(["--plugin-dir", "plugins"])
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() && text.ends_with(" passed\n"), "{text}");
    }
}

#[test]
fn a_file_without_tests_does_not_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("p.yaml", "sources: {in: {type: stdin}}");
    assert_has(&sandbox.refused("test p.yaml", 2), "none of these files has `tests`");
}

#[test]
fn reports_come_on_the_real_clock_behind_a_dead_sink_and_at_the_end() {
    let (mut sandbox, (dead, _)) = (Sandbox::new(), web::Server::switched());
    let config = |sink: &str| {
        format!(
            "sources: {{in: {{type: file, path: in.jsonl}}}}
sinks: {{main: {{from: in, metrics_every: 20ms, {sink}}}, out: {{type: file, from: main.metrics, path: out.jsonl}}}}"
        )
    };
    let total = |sandbox: &Sandbox, side: &str| {
        sandbox.output(0).iter().map(|report| report[side][side].as_u64().unwrap()).sum::<u64>()
    };
    sandbox.write("in.jsonl", numbered(0..100));
    sandbox.start(&config(&format!("type: http, url: '{}', buffer: {{max_size: 1}}", dead.url)));
    sandbox.output(10);
    until(|| total(&sandbox, "in") == 100);
    assert_eq!(total(&sandbox, "out"), 0);
    sandbox.save("p.yaml", config("type: discard"));
    sandbox.exits(0);
    assert_eq!([total(&sandbox, "in"), total(&sandbox, "out")], [100, 100]);
}
