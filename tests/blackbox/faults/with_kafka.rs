//! A file and a Kafka topic go through stateful plugins, and the faults include those of the broker and the commands that undo a change.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rdkafka::producer::BaseRecord;

use super::schedule::{Schedule, SetOnDrop};
use crate::files::gzip;
use crate::support::kafka::Kafka;
use crate::support::web::Server;
use crate::support::*;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Fault {
    Kill,
    PowerCut,
    FullDisk,
    Stop,
    RestartBroker,
    FailSink,
    Rename,
    CopyTruncate,
    Compress,
    Reload,
    Set,
    Swap,
    RollBack,
    Replay,
    Rewind,
    Restore,
}

use Fault::*;

const FAULTS: [Fault; 19] = [
    PowerCut,
    PowerCut,
    FullDisk,
    Kill,
    Kill,
    Stop,
    RestartBroker,
    FailSink,
    FailSink,
    Rename,
    CopyTruncate,
    Compress,
    Reload,
    Set,
    Swap,
    RollBack,
    Replay,
    Rewind,
    Restore,
];

fn config(brokers: &str, topic: &str, url: &str, round: u64) -> String {
    let (when_full, workers) = (["block", "disk"][round as usize % 2], 1 + round % 3);
    let (extra, last) = if round % 3 == 1 { ("extra: {type: map, from: mark}", "extra") } else { ("", "mark") };
    format!(
        "daemon: {{data_dir: disk/data, checkpoint_interval: 100ms, workers: {workers}}}
variables: {{left: 0, right: 0, open: false}}
sources:
  file: {{type: file, path: 'logs/app.log*', follow: true, max_event_size: {workers}MiB}}
  topic: {{type: kafka, brokers: '{brokers}', topics: [{topic}], max_event_size: {workers}MiB}}
  again: {{type: kafka, brokers: '{brokers}', topics: [{topic}]}}
operators:
  gate: {{type: script, from: again, script: 'assert!($open || mod(int!(.id), 10) != 0)'}}
  count_file: {{type: plugin, from: file, plugin: tally}}
  count_topic: {{type: plugin, from: topic, plugin: tally}}
  left: {{type: map, from: [count_file, count_topic], set: {{left: $left, offset: \"META('kafka.offset')\"}}}}
  mark: {{type: map, from: left, set: {{right: $right}}}}
  {extra}
sinks:
  gated: {{type: file, from: gate, path: disk/gated.jsonl}}
  out: {{type: http, from: {last}, url: '{url}', retry: {{max_backoff: 50ms}}, batch: {{timeout: 10ms}}, buffer: {{max_size: 64KiB, when_full: {when_full}}}}}"
    )
}

#[test]
fn no_fault_loses_an_event_or_miscounts_one() {
    let (kafka, mut sandbox, mut schedule, (server, sink_is_up)) =
        (Kafka::exclusive(), Sandbox::new(), Schedule::new(&FAULTS, 2), Server::switched());
    let (topic, log, is_over) = (kafka.topic(1), sandbox.path("logs/app.log"), AtomicBool::new(false));
    for version in 1..=3 {
        sandbox.tally(version, &format!("v{version}.so"));
    }
    let mut version = 1;
    sandbox.tally(1, "plugins/tally.so");
    sandbox.write("logs/app.log", "");
    sandbox.model_disk();
    sink_is_up.store(true, SeqCst);
    sandbox.start(&config(&kafka.brokers, &topic, &server.url, 0));
    // Copying and truncating loses whatever is written between the two, so the writer holds still for a rotation.
    let (written, producer, mut value) = (Mutex::new(0), &kafka.producer, 0);
    let write = || {
        let mut next = written.lock().unwrap();
        let lines = |from: &str| numbered(*next..*next + 4).replace('}', &format!(",\"from\":\"{from}\"}}"));
        std::io::Write::write_all(
            &mut std::fs::File::options().create(true).append(true).open(&log).unwrap(),
            lines("file").as_bytes(),
        )
        .unwrap();
        for line in lines("topic").lines() {
            producer.send(BaseRecord::<(), _>::to(&topic).payload(line)).unwrap();
        }
        *next += 4;
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                write();
                producer.poll(std::time::Duration::from_millis(10));
            }
        });
        let _ends_writer = SetOnDrop(&is_over);
        let rng = &mut schedule.rng;
        for (round, &fault) in schedule.faults.iter().enumerate() {
            let rotated = format!("logs/app.log.{round}");
            pause(rng.u64(..250));
            let mut rotate = |how: &dyn Fn(&Sandbox)| {
                let is_down = rng.bool();
                if is_down {
                    sandbox.kill();
                }
                let writer_paused = written.lock().unwrap();
                sandbox.append("logs/app.log", "");
                how(&sandbox);
                drop(writer_paused);
                if is_down {
                    sandbox.resume();
                }
            };
            match fault {
                Rename => rotate(&|sandbox| sandbox.rename("logs/app.log", &rotated)),
                CopyTruncate => rotate(&|sandbox| {
                    sandbox.write(&rotated, sandbox.text("logs/app.log"));
                    sandbox.write("logs/app.log", "");
                }),
                Compress => rotate(&|sandbox| {
                    sandbox.rename("logs/app.log", &rotated);
                    sandbox.write(&format!("{rotated}.gz"), gzip(&sandbox.text(&rotated)));
                    sandbox.remove(&rotated);
                }),
                Kill => {
                    sandbox.kill();
                    sandbox.resume();
                }
                PowerCut => {
                    sandbox.cut_power(rng);
                    sandbox.resume();
                }
                FullDisk => {
                    sandbox.fill_disk();
                    pause(rng.u64(100..500));
                    sandbox.free_disk();
                }
                Stop => {
                    sandbox.stop();
                    sandbox.resume();
                }
                RestartBroker => kafka.outage(|| ()),
                FailSink => _ = sink_is_up.fetch_not(SeqCst),
                Reload => {
                    sandbox.save("p.yaml", config(&kafka.brokers, &topic, &server.url, rng.u64(..6)));
                    sandbox.cli("reload");
                }
                RollBack => {
                    let text = config(&kafka.brokers, &topic, &server.url, rng.u64(..6));
                    sandbox.save("p.yaml", format!("{text}\n# {round}"));
                    sandbox.cli("reload");
                    sandbox.cli("rollback");
                }
                Replay => {
                    sandbox.cli("set open=true");
                    let mut replay = sandbox.command(BINARY);
                    let mut replay = replay
                        .args(["replay", "gate.err"])
                        .stdout(Stdio::null())
                        .stderr(Stdio::null())
                        .spawn()
                        .unwrap();
                    pause(rng.u64(..100));
                    sandbox.kill();
                    replay.wait().unwrap();
                    sandbox.resume();
                    sandbox.cli("unset open");
                }
                // The broker may still be starting.
                Rewind => until(|| {
                    let mut rewind = sandbox.command(BINARY);
                    rewind.args(["rewind", "again", "--to", "beginning"]).output().unwrap().status.success()
                }),
                Restore => {
                    sandbox.cli("backup saved");
                    pause(rng.u64(..500));
                    sandbox.kill();
                    sandbox.cli("restore saved --data-dir disk/data");
                    sandbox.resume();
                }
                Set => {
                    value += 1;
                    sandbox.cli(&format!("set left={value} right={value}"));
                }
                Swap => {
                    version = version % 3 + 1;
                    let swaps = || sandbox.metric("plugin_reloads_total", &["result=\"ok\""]);
                    let before = swaps();
                    sandbox.save("plugins/tally.so", std::fs::read(sandbox.path(&format!("v{version}.so"))).unwrap());
                    until(|| swaps() > before);
                }
            }
            assert_eq!(sandbox.variable("left"), value, "after fault {round}, {fault:?}");
        }
    });
    kafka.flush();
    sink_is_up.store(true, SeqCst);
    let total = *written.lock().unwrap();
    let distinct = |events: &[Value], from: &str, name| -> BTreeSet<u64> {
        events.iter().filter(|event| event["from"] == from).map(|event| event[name].as_u64().unwrap()).collect()
    };
    until(|| ["file", "topic"].iter().all(|from| distinct(&server.taken(), from, "id").into_iter().eq(0..total)));
    // A file that was wrongly taken for new would be read after it has held still.
    pause(3_000);
    write();
    kafka.flush();
    let is_last = |event: &&Value| event["id"] == total + 3;
    until(|| server.taken().iter().filter(is_last).count() == 2);
    sandbox.cli("set open=true");
    sandbox.cli("replay gate.err");
    until(|| distinct(&parse_lines(&sandbox.text("disk/gated.jsonl")), "topic", "id").into_iter().eq(0..total + 4));
    sandbox.stop();
    let events = server.taken();
    let last_of_file = events.iter().filter(is_last).find(|event| event["from"] == "file");
    assert_eq!(last_of_file.unwrap()["n"], total + 4, "each line of the files is counted once");
    assert!(events.iter().filter(is_last).all(|event| event["version"] == version), "the last swap is in force");
    assert!(events.iter().all(|event| event["left"] == event["right"]), "two nodes take one write at the same event");
    // The mock broker stores a record twice if its producer has to send it again, so the count goes by the offset.
    let is_counted_once = |event: &Value| event["n"] == event["offset"].as_u64().unwrap() + 1;
    assert!(events.iter().filter(|event| event["from"] == "topic").all(is_counted_once));
    assert_eq!(sandbox.cli("results file.err --data-dir disk/data"), "");
    let repeats = events.len() as u64 - 2 * (total + 4);
    println!("{}; {} events, none missing, {repeats} delivered again", schedule.summary(), 2 * (total + 4));
}
