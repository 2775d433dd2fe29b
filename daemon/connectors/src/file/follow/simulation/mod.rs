//! Follows logs that rotate at any speed, while the follower is paused, backed up, stopped or killed.
//! `SCHEDULES` sets how many seeded schedules are played, and `SEED` the first.

mod disk;
mod pipeline;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::follower::Follower;
use crate::file::config::SourceConfig;
use crate::file::descriptors::Descriptors;
use crate::file::selection::Selection;
use disk::{Call, Disk};
use headgate_data::codec::{Codec, Decoding};
use headgate_model::node::stats::FILE_GAPS;
use headgate_model::node::{Glob, SourceContext, Start};
use pipeline::Pipeline;
use writer::{Scheme, Writer};

const NAMES: [&str; 2] = ["a", "b"];

fn config(disk: &Disk, glob: &str, descriptors: usize) -> SourceConfig {
    SourceConfig {
        descriptors: Descriptors::new(Arc::new(disk.clone()), descriptors),
        selection: Selection::new(Path::new("/logs"), &[Glob(glob.into())], &[], None).ok().unwrap(),
        decoding: Arc::new(Decoding { codec: Codec::Text, ..Decoding::default() }),
        start: Start::default(),
        ignore_older: None,
        quiet_after: Duration::from_secs(1),
    }
}

fn play(seed: u64) {
    fastrand::seed(seed);
    let disk = Disk::default();
    let scheme = Scheme::random();
    let is_linked = fastrand::u8(..4) == 0;
    let glob = if is_linked || fastrand::bool() { "*.log" } else { "*" };
    let descriptors = [1, 3, 1_000][fastrand::usize(..3)];
    let setting = format!("{scheme:?}, glob {glob}, linked {is_linked}, {descriptors} descriptors");
    let mut writers = NAMES.map(|name| {
        let mut state = disk.0.lock();
        if is_linked {
            state.links.insert(format!("/logs/{name}.log").into(), format!("/pods/{name}.log").into());
        }
        Writer::new(if is_linked { "/pods" } else { "/logs" }, name, scheme, &mut state.calls)
    });
    while disk.0.lock().step() {}

    let config = config(&disk, glob, descriptors);
    let pipeline = Pipeline::default();
    let mut follower = Follower::new(&config, &pipeline).unwrap();
    let mut now = Duration::ZERO;
    follower.scan(now);
    follower.work(now);
    let busyness = [0, 5, 30][fastrand::usize(..3)];
    for _ in 0..fastrand::usize(1..60) {
        act(&disk, &mut writers, busyness);
        match fastrand::u8(..20) {
            0 => {
                follower.stop();
                follower = Follower::new(&config, &pipeline).unwrap();
                follower.scan(now);
            }
            1 => {
                pipeline.crash();
                follower = Follower::new(&config, &pipeline).unwrap();
                follower.scan(now);
            }
            2 => now += Duration::from_secs(fastrand::u64(..100)),
            3..10 => follower.scan(now),
            10..12 => follower.notice_write(&fastrand::choice(disk.0.lock().paths()).unwrap_or_default()),
            _ => {
                follower.poll_timers(now);
                for _ in 0..fastrand::usize(..8) {
                    follower.work(now);
                }
            }
        }
    }
    while disk.0.lock().step() {}
    for _ in 0..6 {
        follower.scan(now);
        while follower.has_work() {
            follower.work(now);
        }
        follower.poll_timers(now);
        now += Duration::from_secs(31);
    }
    check(&writers, &pipeline, &setting);
}

/// The writers make some calls now, and leave the rest for the time in which the follower works.
fn act(disk: &Disk, writers: &mut [Writer], busyness: u8) {
    let mut state = disk.0.lock();
    for _ in 0..fastrand::usize(..4) {
        let writer = &mut writers[fastrand::usize(..NAMES.len())];
        if fastrand::u8(..3) == 0 {
            writer.rotate(&mut state.calls);
        } else {
            writer.write(&mut state.calls);
        }
    }
    for _ in 0..fastrand::usize(..2 * state.calls.len() + 1) {
        state.step();
    }
    state.busyness = busyness;
}

fn check(writers: &[Writer], pipeline: &Pipeline, setting: &str) {
    let gaps = |kind| pipeline.stats().cell(FILE_GAPS, &[("kind", kind)]).get();
    let messages = pipeline.messages.lock();
    let mut has_deleted = false;
    for writer in writers {
        let name = writer.name;
        // A line whose file was deleted while it was half read arrives in part, which ends in no space or in padding.
        let number = |message: &String| message.strip_prefix(name)?.strip_prefix(' ')?.split_once(' ')?.0.parse().ok();
        let numbers: Vec<u64> = messages.iter().filter_map(number).collect();
        let disorder = numbers.windows(2).find(|pair| pair[0] >= pair[1]);
        assert!(disorder.is_none(), "{name} has {disorder:?} out of order or twice, with {setting}");
        let lost = (writer.first_kept()..writer.lines).find(|line| numbers.binary_search(line).is_err());
        assert!(lost.is_none(), "{name} has lost line {lost:?}, which is on disk, with {setting}");
        let is_cut_short = |bounds: &[u64]| numbers.contains(&bounds[0]) && !numbers.contains(&(bounds[1] - 1));
        let is_reported = gaps("certain") + gaps("possible") > 0;
        assert!(is_reported || !writer.starts.windows(2).any(is_cut_short), "{name} has a silent gap, with {setting}");
        has_deleted |= writer.first_kept() > 0;
    }
    assert!(has_deleted || gaps("certain") + gaps("possible") == 0, "a gap is reported without cause, with {setting}");
    assert!(has_deleted || pipeline.errors.lock().is_empty(), "{:?}, with {setting}", pipeline.errors.lock());
}

#[test]
fn every_line_that_is_still_on_disk_arrives_once_and_in_order() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("SEED", 0);
    let failed: Vec<_> = (first..first + setting("SCHEDULES", 300))
        .filter(|&seed| std::panic::catch_unwind(|| play(seed)).is_err())
        .take(20)
        .collect();
    assert!(failed.is_empty(), "repeat one of {failed:?} with SEED=… SCHEDULES=1");
}

#[test]
fn a_file_that_is_deleted_just_after_it_was_opened_is_still_read() {
    let mut opened = 0;
    for seed in 0..300 {
        fastrand::seed(seed);
        let (disk, pipeline) = (Disk::default(), Pipeline::default());
        let config = config(&disk, "*.log", 1_000);
        let mut follower = Follower::new(&config, &pipeline).unwrap();
        let replace = |line: &str| {
            let path = || "/logs/a.log".into();
            disk.0.lock().calls.extend([Call::Remove(path()), Call::Create(path()), Call::Append(path(), line.into())]);
        };
        let finish = || while disk.0.lock().step() {};
        replace("first\n");
        finish();
        follower.scan(Duration::ZERO);
        replace("second\n");
        finish();
        replace("third\n");
        disk.0.lock().busyness = 5;
        for _ in 0..4 {
            follower.scan(Duration::ZERO);
            finish();
            while follower.has_work() {
                follower.work(Duration::ZERO);
            }
        }
        let was_opened = disk.0.lock().was_opened(1);
        opened += usize::from(was_opened);
        assert_eq!(pipeline.messages.lock().iter().any(|message| message == "second"), was_opened, "seed {seed}");
    }
    assert!(opened > 100, "{opened}");
}
