//! A folder that can be full, and can lose what was not synced. `disk.c` is the half that runs inside the daemon.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::support::*;

/// The id that `disk.c` gives it.
fn id_of(path: &Path) -> String {
    let about = path.metadata().unwrap();
    let born = about.created().map(|time| time.duration_since(std::time::UNIX_EPOCH).unwrap()).unwrap_or_default();
    if about.is_dir() {
        format!("d{}-{}.{}", about.ino(), born.as_secs(), born.subsec_nanos())
    } else {
        format!("f{}", about.ino())
    }
}

/// Records the names of a folder and all below it as synced, and with `with_content` the files too.
fn sync(path: &Path, synced: &Path, with_content: bool) -> String {
    let id = id_of(path);
    if path.is_dir() {
        let line = |entry: fs::DirEntry| {
            format!("{} {}\n", sync(&entry.path(), synced, with_content), entry.file_name().display())
        };
        fs::write(synced.join(&id), path.read_dir().unwrap().flatten().map(line).collect::<String>()).unwrap();
    } else {
        // The link may be there already.
        let _ = fs::hard_link(path, synced.join(format!("{id}.link")));
        if with_content {
            fs::copy(path, synced.join(&id)).unwrap();
        }
    }
    id
}

/// What a file may hold after a power cut: what was synced, all that was written, a part of an append, or zeros for that.
fn surviving(synced: Vec<u8>, mut written: Vec<u8>, rng: &mut fastrand::Rng) -> Vec<u8> {
    match (rng.u8(..5), written.starts_with(&synced)) {
        (0, _) => {}
        (1, true) => written.truncate(rng.usize(synced.len()..=written.len())),
        (2, true) => written[synced.len()..].fill(0),
        _ => return synced,
    }
    written
}

fn rebuild(id: &str, path: &Path, synced: &Path, rng: &mut fastrand::Rng) {
    let content = fs::read(synced.join(id)).unwrap_or_default();
    if id.starts_with('d') {
        fs::create_dir(path).unwrap();
        for (id, name) in String::from_utf8(content).unwrap().lines().filter_map(|line| line.split_once(' ')) {
            rebuild(id, &path.join(name), synced, rng);
        }
    } else if fs::hard_link(synced.join(format!("{id}.link")), path).is_ok() {
        fs::write(path, surviving(content, fs::read(path).unwrap(), rng)).unwrap();
    }
}

impl Sandbox {
    /// Makes the folder `disk`, for the programs that are started from now on.
    pub fn model_disk(&mut self) {
        self.compile("tests/blackbox/faults/disk.c", &["-O1"], "disk.so");
        for folder in ["disk", "disk.synced"] {
            fs::create_dir(self.path(folder)).unwrap();
        }
        let [library, disk] = ["disk.so", "disk"].map(|name| self.path(name).display().to_string());
        self.env.extend([("LD_PRELOAD", library), ("MODELLED_DISK", disk)]);
    }

    pub fn fill_disk(&self) {
        self.write("disk.full", "");
    }

    pub fn free_disk(&self) {
        self.remove("disk.full");
    }

    /// Kills the daemon, and takes back what it has not synced.
    pub fn cut_power(&mut self, rng: &mut fastrand::Rng) {
        self.kill();
        let [disk, synced] = ["disk", "disk.synced"].map(|name| self.path(name));
        // A file system's journal may have saved the changes of names without being asked to.
        let root = if rng.bool() { sync(&disk, &synced, false) } else { id_of(&disk) };
        fs::remove_dir_all(&disk).unwrap();
        rebuild(&root, &disk, &synced, rng);
        fs::remove_dir_all(&synced).and_then(|()| fs::create_dir(&synced)).unwrap();
        sync(&disk, &synced, true);
    }
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_can_lose_the_rest() {
    let mut outcomes = std::collections::BTreeSet::new();
    let mut sandbox = Sandbox::new();
    sandbox.model_disk();
    for seed in 0..20 {
        let writes = "cd disk; rm -f *; printf old > kept; sync kept .; printf new >> kept; printf new > unnamed";
        succeed(sandbox.command("sh").args(["-ec", writes]));
        sandbox.cut_power(&mut fastrand::Rng::with_seed(seed));
        assert!(sandbox.text("disk/kept").starts_with("old"));
        outcomes.insert((sandbox.text("disk/kept"), sandbox.path("disk/unnamed").exists()));
    }
    assert!(outcomes.contains(&("old".into(), false)) && outcomes.iter().any(|(text, _)| text == "oldnew"));
}
