//! Vector's paths of fields, and its templates.

use std::sync::LazyLock;

use regex::Regex;

use super::interpolation::{pattern, unescaped};
use headgate_operators::sql::text::{name, string};

/// The letters after `%` that mean the same in Vector's templates and in `strftime`.
const TIME_LETTERS: &str = "YyCmbhBdejaAwuUWGVHIpMSsFTR";

pub(super) enum Step {
    Key(String),
    Index(usize),
}

pub(super) struct Field(pub Vec<Step>);

impl Field {
    /// Reads a path such as `.user."first name"` or `tags[0]`.
    pub fn parse(written: &str) -> Result<Field, String> {
        static STEP: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"^(?:\.?(?<plain>[\w@-]+)|\.?"(?<quoted>[^"\\]*)"|\[(?<index>[0-9]{1,4})\])"#));
        let text = unescaped(written.trim(), str::to_owned);
        let (mut rest, mut steps) = (&*text, Vec::new());
        while let Some(step) = STEP.captures(rest) {
            steps.push(match step.name("plain").or(step.name("quoted")) {
                Some(key) => Step::Key(key.as_str().into()),
                None => Step::Index(step["index"].parse().unwrap_or_default()),
            });
            rest = &rest[step[0].len()..];
        }
        match steps[..] {
            [Step::Key(_), ..] if rest.is_empty() && steps.len() <= 64 => Ok(Field(steps)),
            _ => Err(format!("`{text}` is not the path of a field of the event")),
        }
    }

    pub fn named(name: &str) -> Field {
        Field(vec![Step::Key(name.into())])
    }

    pub fn sql(&self) -> String {
        let step = |step: &Step| match step {
            Step::Key(key) => format!(".{}", name(key)),
            Step::Index(index) => format!("[{}]", index + 1),
        };
        self.0.iter().map(step).collect::<String>().split_off(1)
    }

    /// The path as VRL's `set` takes it.
    pub fn steps(&self) -> serde_json::Value {
        let step = |step: &Step| match step {
            Step::Key(key) => serde_json::Value::from(&**key),
            Step::Index(index) => (*index).into(),
        };
        self.0.iter().map(step).collect()
    }

    pub fn vrl(&self) -> String {
        let step = |step: &Step| match step {
            Step::Key(key) if headgate_model::expr::is_variable_name(key) => format!(".{key}"),
            Step::Key(key) => format!(".\"{key}\""),
            Step::Index(index) => format!("[{index}]"),
        };
        self.0.iter().map(step).collect()
    }
}

/// The event's time as Vector's sinks take it, given the SQL for its field `timestamp`.
pub(super) fn event_time(timestamp: &str) -> String {
    format!("coalesce(if(typeof({timestamp}) = 'string', TRY_CAST({timestamp} AS TIMESTAMP), NULL), now())")
}

/// The fields that a template reads.
pub(super) fn fields_of(template: &str) -> Result<Vec<Field>, String> {
    template.split("{{").skip(1).filter_map(|rest| rest.split_once("}}")).map(|(path, _)| Field::parse(path)).collect()
}

/// A key that differs where the template's text would.
pub(super) fn key_of(fields: &[Field]) -> Option<String> {
    match fields {
        [] => None,
        [only] => Some(only.sql()),
        _ => Some(format!("ARRAY[{}]", fields.iter().map(Field::sql).collect::<Vec<_>>().join(", "))),
    }
}

/// Turns `{{ field }}` and `%Y` into expressions. `read` gives the SQL for a field.
pub(super) fn template(written: &str, mut read: impl FnMut(&Field) -> String) -> Result<String, String> {
    // A slash ends a run of time letters, since one that an expression gives would not separate folders.
    static PART: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\$\$|\$\{env:[^}]*\}|%%|\{\{(?<path>[^}]+)\}\}|(?<time>%-?[^%](?:[-_.: T]*%-?[^%])*)")
    });
    let (mut out, mut copied) = (String::new(), 0);
    for part in PART.captures_iter(written) {
        out += &written[copied..part.get_match().start()];
        copied = part.get_match().end();
        out += &if let Some(path) = part.name("path") {
            format!("{{{{ {} }}}}", read(&Field::parse(path.as_str())?))
        } else if let Some(format) = part.name("time").map(|time| time.as_str()) {
            let is_known =
                |rest: &str| rest.trim_start_matches('-').starts_with(|letter| TIME_LETTERS.contains(letter));
            if !format.split('%').skip(1).all(is_known) {
                return Err(format!("Headgate has no equal for the time format `{format}`"));
            }
            format!("{{{{ strftime({}, {}) }}}}", event_time(&read(&Field::named("timestamp"))), string(format))
        } else {
            part[0].replace("%%", "%")
        };
    }
    Ok(out + &written[copied..])
}
