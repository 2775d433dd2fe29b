//! Every kind of stateful operator, with sources and sinks that need no server, through crashes, power cuts and full disks.
//! The operators must give what they give in a run with no fault.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::schedule::{Schedule, SetOnDrop};
use super::traffic::{APP_LOG, Arrivals, POD_LOG, REPLAYING, Writer, post};
use crate::files::gzip;
use crate::support::web::Server;
use crate::support::*;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Fault {
    Kill,
    PowerCut,
    Stop,
    FullDisk,
    DeadSinks,
    ReloadBehindDeadSinks,
    FastRotation,
    Reload,
    Set,
    Swap,
}

use Fault::*;

const FAULTS: [Fault; 13] = [
    Kill,
    Kill,
    PowerCut,
    PowerCut,
    PowerCut,
    Stop,
    FullDisk,
    DeadSinks,
    ReloadBehindDeadSinks,
    FastRotation,
    Reload,
    Set,
    Swap,
];
const STATEFUL: &str = "[counts, limited, tallied, worked, totals, tumbling, hopping, sessions, ranks, firsts, latest, frames, pairs, near, together]";
/// Each sink that makes requests, with its own options.
const SENDERS: [(&str, &str); 5] = [
    ("http", ""),
    ("elasticsearch", "index: logs"),
    ("loki", "labels: {job: faults}"),
    ("clickhouse", "table: logs"),
    ("otlp", ""),
];

fn operators() -> String {
    include_str!("every_kind.yaml").replace('\n', "\n  ")
}

fn config(servers: &[Destination], [http, otlp]: [u16; 2], variant: u64) -> String {
    let (when_full, workers) = (["block", "disk"][variant as usize % 2], 1 + variant % 3);
    let sender = |((kind, options), server): (&(&str, &str), &Destination)| {
        format!(
            "  {kind}_out: {{type: {kind}, from: marks, url: '{}', retry: {{max_backoff: 50ms}}, batch: {{timeout: {}ms}},
    buffer: {{max_size: 256KiB, when_full: {when_full}}}, {options}}}\n",
            server.server.url,
            50 + variant
        )
    };
    format!(
        "daemon: {{data_dir: disk/data, checkpoint_interval: 200ms, workers: {workers}, state_memory: 1MiB}}
variables: {{left: 0}}
sources:
  rows: {{type: file, path: rows.jsonl, follow: true, max_event_size: {workers}MiB}}
  file: {{type: file, path: '{APP_LOG}*', follow: true, max_event_size: {workers}MiB}}
  pod: {{type: kubernetes, path: 'pods/*/*/*.log'}}
  plugin: {{type: plugin, plugin: ./source.so}}
  http: {{type: http, listen: '127.0.0.1:{http}', ack_timeout: 1s}}
  otlp: {{type: otlp, listen: '127.0.0.1:{otlp}', ack_timeout: 1s}}
  probe: {{type: file, path: probe.jsonl, follow: true}}
tables:
  seen: {{from: rows, key: id}}
operators:
  marks: {{type: sql, query: 'SELECT coalesce(message, body) AS message, $left AS mood FROM sent'}}
  sent: {{type: filter, from: [file, pod, plugin, http, otlp], where: 'true'}}
  found: {{type: map, from: probe, set: {{v: \"lookup('seen', id, 'v')\"}}}}
  {}
sinks:
  results: {{type: file, from: {STATEFUL}, path: disk/results.jsonl, delivery: exactly_once}}
  once: {{type: file, from: marks, path_template: 'disk/once/{{{{ length(message) }}}}.gz', compression: gzip, delivery: exactly_once}}
  plain: {{type: file, from: marks, path: disk/plain/all.jsonl}}
  archive: {{type: archive, from: marks, to: disk/archive, roll: {{max_age: 2s}}}}
  plugin_out: {{type: plugin, from: marks, plugin: ./sink.so, delivery: exactly_once}}
  probed: {{type: file, from: found, path: probed.jsonl}}
  dead: {{type: file, from: '*.err', path: dead.jsonl}}
{}",
        operators(),
        SENDERS.iter().zip(servers).map(sender).collect::<String>()
    )
}

struct Destination {
    server: Server,
    arrivals: Arc<Mutex<Arrivals>>,
}

fn destination(kind: &'static str, is_up: Arc<AtomicBool>) -> Destination {
    let arrivals = Arc::new(Mutex::new(Arrivals::default()));
    let own = arrivals.clone();
    let server = Server::new(move |request| {
        if !is_up.load(SeqCst) {
            return ("503 Down", String::new());
        }
        own.lock().unwrap().add(&request.bytes);
        match kind {
            "elasticsearch" => {
                let items = vec![json!({"index": {"status": 201}}); request.body.lines().count() / 2];
                ("200 OK", json!({"errors": false, "items": items}).to_string())
            }
            "loki" => ("204 No Content", String::new()),
            _ => ("200 OK", String::new()),
        }
    });
    Destination { server, arrivals }
}

/// The events in a folder's files. Only a stopped daemon has left every compressed file whole.
fn arrivals_in(sandbox: &Sandbox, pattern: &str) -> Arrivals {
    let mut arrivals = Arrivals::default();
    for path in glob::glob(sandbox.path(pattern).to_str().unwrap()).unwrap().flatten() {
        let mut bytes = std::fs::read(&path).unwrap();
        if path.extension().is_some_and(|extension| extension == "gz") {
            let packed = std::mem::take(&mut bytes);
            let read = flate2::read::MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes);
            read.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        }
        parse_lines(str::from_utf8(&bytes).unwrap());
        arrivals.add(&bytes);
    }
    arrivals
}

/// How often each row is there once the changelog is applied. The last event's rows are left out, since its windows stay open.
fn table_of(rows: Vec<Value>, last: u64) -> BTreeMap<String, i64> {
    let mut table = BTreeMap::new();
    for mut row in rows.into_iter().filter(|row| row["id"] != last) {
        let kind = row.as_object_mut().unwrap().shift_remove("@op").unwrap_or_default();
        *table.entry(row.to_string()).or_default() += if kind == "-U" || kind == "-D" { -1 } else { 1 };
    }
    table.retain(|_, times| *times != 0);
    table
}

fn without_faults(sandbox: &Sandbox) -> Vec<Value> {
    let config = format!(
        "sources: {{rows: {{type: file, path: rows.jsonl}}}}\noperators:\n  {}\nsinks: {{out: {{type: stdout, from: {STATEFUL}}}}}",
        operators()
    );
    sandbox.write("reference.yaml", config);
    sandbox.call(&["run", "reference.yaml", "--socket", "reference.sock"], "", 0).events()
}

/// Rotates both logs several times, with events in between, as logrotate and kubelet name their files.
fn rotate_fast(sandbox: &Sandbox, writer: &Mutex<Writer>, round: usize, rng: &mut fastrand::Rng) {
    for turn in 0..rng.usize(2..6) {
        let mut writer = writer.lock().unwrap();
        writer.write(false);
        let [app, pod] = [format!("{APP_LOG}.{}", round * 10 + turn), format!("{POD_LOG}.20260101-{round:05}{turn}")];
        sandbox.rename(APP_LOG, &app);
        sandbox.rename(POD_LOG, &pod);
        writer.write(false);
        for rotated in [app, pod].iter().filter(|_| rng.bool()) {
            sandbox.save(&format!("{rotated}.gz"), gzip(&sandbox.text(rotated)));
            sandbox.remove(rotated);
        }
        drop(writer);
        pause(rng.u64(..20));
    }
}

#[test]
fn every_kind_of_node_survives_crashes_power_cuts_and_full_disks() {
    let (mut sandbox, mut schedule, is_up) =
        (Sandbox::new(), Schedule::new(&FAULTS, 2), Arc::new(AtomicBool::new(true)));
    let (servers, ports) = (SENDERS.map(|(kind, _)| destination(kind, is_up.clone())), [free_port(), free_port()]);
    for version in 1..=2 {
        sandbox.tally(version, &format!("v{version}.so"));
    }
    sandbox.tally(1, "plugins/tally.so");
    sandbox.frozen_plugin("sink", &[]);
    sandbox.compile_against("tests/abi-1.1", "tests/blackbox/faults/source.c", &[], "source.so");
    for name in [APP_LOG, POD_LOG, "probe.jsonl"] {
        sandbox.write(name, "");
    }
    sandbox.model_disk();
    let (writer, is_over) = (Mutex::new(Writer { folder: sandbox.path(""), count: 0 }), AtomicBool::new(false));
    writer.lock().unwrap().write(false);
    sandbox.start(&config(&servers, ports, 0));
    sandbox.output(1);
    let posted = std::thread::scope(|scope| {
        let is_over = &is_over;
        let clients =
            [(ports[0], "http"), (ports[1], "otlp")].map(|(port, name)| scope.spawn(move || post(port, name, is_over)));
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                writer.lock().unwrap().write(false);
                pause(20);
            }
        });
        let ends_traffic = SetOnDrop(is_over);
        let (rng, mut version, mut value) = (&mut schedule.rng, 1, 0);
        for (round, &fault) in schedule.faults.iter().enumerate() {
            pause(rng.u64(..300));
            sandbox.append("log", format!("fault {round}: {fault:?}\n"));
            let reload = |sandbox: &Sandbox, variant| {
                sandbox.save("p.yaml", config(&servers, ports, variant));
                sandbox.cli("reload");
            };
            match fault {
                Kill => sandbox.kill(),
                PowerCut => sandbox.cut_power(rng),
                Stop => sandbox.stop(),
                FullDisk => {
                    sandbox.fill_disk();
                    pause(rng.u64(200..700));
                    match rng.u8(..3) {
                        0 => sandbox.kill(),
                        1 => sandbox.cut_power(rng),
                        _ => {}
                    }
                    sandbox.free_disk();
                }
                DeadSinks => _ = is_up.fetch_not(SeqCst),
                ReloadBehindDeadSinks => {
                    let was_up = is_up.swap(false, SeqCst);
                    pause(rng.u64(50..300));
                    reload(&sandbox, rng.u64(..6));
                    is_up.store(was_up, SeqCst);
                }
                FastRotation => {
                    if rng.bool() {
                        sandbox.kill();
                    }
                    rotate_fast(&sandbox, &writer, round, rng);
                }
                Reload => reload(&sandbox, rng.u64(..6)),
                Set => {
                    value += 1;
                    sandbox.cli(&format!("set left={value}"));
                }
                Swap => {
                    version = 3 - version;
                    sandbox.save("plugins/tally.so", std::fs::read(sandbox.path(&format!("v{version}.so"))).unwrap());
                    sandbox.cli("reload");
                }
            }
            if sandbox.daemon.is_none() {
                sandbox.resume();
            }
            assert_eq!(sandbox.variable("left"), value, "after fault {round}, {fault:?}");
        }
        is_up.store(true, SeqCst);
        drop(ends_traffic);
        clients.map(|client| client.join().unwrap())
    });

    let mut writer = writer.into_inner().unwrap();
    writer.write(true);
    let counts: Vec<_> = REPLAYING
        .map(|source| (source, writer.count))
        .into_iter()
        .chain(["http", "otlp"].into_iter().zip(posted))
        .collect();
    let first_missing = |arrivals: &Arrivals| {
        counts.iter().find_map(|&(source, count)| arrivals.first_missing(source, count).map(|id| (source, id)))
    };
    let expected = table_of(without_faults(&sandbox), writer.count - 1);
    let is_complete = || {
        pause(200);
        servers.iter().all(|server| first_missing(&server.arrivals.lock().unwrap()).is_none())
            && table_of(sandbox.events("disk/results.jsonl"), writer.count - 1) == expected
    };
    // The assertions below say what is missing, which a wait that fails would not.
    (0..300).any(|_| is_complete());
    sandbox.append("probe.jsonl", numbered(0..writer.count));
    let probed = sandbox.wait_for("probed.jsonl", writer.count as usize);
    assert!(probed.iter().all(|row| row["v"] == row["id"].as_u64().unwrap() % 13), "the table has every row");
    sandbox.stop();

    assert_eq!(sandbox.text("dead.jsonl"), "");
    let found = table_of(sandbox.events("disk/results.jsonl"), writer.count - 1);
    let differing = expected.keys().chain(found.keys()).filter(|row| expected.get(*row) != found.get(*row));
    let differing: Vec<_> = differing.take(10).map(|row| (row, expected.get(row), found.get(row))).collect();
    assert_eq!(differing, [], "each row with how often it was expected, and found");
    for ((kind, _), server) in SENDERS.iter().zip(&servers) {
        assert_eq!(first_missing(&server.arrivals.lock().unwrap()), None, "{kind}");
    }
    for (pattern, is_once) in
        [("disk/plain/*", false), ("disk/once/*.gz", true), ("disk/archive/*.gz", true), ("out.jsonl", true)]
    {
        let arrivals = arrivals_in(&sandbox, pattern);
        assert_eq!(first_missing(&arrivals), None, "{pattern}");
        for source in REPLAYING.iter().filter(|_| is_once) {
            assert_eq!(arrivals.first_repeated(source), None, "{pattern}, from {source}");
        }
    }
    let events = counts.iter().map(|(_, count)| count).sum::<u64>() + writer.count;
    println!("{}; {events} events, none missing; {} rows, all exact", schedule.summary(), expected.len());
}
