//! The `archive` sink's files, and what reloads and changes do to them.

use crate::support::*;

fn finite(options: &str) -> String {
    format!(
        "sources: {{in: {{type: stdin}}}}
sinks: {{cold: {{type: archive, from: in, to: cold, {options}}}, dead: {{type: stdout, from: cold.err}}}}"
    )
}

/// No checkpoint is taken and no file is closed unless something asks for it.
fn following(name: &str, options: &str) -> String {
    format!(
        "daemon: {{data_dir: data, checkpoint_interval: 1h}}
variables: {{to: cold, part: a}}
sources: {{in: {{type: file, path: in.jsonl, follow: true}}}}
sinks: {{{name}: {{type: archive, from: in, to: $to, compression: none, {options}}}}}"
    )
}

#[track_caller]
fn wait_until_confirmed(sandbox: &Sandbox, count: u64) {
    until(|| sandbox.node("cold")["out"]["out"] == count);
}

#[test]
fn each_codec_and_compression_has_its_extension_and_its_content() {
    let input = "{\"id\":1,\"message\":\"a,b\"}\n{\"id\":2,\"message\":\"c\"}\n";
    for (options, extension, content) in [
        ("codec: json", ".jsonl.gz", input),
        ("compression: zstd", ".jsonl.zst", input),
        ("codec: csv, compression: none, delimiter: ';'", ".csv", "id;message\n1;\"a,b\"\n2;c\n"),
        ("codec: text", ".txt.gz", "a,b\nc\n"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&finite(options), input, 0);
        let [file] = &sandbox.files_in("cold")[..] else { panic!("{:?}", sandbox.files_in("cold")) };
        assert!(file.ends_with(extension), "{file}");
        let path = sandbox.path(&format!("cold/{file}"));
        let text = match extension.rsplit('.').next() {
            Some("gz") => succeed(sandbox.command("gzip").arg("-dc").arg(path)),
            Some("zst") => String::from_utf8(zstd::decode_all(std::fs::File::open(path).unwrap()).unwrap()).unwrap(),
            _ => std::fs::read_to_string(path).unwrap(),
        };
        assert_eq!(text, content);
    }
}

#[test]
fn files_roll_by_size_and_each_csv_file_has_a_header() {
    let sandbox = Sandbox::new();
    sandbox.run(&finite("codec: csv, compression: none, roll: {max_size: 23}"), numbered(100..112), 0);
    let mut texts: Vec<_> = sandbox.files_in("cold").iter().map(|file| sandbox.text(&format!("cold/{file}"))).collect();
    texts.sort();
    assert_eq!(texts, ["id\n100\n101\n102\n103\n104\n", "id\n105\n106\n107\n108\n109\n", "id\n110\n111\n"]);
}

#[test]
fn a_value_stays_one_folder_or_sends_its_event_to_err() {
    let long = "x".repeat(250);
    let values = [json!("a/../../b"), json!(".."), json!(""), Value::Null, json!(long), json!("ok")];
    let input: String = values.iter().enumerate().map(|(id, s)| format!("{}\n", json!({"id": id, "s": s}))).collect();
    let sandbox = Sandbox::new();
    let dead = sandbox.run(&finite("compression: none, partition: '{{ s }}/{{ s }}/{{ s }}/'"), input, 0).events();
    let errors: Vec<_> = dead.iter().map(|event| event["error"].as_str().unwrap()).collect();
    assert_eq!(errors.len(), 4);
    for (error, part) in errors.iter().zip(["is \"..\"", "is \"\"", "is NULL", "longer than 700 bytes"]) {
        assert_has(error, part);
    }
    let folders: Vec<_> =
        sandbox.files_in("cold").iter().map(|file| file.split('/').next().unwrap().to_owned()).collect();
    assert_eq!(folders, ["a%2F..%2F..%2Fb", "ok"]);
    assert_eq!(sandbox.archived("cold"), [0, 5]);
}

#[test]
fn unsound_options_are_refused() {
    let sandbox = Sandbox::new();
    for (options, complaint) in [
        ("to: 'gs://b/x'", "must be a folder, or start with s3://"),
        ("to: 's3:///x'", "a bucket's name"),
        ("to: cold, partition: '../{{ s }}'", "must be a path under `to`"),
        ("to: cold, partition: '/{{ s }}'", "must be a path under `to`"),
        ("to: cold, codec: parquet, delimiter: ';'", "only with `codec: csv`"),
        ("to: cold, roll: {max_size: 1GiB}", "three quarters of `max_spill`"),
    ] {
        sandbox.write("p.yaml", finite("").replace("to: cold, ", options));
        assert_has(&sandbox.refused("check p.yaml", 2), complaint);
    }
}

#[test]
fn a_finite_run_publishes_all_with_or_without_a_data_dir_and_cleans_up() {
    for daemon in ["", "daemon: {data_dir: data, checkpoint_interval: 1h}\n"] {
        let mut sandbox = Sandbox::new();
        sandbox.write("tmp/headgate-sinks-of-a-killed-daemon/1/segment", "");
        sandbox.env.push(("TMPDIR", sandbox.path("tmp").display().to_string()));
        // The input is larger than both the sink's buffer and its spool.
        let options = "compression: none, partition: '{{ id % 3 }}', buffer: {max_size: 256KiB}, max_spill: 2MiB";
        sandbox.run(&format!("{daemon}{}", finite(options)), padded(0..40_000), 0);
        assert_eq!(sandbox.archived("cold"), range(40_000));
        assert_eq!(sandbox.files_in("tmp").is_empty(), daemon.is_empty());
        for segment in sandbox.files_in("data/p.sinks") {
            assert_eq!(sandbox.path(&format!("data/p.sinks/{segment}")).metadata().unwrap().len(), 16);
        }
    }
}

#[test]
fn without_a_data_dir_a_file_may_be_larger_than_the_buffer() {
    let sandbox = Sandbox::new();
    sandbox.run(&finite("compression: none, buffer: {max_size: 64KiB}"), padded(0..20_000), 0);
    assert_eq!(sandbox.files_in("cold").len(), 1);
}

#[test]
fn the_bound_on_open_partitions_closes_the_oldest() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..4_100));
    sandbox.start(&following("cold", "partition: '{{ id }}'"));
    until(|| sandbox.archived("cold").len() >= 4);
    assert_eq!(sandbox.archived("cold"), range(4));
    assert!(std::fs::read_dir(format!("/proc/{}/fd", sandbox.pid())).unwrap().count() < 100);
}

#[test]
fn a_stop_publishes_the_open_files() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..100));
    sandbox.start(&following("cold", ""));
    wait_until_confirmed(&sandbox, 100);
    assert!(sandbox.files_in("cold").is_empty());
    sandbox.stop();
    assert_eq!(sandbox.archived("cold"), range(100));
}

#[test]
fn a_live_change_applies_to_the_events_after_it() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..10));
    sandbox.start(&following("cold", "partition: 'p=${part}'"));
    for (change, end) in [("set part=b", 10), ("set to=warm", 20)] {
        wait_until_confirmed(&sandbox, end);
        sandbox.cli(change);
        sandbox.append("in.jsonl", numbered(end..end + 10));
    }
    wait_until_confirmed(&sandbox, 30);
    sandbox.stop();
    let parts = ["cold/p=a", "cold/p=b", "warm/p=b"].map(|folder| sandbox.archived(folder));
    assert_eq!(parts, [0..10, 10..20, 20..30].map(Vec::from_iter));
}

#[test]
fn renaming_the_node_publishes_its_files_first_and_deletes_its_spool() {
    let mut sandbox = Sandbox::new();
    sandbox.write("in.jsonl", numbered(0..100));
    sandbox.start(&following("cold", ""));
    wait_until_confirmed(&sandbox, 100);
    let [old_segment] = &sandbox.files_in("data/p.sinks")[..] else { panic!() };
    sandbox.save("p.yaml", following("colder", ""));
    sandbox.cli("reload");
    assert_eq!(sandbox.archived("cold"), range(100));
    assert!(!sandbox.path(&format!("data/p.sinks/{old_segment}")).parent().unwrap().exists());
    sandbox.append("in.jsonl", numbered(100..200));
    until(|| sandbox.node("colder")["out"]["out"] == 100);
    sandbox.stop();
    assert_eq!(sandbox.archived("cold"), range(200));
}

#[test]
fn a_busy_node_can_be_renamed() {
    let config = |number: u32| {
        format!(
            "daemon: {{data_dir: data}}
sources: {{in: {{type: tick, every: 1ms}}}}
operators: {{named: {{type: map, from: in, set: {{id: tick}}}}}}
sinks: {{cold{number}: {{type: archive, from: named, to: cold, compression: none}}}}"
        )
    };
    let mut sandbox = Sandbox::new();
    sandbox.start(&config(0));
    for number in 0..5 {
        until(|| sandbox.node(&format!("cold{number}"))["out"]["out"].as_u64() > Some(20));
        sandbox.save("p.yaml", config(number + 1));
        sandbox.cli("reload");
    }
    sandbox.stop();
    let ids = sandbox.archived("cold");
    assert!(ids.len() > 100);
    assert_eq!(ids, range(ids.len() as u64));
}

#[test]
fn each_iteration_of_a_loop_keeps_its_own_target() {
    let config = r#"sources: {in: {type: stdin}}
operators:
  each: {type: loop_start, from: in, per: event, init: 'name = rows[0].id', output: '[rows[0], rows[0]]'}
  done: {type: loop_end, from: each, loop: each}
sinks: {cold: {type: archive, from: each, to: "cold/${name}", compression: none}}"#;
    for daemon in ["", "daemon: {data_dir: data}\n"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{daemon}{config}"), numbered(0..10), 0);
        for id in 0..10 {
            assert_eq!(sandbox.archived(&format!("cold/{id}")), [id, id]);
        }
    }
}
