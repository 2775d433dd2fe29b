//! Error messages that help with a mistyped name or pattern.

use headgate_data::event::json;

/// What other pipeline daemons call our options.
const FOREIGN_OPTION_NAMES: [(&str, &str); 11] = [
    ("format", "codec"),
    ("topic", "topics"),
    ("include", "path"),
    ("inputs", "from"),
    ("condition", "where"),
    ("bootstrap_servers", "brokers"),
    ("group_id", "group"),
    ("address", "listen"),
    ("uri", "url"),
    ("encoding", "codec"),
    ("decoding", "codec"),
];

pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known.into_iter().collect::<indexmap::IndexSet<_>>());
    let shown = json::excerpt(name);
    let likeness = |other: &str| strsim::jaro_winkler(&shown.to_lowercase(), &other.to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let translation = FOREIGN_OPTION_NAMES.iter().find(|(theirs, ours)| *theirs == name && known.contains(ours));
    let hint = match nearest {
        _ if let Some((_, ours)) = translation => format!("; did you mean `{ours}`?"),
        Some(nearest) if likeness(nearest) >= 0.8 || strsim::levenshtein(&shown, nearest) == 1 => {
            format!("; did you mean `{nearest}`?")
        }
        Some(only) if known.len() == 1 => format!("; there is only `{only}`"),
        Some(nearest) if known.len() > 16 => format!("; the nearest is `{nearest}`"),
        Some(_) => format!("; expected one of `{}`", known.join("`, `")),
        None => String::new(),
    };
    format!("unknown {what} `{shown}`{hint}")
}

/// A regex error on one line. The library's own text draws the pattern over several lines, and ends with the reason.
pub fn bad_pattern(error: &regex::Error) -> String {
    format!(
        "not a valid pattern: {}",
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
    )
}
