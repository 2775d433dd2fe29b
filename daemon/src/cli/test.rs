//! `headgate test`.

use super::output::print;
use headgate_compiler::testbed::Test;
use headgate_runtime::Failure;
use headgate_runtime::logging::printable;

pub(super) fn test(tests: Vec<Test>) -> Result<(), Failure> {
    let total = tests.len();
    let mut failed = 0;
    if total == 0 {
        return Err(Failure::Config("error: none of these files has `tests`".into()));
    }
    for test in tests {
        let title = format!("{}: {}", test.pipeline, test.plan.name);
        let outcome = test.run();
        if outcome.is_err() {
            failed += 1;
        }
        print(&printable(&match outcome {
            Ok(()) => format!("ok      {title}"),
            Err(why) => format!("FAILED  {title}\n{why}").replace('\n', "\n        "),
        }))?;
    }
    if failed == 0 {
        print(&format!("{total} passed"))
    } else {
        Err(Failure::Run(format!("{failed} of {total} failed")))
    }
}
