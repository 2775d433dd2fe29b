//! `headgate test`.

use serde_json::json;

use super::output::{print, print_json};
use headgate_compiler::testbed::Test;
use headgate_model::vars::scrub;
use headgate_runtime::Failure;
use headgate_runtime::logging::printable;

pub(super) fn test(tests: Vec<Test>, json: bool) -> Result<(), Failure> {
    let total = tests.len();
    let (mut failed, mut results) = (0, Vec::new());
    if total == 0 {
        return Err(Failure::Config("error: none of these files has `tests`".into()));
    }
    for test in tests {
        let (pipeline, name) = (test.pipeline.clone(), test.plan.name.clone());
        let error = test.run().err();
        failed += usize::from(error.is_some());
        match error {
            _ if json => {
                results.push(json!({"pipeline": pipeline, "name": name, "error": error.as_deref().map(scrub)}))
            }
            None => print(&printable(&format!("ok      {pipeline}: {name}")))?,
            Some(why) => print(&printable(&format!("FAILED  {pipeline}: {name}\n{why}").replace('\n', "\n        ")))?,
        }
    }
    if json {
        print_json(&json!({"passed": total - failed, "failed": failed, "tests": results}))?;
    } else if failed == 0 {
        print(&format!("{total} passed"))?;
    }
    if failed == 0 { Ok(()) } else { Err(Failure::Run(format!("{failed} of {total} failed"))) }
}
