//! Warns of what is valid here, but does not do what it does in other tools.

use headgate_engine::GraphNode;
use headgate_model::plan::{Diagnostics, NodePlan, Plan, Role};
use headgate_model::vars::{Spot, Tree};

/// Fields that usually get a fixed text, and words that usually are one.
const LABEL_FIELDS: [&str; 9] =
    ["env", "environment", "stage", "tier", "team", "cluster", "datacenter", "dc", "region"];
const LABEL_WORDS: [&str; 7] = ["production", "prod", "staging", "development", "dev", "unknown", "none"];

pub(super) fn check(plan: &Plan, written: &NodePlan, node: &GraphNode, diagnostics: &mut Diagnostics) {
    let name = node.config_name();
    for (spot, why) in misleading_options(written) {
        diagnostics.warn(&plan.text, spot, format!("node `{name}`: {why}"));
    }
    written.options.each_text(&mut |text| {
        if !node.unbound.is_expression(text) {
            return;
        }
        if has_reference(text) {
            let message = "`${…}` is not replaced inside an expression; make it the default of a variable under \
                `variables`, and use `$name` here";
            diagnostics.warn(&plan.text, written.spot, message);
        }
        if let Some(word) = compared_quoted_name(text) {
            let cure = format!("write '{word}' for the text, or (\"{word}\") if the field is meant");
            diagnostics.warn(&plan.text, written.spot, format!("node `{name}`: in SQL, \"{word}\" is a field; {cure}"));
        }
    });
    let kind = written.kind.as_ref().map_or("", |(kind, _)| kind);
    for entry in written.options.get("set").filter(|_| kind == "map").map_or(&[][..], Tree::entries) {
        if let Some(word) = entry.value.scalar().filter(|word| is_unquoted_label(&entry.key, word)) {
            let cure = format!("write \"'{word}'\" for the text, or ({word}) if the field is meant");
            diagnostics.warn(
                &plan.text,
                entry.value.spot,
                format!("node `{name}`: this copies the field `{word}`; {cure}"),
            );
        }
    }
    let own_file = written.script_file.as_ref().map(|(file, sections)| (file, sections));
    for (file, sections) in [(&plan.text, &written.options)].into_iter().chain(own_file).filter(|_| kind == "script") {
        for section in
            sections.entries().iter().filter(|entry| ["script", "script_for", "state"].contains(&&*entry.key))
        {
            section.value.each_text(&mut |text| {
                for why in literal_in_script(text) {
                    diagnostics.warn(file, section.spot, format!("node `{name}`: {why}"));
                }
            });
        }
    }
}

fn has_reference(text: &str) -> bool {
    text.contains("${env:") || text.contains("${file:")
}

fn is_word(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && text.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

fn is_unquoted_label(field: &str, word: &str) -> bool {
    let is_other_field =
        word.contains(field) || ["true", "false", "null"].iter().any(|own| own.eq_ignore_ascii_case(word));
    is_word(word)
        && (LABEL_WORDS.contains(&word) || (LABEL_FIELDS.contains(&field) && !is_other_field && !word.contains('_')))
}

/// A name in double quotes that something is compared with, as in `level != "debug"`.
fn compared_quoted_name(sql: &str) -> Option<&str> {
    sql.split('\'').step_by(2).find_map(|outside_texts| {
        let parts: Vec<_> = outside_texts.split('"').collect();
        let is_compared = |window: &&[&str]| {
            let before = window[0].to_lowercase().replace(' ', "");
            ["=", "<>", "like", "in("].iter().any(|operator| before.ends_with(operator))
                && !window[2].starts_with(['.', '['])
        };
        parts.windows(3).step_by(2).find(is_compared).map(|window| window[1])
    })
}

fn literal_in_script(script: &str) -> impl Iterator<Item = &'static str> {
    let has_escaped_group =
        script.split("$$").skip(1).any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()));
    let habits = [
        (
            has_reference(script),
            "`${…}` is not replaced inside a script; make it the default of a variable under \
            `variables`, and use `$name` here",
        ),
        (has_escaped_group, "a script needs no `$$`, so `$$1` gives the text `$1`; write `$1` for the group"),
    ];
    habits.into_iter().filter_map(|(applies, why)| applies.then_some(why))
}

fn misleading_options(node: &NodePlan) -> Vec<(Spot, &'static str)> {
    let text = |option| node.options.get(option).and_then(Tree::scalar);
    let mut found = Vec::new();
    if let Some(multiline) = node.options.get("multiline")
        && node.role == Role::Source
        && node.kind.as_ref().is_some_and(|(kind, _)| kind != "kubernetes")
        && text("codec").is_none_or(|codec| codec == "json")
    {
        found.push((
            multiline.spot,
            "`multiline` joins lines that must then be JSON; for a text log, add `codec: text`",
        ));
    }
    if let Some(buffer) = node.options.get("buffer")
        && buffer.get("when_full").and_then(Tree::scalar) == Some("disk")
        && let Some(size) = buffer.get("max_size")
        && size.scalar().and_then(headgate_model::vars::parse_size).is_some_and(|bytes| bytes >= 256 << 20)
    {
        found.push((
            size.spot,
            "`buffer.max_size` is memory, even with `when_full: disk`; the node's `max_spill` limits the disk",
        ));
    }
    let is_file_sink = node.role == Role::Sink && node.kind.as_ref().is_some_and(|(kind, _)| kind == "file");
    for option in ["path", "path_template"] {
        let Some(path) = node.options.get(option).filter(|_| is_file_sink) else { continue };
        let name = path.scalar().unwrap_or_default();
        let has_any = |text: &str, marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        let other_templates = ["%{", "%Y", "%y", "%m", "%d", "%H", "%F"];
        let mut fixed_parts = name.split("}}").filter_map(|part| part.split("{{").next());
        if option == "path" && (name.contains("{{") || has_any(name, &other_templates)) {
            found.push((path.spot, "`path` has no templates for fields or dates; use `path_template` in its place"));
        } else if fixed_parts.any(|part| has_any(part, &other_templates)) {
            found.push((
                path.spot,
                "`%` is taken as it is written, not as a date format; for a date, write \
                `{{ strftime(timestamp, '%Y-%m-%d') }}`",
            ));
        }
        let ends_in = |extensions: &[&str]| extensions.iter().any(|extension| name.ends_with(extension));
        if ends_in(&[".xz", ".bz2", ".zip", ".parquet"]) {
            found.push((
                path.spot,
                "the file's extension does not choose its format; the sink's `codec` and \
                `compression` do",
            ));
        } else if ends_in(&[".gz", ".zst"]) && node.options.get("compression").is_none() {
            found.push((path.spot, "the file is plain text, whatever its name ends in; set `compression`"));
        }
    }
    found
}
