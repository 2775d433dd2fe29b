//! Error messages that help with a mistyped name or pattern.

use headgate_data::event::json;

/// What Vector, Fluent Bit and Flink call our options and node types, with our names.
const FOREIGN_NAMES: [(&str, &str); 27] = [
    ("format", "codec"),
    ("topic", "topics"),
    ("include", "path"),
    ("inputs", "from"),
    ("condition", "where"),
    ("bootstrap_servers", "brokers"),
    ("group_id", "group"),
    ("address", "listen"),
    ("uri", "url"),
    ("endpoint", "url"),
    ("endpoints", "url"),
    ("encoding", "codec"),
    ("decoding", "codec"),
    ("read_from", "start"),
    ("auto_offset_reset", "start"),
    ("transforms", "operators"),
    ("enrichment_tables", "tables"),
    ("remap", "script"),
    ("sample", "split"),
    ("tail", "file"),
    ("console", "stdout"),
    ("blackhole", "discard"),
    ("kubernetes_logs", "kubernetes"),
    ("opentelemetry", "otlp"),
    ("aws_s3", "archive"),
    ("http_server", "http"),
    ("prometheus_exporter", "prometheus"),
];

/// Their options and functions for which we have another way.
const FOREIGN_FEATURES: [(&str, &str); 3] = [
    ("acknowledgements", "acknowledgements are always on"),
    ("get_env_var", "give `${env:NAME}` to a variable, and use `$name` here"),
    ("get_secret", "give `${env:NAME}` or `${file:PATH}` to a variable, and use `$name` here"),
];

/// The known name that `name` is likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = json::excerpt(name).to_lowercase();
    let likeness = |other: &str| strsim::jaro_winkler(&name, &other.to_lowercase());
    let nearest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    (likeness(nearest) >= 0.8 || strsim::levenshtein(&name, nearest) == 1).then_some(nearest)
}

pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known.into_iter().collect::<indexmap::IndexSet<_>>());
    let translation = FOREIGN_NAMES.iter().find(|(theirs, ours)| *theirs == name && known.contains(ours));
    let is_feature = ["option", "function"].iter().any(|kind| what.ends_with(kind));
    let advice = FOREIGN_FEATURES.iter().find(|(theirs, _)| is_feature && name.eq_ignore_ascii_case(theirs));
    let hint = match (translation.map(|(_, ours)| *ours).or_else(|| nearest(name, known.clone())), &known[..]) {
        _ if name.contains('\u{a0}') => "; it holds a no-break space (U+00A0), as text from a web page may".into(),
        _ if let Some((_, advice)) = advice => format!("; {advice}"),
        (Some(meant), _) => format!("; did you mean `{meant}`?"),
        (None, [only]) => format!("; there is only `{only}`"),
        (None, _) if (2..=24).contains(&known.len()) => format!("; expected one of `{}`", known.join("`, `")),
        (None, _) => String::new(),
    };
    format!("unknown {what} `{}`{hint}", json::excerpt(name))
}

/// A regex error on one line. The library's own text draws the pattern over several lines, and ends with the reason.
pub fn bad_pattern(error: &regex::Error) -> String {
    format!(
        "not a valid pattern: {}",
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
    )
}
