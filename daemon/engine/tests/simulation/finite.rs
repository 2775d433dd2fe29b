//! A finite run whose operators send rows at the end of their input, and that is stopped, killed and run again.

use crate::world::{EVENTS, World};

fn text(is_isolated: bool) -> String {
    let count = if is_isolated { "isolated_count" } else { "count" };
    format!(
        "sources: {{a: {{type: played, finite: true}}}}
operators:
  each: {{type: {count}, from: a, key: id}}
  total: {{type: sql, query: 'SELECT count(*) AS n FROM each'}}
  read: {{type: sql, query: 'SELECT count(*) AS n FROM a'}}
sinks:
  rows: {{type: discard, from: each, buffer: {{max_size: 700}}}}
  totals: {{type: discard, from: [total, read]}}"
    )
}

fn has_finished(world: &World) -> bool {
    world.pipeline.engine().is_finished()
}

pub fn play(seed: u64) {
    let mut world = World::new(seed, true);
    let (text, may_crash) = (text(fastrand::bool()), fastrand::bool());
    world.available = EVENTS;
    for _ in 0..4 {
        world.start(&text, &[]).unwrap();
        world.down = fastrand::bool().then_some("rows").into_iter().collect();
        world.steps(fastrand::usize(..500));
        match fastrand::u8(..3) {
            0 if may_crash => continue,
            1 => {
                world.down.insert("a");
                world.steps(fastrand::usize(..100));
            }
            _ => {}
        }
        let failure = world.stop();
        assert!(failure.as_ref().is_none_or(|why| why.contains("the source is down")), "{failure:?}");
    }
    world.down.clear();
    world.start(&text, &[]).unwrap();
    world.run_until("the run finishes", has_finished);
    assert_eq!(world.stop(), None);

    let of =
        |name: &str| world.delivered.iter().filter(|(sink, _)| sink == name).map(|(_, row)| row).collect::<Vec<_>>();
    let (rows, totals) = (of("rows"), of("totals"));
    assert!(rows.iter().all(|row| row["n"] == 1), "state counts each event once");
    assert!((0..EVENTS).all(|id| rows.iter().any(|row| row["id"] == id)), "a final row is lost");
    assert!(totals.len() >= 2 && totals.iter().all(|row| row["n"] == EVENTS), "a final count is wrong: {totals:?}");
    assert!((rows.len(), totals.len()) == (EVENTS, 2) || may_crash, "only a crash repeats final rows");

    let before = world.delivered.len();
    world.start(&text, &[]).unwrap();
    world.run_until("the rerun finishes", has_finished);
    assert_eq!(world.delivered.len(), before, "a rerun with no new input sends nothing");
}
