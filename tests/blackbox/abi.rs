//! The C boundary: its frozen layouts, its memory, and its limit on resident versions.

use std::fmt::Write;

use headgate_plugin::abi as present;

use crate::conformance::{Language, Puppet, orders};
use crate::support::*;

#[allow(dead_code)]
#[path = "../abi-1.0/abi.rs"]
mod frozen;

const LAYOUTS: &str = include_str!("../abi-1.0/layouts.txt");

/// A table may have grown, so only the structs that never do must keep their size.
fn is_fixed(name: &str) -> bool {
    ["bytes", "value", "change", "member", "label"].contains(&name)
}

fn static_assertions(layouts: &str) -> String {
    let mut source = String::new();
    for line in layouts.lines() {
        let (head, members) = line.split_once(": ").unwrap();
        let (name, size) = head.split_once(' ').unwrap();
        let relation = if is_fixed(name) { "==" } else { ">=" };
        writeln!(source, "_Static_assert(sizeof(hg_{name}) {relation} {size}, \"{name}\");").unwrap();
        for (member, offset) in members.split(' ').map(|member| member.split_once('=').unwrap()) {
            writeln!(source, "_Static_assert(offsetof(hg_{name}, {member}) == {offset}, \"{name}.{member}\");")
                .unwrap();
        }
    }
    source
}

fn compile_with_headers(source: &str, folders: [&str; 2]) {
    let sandbox = Sandbox::new();
    sandbox.write("layouts.c", format!("#include <headgate_plugin.h>\n{source}"));
    for headers in folders {
        sandbox.compile_against(
            headers,
            sandbox.path("layouts.c").to_str().unwrap(),
            &["-std=c11", "-pedantic"],
            "l.so",
        );
    }
}

#[test]
fn the_rust_layouts_and_constants_are_those_of_1_0() {
    macro_rules! layouts {
        ($($struct:ident: $($field:ident)*;)*) => {[$({
            let (name, size) = (stringify!($struct).to_lowercase(), size_of::<frozen::$struct>());
            assert!(if is_fixed(&name) { size_of::<present::$struct>() == size } else { size_of::<present::$struct>() >= size });
            let mut line = format!("{name} {size}:");
            $(
                let offset = std::mem::offset_of!(present::$struct, $field);
                assert_eq!(offset, std::mem::offset_of!(frozen::$struct, $field));
                write!(line, " {}={offset}", stringify!($field)).unwrap();
            )*
            line + "\n"
        }),*].concat()};
    }
    let layouts = layouts! {
        Bytes: data size;
        Value: kind reserved integer number text;
        Change: path reserved value;
        Input: size now port rows last events;
        Host: size abi_major abi_minor fail log count option manifest path port set_timer read forward edit emit
            emit_bytes reject state_begin state_put state_delete state_next;
        Operator: size create destroy configure process timer end save restore;
        Plugin: size abi_major abi_minor describe check as_operator;
    };
    assert_eq!(layouts, LAYOUTS);
}

#[test]
fn both_headers_have_the_layouts_and_constants_of_1_0() {
    macro_rules! constants {
        ($($name:ident)*) => {[$({
            assert_eq!(present::$name, frozen::$name);
            format!("_Static_assert(HG_{0} == {1}, \"{0}\");\n", stringify!($name), frozen::$name)
        }),*].concat()};
    }
    let source = constants!(OK ERROR MORE MISSING NULL BOOL INT FLOAT STRING JSON WRONG_TYPE OUT_OF_RANGE NO_ROW NEVER);
    compile_with_headers(&(source + &static_assertions(LAYOUTS)), ["tests/abi-1.0", "plugin-api/include"]);
    let sandbox = Sandbox::new();
    // The tables have grown, which a list of initialisers without names cannot know.
    sandbox.compile("tests/abi-1.0/puppet.c", &["-Wno-missing-field-initializers"], "puppet.so");
    let header = project("plugin-api/include/headgate_plugin.h");
    succeed(sandbox.command("c++").args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-x", "c++"]).arg(header));
}

#[test]
fn rust_and_both_later_headers_have_the_layouts_and_constants_of_1_1() {
    macro_rules! layouts {
        ($($struct:ident: $($field:ident)*;)*) => {[$({
            let fields = [$(format!(" {}={}", stringify!($field), std::mem::offset_of!(present::$struct, $field))),*];
            format!("{} {}:{}\n", stringify!($struct).to_lowercase(), size_of::<present::$struct>(), fields.concat())
        }),*].concat()};
    }
    let layouts = layouts! {
        Member: name value;
        Label: name value;
        Input: watermark;
        Timer: size key time clock reserved;
        Poll: size now wait max_bytes;
        Request: size now rows reserved events key marker timeout;
        Host: count_with gauge retry read_members emit_members set_metadata set_row_kind keyed_get keyed_seek keyed_put
            keyed_delete set_keyed_timer record partitions retry_row split dropped set_marker;
        Operator: keyed_timer;
        Source: size create destroy poll committed;
        Sink: size create destroy send recover;
        Codec: size create destroy decode encode;
        Plugin: as_source as_sink as_codec;
    };
    assert_eq!(layouts, include_str!("../abi-1.1/layouts.txt"));
    macro_rules! constants {
        ($($name:ident)*) => {[$(format!("_Static_assert(HG_{0} + 1 == {1}, \"{0}\");\n", stringify!($name), present::$name + 1)),*].concat()};
    }
    let source = constants!(RETRY SPLIT END TIME WALL_CLOCK EVENT_TIME NO_WATERMARK) + &static_assertions(&layouts);
    compile_with_headers(&source, ["tests/abi-1.1", "plugin-api/include"]);
}

#[test]
fn a_plugin_built_from_the_frozen_rust_layouts_runs() {
    let mut sandbox = Sandbox::new();
    let arguments = ["--edition", "2024", "--crate-type", "cdylib", "-C", "strip=symbols", "-o", "bare.so"];
    succeed(sandbox.command("rustc").args(arguments).arg(project("tests/abi-1.0/bare.rs")));
    sandbox.env.push(("HEADGATE_WORKERS", "2".into()));
    for isolation in ["none", "process"] {
        let config = format!(
            "sources: {{in: {{type: stdin}}}}
operators: {{bare: {{type: plugin, from: in, plugin: ./bare.so, isolation: {isolation}}}}}
sinks: {{out: {{type: stdout, from: bare}}}}"
        );
        assert_eq!(column(&sandbox.run(&config, numbered(0..3), 0).events(), "double"), [0, 2, 4]);
    }
}

#[test]
fn a_wrong_status_fails_the_batch_and_is_named() {
    for options in ["", "isolation: process"] {
        let puppet = Puppet::new(Language::C, options);
        puppet.sandbox.write("in.jsonl", orders(&["make", "status"]));
        puppet.sandbox.run(&puppet.config(false), "", 0);
        assert_eq!(puppet.sandbox.events("out.jsonl"), [json!({"total": 0})]);
        assert_eq!(
            puppet.sandbox.text("dead.jsonl").matches("`process` hook returned 7, which is no status").count(),
            2
        );
    }
}

#[test]
#[ignore = "needs valgrind, and two minutes"]
fn the_boundary_is_clean_under_valgrind() {
    for (language, options) in [(Language::C, ""), (Language::Rust, ""), (Language::C, "isolation: process")] {
        let puppet = Puppet::new(language, options);
        let input = orders(&["side", "make", "later", "report", "reject", "astray", "garble"]) + &numbered(0..50);
        puppet.sandbox.write("p.yaml", puppet.config(false));
        // A worker must answer within 10 seconds, and valgrind takes half of them to read the symbols.
        let binary = if options.is_empty() { BINARY } else { "./stripped" };
        if binary != BINARY {
            succeed(puppet.sandbox.command("strip").args([BINARY, "-o", binary]));
        }
        // The second run restores what the first has saved.
        for _ in 0..2 {
            puppet.sandbox.append("in.jsonl", &input);
            let flags =
                "-q --error-exitcode=9 --leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite";
            let mut valgrind = puppet.sandbox.command("valgrind");
            valgrind.args(flags.split(' ')).args((!options.is_empty()).then_some("--trace-children=yes"));
            // A worker's findings show only in the log.
            let log = succeed(valgrind.args([binary, "run", "p.yaml"]));
            assert!(!log.contains("== "), "{log}");
        }
        assert_has(&puppet.sandbox.text("out.jsonl"), "{\"total\":100}");
    }
}

#[test]
fn past_the_limit_on_resident_versions_swaps_go_on_in_workers() {
    const SWAPS: u64 = 270;
    let mut puppet = Puppet::new(Language::C, "");
    puppet.start();
    for edition in 1..=SWAPS {
        puppet.install(edition);
        assert_eq!(puppet.sandbox.api("POST /v1/reload", "").0, 200);
        puppet.sandbox.append("in.jsonl", numbered(edition * 10 - 10..edition * 10));
    }
    let events = puppet.sandbox.output(SWAPS as usize * 10);
    assert!(ids(&events) == range(SWAPS * 10) && column(&events, "n").into_iter().eq(1..=SWAPS * 10));
    assert!(column(&events, "edition").is_sorted() && events.last().unwrap()["edition"] == SWAPS);
    assert_has(&puppet.sandbox.cli("plugin list"), "p/puppet (process)");
    until(|| puppet.sandbox.workers().len() <= 2);
}
