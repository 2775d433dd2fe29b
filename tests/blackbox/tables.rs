//! Lookup tables that are read from files, and the ways to read any table.

use crate::support::web::Server;
use crate::support::*;

const OWNERS: &str = "service,team\ncart,pay\n7,core\n";
const TAGGED: &str = r#"
tables: {owners: {path: owners.csv, key: service}}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators: {tag: {type: map, from: logs, set: {team: "lookup('owners', service, 'team')"}}}
sinks: {out: {type: file, from: tag, path: out.jsonl}}"#;

/// Sends one more event through the running pipeline, and returns the team that it gets.
fn team_of(sandbox: &Sandbox, service: &str) -> Value {
    let count = sandbox.events("out.jsonl").len();
    sandbox.append("in.jsonl", format!("{}\n", json!({"service": service})));
    sandbox.output(count + 1)[count]["team"].clone()
}

/// Runs one operator over the events, with the table `t`. Returns what leaves it, with each error as its message.
fn run(sandbox: &Sandbox, table: &str, operator: Value, events: &[Value]) -> Vec<Value> {
    let mut operator = operator;
    operator["from"] = "in".into();
    let config = format!(
        "tables: {{t: {table}}}\nsources: {{in: {{type: stdin}}}}\noperators: {{o: {operator}}}
sinks: {{out: {{type: stdout, from: [o, o.err]}}}}"
    );
    let input: String = events.iter().map(|event| format!("{event}\n")).collect();
    let result = |event: Value| event.get("error").or(event.get("v")).cloned().unwrap_or_default();
    sandbox.run(&config, input, 0).events().into_iter().map(result).collect()
}

fn look_up(sandbox: &Sandbox, table: &str, expression: &str, keys: Value) -> Value {
    let events: Vec<_> = keys.as_array().unwrap().iter().map(|key| json!({"k": key})).collect();
    run(sandbox, table, json!({"type": "map", "set": {"v": expression}}), &events).into()
}

fn script(sandbox: &Sandbox, table: &str, call: &str) -> Value {
    run(sandbox, table, json!({"type": "script", "script": format!(".v = {call}")}), &[json!({})]).remove(0)
}

#[test]
fn keys_match_as_they_do_in_comparisons() {
    let sandbox = Sandbox::new();
    sandbox
        .write("t.csv", "id,name\n007,bond\n7,seven\n08,eight\n2.50,half\n-3,minus\ntrue,yes\n\"a\"\"é\",\"q\"\"ü\"\n");
    let keys = json!([7, "7", "007", 7.0, 8, "8", 2.5, "2.5", -3, 3, true, "a\"é", null]);
    assert_eq!(
        look_up(&sandbox, "{path: t.csv, key: id}", "lookup('t', k, 'name')", keys),
        json!(["seven", "seven", "bond", "seven", "eight", null, "half", null, "minus", null, "yes", "q\"ü", null])
    );
    sandbox.write(
        "t.jsonl",
        "{\"id\":7,\"n\":1}\n{\"id\":1e2,\"n\":2}\n{\"id\":\"7\",\"n\":3}\n{\"id\":12345678901234567890,\"n\":4}\n",
    );
    let keys = json!([7, "100", "0100", 12345678901234567890u64, 12345678901234567891u64, {"a": 1}]);
    assert_eq!(
        look_up(&sandbox, "{path: t.jsonl, key: id}", "lookup('t', k, 'n')", keys),
        json!([3, 2, 2, 4, null, "set v: lookup: expected text or a number as the key, found an object"])
    );
}

#[test]
fn a_lookup_gives_a_row_a_column_or_a_path_by_a_key_of_several_fields() {
    let (sandbox, table) = (Sandbox::new(), "{path: t.jsonl, key: [zone, host.id]}");
    let rows = [
        json!({"zone": "eu", "host": {"id": 1, "tags": ["a", "b"]}, "a.b": "dotted"}),
        json!({"host": {"id": "eu"}, "zone": "1", "other": null}),
    ];
    sandbox.write("t.jsonl", format!("{}\n{}\n", rows[0], rows[1]));
    let keys = json!([["eu", 1], [1, "eu"], ["eu", 2], ["eu", null]]);
    assert_eq!(look_up(&sandbox, table, "lookup('t', k)", keys.clone()), json!([rows[0], rows[1], null, null]));
    let tag = look_up(&sandbox, table, "lookup('t', ARRAY[k[1], k[2]], 'host.tags[2]')", keys);
    assert_eq!(tag, json!(["b", null, null, null]));
    let named = look_up(&sandbox, table, "lookup('t', ARRAY['eu', 1], k)", json!(["a.b", "host.id", "none", null]));
    assert_eq!(named, json!(["dotted", 1, null, null]));
    assert_has(look_up(&sandbox, table, "lookup('t', k)", json!(["eu"]))[0].as_str().unwrap(), "ARRAY[…] of 2 values");
}

#[test]
fn rows_with_ever_new_fields_are_all_kept() {
    let sandbox = Sandbox::new();
    let row = |id: u64| json!({"id": id, format!("{id:0100}"): id});
    sandbox.write("t.jsonl", (0..15_000).map(|id| format!("{}\n", row(id))).collect::<String>());
    let table = "{path: t.jsonl, key: id}";
    assert_eq!(look_up(&sandbox, table, "lookup('t', k)", json!([1, 14_999])), json!([row(1), row(14_999)]));
    assert_eq!(look_up(&sandbox, table, "lookup('t', k, 'id')", json!([1, 14_999])), json!([1, 14_999]));
}

#[test]
fn files_are_read_as_spreadsheets_and_scripts_save_them() {
    let sandbox = Sandbox::new();
    let utf16: Vec<_> = "\u{feff}id\tteam\r\n7\tköln\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [(&str, &[u8], &str); 5] = [
        ("t.CSV", "\u{feff}id;team\r\n7;köln\r\n;\r\n".as_bytes(), ""),
        ("t.txt", &utf16, ""),
        ("t.csv", b"7,k\xf6ln", ", encoding: latin1, columns: [id, team]"),
        ("t.json", "[\n  {\"id\": 7.0,\n   \"team\": \"köln\"}\n]".as_bytes(), ""),
        ("t", b"{\"id\":7,\"team\":\"k\\u00f6ln\"}", ", codec: json"),
    ];
    for (name, content, options) in files {
        sandbox.write(name, content);
        let table = format!("{{path: {name}, key: id{options}}}");
        assert_eq!(look_up(&sandbox, &table, "lookup('t', k, 'team')", json!([7])), json!(["köln"]), "{name}");
    }
}

#[test]
fn a_file_is_replaced_whole_and_a_bad_one_leaves_the_old_rows() {
    let mut sandbox = Sandbox::new();
    sandbox.write("owners.csv", OWNERS);
    sandbox.start(&TAGGED.replace("key: service", "key: service, max_size: 1KiB"));
    assert_eq!(team_of(&sandbox, "cart"), "pay");
    let large: String = (0..100).map(|id| format!("{id},x\n")).collect();
    for (content, error) in [
        ("service,team\ncart,new\nsearch,\"fi", "line 3: a quote in this row is never closed"),
        ("name,team\ncart,new\n", "the row has no `service`, which is the table's key; its fields are `name`, `team`"),
        ("", "the file is empty"),
        (&format!("service,team\n{large}"), "more than max_size (1024 bytes)"),
    ] {
        sandbox.save("owners.csv", content);
        sandbox.wait_for_error("owners", error);
        assert_eq!(team_of(&sandbox, "cart"), "pay");
    }
    sandbox.remove("owners.csv");
    sandbox.wait_for_error("owners", "No such file");
    assert_has(&sandbox.cli("status"), "the table `owners` is failing: cannot load");
    sandbox.write("owners.csv", "service,team\nsearch,find\n");
    until(|| sandbox.metric("table_loads_total", &["loaded"]) == 2.0);
    assert_eq!([team_of(&sandbox, "search"), team_of(&sandbox, "cart")], [json!("find"), Value::Null]);
    assert_eq!([&sandbox.node("owners")["error"], &sandbox.node("owners")["role"]], [&Value::Null, &json!("table")]);
    assert_eq!([sandbox.metric("table_rows", &[]), sandbox.metric("table_loads_total", &["failed"])], [1.0, 5.0]);
    let link = json!({"from": 4, "port": "out", "to": 2, "kind": "table"});
    assert!(sandbox.api("GET /v1/pipelines/p", "").1["links"].as_array().unwrap().contains(&link));
}

#[test]
fn readers_wait_for_a_missing_file_and_a_finite_run_fails() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"service\":\"cart\"}\n");
    assert_has(&sandbox.run(&TAGGED.replace(", follow: true", ""), "", 1).stderr, "owners.csv: No such file");
    assert_eq!(sandbox.text("out.jsonl"), "");
    assert_has(&sandbox.refused("check p.yaml", 0), "the file of the table `owners` is missing");
    sandbox.start(TAGGED);
    until(|| sandbox.cli("status").contains("`tag` waits for the table `owners` to catch up"));
    sandbox.save("owners.csv", OWNERS);
    assert_eq!(sandbox.output(1)[0]["team"], "pay");
    sandbox.save("owners.csv", "name\ncart\n");
    assert_has(&sandbox.refused("check p.yaml", 2), "the row has no `service`");
}

#[test]
fn a_row_without_a_key_goes_to_err_and_the_run_still_ends() {
    let sandbox = Sandbox::new();
    sandbox.write("owners.csv", format!("{OWNERS},total\ncart,ship\n"));
    sandbox.write("in.jsonl", "{\"service\":\"cart\"}\n");
    let config =
        TAGGED.replace(", follow: true", "").replace("sinks: {", "sinks: {dead: {type: stdout, from: owners.err}, ");
    let done = sandbox.run(&config, "", 0);
    assert_eq!(done.events()[0]["error"], "the key `service` is null, not text or a number");
    assert_eq!(done.events()[0]["position"]["line"], 4);
    assert_has(&done.stderr, "later rows replace 1 of its rows");
    assert_eq!(sandbox.output(1)[0]["team"], "ship");
}

#[test]
fn a_reload_or_a_variable_changes_a_table_and_no_event_misses_it() {
    let mut sandbox = Sandbox::new();
    sandbox.start(&TAGGED.replace("lookup('owners', service, 'team')", "'none'").replace("tables:", "#"));
    assert_eq!(team_of(&sandbox, "cart"), "none");
    let config = format!("variables: {{file: owners}}{}", TAGGED.replace("owners.csv", "'${file}.csv'"));
    for (count, config, rows) in
        [(2, config.clone(), OWNERS), (3, config.replace("key: service", "key: name"), "name,team\ncart,renamed\n")]
    {
        sandbox.save("p.yaml", config);
        sandbox.cli("reload");
        until(|| sandbox.node("tag")["status"] == "waiting");
        sandbox.append("in.jsonl", "{\"service\":\"cart\"}\n");
        sandbox.save("owners.csv", rows);
        assert!(rows.contains(sandbox.output(count)[count - 1]["team"].as_str().unwrap()));
    }
    sandbox.cli("set file=other");
    sandbox.wait_for_error("owners", "other.csv");
    assert_eq!(team_of(&sandbox, "cart"), "renamed");
    sandbox.save("other.csv", "name,team\ncart,other\n");
    until(|| team_of(&sandbox, "cart") == "other");
}

#[test]
fn a_maxmind_database_is_keyed_by_address() {
    let (sandbox, table) = (Sandbox::new(), "{path: geo.mmdb}");
    let record = json!({"country": {"iso_code": "DE", "eu": true}, "at": [52.5, 13.25], "asn": 3320, "none": {}});
    let database = maxmind::database(&[([192, 0, 2, 0].into(), 24, record.clone())]);
    sandbox.write("geo.mmdb", &database);
    let keys = json!(["192.0.2.9", "::ffff:192.0.2.1", "192.0.3.1", "2001:db8::1", "-", 7]);
    assert_eq!(look_up(&sandbox, table, "lookup('t', k)", keys), json!([record, record, null, null, null, null]));
    let fields = json!(["country.iso_code", "at[2]", "asn", "asn.deeper", "country[1]", "city"]);
    assert_eq!(
        look_up(&sandbox, table, "lookup('t', '192.0.2.9', k)", fields),
        json!(["DE", 13.25, 3320, null, null, null])
    );
    let get = |arguments| script(&sandbox, table, &format!("get_enrichment_table_record!(\"t\", {arguments})"));
    assert_eq!(get(r#"{"ip": "192.0.2.9"}, ["country.eu"]"#), json!({"country": {"eu": true}}));
    assert_has(get(r#"{"ip": "198.51.100.1"}"#).as_str().unwrap(), "no rows found");
    assert_has(get(r#"{"ip": "-"}"#).as_str().unwrap(), "invalid address");
    sandbox.write("geo.mmdb", &database[..100]);
    assert_has(&sandbox.refused("check p.yaml", 2), "not a whole MaxMind database");
}

#[test]
fn scripts_search_a_table_as_they_do_in_vector() {
    let (sandbox, table) = (Sandbox::new(), "{path: t.csv, key: id}");
    sandbox
        .write("t.csv", "id,name,since\n2,Bob,2024-05-01T00:00:00Z\n1,Bob,2020-01-01T00:00:00Z\n3,Eve,\n*,Anyone,\n");
    let get = |arguments| script(&sandbox, table, &format!("get_enrichment_table_record!(\"t\", {arguments})"));
    assert_eq!(get(r#"{"id": 3}"#), json!({"id": "3", "name": "Eve", "since": null}));
    assert_eq!(get(r#"{"id": 1, "name": "Bob"}, select: ["name", "age"]"#), json!({"name": "Bob"}));
    assert_eq!(get(r#"{"name": "EVE"}, ["id"], case_sensitive: false"#), json!({"id": "3"}));
    assert_eq!(get(r#"{"id": 9}, ["name"], wildcard: "*""#), json!({"name": "Anyone"}));
    assert_eq!(get(r#"{"id": 3}, ["name"], wildcard: "*""#), json!({"name": "Eve"}));
    assert_eq!(
        get(r#"{"since": {"from": t'2024-01-01T00:00:00Z', "to": t'2025-01-01T00:00:00Z'}}, ["id"]"#),
        json!({"id": "2"})
    );
    for condition in [r#"{"id": 1, "name": "Eve"}"#, r#"{"name": "EVE"}"#, r#"{"id": .missing}"#] {
        assert_has(get(condition).as_str().unwrap(), "no rows found");
    }
    assert_has(get(r#"{"name": "Bob"}"#).as_str().unwrap(), "more than one row found");
    let all = script(&sandbox, table, r#"find_enrichment_table_records!("t", {"name": "Bob"}, ["id"])"#);
    assert_eq!(all, json!([{"id": "1"}, {"id": "2"}]));
}

#[test]
fn a_script_sees_a_new_file_and_so_does_its_trial() {
    let mut sandbox = Sandbox::new();
    sandbox.write("owners.csv", OWNERS);
    let script = r#"type: script, from: logs, script: '.team = get_enrichment_table_record!("owners", {"service": .service}).team'"#;
    sandbox
        .start(&TAGGED.replace(r#"type: map, from: logs, set: {team: "lookup('owners', service, 'team')"}"#, script));
    assert_eq!(team_of(&sandbox, "cart"), "pay");
    sandbox.save("owners.csv", "service,team\ncart,ship\n");
    until(|| team_of(&sandbox, "cart") == "ship");
    let tried = sandbox.api("POST /v1/pipelines/p/nodes/tag/try", r#"{"events": [{"service": "cart"}]}"#).1;
    assert_has(&tried.to_string(), r#""team":"ship""#);
}

#[test]
fn queries_and_their_functions_read_tables_and_an_own_lookup_hides_ours() {
    let sandbox = Sandbox::new();
    sandbox.write("owners.csv", OWNERS);
    let run = |function: &str, query: &str| {
        let file = format!(
            "CREATE LOOKUP TABLE owners WITH ('path' = 'owners.csv', 'key' = 'service'); {function};
            CREATE TABLE logs WITH ('connector' = 'stdin'); CREATE TABLE o WITH ('connector' = 'stdout');
            INSERT INTO o {query};"
        );
        sandbox.write("p.sql", file);
        sandbox.call(&["run", "p.sql"], "{\"s\":7}\n{\"s\":\"7\"}\n{\"s\":\"x\"}\n", 0).events()
    };
    let team = "lookup('owners', s, 'team')";
    let grouped =
        run("", &format!("SELECT {team} AS team, count(*) AS n FROM logs WHERE {team} IS NOT NULL GROUP BY {team}"));
    assert_eq!(grouped, [json!({"team": "core", "n": 2})]);
    assert_has(&sandbox.refused("export p.sql --dialect flink", 2), "Flink cannot express the lookup table `owners`");
    let own = r#"CREATE FUNCTION lookup(k) AS 'get_enrichment_table_record("owners", {"service": k}).team ?? "none"' LANGUAGE VRL"#;
    let teams = run(own, "SELECT lookup(s) AS team FROM logs");
    assert_eq!(teams, ["core", "core", "none"].map(|team| json!({"team": team})));
    assert_has(&sandbox.cli("explain p.sql"), "owners[4] -> Calc[2].lookup");
}

#[test]
fn a_sink_waits_for_the_table_in_its_template() {
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
    sandbox.write("owners.csv", OWNERS);
    let config = format!(
        r#"tables: {{owners: {{path: owners.csv, key: service}}}}
sources: {{logs: {{type: stdin}}}}
sinks: {{out: {{type: loki, from: logs, url: '{}', compression: none, labels: {{team: "{{{{ lookup('owners', s, 'team') }}}}"}}}}}}"#,
        server.url
    );
    sandbox.run(&config, "{\"s\":\"cart\"}\n", 0);
    assert_has(&server.requests()[0].body, r#"{"team":"pay"}"#);
}

#[test]
fn tests_give_rows_and_metadata() {
    let sandbox = Sandbox::new();
    sandbox.write("owners.csv", OWNERS);
    let config = r#"
tables: {owners: {path: owners.csv, key: service}, users: {from: crm, key: id}, geo: {path: missing.mmdb}}
sources: {logs: {type: stdin}, crm: {type: tick}}
operators:
  team: {type: map, from: logs, set: {v: "lookup('owners', k, 'team')"}}
  user: {type: map, from: logs, set: {v: "lookup('users', k, 'name')"}}
  city: {type: map, from: logs, set: {v: "lookup('geo', k, 'city.name')"}}
  meta: {type: map, from: logs, set: {v: "ARRAY[META('file'), META('kafka.key'), META('kafka.offset'), META('kafka.headers[1].value')]"}}
tests:
  - steps: [send: {logs: [k: 7]}]
    expect: {team: [{k: 7, v: core}], city: [{k: 7, v: null}]}
  - steps: [send: {logs: [k: 7]}, rows: {owners: [{service: 7, team: a}]}, send: {logs: [k: 7]}, rows: {owners: []}, send: {logs: [k: 7]}]
    expect: {team: [{k: 7, v: null}, {k: 7, v: a}, {k: 7, v: null}]}
  - steps: [rows: {geo: [{ip: 192.0.2.1, city: {name: Bonn}}]}, send: {logs: [k: 192.0.2.1]}]
    expect: {city: [{k: 192.0.2.1, v: Bonn}]}
  - steps:
      - {rows: {users: [{id: 1, name: a}]}, metadata: {kafka: {key: one}}}
      - send: {crm: [{id: 2, name: b}]}
      - send: {logs: [k: 1, k: 2]}
      - {send: {crm: [{}]}, metadata: {kafka: {key: one, tombstone: true}}}
      - send: {logs: [k: 1, k: 2]}
    expect: {user: [{k: 1, v: a}, {k: 2, v: b}, {k: 1, v: null}, {k: 2, v: b}], users.err: []}
  - steps: [{send: {logs: [{}, {}]}, metadata: {file: a.log, kafka: {key: x, offset: 5, headers: [{key: h, value: y}]}}}]
    expect: {meta: [v: [a.log, x, 5, y], v: [a.log, x, 6, y]]}"#;
    sandbox.write("p.yaml", config);
    sandbox.write("again.sql", sandbox.cli("export p.yaml"));
    for file in ["p.yaml", "again.sql"] {
        assert_has(&sandbox.cli(&format!("test {file}")), "5 passed");
    }
}

#[test]
fn a_reload_to_a_key_that_the_file_lacks_is_refused_and_the_reader_runs_on() {
    let mut sandbox = Sandbox::new();
    sandbox.write("owners.csv", OWNERS);
    sandbox.write("in.jsonl", "");
    sandbox.start(TAGGED);
    assert_eq!(team_of(&sandbox, "cart"), "pay");
    sandbox.write("p.yaml", TAGGED.replace("key: service", "key: Service"));
    assert_has(&sandbox.refused("reload", 1), "Service");
    assert_eq!(team_of(&sandbox, "cart"), "pay");
}
