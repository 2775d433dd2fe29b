//! `log_to_metric` with `prometheus_exporter`, which together are one `prometheus` sink.

use serde_json::{Value, json};

use super::draft::{Converted, Draft, Section};
use super::fields::{Field, template};
use super::options::{Options, json_of, put};

/// What an exporter says about the metrics of its inputs.
pub(super) struct Exporter {
    inputs: Vec<glob::Pattern>,
    namespace: Option<String>,
    buckets: Option<Value>,
    ttl: String,
}

pub(super) fn is_exporter(sink: &Options) -> bool {
    sink.peek("type").and_then(|kind| kind.scalar()) == Some("prometheus_exporter")
}

pub(super) fn read_exporters(sinks: Vec<Options>, draft: &mut Draft) -> Vec<Exporter> {
    let read = |mut options: Options| {
        options.take("type");
        options.acknowledgements();
        let address = options.text("address").unwrap_or_else(|| "0.0.0.0:9598".into());
        if draft.daemon.get("listen").is_some() {
            options.error(options.spot, "a daemon has one address, so these metrics are on the first exporter's page");
        } else {
            put(&mut draft.daemon, "listen", address);
            let shared = "its address also serves Headgate's own metrics, and the API behind its token; only the metrics \
                          of `log_to_metric` are carried over";
            options.warn(options.spot, shared);
        }
        let exporter = Exporter {
            inputs: options.texts("inputs").iter().flatten().filter_map(|input| input.parse().ok()).collect(),
            namespace: options.text("default_namespace"),
            buckets: options.take("buckets").map(|buckets| json_of(&buckets)),
            ttl: format!("{}s", options.text("flush_period_secs").as_deref().unwrap_or("60")),
        };
        draft.remarks.extend(options.finish());
        exporter
    };
    sinks.into_iter().map(read).collect()
}

pub(super) fn log_to_metric(options: &mut Options, exporters: &[Exporter], draft: &mut Draft) -> Converted {
    let exporter = exporters.iter().find(|exporter| exporter.inputs.iter().any(|input| input.matches(&options.id)));
    let exporter = exporter.ok_or("metrics can only go straight to a `prometheus_exporter`")?;
    let mut node = json!({"type": "prometheus", "ttl": exporter.ttl, "metrics": {}});
    options.accept("all_metrics", &["false"]);
    for mut item in options.items("metrics") {
        match metric(&mut item, exporter) {
            Ok((name, _)) if node["metrics"].get(&name).is_some() => {
                options.error(item.spot, format!("the second metric `{name}` is left out; a name can be used once"));
            }
            Ok((name, metric)) => {
                node["metrics"][name] = metric;
                options.absorb(item);
            }
            Err(why) => options.error(item.spot, format!("a metric is left out: {why}")),
        }
    }
    // In Vector an event gives all of its metrics or none.
    let metrics =
        node["metrics"].as_object_mut().into_iter().flat_map(|metrics| metrics.values_mut()).collect::<Vec<_>>();
    let conditions: indexmap::IndexSet<_> =
        metrics.iter().filter_map(|metric| metric["where"].as_str().map(String::from)).collect();
    let all = Vec::from_iter(conditions).join(" AND ");
    for metric in metrics {
        metric["where"] = all.clone().into();
    }
    draft.add(Section::Sinks, options, "", None, node);
    Ok(())
}

fn metric(item: &mut Options, exporter: &Exporter) -> Result<(String, Value), String> {
    let kinds = ["counter", "gauge", "histogram"].map(|kind| (kind, kind));
    let kind = item.choice("type", &kinds).ok_or("only counters, gauges and histograms have an equal")?;
    let path = item.text("field").ok_or("it has no `field`")?;
    let field = Field::parse(&path)?.sql();
    let parts = [item.text("namespace").or(exporter.namespace.clone()), item.text("name").or(Some(path))];
    let name = parts.into_iter().flatten().collect::<Vec<_>>().join("_");
    if name.contains("{{") {
        return Err("its name cannot be a template".into());
    }
    let mut metric = json!({"type": kind, "where": format!("{field} IS NOT NULL")});
    if kind != "counter" || item.flag("increment_by_value") == Some(true) {
        metric["value"] = format!("CAST({field} AS DOUBLE)").into();
    }
    if let Some(buckets) = exporter.buckets.as_ref().filter(|_| kind == "histogram") {
        metric["buckets"] = buckets.clone();
    }
    item.accept("kind", &["incremental"]);
    for tag in item.entries("tags") {
        let read = |field: &Field| format!("coalesce({}, '')", field.sql());
        metric["labels"][tag.key] = template(&tag.value.to_string(), read)?.into();
    }
    Ok((name, metric))
}
