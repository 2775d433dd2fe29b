//! Replays the inputs in `tests/fuzz/seeds`, for the tests of the crates that have fuzz targets.

use std::io;
use std::path::Path;

/// The SQL target needs the stack that the daemon's own threads have.
const STACK_SIZE: usize = 64 << 20;

/// Runs a fuzz target on each of its seeds, and panics with the name of the first seed that fails.
pub fn replay(name: &str, target: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fuzz/seeds").join(name);
    let replay_all = || {
        for seed in folder.read_dir()? {
            let path = seed?.path();
            let input = std::fs::read(&path)?;
            let run = std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || target(&input))?;
            assert!(run.join().is_ok(), "{}", path.display());
        }
        io::Result::Ok(())
    };
    if let Err(error) = replay_all() {
        panic!("cannot read the seeds in {}: {error}", folder.display());
    }
}
