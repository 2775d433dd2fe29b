//! Vector's sources. Each becomes a source, and an operator that adds the fields which Vector would add.

use serde_json::{Map, Value, json};

use super::connections::{client_tls, kafka_client, server_tls};
use super::draft::{Converted, Draft, Section, no_equal, script};
use super::fields::Field;
use super::options::{Options, put};
use headgate_operators::sql::text::string;

const PEER_ADDRESS: &str = r"regexp_extract(META('peer'), '^\[?(.*?)\]?:\d+$', 1)";
const PEER_PORT: &str = r"TRY_CAST(regexp_extract(META('peer'), ':(\d+)$', 1) AS INT)";

const SYSLOG: &str = r#". = parse_syslog!(.message)
sender = parse_regex(%peer, r'^\[?(?P<address>.*?)\]?:\d+$').address ?? null
if sender != null && sender != "unix" { .source_ip = sender }
.timestamp = .timestamp || now()
.source_type = "syslog""#;

const JOURNALD: &str = r#"entry = .
. = object(entry.fields) ?? {}
if entry.priority != null { .PRIORITY = to_string!(entry.priority) }
if entry.pid != null { ._PID = to_string!(entry.pid) }
if entry.unit != null && !exists(._SYSTEMD_UNIT) { ._SYSTEMD_UNIT = entry.unit }
.message = entry.message
.host = entry.host
.timestamp = entry.timestamp
.source_type = "journald""#;

const KUBERNETES: &str = r#"pod = .kubernetes
.kubernetes = compact({
  "pod_name": pod.pod, "pod_namespace": pod.namespace, "pod_uid": pod.uid, "container_name": pod.container,
  "pod_node_name": pod.node, "pod_labels": pod.labels, "pod_annotations": pod.annotations
}, recursive: false)
.file = %file
.source_type = "kubernetes_logs""#;

pub(super) fn convert(kind: &str, options: &mut Options, draft: &mut Draft) -> Converted {
    options.acknowledgements();
    options.accept("log_namespace", &["false"]);
    let (node, fields) = match kind {
        "file" => file(options)?,
        "stdin" => stdin(options)?,
        "socket" => socket(options)?,
        "syslog" => syslog(options)?,
        "http_server" | "http" => http_server(options)?,
        "http_client" => http_client(options)?,
        "kafka" => kafka(options)?,
        "journald" => journald(options),
        "kubernetes_logs" => kubernetes(options),
        "opentelemetry" => return Err("its events have another shape in the `otlp` source".into()),
        "demo_logs" => return Err("only the `tick` and `inline` sources make up events".into()),
        _ => return no_equal(kind),
    };
    draft.has_kafka_source |= kind == "kafka";
    let source = draft.add(Section::Sources, options, "", None, node);
    draft.add_last(options, "_fields", Some(&source), fields);
    Ok(())
}

/// A source, and the operator behind it.
type Pair = (Value, Value);

/// The field that an option such as `host_key` names. An empty name turns the field off.
fn field_for(options: &mut Options, key: &str, default: &str) -> Result<Option<Field>, String> {
    let name = options.text(key).unwrap_or_else(|| default.into());
    if name.is_empty() { Ok(None) } else { Field::parse(&name).map(Some) }
}

/// A `map` that adds fields, each given by its option, its default name and its value. JSON keeps the fields that it has.
fn adding(options: &mut Options, kind: &str, node: &Value, own: &[(&str, &str, &str)]) -> Result<Value, String> {
    let (kind, mut set) = (string(kind), Map::new());
    for (key, default, value) in own.iter().chain(&[("", "source_type", &*kind), ("", "timestamp", "now()")]) {
        if let Some(field) = field_for(options, key, default)?.map(|field| field.sql()) {
            let value = if node["codec"] == "json" { format!("coalesce({field}, {value})") } else { (*value).into() };
            set.insert(field, value.into());
        }
    }
    Ok(json!({"type": "map", "set": set}))
}

fn codec(options: &mut Options) -> &'static str {
    options.choice("decoding.codec", &[("bytes", "text"), ("json", "json")]).unwrap_or("text")
}

fn max_length(options: &mut Options, node: &mut Value) {
    for path in ["max_length", "framing.newline_delimited.max_length"] {
        options.copy_with_unit(path, node, "max_event_size", "B");
    }
}

fn file(options: &mut Options) -> Result<Pair, String> {
    let mut node = json!({"type": "file", "path": null, "follow": true, "codec": "text"});
    options.copy("include", &mut node, "path");
    options.copy("exclude", &mut node, "exclude");
    options.copy("read_from", &mut node, "start");
    options.copy("encoding.charset", &mut node, "encoding");
    options.copy_with_unit("ignore_older_secs", &mut node, "ignore_older", "s");
    options.copy_with_unit("ignore_older", &mut node, "ignore_older", "s");
    options.copy_with_unit("max_line_bytes", &mut node, "max_event_size", "B");
    options.accept("ignore_checkpoints", &["false"]);
    options.accept("line_delimiter", &["\n", "\r\n"]);
    multiline(options, &mut node);
    options.ignore(&["data_dir", "fingerprint", "glob_minimum_cooldown_ms", "max_read_bytes", "oldest_first"]);
    options.ignore(&["ignore_not_found", "internal_metrics", "rotate_wait_secs"]);
    let own = [("file_key", "file", "META('file')"), ("host_key", "host", "hostname()")];
    adding(options, "file", &node, &own).map(|fields| (node, fields))
}

/// Headgate starts an event at each line that matches one pattern. Two of Vector's set-ups mean just that.
fn multiline(options: &mut Options, node: &mut Value) {
    let [mode, start, condition] = ["mode", "start_pattern", "condition_pattern"]
        .map(|key| options.peek(&format!("multiline.{key}")).and_then(|tree| tree.scalar()).unwrap_or_default());
    let is_equal = match mode {
        "halt_before" => start == condition,
        "continue_through" => {
            [r"^\S", r"^[^\s]", r"^\S+", r"^[^\s]+"].contains(&start)
                && [r"^\s", r"^[\s]", r"^\s+", r"^[\s]+"].contains(&condition)
        }
        _ => false,
    };
    if is_equal {
        options.copy("multiline.start_pattern", node, "multiline.start");
        options.copy_with_unit("multiline.timeout_ms", node, "multiline.timeout", "ms");
    }
    if let Some(rest) = options.take("multiline").filter(|_| !is_equal) {
        options
            .error(rest.spot, "`multiline` is left out; set `multiline.start` to a pattern for an event's first line");
    }
}

fn stdin(options: &mut Options) -> Result<Pair, String> {
    let mut node = json!({"type": "stdin", "codec": codec(options)});
    options.accept("framing.method", &["newline_delimited"]);
    max_length(options, &mut node);
    adding(options, "stdin", &node, &[("host_key", "host", "hostname()")]).map(|fields| (node, fields))
}

/// The address of a socket, and whether it carries datagrams.
pub(super) fn socket_address(options: &mut Options) -> Result<(String, bool), String> {
    let is_datagram = options.choice("unix_mode", &[("Stream", false), ("Datagram", true)]) == Some(true);
    let unix = if is_datagram { "unixgram" } else { "unix" };
    let schemes =
        [("tcp", "tcp"), ("udp", "udp"), ("unix", unix), ("unix_stream", unix), ("unix_datagram", "unixgram")];
    let scheme = options.choice("mode", &schemes).ok_or("its `mode` is missing or unknown")?;
    let address = options.text(if scheme.starts_with("unix") { "path" } else { "address" });
    let address = address.filter(|address| !address.starts_with("systemd")).ok_or("it has no address of its own")?;
    options.ignore(&["receive_buffer_bytes", "send_buffer_bytes", "keepalive", "shutdown_timeout_secs"]);
    Ok((format!("{scheme}://{address}"), matches!(scheme, "udp" | "unixgram")))
}

pub(super) fn socket_framing(options: &mut Options, is_datagram: bool) -> &'static str {
    let known = [
        ("newline_delimited", "newline"),
        ("bytes", "message"),
        ("length_delimited", "length"),
        ("octet_counting", "octet_count"),
    ];
    options.choice("framing.method", &known).unwrap_or(if is_datagram { "message" } else { "newline" })
}

fn socket(options: &mut Options) -> Result<Pair, String> {
    let (address, is_datagram) = socket_address(options)?;
    let framing = socket_framing(options, is_datagram);
    let mut node = json!({"type": "socket", "listen": address, "framing": framing, "codec": codec(options)});
    max_length(options, &mut node);
    server_tls(options, &mut node);
    let own: &[_] = if address.starts_with("unix") {
        &[("host_key", "host", "'(unnamed)'")]
    } else {
        &[("host_key", "host", PEER_ADDRESS), ("port_key", "port", PEER_PORT)]
    };
    adding(options, "socket", &node, own).map(|fields| (node, fields))
}

fn syslog(options: &mut Options) -> Result<Pair, String> {
    let (address, is_datagram) = socket_address(options)?;
    let framing = if is_datagram { "message" } else { "octet_count" };
    let mut node = json!({"type": "socket", "listen": address, "framing": framing, "codec": "text"});
    max_length(options, &mut node);
    server_tls(options, &mut node);
    let host = field_for(options, "host_key", "host")?.map(|host| format!("\n{} = .hostname || sender", host.vrl()));
    Ok((node, script(format!("{SYSLOG}{}", host.unwrap_or_default()))))
}

fn http_server(options: &mut Options) -> Result<Pair, String> {
    let older = options.choice("encoding", &[("text", "text"), ("json", "json"), ("ndjson", "json")]);
    let mut node = json!({"type": "http", "listen": null, "codec": older.unwrap_or_else(|| codec(options))});
    options.copy("address", &mut node, "listen");
    server_tls(options, &mut node);
    options.accept("method", &["POST", "PUT"]);
    options.accept("response_code", &["200"]);
    options.ignore(&["keepalive"]);
    options.accept(
        "framing.method",
        if node["codec"] == "json" { &["newline_delimited", "bytes"] } else { &["newline_delimited"] },
    );
    let path = options.text("path").unwrap_or_else(|| "/".into());
    options.accept("strict_path", &["true", "false"]);
    options.warn(options.spot, format!("requests to any path are taken, and each event's `path` is `{path}`"));
    let own = [("path_key", "path", &*string(&path)), ("host_key", "", PEER_ADDRESS)];
    adding(options, "http_server", &node, &own).map(|fields| (node, fields))
}

fn http_client(options: &mut Options) -> Result<Pair, String> {
    let mut node = json!({"type": "http_get", "url": null, "every": "15s", "codec": codec(options)});
    options.copy("endpoint", &mut node, "url");
    options.copy_with_unit("scrape_interval_secs", &mut node, "every", "s");
    options.copy_with_unit("scrape_timeout_secs", &mut node, "timeout", "s");
    options.accept("method", &["GET"]);
    if options.choice("framing.method", &[("newline_delimited", ())]).is_none() && node["codec"] == "text" {
        options.warn(options.spot, "each line of a body is an event, where Vector makes one of the whole body");
    }
    for header in options.entries("headers") {
        node["headers"][header.key] = header.value.to_string().into();
    }
    if options.choice("auth.strategy", &[("bearer", ())]).is_some() {
        put(&mut node, "headers.Authorization", format!("Bearer {}", options.text("auth.token").unwrap_or_default()));
    }
    client_tls(options, &mut node);
    adding(options, "http_client", &node, &[]).map(|fields| (node, fields))
}

fn kafka(options: &mut Options) -> Result<Pair, String> {
    let mut node = json!({"type": "kafka", "codec": codec(options)});
    kafka_client(options, &mut node);
    let reset = node.get_mut("properties").and_then(|all| all.as_object_mut()?.shift_remove("auto.offset.reset"));
    let topics = options.texts("topics").unwrap_or_default();
    if topics.iter().any(|topic| topic.starts_with('^')) {
        // Vector's pattern needs to match only the start of a name.
        let whole = |topic: &String| match topic.strip_prefix('^') {
            Some(pattern) => format!("(?:{pattern}).*"),
            None => topic.replace('.', r"\."),
        };
        node["topic_pattern"] = topics.iter().map(whole).collect::<Vec<_>>().join("|").into();
    } else {
        node["topics"] = topics.into();
    }
    options.copy("group_id", &mut node, "group");
    let own = options.text("auto_offset_reset");
    let reset = reset.as_ref().and_then(Value::as_str).or(own.as_deref());
    node["start"] = match reset.unwrap_or("largest") {
        "smallest" | "earliest" | "beginning" => "beginning",
        "largest" | "latest" | "end" => "end",
        other => return Err(format!("Headgate has no equal for `auto_offset_reset: {other}`")),
    }
    .into();
    options.accept("framing.method", &["bytes"]);
    options.ignore(&["commit_interval_ms", "drain_timeout_ms", "metrics"]);
    let mut lines = vec![
        "if %kafka.tombstone == true { abort }".to_owned(),
        "headers = {}".into(),
        "for_each(array(%kafka.headers) ?? []) -> |_, header| { headers = set!(headers, [header.key], header.value) }"
            .into(),
        r#".timestamp = from_unix_timestamp(%kafka.timestamp, "milliseconds") ?? now()"#.into(),
        r#".source_type = "kafka""#.into(),
    ];
    for (key, default, value) in [
        ("key_field", "message_key", "%kafka.key"),
        ("topic_key", "topic", "%kafka.topic"),
        ("partition_key", "partition", "%kafka.partition"),
        ("offset_key", "offset", "%kafka.offset"),
        ("headers_key", "headers", "headers"),
    ] {
        lines.extend(field_for(options, key, default)?.map(|field| format!("{} = {value}", field.vrl())));
    }
    Ok((node, script(lines.join("\n"))))
}

fn journald(options: &mut Options) -> Pair {
    let (mut node, mut text) = (json!({"type": "journald"}), JOURNALD.to_owned());
    options.copy("journal_directory", &mut node, "directory");
    if let Some(units) = options.texts("include_units").filter(|units| !units.is_empty()) {
        node["units"] = units.into();
    }
    let is_one_boot = options.flag("current_boot_only") != Some(false);
    if options.flag("since_now") == Some(true) {
        node["start"] = "end".into();
    } else if is_one_boot {
        options.warn(options.spot, "the first start also reads the entries of earlier boots; `start: end` skips them");
    }
    options.ignore(&["data_dir", "batch_size"]);
    let with_type = |unit: String| if unit.contains('.') { unit } else { unit + ".service" };
    let units: Vec<_> = options.texts("exclude_units").into_iter().flatten().map(with_type).collect();
    let mut excluded = matches(options, "exclude_matches");
    excluded.extend((!units.is_empty()).then(|| format!("includes({}, ._SYSTEMD_UNIT)", json!(units))));
    // An entry is wanted if it has one of the units or one of the matches, which only the script can tell.
    let mut included = matches(options, "include_matches");
    if !included.is_empty() {
        if let Some(units) = node.as_object_mut().and_then(|node| node.shift_remove("units")) {
            let units =
                units.as_array().into_iter().flatten().filter_map(Value::as_str).map(|unit| with_type(unit.into()));
            included.push(format!("includes({}, ._SYSTEMD_UNIT)", units.collect::<Value>()));
        }
        excluded.push(format!("!({})", included.join(" || ")));
    }
    for condition in excluded {
        text += &format!("\nif {condition} {{ abort }}");
    }
    (node, script(text))
}

/// A condition for each field that a map of values names.
fn matches(options: &mut Options, key: &str) -> Vec<String> {
    let names: Vec<_> = options.peek(key).iter().flat_map(|map| map.entries()).map(|entry| entry.key.clone()).collect();
    let mut condition = |name: &String| {
        let field = Field::named(
            [("MESSAGE", "message"), ("_HOSTNAME", "host")]
                .iter()
                .find(|(raw, _)| raw == name)
                .map_or(name, |(_, renamed)| renamed),
        );
        Some(format!("includes({}, {})", json!(options.texts(&format!("{key}.{name}"))?), field.vrl()))
    };
    names.iter().filter_map(&mut condition).collect()
}

fn kubernetes(options: &mut Options) -> Pair {
    let mut node = json!({"type": "kubernetes"});
    options.copy("include_paths_glob_patterns", &mut node, "path");
    options.copy("exclude_paths_glob_patterns", &mut node, "exclude");
    options.copy("read_from", &mut node, "start");
    options.copy("self_node_name", &mut node, "api.node");
    options.accept("auto_partial_merge", &["true"]);
    options.ignore(&["data_dir", "glob_minimum_cooldown_ms", "max_read_bytes", "oldest_first", "fingerprint_lines"]);
    options.ignore(&["delay_deletion_ms", "use_apiserver_cache", "internal_metrics", "rotate_wait_secs"]);
    options.warn(
        options.spot,
        "`kubernetes` lacks the pod's addresses and owner, the container's id and image, and the labels of the namespace \
         and the node; the label `vector.dev/exclude` has no effect",
    );
    (node, script(KUBERNETES))
}
