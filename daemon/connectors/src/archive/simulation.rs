//! Plays seeded schedules of crashes, replaced runs and failing uploads on a real spool in a scratch folder.
//! `SCHEDULES` sets how many are played, and `SEED` the first.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::file::{Address, ClosedFile, FileCodec, Settings};
use super::publisher::attempt;
use super::recovery::recover;
use super::spool::{Limits, Now, Spool};
use super::target::{Content, Target};
use crate::compression::Compression;
use crate::segment_log::{Log, Segments};
use headgate_data::codec::{Codec, Encoding, WriteOptions};
use headgate_data::event::{Batch, Builder};
use headgate_model::node::Stats;

const EVENTS: usize = 120;
const SEGMENT_SIZE: u64 = 400;
/// The most that one step appends: a batch whose events each open a file, and the closing of all open files.
const STEP_SIZE: u64 = 2_000;

/// A store whose requests and answers get lost, and from which a reader takes away the files that were reported.
#[derive(Default)]
struct Store {
    is_flaky: Cell<bool>,
    files: RefCell<BTreeMap<String, Vec<u8>>>,
    taken: RefCell<Vec<(String, Vec<u8>)>>,
}

impl Store {
    fn may_fail(&self) -> Result<(), String> {
        if self.is_flaky.get() && fastrand::u8(..4) == 0 { Err("the connection broke".into()) } else { Ok(()) }
    }
}

impl Target for Store {
    fn has(&self, path: &str) -> Result<Option<bool>, String> {
        self.may_fail().map(|()| Some(self.files.borrow().contains_key(path)))
    }

    fn put(&self, path: &str, content: Content) -> Result<u64, String> {
        self.may_fail()?;
        let mut bytes = Vec::new();
        content(&mut bytes).unwrap();
        assert!(self.files.borrow_mut().insert(path.into(), bytes).is_none(), "{path} is overwritten");
        self.may_fail().map(|()| 0)
    }
}

/// How many events the sink has confirmed, and its offset after them.
type Position = (usize, u64);

struct World {
    folder: PathBuf,
    limits: Limits,
    store: Store,
    /// `None` only between two runs.
    spool: Option<Spool>,
    jobs: Vec<(ClosedFile, Segments)>,
    now: Now,
    /// The positions from the stored one to the last that the engine has heard of.
    positions: Vec<Position>,
}

impl World {
    fn confirmed(&self) -> Position {
        *self.positions.last().unwrap()
    }

    fn start(&mut self) {
        self.jobs.clear();
        self.spool = None;
        let log = Log::open(&self.folder, self.confirmed().1, SEGMENT_SIZE, Arc::default()).unwrap();
        let recovered = recover(&log).unwrap();
        assert!(!recovered.is_damaged);
        let (to, codec, compression) = (Address::Folder("to".into()), FileCodec::Json, Compression::None);
        let settings = Arc::new(Settings { to, codec, compression, columns: Vec::new() });
        let options = WriteOptions { delimiter: None, columns: None, escape_formulas: true, escape_newlines: None };
        let encoding = Encoding { codec: Codec::Json, options, plugin: None };
        self.spool = Some(Spool::new(log, recovered, settings, encoding, self.limits, self.now));
    }

    /// Takes some events, and rolls. A replay is batched and partitioned anew, as it can be in the daemon.
    fn fill(&mut self, must_flush: bool) -> Position {
        let (first, spool) = (self.confirmed().0, self.spool.as_mut().unwrap());
        let end = if spool.is_full() { first } else { EVENTS.min(first + fastrand::usize(..6)) };
        let partition = format!("p={}", fastrand::u8(..5));
        spool.add(&partition, batch(first..end, &partition).iter().enumerate(), self.now, &mut Vec::new());
        spool.roll(must_flush, self.now);
        spool.clean_up().and(spool.write()).unwrap();
        assert!(
            size_of_folder(&self.folder) < self.limits.log_size + SEGMENT_SIZE + 4 * STEP_SIZE,
            "the spool is bounded"
        );
        (end, spool.position(must_flush, self.now).unwrap().staged)
    }

    fn publish_one(&mut self) {
        let spool = self.spool.as_mut().unwrap();
        self.jobs.extend(std::iter::from_fn(|| spool.take_committed(self.positions[0].1)));
        let Some(index) = fastrand::choice(0..self.jobs.len()) else { return };
        let (closed, segments) = &mut self.jobs[index];
        if attempt(&self.store, closed, segments, &Stats::default()).is_ok() {
            self.store.taken.borrow_mut().extend(self.store.files.borrow_mut().remove_entry(&closed.path()));
            spool.published(&self.jobs.swap_remove(index).0.file);
        }
    }

    fn step(&mut self) {
        self.now.uptime += Duration::from_millis(fastrand::u64(..100));
        match fastrand::u8(..24) {
            0..=8 => {
                let position = self.fill(fastrand::u8(..10) == 0);
                self.positions.push(position);
            }
            9..=12 => _ = self.positions.drain(..fastrand::usize(..self.positions.len())),
            13..=20 => self.publish_one(),
            // The run is replaced, and the engine does not hear of its last batch.
            21 => {
                self.fill(false);
                self.start();
            }
            _ => self.crash(),
        }
    }

    /// The daemon dies, maybe in the middle of making a segment.
    fn crash(&mut self) {
        if fastrand::bool() {
            let end = self.fill(false).1;
            std::fs::write(self.folder.join(format!("{end:016x}.segment")), b"headg").unwrap();
        }
        self.positions.truncate(1);
        self.start();
    }
}

fn batch(ids: std::ops::Range<usize>, partition: &str) -> Batch {
    let lines: String = ids.map(|id| format!("{{\"id\":{id},\"in\":\"{partition}\"}}\n")).collect();
    Builder::from_lines(lines.into(), |_, _, _| unreachable!("the lines are valid")).finish(Arc::default())
}

fn size_of_folder(folder: &Path) -> u64 {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum()
}

fn play(seed: u64, folder: &Path) {
    fastrand::seed(seed);
    let limits = Limits {
        file_size: fastrand::u64(20..400),
        file_age: Duration::from_millis(fastrand::u64(50..5_000)),
        open_files: fastrand::usize(1..6),
        log_size: fastrand::u64(500..6_000),
        index_size: fastrand::u64(1_000..20_000),
    };
    let (store, now) = (Store::default(), Now { wall: 0, uptime: Duration::ZERO });
    let mut world =
        World { folder: folder.into(), limits, store, spool: None, jobs: Vec::new(), now, positions: vec![(0, 0)] };
    world.start();
    world.store.is_flaky.set(true);
    for _ in 0..250 {
        world.step();
    }
    world.store.is_flaky.set(false);
    // Until the last event only the limits close files, so a spool that they leave full fails the test.
    for _ in 0..5 * EVENTS {
        world.positions = vec![world.fill(world.confirmed().0 == EVENTS)];
        world.publish_one();
    }
    let mut ids = Vec::new();
    for (path, bytes) in world.store.taken.take().into_iter().chain(world.store.files.take()) {
        for line in str::from_utf8(&bytes).unwrap().lines() {
            let event: serde_json::Value = serde_json::from_str(line).unwrap();
            assert!(path.starts_with(event["in"].as_str().unwrap()), "{line} is in {path}");
            ids.push(event["id"].as_u64().unwrap() as usize);
        }
    }
    ids.sort_unstable();
    assert_eq!(ids, (0..EVENTS).collect::<Vec<_>>(), "each event is in one file");
    assert_eq!(size_of_folder(folder), 16, "only the header of an empty segment is left");
}

#[test]
fn each_archived_event_is_in_exactly_one_file() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("SEED", 0);
    for seed in first..first + setting("SCHEDULES", 60) {
        let folder = tempfile::tempdir().unwrap();
        let played = std::panic::catch_unwind(|| play(seed, folder.path()));
        assert!(played.is_ok(), "repeat it with SEED={seed} SCHEDULES=1");
    }
}
