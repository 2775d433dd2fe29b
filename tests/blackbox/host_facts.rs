//! The machine's name, and values from its environment that are no secrets.

use crate::support::*;

#[test]
fn expressions_and_scripts_know_the_host_name() {
    let config = "
        sources: {in: {type: stdin}}
        operators:
          a: {type: map, from: in, set: {a: hostname()}}
          b: {type: script, from: a, script: .b = get_hostname!()}
          c: {type: script, from: b, script: '.c = strip_whitespace(get_hostname() ?? \"none\")'}
        sinks: {out: {type: stdout, from: c}}";
    let sandbox = Sandbox::new();
    let name = succeed(sandbox.command("uname").arg("-n"));
    let name = name.trim();
    assert_eq!(sandbox.run(config, "{}", 0).events(), [json!({"a": name, "b": name, "c": name})]);
}

#[test]
fn only_the_references_under_not_secret_show_their_values() {
    let config = |listed: &str| {
        format!(
            "daemon: {{not_secret: [{listed}]}}
sources: {{in: {{type: file, path: '${{env:REGION:-none}}/${{env:KEY}}/${{env:ZONE}}.log'}}}}
sinks: {{out: {{type: stdout, from: in, description: x}}}}
variables: {{password: '${{env:SAME_AS_ZONE}}'}}"
        )
    };
    let mut sandbox = Sandbox::new();
    let values = [("REGION", "eu-west-1"), ("KEY", "hunter2"), ("ZONE", "zone-b"), ("SAME_AS_ZONE", "zone-b")];
    sandbox.env.extend(values.map(|(name, value)| (name, value.to_owned())));
    assert_has(&sandbox.run(&config(""), "", 1).stderr, "/${env:REGION:-none}/${env:KEY}/${env:");
    let shown = sandbox.run(&config("'env:REGION', 'env:ZONE'"), "", 1).stderr;
    assert_has(&shown, "/eu-west-1/${env:KEY}/${env:SAME_AS_ZONE}.log");
    assert_has(&sandbox.run(&config("REGION"), "", 2).stderr, "such as `env:REGION`");
}

#[test]
fn not_secret_leaves_a_file_of_the_same_name_in_another_folder_masked() {
    let sandbox = Sandbox::new();
    sandbox.write("sub/other.yaml", "sources: {in: {type: file, path: '${file:v.txt}.log'}}");
    sandbox.write("sub/v.txt", "hunter2");
    for (listed, shown) in [("v.txt", "/${file:v.txt}.log"), ("./sub/v.txt", "/hunter2.log")] {
        sandbox.write("main.yaml", format!("daemon: {{not_secret: ['file:{listed}']}}"));
        assert_has(&sandbox.call(&["run", "main.yaml", "sub/other.yaml"], "", 1).stderr, shown);
    }
}

#[test]
fn not_secret_in_a_refused_reload_shows_nothing() {
    let config = |listed: &str, sink: &str| {
        format!(
            "daemon: {{not_secret: [{listed}]}}
sources: {{in: {{type: file, path: in.log, follow: true}}}}
sinks: {{out: {{type: {sink}, from: in}}}}"
        )
    };
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("FOLDER", "hunter2".into()));
    sandbox.start(&config("", "stdout"));
    sandbox.save("p.yaml", config("'env:FOLDER'", "file, path: 'p.yaml/${env:FOLDER}/out'"));
    assert_has(&sandbox.refused("reload", 1), "/${env:FOLDER}");
}
