//! `headgate import`.

use std::path::Path;

use super::output::{print, print_stderr};
use headgate_compiler::import::{Remark, from_vector};
use headgate_runtime::Failure;

pub(super) fn import(file: &Path) -> Result<(), Failure> {
    let imported = from_vector(file).map_err(Failure::Diagnosed)?;
    print(imported.text.trim_end())?;
    for Remark { line, is_error, message } in &imported.remarks {
        let line = if *line > 0 { format!(":{line}") } else { String::new() };
        print_stderr(&format!("{}{line}: {}: {message}", file.display(), if *is_error { "error" } else { "warning" }));
    }
    if imported.remarks.iter().any(|remark| remark.is_error) {
        return Err(Failure::Run("the imported file lacks what the errors above name; add that by hand".into()));
    }
    Ok(())
}
