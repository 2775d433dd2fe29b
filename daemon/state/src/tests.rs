//! A shard against a plain map, through checkpoints, crashes, spills and merges.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use bytes::Bytes;
use fastrand::Rng;

use super::*;

const TABLES: [Table; 4] = [Table::hashed(0), Table::hashed(5), Table::ordered(0), Table::ordered(15)];

type Model = BTreeMap<(Table, Vec<u8>), Vec<u8>>;

/// A model of the store.
#[derive(Default)]
struct Store {
    manifest: Vec<u8>,
    pages: BTreeMap<u64, Bytes>,
    runs: Vec<Arc<Run>>,
}

impl Store {
    /// Returns how many bytes it has written.
    fn write(&mut self, delta: Delta) -> usize {
        self.pages.retain(|number, _| !delta.is_whole && *number >= delta.first_page && !delta.freed.contains(number));
        for (run, is_stored) in
            self.runs.iter().zip(std::iter::repeat(false)).chain(delta.runs.iter().zip(std::iter::repeat(true)))
        {
            run.set_stored(is_stored);
        }
        let written = delta.manifest.len() + delta.pages.values().map(Bytes::len).sum::<usize>();
        self.pages.extend(delta.pages);
        self.manifest = delta.manifest;
        self.runs = delta.runs;
        written
    }

    fn load(&mut self, storage: &Storage) -> Result<Shard, String> {
        let shard = Shard::restore(&self.manifest, self.pages.clone().into_iter().collect(), &storage.disk)?;
        self.runs = shard.runs();
        Ok(shard)
    }
}

fn storage(limit: usize) -> (Storage, Arc<MemoryDisk>) {
    let disk = Arc::new(MemoryDisk::default());
    (Storage { pool: Arc::new(Pool::new(limit, || {})), disk: disk.clone() }, disk)
}

fn check_all(tables: &mut Tables, model: &Model) {
    let mut found = Model::new();
    for table in &TABLES[..2] {
        let mut start = Some(0);
        while let Some(hashes) = start.map(|start| tables.hashes_from(start, 40)) {
            start = hashes.end().checked_add(1);
            tables.scan(*table, hashes, |key, value| {
                assert!(found.insert((*table, key.bytes().into()), value.into()).is_none());
            });
        }
    }
    for table in &TABLES[2..] {
        let mut next = tables.first(*table);
        while let Some((key, value)) = next {
            next = tables.seek(*table, &[&key[..], &[0]].concat(), b"", Direction::Forward);
            found.insert((*table, key), value);
        }
    }
    assert!(found == *model);
    for table in TABLES {
        assert_eq!(tables.len(table), model.keys().filter(|(own, _)| *own == table).count());
    }
    assert_eq!(tables.failure(), None);
}

fn operate(tables: &mut Tables, model: &mut Model, keys: u32, rng: &mut Rng) {
    let (table, number) = (TABLES[rng.usize(..4)], rng.u32(..keys));
    let bytes = number.to_string().repeat([1, 1, 1, 0, 100][number as usize % 101 % 5]).into_bytes();
    let (key, name) = (tables.key(table, &bytes), (table, bytes.clone()));
    let in_table =
        |((own, key), value): (&(Table, Vec<u8>), &Vec<u8>)| (*own == table).then(|| (key.clone(), value.clone()));
    match rng.u32(..2_000) {
        ..1_000 => {
            let longest = if rng.u16(..500) == 0 { 100_000 } else { [4, 40, 600][rng.usize(..3)] };
            let value = vec![rng.u8(..); rng.usize(..longest)];
            tables.put(key, &value);
            model.insert(name, value);
        }
        1_000..1_400 => assert_eq!(tables.remove(key), model.remove(&name).is_some()),
        1_400 if rng.u8(..4) == 0 => {
            tables.clear();
            model.clear();
        }
        1_401..1_600 if table.is_ordered() => {
            let prefix = &bytes[..bytes.len().min(rng.usize(..2))];
            let has_prefix = |(key, _): &(Vec<u8>, Vec<u8>)| key.starts_with(prefix);
            let after = model.range(name.clone()..).next().and_then(in_table).filter(has_prefix);
            assert_eq!(tables.seek(table, &bytes, prefix, Direction::Forward), after);
            let before = model.range(..name).next_back().and_then(in_table).filter(has_prefix);
            assert_eq!(tables.seek(table, &bytes, prefix, Direction::Backward), before);
        }
        1_600..1_700 if table.is_ordered() => {
            let first = model.range((table, Vec::new())..).next().and_then(in_table);
            assert_eq!(tables.first(table), first);
            if let Some((bytes, _)) = first {
                assert!(tables.remove(tables.key(table, &bytes)));
                model.remove(&(table, bytes));
            }
        }
        _ => assert_eq!(tables.get(key), model.get(&name).map(Vec::as_slice)),
    }
}

fn play(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    fastrand::seed(seed);
    let (storage, disk) = storage([20_000, 200_000, usize::MAX][rng.usize(..3)]);
    let (keys, mut shard, mut store) = ([5, 100, 1_000][rng.usize(..3)], Shard::default(), Store::default());
    store.write(shard.take_delta());
    let (mut model, mut stored_model) = (Model::new(), Model::new());
    // A checkpoint that has been cut, and not written yet.
    let mut pending: Option<(Delta, Model)> = None;
    for _ in 0..150 {
        if storage.poll_room(&shard, Waker::noop()) == PoolRoom::Free {
            shard.with(|tables| {
                for _ in 0..rng.usize(..100) {
                    operate(tables, &mut model, keys, &mut rng);
                }
            });
        }
        disk.is_full.store(rng.u8(..5) == 0, Relaxed);
        match rng.u8(..20) {
            ..7 => _ = storage.pool.spill(),
            7..9 => _ = storage.pool.merge(),
            9..14 => {
                let delta = shard.take_delta();
                let delta = pending.take().into_iter().fold(delta, |delta, (earlier, _)| earlier.followed_by(delta));
                pending = Some((delta, model.clone()));
            }
            14..17 if let Some((delta, model)) = pending.take() => {
                store.write(delta);
                stored_model = model;
            }
            17 => {
                shard.take_delta();
                shard.discard_delta();
            }
            18 => {
                pending = None;
                shard = store.load(&storage).unwrap();
                model.clone_from(&stored_model);
                shard.with(|tables| check_all(tables, &model));
            }
            _ => {}
        }
    }
    shard.with(|tables| check_all(tables, &model));
    drop((pending, shard));
    assert!(
        disk.files
            .lock()
            .keys()
            .copied()
            .eq(BTreeMap::from_iter(store.runs.iter().map(|run| (run.id(), ()))).into_keys())
    );
}

#[test]
fn a_shard_agrees_with_a_map_through_checkpoints_crashes_spills_and_merges() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = setting("SEED", 0);
    for seed in first..first + setting("SCHEDULES", 80) {
        assert!(std::panic::catch_unwind(|| play(seed)).is_ok(), "repeat it with SEED={seed} SCHEDULES=1");
    }
}

fn put_all(shard: &Shard, numbers: impl Iterator<Item = u32>) {
    shard.with(|tables| {
        for number in numbers {
            tables.put(tables.key(TABLES[0], &number.to_le_bytes()), &[7; 20]);
        }
    });
}

#[test]
fn memory_and_what_is_written_follow_the_changes_however_long_they_go_on() {
    let (shard, mut store, mut rng) = (Shard::default(), Store::default(), Rng::with_seed(1));
    put_all(&shard, 0..30_000);
    let (whole, memory) = (store.write(shard.take_delta()), shard.memory_size());
    put_all(&shard, 0..10);
    assert!(store.write(shard.take_delta()) < 500);
    let mut written = 0;
    for _ in 0..400 {
        put_all(&shard, (0..300).map(|_| rng.u32(..30_000)));
        written += store.write(shard.take_delta());
        assert!(shard.memory_size() < 2 * memory && store.pages.values().map(Bytes::len).sum::<usize>() < 2 * whole);
    }
    assert!(written < 2 * 4 * whole, "the changes are four times the state");
    shard.with(|tables| {
        for number in 0..30_000_u32 {
            tables.remove(tables.key(TABLES[0], &number.to_le_bytes()));
        }
    });
    assert!(shard.memory_size() < memory / 4);
}

#[test]
fn a_full_pool_stops_only_a_large_shard_and_says_why_it_cannot_spill() {
    let ((storage, disk), large, small) = (storage(1 << 20), Shard::default(), Shard::default());
    let room = |shard| storage.poll_room(shard, Waker::noop());
    put_all(&small, 0..1);
    put_all(&large, 0..40_000);
    assert_eq!([room(&large), room(&small)], [PoolRoom::Full, PoolRoom::Free]);
    disk.is_full.store(true, Relaxed);
    assert!(storage.pool.spill().is_err());
    put_all(&large, 40_000..45_000);
    assert!(matches!(room(&large), PoolRoom::Stuck(why) if why.contains("cannot move to disk")));
    disk.is_full.store(false, Relaxed);
    assert_eq!([storage.pool.spill(), storage.pool.spill()], [Ok(true), Ok(false)]);
    assert_eq!((room(&large), large.runs().len(), small.runs().len()), (PoolRoom::Free, 1, 0));
}

#[test]
fn damage_to_any_byte_of_a_run_and_a_missing_page_are_noticed() {
    let ((storage, disk), shard, mut store) = (storage(0), Shard::default(), Store::default());
    put_all(&shard, 0..100);
    storage.poll_room(&shard, Waker::noop());
    storage.pool.spill().unwrap();
    put_all(&shard, 100..101);
    store.write(shard.take_delta());
    let file = disk.files.lock().values().next().unwrap().clone();
    let size = file.lock().len();
    for at in 0..size {
        file.lock()[at] ^= 4;
        if let Ok(shard) = store.load(&storage) {
            shard.with(|tables| tables.scan(TABLES[0], 0..=u64::MAX, |_, _| {}));
            assert!(shard.failure().is_some_and(|why| why.contains("damaged")), "byte {at}");
        }
        file.lock()[at] ^= 4;
    }
    assert!(store.load(&storage).is_ok());
    store.pages.clear();
    assert!(store.load(&storage).is_err());
}
