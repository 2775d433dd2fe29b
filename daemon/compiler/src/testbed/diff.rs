//! Shows how two lists of events differ. Key order and the spelling of numbers do not count.

use serde_json::Value;

use headgate_model::vars::parse_value;

/// How far ahead a match is looked for after a difference.
const LOOK_AHEAD: usize = 50;
const MAX_LINES: usize = 60;

fn is_same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, value)| right.get(key).is_some_and(|other| is_same(value, other)))
        }
        _ => left == right,
    }
}

/// The diff, or `None` if the lists are the same.
pub(super) fn compare(expected: &[String], found: &[String]) -> Option<String> {
    let [left, right] = [expected, found].map(|texts| {
        texts
            .iter()
            .map(|text| parse_value(text.as_bytes()).unwrap_or_else(|_| text.as_str().into()))
            .collect::<Vec<_>>()
    });
    let matches = |i: usize, j: usize| left.get(i).zip(right.get(j)).is_some_and(|(a, b)| is_same(a, b));
    let mut i = 0;
    let mut j = 0;
    let mut lines = Vec::new();
    while (i < left.len() || j < right.len()) && lines.len() <= MAX_LINES {
        let run = (0..).take_while(|&step| matches(i + step, j + step)).count();
        let mut skips =
            (1..LOOK_AHEAD).flat_map(|distance| (0..=distance).map(move |missing| (missing, distance - missing)));
        if run > 0 {
            if run > 1 {
                lines.push(format!("  ({} that match)", run - 1));
            }
            lines.push(format!("  {}", found[j + run - 1]));
            i += run;
            j += run;
            continue;
        }
        let next = skips.find(|&(missing, surplus)| matches(i + missing, j + surplus));
        let (missing, surplus) = next.unwrap_or((usize::from(i < left.len()), usize::from(j < right.len())));
        lines.extend(expected[i..i + missing].iter().map(|event| format!("- {event}")));
        lines.extend(found[j..j + surplus].iter().map(|event| format!("+ {event}")));
        i += missing;
        j += surplus;
    }
    if i < left.len() || j < right.len() {
        lines.push(format!("  and so on: {} expected, {} found", left.len(), right.len()));
    }
    lines.iter().any(|line| !line.starts_with(' ')).then(|| lines.join("\n"))
}

/// Says that none of a port's events meets a condition, with the first of those events and of the condition's errors.
pub(super) fn unmet(port: &str, line: u32, events: &[String], errors: &[String]) -> String {
    let reason = |error: &String| {
        let error: serde_json::Value = serde_json::from_str(error).ok()?;
        // The line in the reason is one of the script around the condition.
        Some(format!("\nit fails with: {}", error["error"].as_str()?.split_once(": ")?.1))
    };
    let reason = errors.first().and_then(reason).unwrap_or_default();
    let shown: String = events.iter().take(5).map(|event| format!("\n  {event}")).collect();
    format!("no event of {port} meets the condition on line {line}:{shown}{reason}")
}
