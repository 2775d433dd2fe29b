//! Stores that earlier versions wrote. A new format adds its own file to `tests/stores`, and the old ones never change.

use std::fs::File;
use std::path::PathBuf;

use crate::support::web::Server;
use crate::support::*;

const NEWEST_FORMAT: u32 = 4;

fn frozen(format: u32) -> PathBuf {
    project(&format!("tests/stores/format-{format}.sqlite.zst"))
}

fn format_of(store: PathBuf) -> u32 {
    rusqlite::Connection::open(store).unwrap().pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

fn prepared(events: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("own.py", PYTHON);
    sandbox.write("in.jsonl", "bad\n".to_owned() + &numbered(0..events));
    sandbox
}

const PYTHON: &str = "from headgate_plugin import BatchOperator
class Own(BatchOperator):
  batch_size = 103
  def process_batch(self, events, port):
    seen = self.state.setdefault('seen', {})
    seen[1] = seen.get(1, 0) + len(events)
    yield {'seen': seen[1]}";

fn config(url: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 10ms}}
variables: {{step: 1}}
sources: {{logs: {{type: file, path: in.jsonl, follow: true}}}}
operators:
  count: {{type: plugin, from: logs, plugin: tally, options: {{step: $step}}, view: true, keep: 3}}
  python: {{type: plugin, from: logs, plugin: ./own.py}}
  keyed: {{type: script, from: logs, key: id % 2, state: '{{\"n\": 0}}', script: 'state.n = state.n + 1; .n = state.n'}}
  window:
    type: sql
    idle_timeout: 1h
    query: >
      SELECT count(*) AS n, sum(id * 0.5) AS half, count(DISTINCT id % 3) AS kinds, min(id) AS least
      FROM TUMBLE(TABLE logs, DESCRIPTOR(id), INTERVAL '205' MILLISECOND) GROUP BY window_end
  total: {{type: sql, query: SELECT count(*) AS n FROM logs}}
  first: {{type: sql, query: 'SELECT id FROM logs QUALIFY ROW_NUMBER() OVER (PARTITION BY id % 205) = 1'}}
sinks:
  held: {{type: http, from: count, url: '{url}', buffer: {{when_full: disk}}}}
  out: {{type: file, from: count, path: out.jsonl}}
  a: {{type: file, from: python, path: python}}
  b: {{type: file, from: keyed, path: keyed}}
  c: {{type: file, from: window, path: window}}
  d: {{type: file, from: total, path: total}}
  e: {{type: file, from: first, path: first}}
  f: {{type: discard, from: window.late}}"
    )
}

#[test]
#[ignore = "writes the frozen store of a new format"]
fn freeze_a_store_of_the_newest_format() {
    let (mut sandbox, (dead, _)) = (prepared(200), Server::switched());
    sandbox.start(&config(&dead.url));
    sandbox.output(200);
    sandbox.wait_for("python", 1);
    sandbox.cli("set step=10");
    sandbox.stop();
    assert_eq!(format_of(sandbox.path("data/p.sqlite")), NEWEST_FORMAT);
    let target = File::create_new(frozen(NEWEST_FORMAT)).expect("a frozen store is never replaced");
    zstd::stream::copy_encode(File::open(sandbox.path("data/p.sqlite")).unwrap(), target, 19).unwrap();
}

#[test]
fn a_store_of_each_format_opens_whole() {
    for format in 1..=NEWEST_FORMAT {
        let (mut sandbox, server) = (prepared(206), Server::healthy());
        sandbox.write("data/p.sqlite", zstd::decode_all(File::open(frozen(format)).unwrap()).unwrap());
        assert_eq!(ids(&parse_lines(&sandbox.cli("results count --data-dir data"))), [197, 198, 199]);
        sandbox.start(&config(&server.url));
        assert_eq!(sandbox.output(6)[0], json!({"id": 200, "n": 210, "version": 1}));
        assert_eq!(sandbox.wait_for("python", 1), [json!({"seen": 206})]);
        assert_eq!(column(&sandbox.wait_for("keyed", 6), "n"), [101, 101, 102, 102, 103, 103]);
        assert_eq!(sandbox.wait_for("window", 1), [json!({"n": 205, "half": 10455.0, "kinds": 3, "least": 0})]);
        assert_eq!(sandbox.wait_for("total", 2), [json!({"n": 200, "@op": "-U"}), json!({"n": 206, "@op": "+U"})]);
        until(|| server.count() >= 206);
        assert_eq!(ids(&server.taken()), range(206));
        assert_has(&sandbox.cli("results logs.err"), "\"raw\":\"bad\"");
        sandbox.stop();
        assert_eq!(ids(&sandbox.events("first")), [200, 201, 202, 203, 204]);
        assert_eq!(format_of(sandbox.path("data/p.sqlite")), NEWEST_FORMAT);
        let copy = sandbox.path(&format!("data/p.sqlite.format-{format}"));
        assert_eq!(copy.exists(), format < NEWEST_FORMAT, "an upgrade leaves a copy for the release before");
        if copy.exists() {
            assert_eq!(format_of(copy), format);
        }
    }
}
