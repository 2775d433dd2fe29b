//! The guide to writing a plugin, with its commands as they are written there.

use crate::support::*;

/// The shell blocks under a heading.
fn blocks(heading: &str) -> Vec<String> {
    let guide = std::fs::read_to_string(project("docs/how-to/writing-plugins.md")).unwrap();
    let section = guide.split("\n## ").find(|section| section.starts_with(&format!("{heading}\n"))).unwrap();
    section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap().into()).collect()
}

fn follow(language: &str) {
    let (mut sandbox, blocks) = (Sandbox::new(), blocks(language));
    let programs = std::path::Path::new(BINARY).parent().unwrap();
    sandbox.env.push(("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap())));
    sandbox.env.push(("CARGO_TARGET_DIR", "target".into()));
    let (preparation, start) = blocks[0].trim_end().rsplit_once('\n').unwrap();
    succeed(sandbox.command("sh").args(["-ec", preparation]));
    let file = |name| std::fs::File::create(sandbox.path(name)).unwrap();
    let mut daemon = sandbox.command("sh");
    daemon.args(["-ec", &format!("cd counter; exec {start}")]).stdout(file("out.jsonl")).stderr(file("log"));
    sandbox.daemon = Some(daemon.spawn().unwrap());
    assert_eq!(sandbox.output(1)[0]["note"], "first");
    succeed(sandbox.command("sh").args(["-ec", &format!("cd counter\n{}", blocks[1])]));
    until(|| sandbox.output(0).last().unwrap()["note"] == "second");
    sandbox.stop();
    // The plugin's own test still passes after the edit.
    let test = preparation.lines().find(|line| line.contains("test")).unwrap();
    succeed(sandbox.command("sh").args(["-ec", &format!("cd counter; {test}; headgate test pipeline.yaml")]));
    let counts = column(&sandbox.output(0), "count");
    assert!(counts.iter().copied().eq(1..=counts.len() as u64), "the count goes on: {counts:?}");
}

#[test]
fn in_python() {
    follow("Python");
}

#[test]
fn in_c() {
    follow("C");
}

#[test]
#[ignore = "builds serde afresh, twice"]
fn in_rust() {
    follow("Rust");
}

/// Builds the scaffold of each new role, runs its test and `plugin check`, and then its pipeline.
fn try_scaffolds(language: &str, commands: &str) {
    for (role, file, output) in
        [("source", "log", "\"note\":\"first\""), ("sink", "fresh/out.txt", "first 0"), ("codec", "log", "first 0")]
    {
        let mut sandbox = Sandbox::new();
        let programs = std::path::Path::new(BINARY).parent().unwrap();
        sandbox.env.push(("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap())));
        // The three share their dependencies' build.
        sandbox.env.push(("CARGO_TARGET_DIR", format!("{}/scaffolds", env!("CARGO_TARGET_TMPDIR"))));
        sandbox.cli(&format!("plugin new fresh --lang {language} --role {role}"));
        let said = succeed(sandbox.command("sh").args(["-ec", &format!("cd fresh; {commands}")]));
        assert!(!said.contains("warning"), "{said}");
        let log = std::fs::File::create(sandbox.path("log")).unwrap();
        let mut daemon = sandbox.command("sh");
        sandbox.daemon =
            Some(daemon.args(["-ec", "cd fresh; exec headgate run pipeline.yaml"]).stdout(log).spawn().unwrap());
        until(|| sandbox.text(file).contains(output));
        sandbox.stop();
    }
}

#[test]
fn each_role_has_a_scaffold_in_python_and_c() {
    try_scaffolds("python", "python3 -m unittest; headgate plugin check fresh.py");
    try_scaffolds("c", "make test");
}

#[test]
#[ignore = "builds serde afresh"]
fn each_role_has_a_scaffold_in_rust() {
    let place = "mkdir -p target/release; cp $CARGO_TARGET_DIR/debug/libfresh.so target/release";
    try_scaffolds(
        "rust",
        &format!("cargo test -q; cargo build -q; {place}; headgate plugin check target/release/libfresh.so"),
    );
}

#[test]
fn a_new_plugin_overwrites_nothing_and_needs_a_plain_name() {
    let sandbox = Sandbox::new();
    sandbox.write("mine/README.md", "mine");
    assert_has(&sandbox.refused("plugin new mine --lang c", 1), "cannot make the folder `mine`");
    assert_has(&sandbox.refused("plugin new ../up --lang c", 2), "cannot name a plugin");
    assert_eq!(sandbox.text("mine/README.md"), "mine");
}
