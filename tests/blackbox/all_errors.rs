//! `from: "*.err"`.

use crate::support::*;

fn nodes_of(errors: &[Value]) -> Vec<&str> {
    let mut nodes: Vec<_> = errors.iter().map(|error| error["node"].as_str().unwrap()).collect();
    nodes.sort_unstable();
    nodes
}

#[test]
fn one_link_takes_the_errors_of_all_nodes_but_those_that_it_feeds() {
    let config = "
        sources: {in: {type: stdin}}
        operators:
          share: {type: sql, query: SELECT 10 / n AS share FROM \"in\" WHERE 1 / (n - 1) <> 7}
          tag: {type: script, from: ['*.err', in.err], script: 'assert!(.raw != \"poison\")'}
        sinks:
          text: {type: file, from: share, path: out.txt, codec: text}
          dead: {type: stdout, from: tag}
          last: {type: file, from: tag.err, path: last.jsonl}";
    let sandbox = Sandbox::new();
    let done = sandbox.run(config, "{\"n\":0}\nbad\n{\"n\":2}\npoison\n", 0);
    assert_eq!(nodes_of(&done.events()), ["in", "share", "text"]);
    assert_eq!(nodes_of(&sandbox.events("last.jsonl")), ["tag"]);
}

#[test]
fn a_node_that_a_reload_adds_is_linked_too() {
    let config = |more: &str| {
        format!(
            "sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
operators: {{first: {{type: filter, from: in, where: 1 / n > 0}}, {more}}}
sinks: {{dead: {{type: file, from: '*.err', path: out.jsonl}}}}"
        )
    };
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"n\":0}\n");
    sandbox.start(&config(""));
    sandbox.output(1);
    sandbox.logs("nothing reads from `first`");
    sandbox.save("p.yaml", config("second: {type: filter, from: first, where: 1 / (n - 1) > 0}"));
    sandbox.cli("reload");
    sandbox.append("in.jsonl", "{\"n\":1}\n");
    assert_eq!(nodes_of(&sandbox.output(2)), ["first", "second"]);
}

#[test]
fn the_star_stands_for_no_other_port() {
    let config = "{sources: {in: {type: stdin}}, sinks: {out: {type: stdout, from: '*.metrics'}}}";
    assert_has(&Sandbox::new().run(config, "", 2).stderr, "only in `from: \"*.err\"`");
}
