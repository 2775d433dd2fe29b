//! `headgate export`, and `.sql` files. Exports run on Flink in `tests/sql`.

use crate::support::*;

#[test]
fn every_example_is_the_same_pipeline_after_an_export() {
    let mut sandbox = Sandbox::new();
    sandbox.install_plugins();
    sandbox.env.push(("HEADGATE_PLUGIN_DIR", sandbox.path("plugins").display().to_string()));
    let files =
        ["configs/examples", "configs/quickstart", "tests/pipelines"].map(|folder| project(folder).read_dir().unwrap());
    let files = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "yaml" || extension == "sql"))
    {
        let of_file = |command| sandbox.call(&[command, file.to_str().unwrap()], "", 0).stdout;
        let exported = of_file("export");
        sandbox.write("again.sql", &exported);
        assert_eq!(sandbox.cli("export again.sql"), exported);
        assert_eq!(sandbox.cli("explain again.sql"), of_file("explain"));
        if exported.contains("CREATE TEST") {
            assert_eq!(sandbox.cli("test again.sql"), of_file("test"));
        }
    }
}

#[test]
fn odd_names_and_values_survive_and_secrets_stay_references() {
    let (mut sandbox, mut rng) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    let pieces = ["'", "''", "\"", "`", "\\", "\n", "\r", "\0", ";", "--", "/*", "$$", "é😀", ".", " ", "select", "a"];
    let mut text = || (0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>();
    let events: Vec<_> = (0..200).map(|_| json!({text(): [text(), {text(): -1.5e-7}, [], {}, null]})).collect();
    let events = [events, vec![json!({"key": "${env:KEY}", "least": "$least"})]].concat();
    let config = json!({
        "variables": {"least": 1},
        "sources": {"select": {"type": "inline", "events": events}},
        "sinks": {"7-up": {"type": "stdout", "from": "select", "description": "it's"}},
    });
    sandbox.env.push(("KEY", "hunter2".into()));
    sandbox.write("p.json", config.to_string());
    let exported = sandbox.cli("export p.json --set least=5");
    assert!(exported.contains("'${env:KEY}'") && !exported.contains("hunter2"));
    sandbox.write("again.sql", &exported);
    assert_eq!(sandbox.cli("run again.sql"), sandbox.cli("run p.json --set least=5"));
    assert_eq!(sandbox.cli("export again.sql"), exported);
}

#[test]
fn a_sql_file_has_typed_tables_functions_and_inserts() {
    let sandbox = Sandbox::new();
    sandbox.install_plugins();
    sandbox.write("in.csv", "name,cents\nann,250\nbo,many\ncy,100\n");
    let script = "
        CREATE VARIABLE step DEFAULT 10;
        CREATE FUNCTION shout(word, mark) AS 'upcase!(word) + string!(mark)' LANGUAGE VRL;
        CREATE FUNCTION counted AS 'tally' LANGUAGE PLUGIN WITH ('options.step' = $step);
        CREATE FUNCTION twice AS 'emit(.)' LANGUAGE VRL;
        CREATE TABLE orders (cents BIGINT NOT NULL, price AS cents / 100) WITH (connector = 'file', path = 'in.csv', codec = 'csv');
        CREATE OPERATOR dear WITH ('type' = 'filter', 'from' = 'orders', 'where' = 'price > 2');
        CREATE TABLE out (who STRING, n STRING) WITH ('connector' = 'file', 'path' = 'out.jsonl');
        CREATE TABLE bad WITH ('connector' = 'file', 'path' = 'bad.jsonl');
        EXECUTE STATEMENT SET BEGIN
          INSERT INTO out SELECT shout(name, '!'), n FROM TABLE(counted(TABLE (SELECT * FROM twice(TABLE dear))));
          INSERT INTO bad (who) SELECT event.name FROM orders.err;
          INSERT INTO bad SELECT price FROM dear.unmatched;
        END;";
    sandbox.write("p.sql", script);
    sandbox.write("again.sql", sandbox.cli("export p.sql"));
    assert_eq!(sandbox.cli("export again.sql"), sandbox.text("again.sql"));
    for file in ["p.sql", "again.sql"] {
        sandbox.cli(&format!("run {file}"));
        assert_eq!(sandbox.events("out.jsonl"), [json!({"who": "ANN!", "n": "10"}), json!({"who": "ANN!", "n": "20"})]);
        let bad = sandbox.events("bad.jsonl");
        assert!(
            bad.len() == 2 && bad.contains(&json!({"who": "bo"})) && bad.contains(&json!({"price": 1.0})),
            "{bad:?}"
        );
        for name in ["out.jsonl", "bad.jsonl"] {
            sandbox.remove(name);
        }
    }
}

#[test]
fn flink_gets_a_script_or_the_name_of_the_node_that_it_cannot_express() {
    let mut sandbox = Sandbox::new();
    sandbox.env.push(("BROKERS", "hidden.internal:9092".into()));
    sandbox.write("sample", "{\"id\":1,\"k\":\"a\"}\n");
    let export = |operator: &str, sink: &str, flags: &str, status| {
        let source = "t: {type: kafka, brokers: '${env:BROKERS}', topics: [a]}";
        sandbox.write(
            "p.yaml",
            format!("sources: {{{source}}}\noperators: {{op: {{{operator}}}}}\nsinks: {{out: {{{sink}}}}}"),
        );
        let done =
            sandbox.call(&format!("export p.yaml --dialect flink{flags}").split(' ').collect::<Vec<_>>(), "", status);
        done.stdout + &done.stderr
    };
    let (counts, stdout) = ("type: sql, query: 'SELECT k, count(*) AS n FROM t GROUP BY k'", "type: stdout, from: op");
    let script = export(counts, "type: kafka, from: op, brokers: b, topic: b", " --sample t=sample", 0);
    for part in ["'debezium-json'", "'${env:BROKERS}'", "'streaming'"] {
        assert_has(&script, part);
    }
    assert_has(&export(counts, stdout, "", 2), "`--sample t=FILE`");
    for (operator, sink, part) in [
        ("type: throttle, from: t, rate: 1", stdout, "node `op`: Flink has no `throttle`"),
        ("type: filter, from: t, where: idd > 1", stdout, "did you mean `id`"),
        ("type: filter, from: t, where: hash(k) > 1", stdout, "the same as this `hash`"),
        (counts, "type: file, from: op, path: out", "node `out`: Flink cannot write a changelog"),
        (counts, "type: kafka, from: op, brokers: b, topic: 'b{{ k }}'", "a template in `topic`"),
        (counts, "type: kafka, from: op, brokers: b, topic: b, time: n", "the option `time`"),
        (counts, "type: postgres, from: op, url: 'postgres://db', table: t", "Flink has no `postgres` sink"),
        ("type: filter, from: t, where: id > 1", "type: file, from: op, path_template: '{{ k }}'", "`path_template`"),
        (counts, "type: stdout, from: op.err", "node `out`: it reads `op.err`"),
        (counts, "type: kafka, from: op, brokers: b, topic: b, changelog: upsert", "no equivalent of the option"),
        ("type: sql, query: 'SELECT LAG(k) OVER (ORDER BY id) AS k FROM t'", stdout, "LAG, are not exported"),
        ("type: sql, query: 'SELECT id::DECIMAL(9, 2) AS id FROM t'", stdout, "DECIMAL and DATE are not exported"),
        ("type: sql, query: 'SELECT * FROM t a JOIN t b USING (id)'", stdout, "list the columns"),
    ] {
        assert_has(&export(operator, sink, " --sample t=sample", 2), part);
    }
    assert_has(&script, "'read_committed'");
    sandbox.write(
        "p.yaml",
        "sources: {t: {type: file, path: sample, follow: true}}\nsinks: {out: {type: stdout, from: t}}",
    );
    assert_has(&sandbox.refused("export p.yaml --dialect flink", 2), "the lines that `follow` finds appended");
}
