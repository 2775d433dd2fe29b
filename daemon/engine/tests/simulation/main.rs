//! The delivery promises, over many seeded schedules. A schedule plays the threads, the store, the clock and the faults
//! around a real [`headgate_engine::Pipeline`]. `SCHEDULES` sets how many are played, and `SEED` the first.
#![allow(clippy::unwrap_used)]

mod connectors;
mod disk;
mod finite;
mod nodes;
mod recovery;
mod stage;
mod streaming;
mod transactional;
mod world;

fn play_schedules(default_count: u64, play: fn(u64)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("SEED", 0);
    for seed in first..first + setting("SCHEDULES", default_count) {
        assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "repeat it with SEED={seed} SCHEDULES=1");
    }
}

#[test]
fn no_schedule_of_changes_and_faults_loses_an_event_or_counts_one_twice() {
    play_schedules(400, streaming::with_a_store);
}

#[test]
fn no_schedule_loses_the_events_that_a_removed_operator_had_stored() {
    play_schedules(60, streaming::with_an_operator_removed);
}

#[test]
fn without_a_store_nothing_is_acknowledged_before_it_is_delivered() {
    play_schedules(100, streaming::without_a_store);
}

#[test]
fn a_finite_run_gives_its_final_rows_once_however_it_is_interrupted() {
    play_schedules(200, finite::play);
}

#[test]
fn no_schedule_makes_a_transactional_sink_lose_or_repeat_an_event() {
    play_schedules(300, transactional::with_a_store);
}

#[test]
fn without_a_store_nothing_is_acknowledged_while_it_is_only_staged() {
    play_schedules(60, transactional::without_a_store);
}

#[test]
fn no_schedule_of_rollbacks_replays_rewinds_and_restores_loses_an_event() {
    play_schedules(200, recovery::play);
}
