//! The Prometheus page. The nodes own their cells, and each scrape fills a fresh recorder from them, since the
//! exporter cannot forget a series.

use std::collections::HashSet;

use metrics::{Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::daemon::Daemon;
use headgate_connectors::destinations::prometheus;
use headgate_model::node::stats::{self, Labels, Metric};

impl Daemon {
    pub fn metrics_page(&self) -> String {
        let mut series = self.stats.read();
        series.extend(process_usage().into_iter().flatten().map(|(metric, value)| (metric, Labels::new(), value)));
        let (mut from_events, mut written) = (String::new(), HashSet::new());
        for graph in self.pipelines().iter().map(|pipeline| pipeline.graph()) {
            for node in &graph.nodes {
                let owner = [
                    ("pipeline", graph.name.clone()),
                    ("operator", node.name.clone()),
                    ("node", node.config_name().into()),
                ];
                let plugin = node.unbound.spec.kind.revisions().into_iter().map(|plugin| {
                    (stats::PLUGIN_INFO, vec![("plugin", plugin.name), ("version", plugin.version)], 1.0)
                });
                let (status, error) = node.stats().status();
                let is_up = (
                    stats::NODE_UP,
                    Vec::new(),
                    f64::from(error.is_none() && status != headgate_model::node::Status::Waiting),
                );
                let own = node.stats().read().into_iter().chain(plugin).chain([is_up]);
                series.extend(own.map(|(metric, labels, value)| (metric, [&owner[..], &labels].concat(), value)));
                // During a reload, a sink may still hold a metric that has moved to another.
                let is_wanted =
                    |name: &str| node.unbound.shape.metric_names.contains(name) && written.insert(name.to_owned());
                prometheus::write_series(node.stats(), is_wanted, &mut from_events);
            }
        }
        render(series) + &from_events
    }
}

fn process_usage() -> Option<[(Metric, f64); 2]> {
    let [stat, status] = ["stat", "status"].map(|name| std::fs::read_to_string(format!("/proc/self/{name}")).ok());
    let (stat, status) = (stat?, status?);
    // The user and system times, in hundredths of a second, are the 12th and 13th fields after the program's name.
    let ticks: f64 = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).flat_map(str::parse::<f64>).sum();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok())?;
    Some([(stats::PROCESS_CPU, ticks / 100.0), (stats::PROCESS_MEMORY, kibibytes * 1024.0)])
}

fn render(series: Vec<(Metric, Labels, f64)>) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    let metadata = Metadata::new(module_path!(), Level::INFO, None);
    for (metric, labels, value) in series {
        // The exporter takes two backslashes for one that has been escaped already.
        let labels: Vec<_> =
            labels.into_iter().map(|(name, value)| Label::new(name, value.replace('\\', "\\\\"))).collect();
        // Its counters are whole numbers, and seconds are not. So all are recorded as gauges and typed below.
        recorder.describe_gauge(metric.name.into(), None, metric.help.into());
        recorder.register_gauge(&Key::from_parts(metric.name, labels), &metadata).set(value);
    }
    let page = recorder.handle().render();
    let family = |family: &str| {
        let mut lines: Vec<_> = family
            .lines()
            .map(|line| match line.strip_suffix("_total gauge") {
                Some(start) if line.starts_with("# TYPE") => format!("{start}_total counter\n"),
                _ => format!("{line}\n"),
            })
            .collect();
        lines.sort();
        lines.concat()
    };
    let mut families: Vec<_> = page.split("\n\n").map(family).collect();
    families.sort();
    families.concat()
}
