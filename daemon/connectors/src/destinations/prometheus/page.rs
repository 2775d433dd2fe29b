//! Prometheus' text format.

use std::fmt::{self, Write};
use std::time::Instant;

use super::series::{Declaration, Kind, SharedTable, Snapshot};
use headgate_model::node::Stats;

/// Appends the series that a node has made from events, for the metrics whose names `is_wanted` accepts.
pub fn write_series(stats: &Stats, mut is_wanted: impl FnMut(&str) -> bool, page: &mut String) {
    let Some(table) = stats.attachment::<SharedTable>() else { return };
    let snapshots = {
        let mut table = table.lock();
        table.expire(Instant::now());
        table.snapshot()
    };
    for snapshot in snapshots {
        if !snapshot.series.is_empty() && is_wanted(&snapshot.declaration.name) {
            // Writing to a `String` cannot fail.
            let _ = write_family(&snapshot, page);
        }
    }
}

fn write_family(snapshot: &Snapshot, page: &mut String) -> fmt::Result {
    let Declaration { name, help, kind, label_names, bounds } = &*snapshot.declaration;
    let type_name = match kind {
        Kind::Counter => "counter",
        Kind::Gauge => "gauge",
        Kind::Histogram => "histogram",
    };
    writeln!(page, "# HELP {name} {}", help.replace('\\', "\\\\").replace('\n', "\\n"))?;
    writeln!(page, "# TYPE {name} {type_name}")?;
    let (open, comma, close) = if label_names.is_empty() { ("", "", "") } else { ("{", ",", "}") };
    let bounds: Vec<_> = bounds.iter().chain([&f64::INFINITY]).map(|&bound| Number(bound).to_string()).collect();
    let mut histograms = snapshot.counts.chunks(bounds.len());
    for (labels, value) in &snapshot.series {
        let Some(counts) = histograms.next() else {
            writeln!(page, "{name}{open}{labels}{close} {}", Number(*value))?;
            continue;
        };
        let mut total = 0;
        for (bound, count) in bounds.iter().zip(counts) {
            total += count;
            writeln!(page, "{name}_bucket{{{labels}{comma}le=\"{bound}\"}} {total}")?;
        }
        writeln!(page, "{name}_sum{open}{labels}{close} {}", Number(*value))?;
        writeln!(page, "{name}_count{open}{labels}{close} {total}")?;
    }
    Ok(())
}

struct Number(f64);

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            f64::INFINITY => out.write_str("+Inf"),
            f64::NEG_INFINITY => out.write_str("-Inf"),
            // Without an exponent, such a number could have hundreds of digits.
            number if number != 0.0 && !(1e-9..1e21).contains(&number.abs()) => write!(out, "{number:e}"),
            number => write!(out, "{number}"),
        }
    }
}
