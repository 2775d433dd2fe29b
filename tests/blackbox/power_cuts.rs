//! The folders that the daemon makes outlast a power cut, with what it has stored in them.

use crate::support::*;

/// A power cut may keep the names that were not synced, so each case is tried with several.
fn on_modelled_disks(case: impl Fn(&mut Sandbox, &mut fastrand::Rng)) {
    for seed in 0..4 {
        let mut sandbox = Sandbox::new();
        sandbox.model_disk();
        sandbox.write("in.jsonl", numbered(0..3));
        case(&mut sandbox, &mut fastrand::Rng::with_seed(seed));
    }
}

fn config(data_dir: &str, sink: &str) -> String {
    format!(
        "daemon: {{data_dir: {data_dir}, checkpoint_interval: 20ms}}
sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
sinks: {{out: {{from: in, {sink}}}}}"
    )
}

#[test]
fn a_new_data_dir() {
    on_modelled_disks(|sandbox, rng| {
        sandbox.start(&config("disk/new/data", "type: file, path: out.jsonl"));
        sandbox.output(3);
        sandbox.checkpointed();
        sandbox.cut_power(rng);
        sandbox.append("in.jsonl", numbered(3..4));
        sandbox.resume();
        assert_eq!(ids(&sandbox.output(4)), range(4));
    });
}

#[test]
fn the_new_folders_of_a_file_sink() {
    for path in ["path: disk/a/b/0", "path: disk/a/b/0, root: disk/a/b", "path_template: 'disk/a/b/{{ id * 0 }}'"] {
        on_modelled_disks(|sandbox, rng| {
            sandbox.start(&config("data", &format!("type: file, {path}")));
            sandbox.wait_for("disk/a/b/0", 3);
            sandbox.checkpointed();
            sandbox.cut_power(rng);
            assert_eq!(ids(&sandbox.events("disk/a/b/0")), range(3), "{path}");
        });
    }
}

#[test]
fn a_backup_and_the_outbox_that_is_restored_from_it() {
    on_modelled_disks(|sandbox, rng| {
        let sink = "type: plugin, plugin: ./sink.so, delivery: exactly_once";
        sandbox.frozen_plugin("sink", &[]);
        sandbox.write("busy", "");
        sandbox.start(&config("data", sink));
        sandbox.wait_for_error("out", "the table is locked");
        sandbox.cli("backup disk/saved");
        sandbox.cut_power(rng);
        sandbox.cli("restore disk/saved --data-dir disk/data");
        sandbox.cut_power(rng);
        sandbox.remove("busy");
        sandbox.start(&config("disk/data", sink));
        assert_eq!(ids(&sandbox.output(3)[..3]), range(3));
    });
}
