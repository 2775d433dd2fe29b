//! `headgate export`.

use super::arguments::{Dialect, Files, assignment};
use super::output::print;
use headgate_compiler::export::{to_flink, to_sql};
use headgate_runtime::Failure;

pub(super) fn export(files: Files, dialect: Dialect, samples: &[String]) -> Result<(), Failure> {
    let usage = |why: &str| Failure::Config(format!("error: {why}"));
    let samples = samples.iter().map(|text| assignment(text).map(|(node, file)| (node, file.into())));
    let samples = samples.collect::<Result<std::collections::BTreeMap<_, _>, _>>()?;
    let inputs = files.into_inputs()?;
    let checked = inputs.check()?;
    let ([plan], [compiled]) = (&checked.plans[..], &checked.pipelines[..]) else {
        return Err(usage(&format!("an export is of one pipeline, and there are {}", checked.plans.len())));
    };
    match dialect {
        Dialect::Headgate if !samples.is_empty() => Err(usage("`--sample` applies only with `--dialect flink`")),
        Dialect::Headgate => print(&to_sql(plan, &inputs.overrides)),
        Dialect::Flink => print(&to_flink(plan, &compiled.graph, &samples).map_err(|why| usage(&why))?),
    }
}
