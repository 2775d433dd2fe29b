//! Vector's sinks.

use serde_json::{Value, json};

use super::connections::{batch, client_tls, kafka_client, requests};
use super::draft::{Converted, Draft, no_equal};
use super::encoding::Reshaping;
use super::fields::{self, Field, event_time, fields_of};
use super::options::{Options, put};
use super::sources::{socket_address, socket_framing};

pub(super) fn convert(kind: &str, options: &mut Options, draft: &mut Draft) -> Converted {
    options.acknowledgements();
    let mut reshaping = Reshaping::read(options)?;
    let mut node = match kind {
        "console" => console(options, &mut reshaping)?,
        "blackhole" => {
            options.ignore(&["print_interval_secs"]);
            json!({"type": "discard"})
        }
        "file" => file(options, &mut reshaping)?,
        "socket" => socket(options, &mut reshaping)?,
        "http" => http(options, &mut reshaping)?,
        "kafka" => kafka(options, &mut reshaping, draft.has_kafka_source)?,
        "elasticsearch" => elasticsearch(options, &mut reshaping)?,
        "loki" => loki(options, &mut reshaping)?,
        "clickhouse" => clickhouse(options)?,
        "postgres" => postgres(options)?,
        "aws_s3" => s3(options, &mut reshaping)?,
        "opentelemetry" => return Err("the `otlp` sink takes events of another shape".into()),
        _ => return no_equal(kind),
    };
    buffer(options, &mut node);
    reshaping.add_sink(options, node, draft);
    Ok(())
}

pub(super) fn buffer(options: &mut Options, node: &mut Value) {
    options.accept("buffer.when_full", &["block"]);
    if options.choice("buffer.type", &[("disk", true), ("memory", false)]) == Some(true) {
        put(node, "buffer.when_full", "disk");
        options.copy_with_unit("buffer.max_size", node, "max_spill", "B");
        return;
    }
    options.copy_with_unit("buffer.max_size", node, "buffer.max_size", "B");
    if let Some(policy) = options.choice("buffer.when_full", &[("drop_newest", "drop")]) {
        put(node, "buffer.when_full", policy);
    }
    if let Some(count) = options.take("buffer.max_events") {
        options.warn(count.spot, "`buffer.max_events` is left out; a buffer is limited in bytes, by `buffer.max_size`");
    }
}

fn required(options: &mut Options, option: &str) -> Result<String, String> {
    options.text(option).ok_or_else(|| format!("it has no `{option}`"))
}

/// An option that is a template in Vector, and plain text here.
fn fixed(options: &mut Options, option: &str) -> Result<String, String> {
    let text = required(options, option)?;
    if text.contains("{{") || (option != "uri" && text.contains('%')) {
        Err(format!("its `{option}` cannot be a template"))
    } else {
        Ok(text)
    }
}

fn compression(options: &mut Options, default: &'static str) -> &'static str {
    options.choice("compression", &[("none", "none"), ("gzip", "gzip"), ("zstd", "zstd")]).unwrap_or(default)
}

fn console(options: &mut Options, reshaping: &mut Reshaping) -> Result<Value, String> {
    let mut node = json!({"type": "stdout"});
    options.accept("target", &["stdout"]);
    options.accept("framing.method", &["newline_delimited"]);
    reshaping.set_codec(options, &mut node).map(|()| node)
}

fn file(options: &mut Options, reshaping: &mut Reshaping) -> Result<Value, String> {
    let mut node = json!({"type": "file"});
    reshaping.set_codec(options, &mut node)?;
    let path = reshaping.template(&required(options, "path")?)?;
    node[if path.contains("{{") { "path_template" } else { "path" }] = path.clone().into();
    if let kind @ ("gzip" | "zstd") = compression(options, "none") {
        node["compression"] = kind.into();
    }
    options.accept("framing.method", &["newline_delimited"]);
    options.accept("timezone", &["UTC", "Etc/UTC"]);
    options.ignore(&["idle_timeout_secs", "internal_metrics"]);
    Ok(node)
}

fn socket(options: &mut Options, reshaping: &mut Reshaping) -> Result<Value, String> {
    let (address, is_datagram) = socket_address(options)?;
    let mut node = json!({"type": "socket", "to": address, "framing": socket_framing(options, is_datagram)});
    if options.peek("tls.enabled").and_then(|enabled| enabled.scalar()) == Some("true") {
        client_tls(options, &mut node);
    } else {
        // Vector ignores the other options of TLS too.
        options.take("tls");
    }
    reshaping.set_codec(options, &mut node).map(|()| node)
}

fn http(options: &mut Options, reshaping: &mut Reshaping) -> Result<Value, String> {
    let mut node = json!({"type": "http", "url": fixed(options, "uri")?});
    reshaping.set_codec(options, &mut node)?;
    if let Some(method) = options.text("method") {
        node["method"] = method.to_uppercase().into();
    }
    if options.choice("framing.method", &[("newline_delimited", ())]).is_none() && node["codec"] == "json" {
        node["body"] = match ["payload_prefix", "payload_suffix"].map(|key| options.text(key).unwrap_or_default()) {
            [prefix, suffix] if prefix.is_empty() && suffix.is_empty() => "array".into(),
            [prefix, suffix] => json!({"prefix": prefix + "[", "suffix": format!("]{suffix}")}),
        };
    }
    requests(options, &mut node, "none");
    Ok(node)
}

fn kafka(options: &mut Options, reshaping: &mut Reshaping, has_kafka_source: bool) -> Result<Value, String> {
    let mut node = json!({"type": "kafka"});
    kafka_client(options, &mut node);
    reshaping.set_codec(options, &mut node)?;
    node["topic"] = reshaping.template(&required(options, "topic")?)?.into();
    node["time"] = event_time(&reshaping.field(&Field::named("timestamp"))).into();
    if let Some(key) = options.text("key_field") {
        node["key"] = reshaping.field(&Field::parse(&key)?).into();
    }
    // Without this, a record would keep the key and the headers that it was read with.
    match options.text("headers_key").or_else(|| options.text("headers_field")) {
        Some(key) => {
            let headers = Field::parse(&key)?.vrl();
            reshaping.metadata.push(format!("%kafka = {{ \"headers\": object({headers}) ?? {{}} }}"));
        }
        None if has_kafka_source => reshaping.metadata.push("%kafka = {}".into()),
        None => {}
    }
    options.ignore(&["message_timeout_ms", "healthcheck_topic"]);
    Ok(node)
}

fn elasticsearch(options: &mut Options, reshaping: &mut Reshaping) -> Result<Value, String> {
    let endpoints = options.texts("endpoints").or_else(|| options.texts("endpoint")).unwrap_or_default();
    let url = endpoints.first().ok_or("it has no `endpoints`")?;
    let scheme = if url.contains("://") || url.starts_with('$') { "" } else { "http://" };
    let mut node = json!({"type": "elasticsearch", "url": format!("{scheme}{url}")});
    options.accept("doc_type", &["_doc"]);
    options.accept("opensearch_service_type", &["managed"]);
    if endpoints.len() > 1 {
        options.error(options.spot, "only the first of `endpoints` is used; put a load balancer in front of them");
    }
    let id = options.text("id_key").map(|key| Field::parse(&key)).transpose()?;
    if let Some(id) = &id {
        reshaping.change(format!("del({})", id.vrl()));
        options.warn(
            options.spot,
            "an event that lacks `id_key` goes to `err`, where Vector lets the server choose an id",
        );
    }
    let index = if options.choice("mode", &[("data_stream", true), ("bulk", false), ("normal", false)]) == Some(true) {
        node["action"] = "create".into();
        data_stream(options, reshaping)?
    } else {
        if let Some(action) = options.choice("bulk.action", &[("index", "index"), ("create", "create")]) {
            node["action"] = action.into();
        }
        options.text("bulk.index").unwrap_or_else(|| "vector-%Y.%m.%d".into())
    };
    node["index"] = reshaping.template(&index)?.into();
    if let Some(id) = &id {
        node["id"] = reshaping.field(id).into();
    }
    options.copy("pipeline", &mut node, "pipeline");
    options.ignore(&["api_version", "suppress_type_name", "request_retry_partial", "distribution"]);
    requests(options, &mut node, "none");
    Ok(node)
}

/// Returns the template of the stream's name.
fn data_stream(options: &mut Options, reshaping: &mut Reshaping) -> Result<String, String> {
    reshaping.change("if exists(.timestamp) { .\"@timestamp\" = del(.timestamp) }");
    let adds_fields = options.flag("data_stream.sync_fields") != Some(false);
    let mut parts = Vec::new();
    for (key, default) in [("type", "logs"), ("dataset", "generic"), ("namespace", "default")] {
        let part = options.text(&format!("data_stream.{key}")).unwrap_or_else(|| default.into());
        if adds_fields && part.contains(['{', '%', '$']) {
            options
                .error(options.spot, format!("the field `data_stream.{key}` is not added, since it is not fixed text"));
        } else if adds_fields {
            reshaping.change(format!("if !exists(.data_stream.{key}) {{ .data_stream.{key} = {} }}", json!(part)));
        }
        parts.push(part);
    }
    if options.flag("data_stream.auto_routing") != Some(false) {
        options.warn(options.spot, "the `data_stream` fields of an event do not choose its stream");
    }
    options.accept("bulk.action", &["create"]);
    Ok(parts.join("-"))
}

fn loki(options: &mut Options, reshaping: &mut Reshaping) -> Result<Value, String> {
    let mut node = json!({"type": "loki", "url": required(options, "endpoint")?});
    let labels = options.entries("labels");
    if options.flag("remove_label_fields") == Some(true) {
        for label in &labels {
            for field in fields_of(&label.value.to_string())? {
                reshaping.change(format!("del({})", field.vrl()));
            }
        }
    }
    let has_only_message = options.peek("encoding.codec").and_then(|codec| codec.scalar()) == Some("text");
    if options.flag("remove_timestamp") != Some(false) && !has_only_message {
        reshaping.change("del(.timestamp)");
    }
    let mut format = Value::Null;
    reshaping.set_codec(options, &mut format)?;
    match format["codec"].as_str() {
        Some("text") => node["line"] = "coalesce(message, '')".into(),
        Some("json") => {}
        _ => return Err("a line for Loki cannot be CSV".into()),
    }
    node["time"] = event_time(&reshaping.field(&Field::named("timestamp"))).into();
    for label in labels {
        if label.key.contains(['*', '{']) {
            options.error(label.spot, format!("the label `{}` is left out; a label's name must be fixed", label.key));
        } else {
            // Loki ignores an empty label, and Vector leaves out one whose field is missing.
            let read = |field: &Field| format!("coalesce({}, '')", reshaping.field(field));
            node["labels"][label.key] = fields::template(&label.value.to_string(), read)?.into();
        }
    }
    if let Some(tenant) = options.text("tenant_id") {
        if tenant.contains("{{") {
            options.warn(options.spot, "an event that lacks the field in `tenant_id` goes to `err`");
        }
        node["tenant"] = reshaping.template(&tenant)?.into();
    }
    options.accept("path", &["/loki/api/v1/push"]);
    options.accept("out_of_order_action", &["accept"]);
    if options.choice("compression", &[("snappy", ())]).is_some() {
        options.warn(options.spot, "requests are JSON in gzip, in place of Protobuf in snappy");
    }
    requests(options, &mut node, "gzip");
    Ok(node)
}

fn clickhouse(options: &mut Options) -> Result<Value, String> {
    let mut url = required(options, "endpoint")?;
    if let Some(skips) = options.flag("skip_unknown_fields") {
        url += &format!(
            "{}input_format_skip_unknown_fields={}",
            if url.contains('?') { '&' } else { '?' },
            u8::from(skips)
        );
    }
    let mut node = json!({"type": "clickhouse", "url": url, "table": fixed(options, "table")?});
    if options.peek("database").is_some() {
        node["database"] = fixed(options, "database")?.into();
    }
    options.accept("format", &["json_each_row"]);
    options.accept("date_time_best_effort", &["true", "false"]);
    requests(options, &mut node, "gzip");
    Ok(node)
}

fn postgres(options: &mut Options) -> Result<Value, String> {
    let mut node =
        json!({"type": "postgres", "url": required(options, "endpoint")?, "table": fixed(options, "table")?});
    options.ignore(&["pool_size"]);
    batch(options, &mut node);
    Ok(node)
}

fn s3(options: &mut Options, reshaping: &mut Reshaping) -> Result<Value, String> {
    let mut node = json!({"type": "archive", "to": format!("s3://{}", required(options, "bucket")?)});
    reshaping.set_codec(options, &mut node)?;
    let prefix = options.text("key_prefix").unwrap_or_else(|| "date=%F".into());
    if !prefix.trim_matches('/').is_empty() {
        node["partition"] = reshaping.template(prefix.trim_matches('/'))?.into();
    }
    node["compression"] = compression(options, "gzip").into();
    options.copy_with_unit("batch.max_bytes", &mut node, "roll.max_size", "B");
    options.copy_with_unit("batch.timeout_secs", &mut node, "roll.max_age", "s");
    for key in ["region", "endpoint", "force_path_style"] {
        options.copy(key, &mut node, &format!("s3.{key}"));
    }
    for key in ["access_key_id", "secret_access_key", "session_token"] {
        options.copy(&format!("auth.{key}"), &mut node, &format!("s3.{key}"));
    }
    options.copy("tls.ca_file", &mut node, "s3.tls.ca");
    options.accept("timezone", &["UTC", "Etc/UTC"]);
    options.accept("filename_append_uuid", &["true"]);
    if options.choice("framing.method", &[("newline_delimited", ())]).is_none() && node["codec"] == "json" {
        options.warn(options.spot, "each object holds JSON lines, where Vector's holds one array");
    }
    options.warn(options.spot, "`key_prefix` is a folder, and the objects in it have other names than Vector's");
    Ok(node)
}
