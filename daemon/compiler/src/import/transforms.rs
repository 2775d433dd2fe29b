//! Vector's transforms. Their conditions stay VRL, since SQL treats types and missing fields differently.

use std::path::Path;

use serde_json::{Map, json};

use super::draft::{Converted, Draft, Section, no_equal, script};
use super::fields::{Field, fields_of, key_of};
use super::interpolation::escaped;
use super::options::Options;
use super::programs::{adapt, before_each_abort, condition, enclosed, false_on_failure};
use crate::config::read_text;
use headgate_model::plan::check_name;

/// Turns an `err` event, or the like of one for an `abort`, into what Vector sends to `dropped`.
const DROPPED: &str = r#"failure = .
. = failure.event
.metadata.dropped = {
  "reason": { if exists(failure.node) { "error" } else { "abort" } },
  "message": failure.error,
  "component_id": "ID", "component_type": "remap", "component_kind": "transform"
}"#;

pub(super) fn convert(kind: &str, options: &mut Options, draft: &mut Draft) -> Converted {
    match kind {
        "remap" => remap(options, draft),
        "filter" => filter(options, draft),
        "route" | "exclusive_route" => route(options, kind == "exclusive_route", draft),
        "sample" => sample(options, draft),
        "throttle" => throttle(options, draft),
        "dedupe" => dedupe(options, draft),
        "reduce" | "lua" => Err(format!("a `{kind}` must be written anew as a script with `state`")),
        _ => no_equal(kind),
    }
}

fn remap(options: &mut Options, draft: &mut Draft) -> Converted {
    let mut parts = Vec::from_iter(options.text("source"));
    for file in [options.texts("file"), options.texts("files")].into_iter().flatten().flatten() {
        parts.push(escaped(&read_text(Path::new(&file)).map_err(|why| format!("{file}: {why}"))?));
    }
    let program = adapt(&parts.join("\n"), draft)?;
    let drops_failed = options.flag("drop_on_error").unwrap_or(false);
    let drops_aborted = options.flag("drop_on_abort").unwrap_or(true);
    let reroutes = options.flag("reroute_dropped").unwrap_or(false);
    options.accept("timezone", &["UTC", "Etc/UTC"]);
    options.ignore(&["runtime", "metric_tag_values"]);
    let mut node = script("");
    // `abort` discards the event, so wherever Vector keeps it, the script must send it first.
    let send = |reason: &str| {
        if drops_aborted {
            format!("emit({{ \"error\": {reason}, \"event\": original }}, port: \"aborted\")")
        } else {
            "emit(original)".into()
        }
    };
    let sending = before_each_abort(&program, send).filter(|_| reroutes || !drops_aborted);
    let mut dropped_ports = Vec::from_iter(drops_failed.then_some("err"));
    if sending.is_some() && drops_aborted {
        node["outputs"] = json!({"aborted": {}});
        dropped_ports.push("aborted");
    }
    node["script"] = sending.unwrap_or(program).into();
    if !drops_failed {
        node["forward_on_error"] = true.into();
    }
    let name = draft.add_last(options, "", None, node);
    if reroutes {
        let mut node =
            script(if dropped_ports.is_empty() { "abort".into() } else { DROPPED.replace("ID", &options.id) });
        if !dropped_ports.is_empty() {
            node["from"] = dropped_ports.iter().map(|port| format!("{name}.{port}")).collect();
        }
        let dropped = draft.add(Section::Operators, options, "_dropped", Some(&format!("{name}.err")), node);
        draft.outputs.insert(format!("{}.dropped", options.id), dropped);
    }
    Ok(())
}

fn filter(options: &mut Options, draft: &mut Draft) -> Converted {
    let condition = condition(options.take("condition").ok_or("it has no `condition`")?, options, draft)?;
    draft.add_last(options, "", None, script(format!("if !{} {{ abort }}", enclosed(&condition))));
    Ok(())
}

fn route(options: &mut Options, is_exclusive: bool, draft: &mut Draft) -> Converted {
    let mut routes: Vec<_> = options.entries("route").into_iter().map(|entry| (entry.key, entry.value)).collect();
    for mut item in options.items("routes") {
        routes.push(item.text("name").zip(item.take("condition")).ok_or("a route lacks `name` or `condition`")?);
        options.absorb(item);
    }
    let (mut lines, mut ports, mut outputs) = (vec!["is_routed = false".to_owned()], Map::new(), Vec::new());
    for (name, tree) in routes {
        check_name("port", &name)?;
        let port = if ["out", "err", "metrics"].contains(&&*name) { format!("{name}_route") } else { name.clone() };
        let guard = if is_exclusive { "!is_routed && " } else { "" };
        let holds = false_on_failure(&condition(tree, options, draft)?);
        lines.push(format!("if {guard}{holds} {{\n  emit(., port: \"{port}\")\n  is_routed = true\n}}"));
        ports.insert(port.clone(), json!({}));
        outputs.push((name, port));
    }
    if options.flag("reroute_unmatched") != Some(false) {
        lines.push("if !is_routed { emit(.) }".into());
        outputs.push(("_unmatched".into(), "out".into()));
    }
    // A handler sends only what it emits. `script` would have to `abort` each routed event, which counts as a drop.
    let node = json!({"type": "script", "outputs": ports, "script_for": {"in": lines.join("\n")}, "script": "."});
    let name = draft.add(Section::Operators, options, "", None, node);
    for (output, port) in outputs {
        draft.outputs.insert(format!("{}.{output}", options.id), format!("{name}.{port}"));
    }
    Ok(())
}

fn exclusion(options: &mut Options, draft: &mut Draft) -> Result<Option<String>, String> {
    options.take("exclude").map(|tree| condition(tree, options, draft).map(|text| false_on_failure(&text))).transpose()
}

fn key_from_template(options: &mut Options, option: &str) -> Result<Option<String>, String> {
    Ok(key_of(&fields_of(&options.text(option).unwrap_or_default())?))
}

fn sample(options: &mut Options, draft: &mut Draft) -> Converted {
    let of_ratio = |text: &str| text.parse::<f64>().ok().filter(|ratio| (1e-9..=1.0).contains(ratio));
    // `kept` of each `period` events pass.
    let (kept, period, shown) = match (options.count("rate"), options.read("ratio", of_ratio)) {
        (Some(rate @ 1..), None) => (1, rate, rate.to_string()),
        (None, Some(ratio)) => ((ratio * 1e9).round() as u64, 1_000_000_000, ratio.to_string()),
        _ => return Err("it needs a number as `rate` or as `ratio`".into()),
    };
    let mut lines = vec![format!("is_kept = state < {kept}"), format!("state = mod(state + {kept}, {period})")];
    if let Some(key) = options.text("key_field").map(|key| Field::parse(&key)).transpose()?.map(|key| key.vrl()) {
        let hash = format!("abs(mod(seahash(encode_json({key})), {period}))");
        lines.push(format!("if exists({key}) {{ is_kept = {hash} < {kept} }}"));
        options.warn(options.spot, "the same share of the values of `key_field` passes, but not the same values");
    }
    lines.push("if !is_kept { abort }".into());
    let key = options.text("sample_rate_key").unwrap_or_else(|| "sample_rate".into());
    if !key.is_empty() {
        lines.push(format!("{} = \"{shown}\"", Field::parse(&key)?.vrl()));
    }
    let text = match exclusion(options, draft)? {
        Some(is_excluded) => format!("if !{is_excluded} {{\n  {}\n}}", lines.join("\n  ")),
        None => lines.join("\n"),
    };
    let mut node = json!({"type": "script", "state": "0", "script": text});
    if let Some(key) = key_from_template(options, "group_by")? {
        node["key"] = key.into();
    }
    draft.add_last(options, "", None, node);
    Ok(())
}

fn throttle(options: &mut Options, draft: &mut Draft) -> Converted {
    let threshold = options.text("threshold").ok_or("it needs a number as `threshold`")?;
    let rate = match threshold.parse::<u64>() {
        Ok(_) => threshold,
        Err(_) if threshold.starts_with("${env:") => format!("CAST(${} AS INT)", draft.variable(&threshold)),
        Err(_) => return Err("it needs a number as `threshold`".into()),
    };
    let mut node = json!({"type": "throttle", "rate": rate});
    options.copy_with_unit("window_secs", &mut node, "per", "s");
    options.ignore(&["internal_metrics"]);
    if let Some(key) = key_from_template(options, "key_field")? {
        node["key"] = key.into();
    }
    let marker = exclusion(options, draft)?.map(|is_excluded| {
        node["rate"] = format!("CASE WHEN META('is_excluded') THEN NULL ELSE {rate} END").into();
        draft.add(Section::Operators, options, "_exclude", None, script(format!("%is_excluded = {is_excluded}")))
    });
    draft.add_last(options, "", marker.as_deref(), node);
    Ok(())
}

fn dedupe(options: &mut Options, draft: &mut Draft) -> Converted {
    if options.peek("fields.ignore").is_some() {
        return Err("Headgate has no equal for `fields.ignore`".into());
    }
    let names =
        options.texts("fields.match").unwrap_or_else(|| ["timestamp", "host", "message"].map(Into::into).into());
    if names.iter().any(|name| name.trim_start_matches('.') == "timestamp") {
        options.error(
            options.spot,
            "it matches `timestamp`, and a source gives all lines that it reads together the same one; equal lines would \
             be dropped, so keep this operator only if the time comes from the line itself",
        );
    }
    let fields: Vec<_> = names.iter().map(|name| Field::parse(name)).collect::<Result<_, _>>()?;
    let mut node = json!({"type": "script", "key": key_of(&fields), "max_keys": 5_000, "when_full": "evict"});
    options.copy("cache.num_events", &mut node, "max_keys");
    node["state"] = "false".into();
    node["script"] = "if state { abort }\nstate = true".into();
    draft.add_last(options, "", None, node);
    Ok(())
}
