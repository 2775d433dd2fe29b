//! Keyed state beyond `state_memory`, and what its checkpoints write.

use std::collections::BTreeMap;

use crate::support::*;

const KEYS: u64 = 12_000;

/// One operator of each kind, with keys that take a few MiB.
fn config(daemon: &str, follow: bool) -> String {
    format!(
        "daemon: {{checkpoint_interval: 50ms, {daemon}}}
sources: {{logs: {{type: file, path: in.jsonl, follow: {follow}}}}}
operators:
  script:
    type: script
    from: logs
    key: key
    ttl: 1h
    state: '{{\"n\": 0}}'
    script: 'state.n = state.n + 1; . = {{\"id\": .id, \"n\": state.n}}'
  limit: {{type: throttle, from: logs, key: key, rate: 1, per: 1h}}
  first: {{type: sql, query: 'SELECT id FROM logs QUALIFY ROW_NUMBER() OVER (PARTITION BY key) = 1'}}
  groups:
    type: sql
    query: >
      SELECT n, count(*) AS keys, sum(low) AS total, min(low) AS least, count(DISTINCT low % 5000) AS kinds
      FROM (SELECT key, count(*) AS n, min(id) AS low FROM logs GROUP BY key) GROUP BY n
  sessions:
    type: sql
    lateness: 20s
    idle_timeout: 1h
    query: >
      SELECT min(id) AS id, count(DISTINCT id) AS n
      FROM SESSION(TABLE logs PARTITION BY key, DESCRIPTOR(id), INTERVAL '1' MINUTE) GROUP BY key, window_start, window_end
sinks:
  a: {{type: file, from: script, path: script}}
  b: {{type: file, from: limit.overflow, path: overflow}}
  c: {{type: file, from: first, path: first}}
  d: {{type: file, from: groups, path: groups}}
  e: {{type: file, from: sessions, path: sessions}}
  late: {{type: file, from: [sessions.late, script.err, limit.err, first.err, groups.err, sessions.err], path: wrong}}"
    )
}

/// Every key comes once, and then every third comes again.
fn input(ids: std::ops::Range<u64>) -> String {
    let key = |id| if id < KEYS { id } else { (id - KEYS) * 3 };
    ids.map(|id| format!("{{\"id\":{id},\"key\":\"{:064}\"}}\n", key(id))).collect()
}

const EVENTS: u64 = KEYS + KEYS / 3;

/// A crash repeats events, so the last one of each id counts.
fn latest(sandbox: &Sandbox, file: &str, key: &str) -> BTreeMap<u64, Value> {
    let rows = sandbox.events(file).into_iter().filter(|row| row["@op"] != "-U");
    let entry = |mut row: Value| {
        row.as_object_mut().unwrap().remove("@op");
        (row[key].as_u64().unwrap(), row)
    };
    rows.map(entry).collect()
}

fn check_results(sandbox: &Sandbox) {
    let counts = |file| latest(sandbox, file, "id").values().map(|row| row["n"].as_u64().unwrap()).collect::<Vec<_>>();
    assert!(counts("script").into_iter().eq((0..EVENTS).map(|id| 1 + id / KEYS)));
    assert!(latest(sandbox, "overflow", "id").into_keys().eq(KEYS..EVENTS));
    assert!(latest(sandbox, "first", "id").into_keys().eq(0..KEYS));
    assert!(counts("sessions").into_iter().eq((0..KEYS).map(|id| if id % 3 == 0 { 2 } else { 1 })));
    let group = |n: u64| {
        let lows: Vec<_> = (0..KEYS).filter(|id| (id % 3 == 0) == (n == 2)).collect();
        let kinds = lows.iter().map(|low| low % 5_000).collect::<std::collections::BTreeSet<_>>().len();
        (n, json!({"n": n, "keys": lows.len(), "total": lows.iter().sum::<u64>(), "least": lows[0], "kinds": kinds}))
    };
    assert_eq!(latest(sandbox, "groups", "n"), [1, 2].map(group).into());
    assert_eq!(sandbox.text("wrong"), "");
}

fn state_files(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    sandbox.path("data/p.state").read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn state_beyond_its_memory_gives_exact_results_with_no_data_dir() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", input(0..EVENTS));
    sandbox.write("temporary/other", "");
    sandbox.env.push(("TMPDIR", sandbox.path("temporary").display().to_string()));
    sandbox.run(&config("state_memory: 1MiB", false), "", 0);
    check_results(&sandbox);
    assert_eq!(sandbox.path("temporary").read_dir().unwrap().count(), 1);
}

#[test]
fn state_beyond_its_memory_stays_exact_through_kills_and_is_deleted_with_its_node() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    sandbox.start(&config("state_memory: 1MiB, data_dir: data", true));
    for first in (0..EVENTS).step_by(2_000) {
        sandbox.append("in.jsonl", input(first..first + 2_000));
        sandbox.wait_for("script", first as usize + 1);
        pause(first / 40);
        sandbox.kill();
        sandbox.resume();
    }
    until(|| latest(&sandbox, "script", "id").len() as u64 == EVENTS);
    sandbox.checkpointed();
    until(|| sandbox.metric("state_memory_bytes", &[]) < 2e6);
    assert!(sandbox.metric("state_bytes", &[]) > 4e6 && !state_files(&sandbox).is_empty());
    sandbox.stop();
    // The end of input closes the sessions.
    sandbox.run(&config("state_memory: 1MiB, data_dir: data", false), "", 0);
    assert_eq!(latest(&sandbox, "sessions", "id").len() as u64, KEYS);
    check_results(&sandbox);

    sandbox.write("data/p.state/00000000000000ff.run", "what a crash has left");
    sandbox.start("daemon: {data_dir: data}\nsources: {logs: {type: file, path: in.jsonl, follow: true}}");
    sandbox.stop();
    assert_eq!(state_files(&sandbox), [] as [std::path::PathBuf; 0]);
}

const COUNTER: &str = "daemon: {data_dir: data, state_memory: 1MiB, checkpoint_interval: 20ms}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators: {count: {type: script, from: logs, key: key, state: '0', script: 'state = state + 1; . = {\"n\": state}'}}
sinks: {out: {type: file, from: count, path: out.jsonl}}";

#[test]
fn a_missing_or_damaged_file_of_state_stops_the_daemon_and_gives_no_wrong_count() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", input(0..KEYS));
    sandbox.start(COUNTER);
    sandbox.output(KEYS as usize);
    // The memory is looked at before each batch, and a file is stored with the next checkpoint.
    sandbox.append("in.jsonl", input(KEYS..KEYS + 1));
    until(|| sandbox.metric("state_memory_bytes", &[]) < 5e5 && !state_files(&sandbox).is_empty());
    sandbox.append("in.jsonl", input(KEYS + 1..KEYS + 2));
    sandbox.output(KEYS as usize + 2);
    sandbox.stop();
    let file = state_files(&sandbox).into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let (name, bytes) = (file.file_name().unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());

    std::fs::remove_file(&file).unwrap();
    assert_has(&sandbox.refused("run p.yaml", 1), name);
    let mut damaged = bytes.clone();
    damaged[..bytes.len() / 2].fill(7);
    std::fs::write(&file, damaged).unwrap();
    sandbox.append("in.jsonl", input(KEYS + 2..EVENTS));
    assert_has(&sandbox.refused("run p.yaml", 1), &format!("{name} is damaged"));

    std::fs::write(&file, bytes).unwrap();
    sandbox.resume();
    assert!(column(&sandbox.output(EVENTS as usize)[KEYS as usize..], "n").iter().all(|&n| n == 2));
}

#[test]
fn state_that_cannot_move_to_disk_pauses_its_operator_and_says_why() {
    let mut sandbox = Sandbox::new();
    sandbox.write("data/p.state", "a file in the folder's place");
    sandbox.write("in.jsonl", input(0..KEYS) + &input(0..KEYS).replace("\"0", "\"1"));
    sandbox.start(COUNTER);
    sandbox.wait_for_error("count", "cannot move to disk");
    sandbox.remove("data/p.state");
    assert_eq!(sandbox.output(2 * KEYS as usize).len() as u64, 2 * KEYS);
}

#[test]
fn a_checkpoint_writes_only_the_values_that_a_large_group_has_gained() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", input(0..KEYS));
    sandbox.start(
        "daemon: {data_dir: data, checkpoint_interval: 10ms}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators: {q: {type: sql, query: 'SELECT count(DISTINCT key) AS n FROM logs'}}
sinks: {out: {type: file, from: q, path: out.jsonl}}",
    );
    let add = |sandbox: &Sandbox, count: u64| {
        sandbox.append("in.jsonl", format!("{{\"key\":{count}}}\n"));
        until(|| sandbox.events("out.jsonl").last().is_some_and(|row| row["n"] == count));
        sandbox.checkpointed();
        let store = rusqlite::Connection::open(sandbox.path("data/p.sqlite")).unwrap();
        let mut query = store.prepare("SELECT number, length(bytes) FROM shard_pages").unwrap();
        query
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))
            .unwrap()
            .collect::<Result<BTreeMap<i64, i64>, _>>()
            .unwrap()
    };
    let before = add(&sandbox, KEYS + 1);
    sandbox.stop();
    sandbox.resume();
    let after = add(&sandbox, KEYS + 2);
    assert!(before.values().sum::<i64>() > 700_000);
    let written: i64 = after.iter().filter(|(number, _)| !before.contains_key(number)).map(|(_, size)| size).sum();
    assert!((1..200).contains(&written), "{written}");
}

#[test]
fn the_order_of_eviction_and_deadlines_outlast_a_restart() {
    let mut sandbox = Sandbox::new();
    let keys = |keys: &[u64]| keys.iter().map(|id| format!("{{\"id\":{id}}}\n")).collect::<String>();
    sandbox.write("in.jsonl", keys(&[1, 2, 3, 4, 5, 4, 1, 3]));
    sandbox.start(
        "daemon: {data_dir: data}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators:
  s: {type: script, from: logs, key: id, max_keys: 5, when_full: evict, state: '0', outputs: {gone: {}},
      script: 'if .id == 10 { expire_in(2) }', expire: 'emit({\"id\": key()}, port: \"gone\")'}
sinks: {out: {type: file, from: s, path: out.jsonl}, gone: {type: file, from: s.gone, path: gone}}",
    );
    sandbox.output(8);
    sandbox.stop();
    sandbox.append("in.jsonl", keys(&[6, 7, 8, 9, 10]));
    sandbox.resume();
    assert_eq!(ids(&sandbox.wait_for("gone", 5))[..5], [2, 5, 4, 1, 3]);
    sandbox.stop();
    sandbox.resume();
    assert_eq!(ids(&sandbox.wait_for("gone", 6))[5..], [10]);
}

#[test]
fn a_long_stack_trace_can_be_a_key_and_one_past_the_limit_goes_to_err() {
    let event = |id, size| format!("{{\"id\":{id},\"trace\":\"{}\"}}\n", "x".repeat(size));
    let input = [event(0, 100_000), event(1, 100_001), event(2, 100_000), event(3, 1 << 20)].concat();
    let operators = [
        "type: sql, query: 'SELECT id FROM logs QUALIFY ROW_NUMBER() OVER (PARTITION BY trace) = 1'",
        "type: throttle, from: logs, key: trace, rate: 1, per: 1h",
        "type: script, from: logs, key: trace, state: '0', script: 'state = state + 1; if state > 1 { abort }'",
    ];
    for operator in operators {
        let sandbox = Sandbox::new();
        let config = format!(
            "sources: {{logs: {{type: stdin}}}}\noperators: {{once: {{{operator}}}}}
sinks: {{out: {{type: stdout, from: once}}, dead: {{type: file, from: once.err, path: dead}}}}"
        );
        assert_eq!(ids(&sandbox.run(&config, &input, 0).events()), [0, 1]);
        assert_has(sandbox.events("dead")[0]["error"].as_str().unwrap(), "longer than 1 MiB");
    }
}

#[test]
fn states_that_grow_large_and_small_again_stay_exact_through_restarts() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "");
    sandbox.start(
        "daemon: {data_dir: data}
sources: {logs: {type: file, path: in.jsonl, follow: true}}
operators:
  s:
    type: script
    from: logs
    key: key
    state: '{\"text\": \"\"}'
    script: |
      state.text = if .size == 0 { \"\" } else { state.text + \"x\" * int!(.size) }
      .total = strlen(state.text)
sinks: {out: {type: file, from: s, path: out.jsonl}}",
    );
    let (mut rng, mut totals, mut expected) = (fastrand::Rng::with_seed(1), [0; 40], Vec::new());
    for _ in 0..4 {
        for _ in 0..500 {
            let (key, size) = (rng.usize(..40), [0, 1, 1, 1, 300, 300, 300, 100_000][rng.usize(..8)]);
            totals[key] = if size == 0 { 0 } else { totals[key] + size };
            expected.push(totals[key]);
            sandbox.append("in.jsonl", format!("{{\"key\":{key},\"size\":{size}}}\n"));
        }
        assert_eq!(column(&sandbox.output(expected.len()), "total"), expected);
        sandbox.stop();
        sandbox.resume();
    }
}

#[test]
fn expiry_that_cannot_work_is_refused() {
    let sandbox = Sandbox::new();
    for (options, message) in [
        ("script: ., expire: 'emit({})'", "there is no `state` section"),
        ("script: 'expire_in(1)'", "there is no `state` section"),
        ("script: ., state: '0', key: k, expire: 'emit({})'", "it would never run"),
    ] {
        sandbox.write(
            "p.yaml",
            format!("sources: {{in: {{type: stdin}}}}\noperators: {{s: {{type: script, from: in, {options}}}}}"),
        );
        assert_has(&sandbox.refused("check p.yaml", 2), message);
    }
}

#[test]
fn restored_state_moves_to_disk_although_no_event_comes() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", input(0..KEYS));
    sandbox.start(&COUNTER.replace("1MiB", "1GiB"));
    sandbox.output(KEYS as usize);
    sandbox.stop();
    assert!(state_files(&sandbox).is_empty());
    sandbox.start(COUNTER);
    until(|| !state_files(&sandbox).is_empty());
}

#[test]
fn finish_runs_once_for_each_key_although_keys_renew_their_deadlines() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..5_000));
    let config = "daemon: {data_dir: data}
sources: {logs: {type: file, path: in.jsonl}}
operators:
  beat:
    type: script
    from: logs
    key: id
    state: '0'
    script: 'expire_in(0.001); abort'
    expire: 'if $renews { expire_in(0.001) } else { emit({\"id\": key()}) }'
    finish: 'emit({\"id\": key()})'
sinks: {out: {type: file, from: beat, path: out.jsonl}}";
    for renews in [true, false] {
        sandbox.run(&format!("variables: {{renews: {renews}}}\n{config}"), "", 0);
        assert!(ids(&sandbox.events("out.jsonl")).into_iter().eq(0..5_000));
    }
}
