//! The fuzz target for Vector's files, and so for the YAML, TOML and JSON readers. It panics if it finds a bug.

use std::path::Path;

/// The first line is the name of the file, and the rest is its text. Whatever is imported must be valid YAML.
pub fn vector(input: &[u8]) {
    let Some((name, text)) = str::from_utf8(input).ok().and_then(|input| input.split_once('\n')) else { return };
    // These would read files that the fuzzer has named.
    if ["_file", "file:", "file =", "file\"", "files", "file.", "location", "\\x", "\\u"]
        .iter()
        .any(|word| text.contains(word))
    {
        return;
    }
    if let Ok(imported) = super::convert(Path::new(name), text) {
        let is_reported = imported.remarks.iter().any(|remark| remark.is_error);
        assert!(is_reported || crate::config::parse(Path::new("p.yaml"), &imported.text).is_ok(), "{}", imported.text);
    }
}

#[test]
fn the_seeds_and_past_findings_pass() {
    headgate_data::seeds::replay("vector", vector);
}
