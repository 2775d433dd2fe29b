//! Adapts VRL programs and conditions.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::draft::Draft;
use super::interpolation::{pattern, unescaped};
use super::options::Options;
use headgate_model::vars::{Shape, Tree};

/// Stands for a reference to the environment while a program is searched.
const REFERENCE: char = '\u{1}';
const PATH: &str = r#"\.(?:[\w@]+|"S*")(?:\.(?:[\w@]+|"S*")|\[-?[0-9]+\])*"#;

/// The program with the same offsets, in which the inside of each string is `S`, that of each raw string, regular
/// expression or timestamp is `R`, and each comment is blank. A pattern therefore finds only code.
fn masked(program: &str) -> String {
    let (mut out, mut closer, mut is_escaped) = (String::new(), None, false);
    for letter in program.chars() {
        let filler = match (closer, letter) {
            (None, '#') => closer.replace('\n').or(Some(' ')),
            (None, '"' | '\'') => closer.replace(letter),
            (None, _) => None,
            (Some(end), _) if letter == end && !is_escaped => closer.take().and(None),
            (Some('\n'), _) => Some(' '),
            (Some('"'), _) => Some('S'),
            (Some(_), _) => Some('R'),
        };
        is_escaped = letter == '\\' && !is_escaped && closer.is_some_and(|end| end != '\n');
        match filler {
            Some(filler) => out.extend(std::iter::repeat_n(filler, letter.len_utf8())),
            None => out.push(letter),
        }
    }
    out
}

fn edited(program: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut out, mut copied) = (String::new(), 0);
    for (range, text) in edits {
        if range.start >= copied {
            out += &program[copied..range.start];
            out += &text;
            copied = range.end;
        }
    }
    out + &program[copied..]
}

/// `written` is in the syntax of options. The environment is read through variables, so it is read when the daemon starts.
pub(super) fn adapt(written: &str, draft: &mut Draft) -> Result<String, String> {
    static ENVIRONMENT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"\bget_env_var(!?)\(\s*(?:name:\s*)?"(S+)"\s*\)"#));
    static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
        let uses = [
            format!(r"\b(?:format_|to_unix_)?timestamp!?\(\s*(?:value:\s*)?({PATH}|[a-z_]\w*)\s*[,)]"),
            r"\b(?:is_timestamp|to_int|to_float)!?\(\s*(\.@?timestamp)\s*\)".into(),
            format!(r"(?:^|[\s(])({PATH})\s*(?:(?:[=!]=|[<>]=?|,)\s*t'|[<>]=?\s*now\()"),
            format!(r"(?:\bnow\(\)|\bt'R*')\s*(?:[=!]=|[<>]=?)\s*({PATH})"),
        ];
        pattern(&uses.join("|"))
    });
    static TRAILING_SPACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)[ \t\r]+$"));
    let mut references = Vec::new();
    let program = unescaped(written, |reference| {
        references.push(reference.to_owned());
        REFERENCE.into()
    });
    let (code, mut edits) = (masked(&program), Vec::new());
    if code.contains("%vector") {
        return Err("it reads `%vector`, which events do not have".into());
    }
    for ((at, _), reference) in program.match_indices(REFERENCE).zip(&references) {
        let default = reference.trim_end_matches('}').split_once(":-").map(|(_, default)| default);
        let text = match code.as_bytes()[at] {
            b' ' => reference.clone(),
            b'S' => format!("{{{{ ${} }}}}", draft.variable(reference)),
            b'R' => return Err(format!("`{reference}` stands in a regular expression or a raw string")),
            _ if default.is_some_and(|default| default.parse::<i64>().is_ok()) => {
                format!("to_int!(${})", draft.variable(reference))
            }
            _ => return Err(format!("`{reference}` stands outside a string, where it could be any code")),
        };
        edits.push((at..at + 1, text));
    }
    for call in ENVIRONMENT.captures_iter(&code) {
        let name = call.get(2).map_or("", |name| &program[name.range()]);
        let text = if call[1].is_empty() {
            // The call must still be one that can fail, or the `??` after it would not compile.
            let variable = draft.variable(&format!("${{env:{name}:-}}"));
            format!("string({{ if ${variable} == \"\" {{ null }} else {{ ${variable} }} }})")
        } else {
            format!("${}", draft.variable(&format!("${{env:{name}}}")))
        };
        edits.push((call.get_match().range(), text));
    }
    // Events are JSON between nodes, so a timestamp that an earlier node wrote arrives as text.
    for field in TIMESTAMP.captures_iter(&code).filter_map(|usage| usage.iter().skip(1).flatten().next()) {
        let path = &program[field.range()];
        edits.push((field.range(), format!("(parse_timestamp({path}, \"%+\") ?? {path})")));
    }
    // YAML can write a program as a block only if no line ends in a space.
    let spaces = TRAILING_SPACE.find_iter(&program).filter(|space| !code[space.range()].contains(['S', 'R']));
    edits.extend(spaces.map(|space| (space.range(), String::new())));
    let adapted = edited(&program, edits).trim_end().to_owned();
    draft.programs.push(adapted.clone());
    Ok(adapted)
}

/// The program with a statement before each `abort`, which can read the event as it arrived from `original`. `statement`
/// is given the literal with the reason. `None` if the program has no `abort`.
pub(super) fn before_each_abort(program: &str, statement: impl Fn(&str) -> String) -> Option<String> {
    static ABORT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?:^|[\s{;])(abort\b(?:[ \t]*("S*"))?)"#));
    let (code, mut edits) = (masked(program), Vec::new());
    for found in ABORT.captures_iter(&code) {
        let reason = found.get(2).map_or("\"aborted\"", |reason| &program[reason.range()]);
        edits.extend(found.get(1).map(|abort| (abort.range(), format!("{}; abort", statement(reason)))));
    }
    (!edits.is_empty()).then(|| format!("original = .\n{}", edited(program, edits)))
}

/// A condition, as a program that ends in a boolean.
pub(super) fn condition(tree: Tree, of: &mut Options, draft: &mut Draft) -> Result<String, String> {
    if let Shape::Text(source) = &tree.shape {
        return adapt(source.trim(), draft);
    }
    let mut options = of.part(tree);
    let source = match options.text("type").as_deref() {
        Some("vrl") => adapt(options.text("source").ok_or("a condition has no `source`")?.trim(), draft)?,
        Some("is_log") => "true".into(),
        Some("is_metric" | "is_trace") => "false".into(),
        kind => return Err(format!("Headgate has no equal for the condition type `{}`", kind.unwrap_or_default())),
    };
    options.ignore(&["runtime"]);
    of.absorb(options);
    Ok(source)
}

/// A program as one expression.
pub(super) fn enclosed(program: &str) -> String {
    if program.contains(['\n', ';', '#']) { format!("({{\n{program}\n}})") } else { format!("({program})") }
}

/// A condition as an expression that is false where the condition fails, as it is in Vector.
pub(super) fn false_on_failure(condition: &str) -> String {
    static MAY_FAIL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w!\("));
    if MAY_FAIL.is_match(&masked(condition)) {
        // `??` catches the failure of a call with `!`, but compiles only behind something that is known to be fallible.
        format!("({{ assert(true); {} }} ?? false)", enclosed(condition))
    } else {
        enclosed(condition)
    }
}
