//! The events of the run with every kind of node. Each has a mark such as `@pod:17;`, which can be found in any format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

pub const APP_LOG: &str = "logs/app.log";
pub const POD_LOG: &str = "pods/shop_cart_0c9d6e52/app/0.log";
/// The sources that read their events again after a crash. The others get them again from their client.
pub const REPLAYING: [&str; 3] = ["file", "pod", "plugin"];

pub struct Writer {
    pub folder: PathBuf,
    /// How many events each file has.
    pub count: u64,
}

impl Writer {
    fn append(&self, name: &str, text: &str) {
        let mut file = File::options().create(true).append(true).open(self.folder.join(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    /// Adds one event to each file. The time of the `last` closes all windows.
    pub fn write(&mut self, is_last: bool) {
        let id = self.count;
        let time = 1_700_000_000_000 + id * 100 + if is_last { 3_600_000 } else { 0 };
        // The padding makes the join's state outgrow its memory.
        let row = json!({"id": id, "k": id % 7, "v": id % 13, "pair": id / 2, "run": id / 20, "ts": time, "pad": "x".repeat(300)});
        self.append("rows.jsonl", &format!("{row}\n"));
        self.append(APP_LOG, &format!("{{\"message\":\"@file:{id};\"}}\n"));
        self.append(POD_LOG, &format!("2026-01-01T00:00:00Z stdout P @pod:\n2026-01-01T00:00:00Z stdout F {id};\n"));
        self.append("plugin-events", "x");
        self.count += 1;
    }
}

/// Sends one event after the other, each until it is answered 200. Returns how many were.
pub fn post(port: u16, source: &str, is_over: &AtomicBool) -> u64 {
    let mut count = 0;
    while !is_over.load(SeqCst) {
        let mark = format!("@{source}:{count};");
        let (line, body) = match source {
            "otlp" => (
                "POST /v1/logs",
                json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": mark}}]}]}]}),
            ),
            _ => ("POST /", json!({"message": mark})),
        };
        let reply = web::try_request(port, line, &["Content-Type: application/json"], body.to_string().as_bytes());
        count += u64::from(reply.is_ok_and(|(status, _)| status == 200));
        pause(150);
    }
    count
}

/// How often each event has arrived, by its source and its number.
#[derive(Default)]
pub struct Arrivals(BTreeMap<String, BTreeMap<u64, u64>>);

impl Arrivals {
    pub fn add(&mut self, bytes: &[u8]) {
        for rest in String::from_utf8_lossy(bytes).split('@') {
            let mark = rest.split_once(';').and_then(|(mark, _)| mark.split_once(':'));
            if let Some((source, Ok(id))) = mark.map(|(source, id)| (source, id.parse())) {
                *self.0.entry(source.into()).or_default().entry(id).or_default() += 1;
            }
        }
    }

    /// The first of a source's events that has not arrived.
    pub fn first_missing(&self, source: &str, count: u64) -> Option<u64> {
        (0..count).find(|id| self.0.get(source).is_none_or(|known| !known.contains_key(id)))
    }

    pub fn first_repeated(&self, source: &str) -> Option<u64> {
        self.0.get(source)?.iter().find(|(_, times)| **times > 1).map(|(id, _)| *id)
    }
}
