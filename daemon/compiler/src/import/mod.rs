//! Turns a Vector configuration into a pipeline file.
//!
//! Each component's converter takes the options that it knows out of an [`Options`]. Whatever is left is reported, so an
//! option that no converter knows is never dropped in silence.

mod connections;
mod draft;
mod encoding;
mod fields;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod interpolation;
mod metrics;
mod options;
mod programs;
mod sinks;
mod sources;
mod tables;
mod transforms;
mod unit_tests;
mod verify;

use std::path::Path;
use std::sync::Arc;

use draft::Draft;
use options::Options;
pub use options::Remark;

use crate::config::{parse, read_text};
use headgate_model::plan::{Diagnostics, SourceText};
use headgate_model::vars::{Problem, Shape, Spot};

pub struct Imported {
    /// The pipeline file, in YAML.
    pub text: String,
    /// In the order of the Vector file.
    pub remarks: Vec<Remark>,
}

/// Fails only if the file cannot be read or parsed.
pub fn from_vector(path: &Path) -> Result<Imported, Diagnostics> {
    let failure = |text, problem: Problem| {
        let mut diagnostics = Diagnostics::default();
        diagnostics.problems(&Arc::new(SourceText { path: path.into(), text }), [problem]);
        diagnostics
    };
    let text = read_text(path).map_err(|message| failure(String::new(), Problem { spot: Spot::default(), message }))?;
    convert(path, &text).map_err(|problem| failure(text, problem))
}

fn convert(path: &Path, text: &str) -> Result<Imported, Problem> {
    let tree = interpolation::parse_with(text, |marked| parse(path, marked))?;
    if !matches!(tree.shape, Shape::Map(_))
        || ["sources", "transforms", "sinks"].iter().all(|key| tree.get(key).is_none())
    {
        let message = "this is no Vector configuration, since it has no `sources`, `transforms` or `sinks`".into();
        return Err(Problem { spot: tree.spot, message });
    }
    let (mut file, mut draft) = (Options::new(String::new(), String::new(), tree.spot, tree), Draft::default());
    read_globals(&mut file, &mut draft);
    let (exporters, sinks) = file.components("sinks", "sink").into_iter().partition(metrics::is_exporter);
    let exported = metrics::read_exporters(exporters, &mut draft);
    draft.convert_each(file.components("sources", "source"), sources::convert);
    draft.convert_each(file.components("transforms", "transform"), |kind, options, draft| match kind {
        "log_to_metric" => metrics::log_to_metric(options, &exported, draft),
        _ => transforms::convert(kind, options, draft),
    });
    draft.convert_each(sinks, sinks::convert);
    draft.convert_each(file.components("enrichment_tables", "table"), tables::convert);
    for test in file.items("tests") {
        unit_tests::convert(test, &mut draft);
    }
    draft.remarks.extend(file.finish());
    draft.resolve_inputs();
    let text = draft.to_yaml();
    verify::report_errors(&text, &mut draft);
    draft.remarks.sort_by_key(|remark| remark.line);
    Ok(Imported { text, remarks: draft.remarks })
}

fn read_globals(file: &mut Options, draft: &mut Draft) {
    file.copy("data_dir", &mut draft.daemon, "data_dir");
    file.accept("timezone", &["UTC", "Etc/UTC"]);
    file.accept("schema.log_namespace", &["false"]);
    for key in ["message", "timestamp", "host", "source_type", "metadata"] {
        file.accept(&format!("log_schema.{key}_key"), &[key, &format!(".{key}")]);
    }
    file.acknowledgements();
    file.ignore(&["healthchecks", "expire_metrics_secs"]);
    if let Some(api) = file.take("api").filter(|api| api.get("enabled").is_some_and(|on| on.shape == Shape::Bool(true)))
    {
        file.warn(api.spot, "`api` is left out; `headgate top` and `headgate tap` work without it");
    }
}
