//! The options that several of Vector's sources and sinks share: TLS, logins, requests and Kafka's client.

use serde_json::Value;

use super::options::{Options, put};

/// Takes the options of TLS, and returns whether `tls.enabled` is set.
fn tls_files(options: &mut Options, node: &mut Value, authority: &str) -> Option<bool> {
    options.copy("tls.crt_file", node, "tls.cert");
    options.copy("tls.key_file", node, "tls.key");
    options.copy("tls.ca_file", node, authority);
    options.flag("tls.enabled")
}

pub(super) fn server_tls(options: &mut Options, node: &mut Value) {
    if options.peek("tls.enabled").and_then(|enabled| enabled.scalar()) != Some("true") {
        options.accept("tls.enabled", &["false"]);
        return;
    }
    let checks_clients = options.flag("tls.verify_certificate") == Some(true);
    options.accept("tls.verify_hostname", &["true", "false"]);
    if checks_clients && options.peek("tls.ca_file").is_none() {
        options.error(
            options.spot,
            "clients are not checked; set `tls.client_ca` to the authorities of their certificates",
        );
    }
    tls_files(options, node, if checks_clients { "tls.client_ca" } else { "tls.ca" });
}

/// Headgate always verifies the server, so an option that turns this off is reported.
pub(super) fn client_tls(options: &mut Options, node: &mut Value) {
    options.accept("tls.verify_certificate", &["true"]);
    options.accept("tls.verify_hostname", &["true"]);
    if tls_files(options, node, "tls.ca") == Some(true) && node.get("tls").is_none() {
        node["tls"] = serde_json::json!({});
    }
}

pub(super) fn login(options: &mut Options, node: &mut Value) {
    match options.choice("auth.strategy", &[("basic", true), ("bearer", false)]) {
        Some(true) => {
            options.copy("auth.user", node, "auth.user");
            options.copy("auth.password", node, "auth.password");
        }
        Some(false) => options.copy("auth.token", node, "auth.token"),
        None => {}
    }
}

pub(super) fn batch(options: &mut Options, node: &mut Value) {
    options.copy("batch.max_events", node, "batch.max_events");
    options.copy_with_unit("batch.max_bytes", node, "batch.max_size", "B");
    options.copy_with_unit("batch.timeout_secs", node, "batch.timeout", "s");
    options.copy_with_unit("request.timeout_secs", node, "timeout", "s");
    options.copy_with_unit("request.retry_max_duration_secs", node, "retry.max_backoff", "s");
    options.ignore(&[
        "request.retry_initial_backoff_secs",
        "request.retry_jitter_mode",
        "request.adaptive_concurrency",
    ]);
}

/// What all sinks that make HTTP requests have. `compression` is Vector's default for the sink.
pub(super) fn requests(options: &mut Options, node: &mut Value, compression: &str) {
    client_tls(options, node);
    login(options, node);
    for header in [options.entries("headers"), options.entries("request.headers")].into_iter().flatten() {
        node["headers"][header.key] = header.value.to_string().into();
    }
    let known = [("none", "none"), ("gzip", "gzip"), ("zstd", "zstd")];
    let chosen = options.choice("compression", &known).or_else(|| options.choice("compression.algorithm", &known));
    node["compression"] = chosen.unwrap_or(compression).into();
    if let Some(count) =
        options.count("request.concurrency").or_else(|| options.choice("request.concurrency", &[("none", 1)]))
    {
        node["concurrency"] = count.into();
    }
    options.ignore(&["request.concurrency", "compression.level"]);
    batch(options, node);
}

pub(super) fn kafka_client(options: &mut Options, node: &mut Value) {
    options.copy("bootstrap_servers", node, "brokers");
    let mut properties = serde_json::Map::new();
    let [has_tls, has_sasl] = ["tls.enabled", "sasl.enabled"].map(|path| options.flag(path) == Some(true));
    let protocol = [["plaintext", "sasl_plaintext"], ["ssl", "sasl_ssl"]][usize::from(has_tls)][usize::from(has_sasl)];
    if has_tls || has_sasl {
        properties.insert("security.protocol".into(), protocol.into());
    }
    let renamed = [
        (has_sasl, "sasl.mechanism", "sasl.mechanism"),
        (has_sasl, "sasl.username", "sasl.username"),
        (has_sasl, "sasl.password", "sasl.password"),
        (has_tls, "tls.ca_file", "ssl.ca.location"),
        (has_tls, "tls.crt_file", "ssl.certificate.location"),
        (has_tls, "tls.key_file", "ssl.key.location"),
        (has_tls, "tls.key_pass", "ssl.key.password"),
        (has_tls, "tls.verify_certificate", "enable.ssl.certificate.verification"),
        (true, "socket_timeout_ms", "socket.timeout.ms"),
        (true, "session_timeout_ms", "session.timeout.ms"),
        (true, "fetch_wait_max_ms", "fetch.wait.max.ms"),
        (true, "compression", "compression.type"),
        (true, "batch.max_events", "batch.num.messages"),
        (true, "batch.max_bytes", "batch.size"),
    ];
    for (_, theirs, ours) in renamed.into_iter().filter(|(applies, ..)| *applies) {
        properties.extend(options.text(theirs).map(|value| (ours.into(), value.into())));
    }
    if let Some(algorithm) = options.choice("tls.verify_hostname", &[("true", "https"), ("false", "none")]) {
        properties.insert("ssl.endpoint.identification.algorithm".into(), algorithm.into());
    }
    if let Some(seconds) = options.read("batch.timeout_secs", |text| text.parse::<f64>().ok()) {
        properties.insert("linger.ms".into(), (seconds * 1e3).to_string().into());
    }
    for entry in options.entries("librdkafka_options") {
        properties.insert(entry.key, entry.value.to_string().into());
    }
    if !properties.is_empty() {
        put(node, "properties", properties);
    }
}
