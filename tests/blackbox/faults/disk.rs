//! A folder that can be full, and can lose what was not synced. `disk.c` runs inside the daemon, and `power_cut.py` after it.

use std::fs;

use crate::support::*;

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

    /// Kills the daemon if it runs, and takes back what it has not synced.
    pub fn cut_power(&mut self, rng: &mut fastrand::Rng) {
        if self.daemon.is_some() {
            self.kill();
        }
        let mut script = self.command("python3");
        script.env_remove("LD_PRELOAD").arg("-S").arg(project("tests/blackbox/faults/power_cut.py"));
        succeed(script.arg(self.path("disk.so")).arg(rng.u64(..).to_string()));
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
