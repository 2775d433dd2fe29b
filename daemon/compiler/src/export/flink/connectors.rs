//! Sources and sinks as Flink's tables.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::Value;

use super::types::Type;
use headgate_data::codec::{Decoding, unpack};
use headgate_data::event::OUT;
use headgate_engine::GraphNode;
use headgate_model::vars::{Binder, Secrets};

const SAMPLED_BYTES: u64 = 64 << 20;

pub(super) type Options = Vec<(String, String)>;

/// A node's options, bound to its variables' defaults. Secrets stay references unless `with_secrets` is set, which is
/// only for values that are not exported.
pub(super) fn options_of(node: &GraphNode, with_secrets: bool) -> Result<Value, String> {
    let spec = &node.unbound.spec;
    let references =
        Secrets(spec.secrets.0.keys().map(|reference| (reference.clone(), Ok(reference.clone()))).collect());
    let lookup = |name: &str| {
        spec.defaults.get(name).map(|default| if with_secrets { &default.value } else { &default.shown }.clone())
    };
    let mut binder = Binder::new(&lookup, if with_secrets { &spec.secrets } else { &references });
    let options = binder.bind(&spec.options, "", &node.unbound.schema);
    if let Some(name) = binder.used.keys().find(|name| lookup(name).is_none()) {
        return Err(format!("${name} has no default, and Flink has no variables; give it one with `--set`"));
    }
    binder.problems.first().map_or(Ok(options), |problem| Err(problem.message.clone()))
}

/// Refuses any option that is not in `taken`, the exported options, unless it only tunes this daemon.
fn check_taken(options: &Value, taken: &[&str]) -> Result<(), String> {
    let is_stray = |key: &&String| {
        !taken.contains(&&***key) && !["buffer", "max_spill", "metrics_every", "max_event_size"].contains(&&***key)
    };
    let stray = options.as_object().into_iter().flat_map(|options| options.keys()).find(is_stray);
    stray.map_or(Ok(()), |key| Err(format!("Flink has no equivalent of the option `{key}`")))
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

fn pairs<const N: usize>(options: [(&str, &str); N]) -> Options {
    options.map(|(key, value)| (key.into(), value.into())).into()
}

fn check_json(options: &Value) -> Result<(), String> {
    let other = options["codec"].as_str().filter(|codec| *codec != "json");
    other.map_or(Ok(()), |codec| Err(format!("only the `json` codec is exported, not `{codec}`")))
}

fn kafka(options: &Value, topic: &str, format: &str) -> Options {
    let mut table = pairs([
        ("connector", "kafka"),
        ("topic", topic),
        ("properties.bootstrap.servers", &text(&options["brokers"])),
        ("format", format),
    ]);
    table.extend(
        options["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (format!("properties.{key}"), text(value))),
    );
    table
}

fn pattern_of(node: &GraphNode, options: &Value) -> Result<PathBuf, String> {
    match options["path"].as_array().map(Vec::as_slice) {
        Some([Value::String(pattern)]) if pattern.starts_with("s3://") => Err("a path in S3 is not exported".into()),
        Some([Value::String(pattern)]) => Ok(node.unbound.spec.folder.join(pattern).components().collect()),
        _ => Err("Flink reads one path or glob for each table".into()),
    }
}

/// Flink takes a folder, and a regular expression that every folder on the way must match too.
fn files(pattern: &Path) -> Result<Options, String> {
    let folder = pattern.parent().unwrap_or(pattern).to_string_lossy();
    let name = pattern.file_name().unwrap_or_default().to_string_lossy();
    if folder.contains(['*', '?', '[']) || name.contains(['[', '{']) {
        return Err("Flink's globs take only `*` and `?`, and those only in a file's name".into());
    } else if !name.contains(['*', '?']) {
        return Ok(pairs([("path", &format!("file://{}", pattern.display()))]));
    }
    let names = regex::escape(&name).replace("\\*", "[^/]*").replace("\\?", "[^/]");
    Ok(pairs([
        ("path", &format!("file://{folder}")),
        ("source.path.regex-pattern", &format!("{}(/{names})?", regex::escape(&folder))),
    ]))
}

pub(super) fn source(node: &GraphNode, kind: &str) -> Result<Options, String> {
    let options = options_of(node, false)?;
    check_json(&options)?;
    let at_end = options["start"] == "end";
    let mut table;
    match kind {
        "file" if at_end => return Err("Flink cannot start at the end of files".into()),
        "file" if !node.finite => {
            return Err("Flink reads a file once, and would miss the lines that `follow` finds appended".into());
        }
        "file" => {
            check_taken(&options, &["path", "follow", "start", "codec"])?;
            table = [pairs([("connector", "filesystem"), ("format", "json")]), files(&pattern_of(node, &options)?)?]
                .concat();
        }
        "kafka" => {
            check_taken(&options, &["brokers", "topics", "group", "start", "until", "properties", "codec"])?;
            table = kafka(&options, &text(&options["topics"]).replace(',', ";"), "json");
            // The Java client would also deliver the records of aborted transactions.
            if options["properties"].get("isolation.level").is_none() {
                table.extend(pairs([("properties.isolation.level", "read_committed")]));
            }
            let reset = if at_end { "latest" } else { "earliest" };
            table.extend(match options["group"].as_str() {
                Some(group) => pairs([
                    ("properties.group.id", group),
                    ("scan.startup.mode", "group-offsets"),
                    ("properties.auto.offset.reset", reset),
                ]),
                None => pairs([("scan.startup.mode", &format!("{reset}-offset"))]),
            });
            if node.finite {
                table.extend(pairs([("scan.bounded.mode", "latest-offset")]));
            }
        }
        _ => return Err(format!("Flink has no `{kind}` source; `file` and `kafka` are exported")),
    }
    Ok(table)
}

pub(super) fn sink(node: &GraphNode, kind: &str, updates: bool) -> Result<Options, String> {
    let options = options_of(node, false)?;
    check_json(&options)?;
    let (taken, table): (&[&str], _) = match kind {
        "stdout" => (&["codec"], pairs([("connector", "print")])),
        "discard" => (&[], pairs([("connector", "blackhole")])),
        "file" if updates => {
            return Err("Flink cannot write a changelog to files; write to Kafka, or use a \
            window"
                .into());
        }
        "file" => {
            let path: PathBuf = node.unbound.spec.folder.join(text(&options["path"])).components().collect();
            (
                &["path", "codec"],
                pairs([
                    ("connector", "filesystem"),
                    ("format", "json"),
                    ("path", &format!("file://{}", path.display())),
                ]),
            )
        }
        "kafka" if options["topic"].as_array().is_some_and(|parts| parts.len() > 1) => {
            return Err("Flink has no equivalent of a template in `topic`".into());
        }
        "kafka" => (
            &["brokers", "topic", "properties", "codec"],
            kafka(&options, &text(&options["topic"]), if updates { "debezium-json" } else { "json" }),
        ),
        _ => return Err(format!("Flink has no `{kind}` sink; `file`, `kafka`, `stdout` and `discard` are exported")),
    };
    check_taken(&options, taken).map(|()| table)
}

/// A source's columns: what its schema declares, and whatever else the sample or its own files show. If some events were
/// not seen, the columns that had only integers so far are named too.
pub(super) fn columns(
    node: &GraphNode,
    kind: &str,
    sample: Option<&PathBuf>,
) -> Result<(IndexMap<String, Type>, Vec<String>), String> {
    let own = || {
        let paths = glob::glob(pattern_of(node, &options_of(node, true).ok()?).ok()?.to_str()?).ok()?;
        Some(paths.flatten().filter(|path| path.is_file()).collect())
    };
    let paths: Vec<_> =
        sample.map(|path| vec![path.clone()]).or_else(|| own().filter(|_| kind == "file")).unwrap_or_default();
    let declared: IndexMap<_, _> =
        node.outputs[OUT].columns().map(|(name, kind)| (name, Type::declared(kind))).collect();
    let is_declared = |name: &str| declared.get(name).is_some_and(Option::is_some);
    let (mut columns, mut room) = (IndexMap::<String, Type>::new(), SAMPLED_BYTES);
    for path in paths {
        let unreadable = |error: std::io::Error| format!("cannot read the sample {}: {error}", path.display());
        let file =
            std::fs::File::open(&path).and_then(|file| unpack(file, &Decoding::default())).map_err(unreadable)?;
        let mut lines = BufReader::new(file.take(room));
        for line in lines.by_ref().split(b'\n') {
            let event = serde_json::from_slice::<serde_json::Map<_, _>>(&line.map_err(unreadable)?);
            for (name, value) in event.unwrap_or_default() {
                let column = columns.entry(name.clone()).or_insert(Type::Unknown);
                if !is_declared(&name) {
                    let found = Type::of(&value).and_then(|found| column.unite(&found));
                    *column = found
                        .map_err(|why| format!("the field `{name}` needs a type in `outputs.out.schema`: {why}"))?;
                }
            }
        }
        room = lines.get_ref().limit();
    }
    let mut guessed = Vec::new();
    for (name, kind) in columns.iter_mut().filter(|(name, _)| (sample.is_some() || room == 0) && !is_declared(name)) {
        if *kind == Type::Int { guessed.push(name.clone()) } else { kind.widen_integers() }
    }
    for (name, kind) in &declared {
        let kind = kind
            .clone()
            .or_else(|| columns.get(*name).cloned())
            .ok_or_else(|| format!("Flink needs a sample that shows what is in `{name}`"))?;
        columns.insert((*name).into(), kind);
    }
    if columns.is_empty() {
        Err(format!(
            "Flink needs the columns; give `outputs.out.schema`, or JSON lines with `--sample {}=FILE`",
            node.config_name()
        ))
    } else {
        Ok((columns, guessed))
    }
}
