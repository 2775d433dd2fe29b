//! The counters and gauges of a plugin. A series is known by its *key*: its name, and then each label's name and value,
//! with a zero byte between them.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use headgate_model::node::Stats;
use headgate_model::node::stats::{self, Cell};
use headgate_model::plan::check_name;

const MAX_NAMES: usize = 64;
const MAX_SERIES: usize = 1_000;
const MAX_LABELS: usize = 8;
const MAX_LABEL_LENGTH: usize = 256;
/// The names of labels are never freed.
const MAX_LABEL_NAMES: usize = 1_024;
const TAKEN_LABELS: [&str; 7] = ["pipeline", "operator", "node", "counter", "gauge", "le", "quantile"];

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Counter,
    Gauge,
}

/// A node's series of each kind, by key.
#[derive(Default)]
struct Registry(Mutex<[HashMap<String, Cell>; 2]>);

fn name_of(key: &str) -> &str {
    key.split('\0').next().unwrap_or_default()
}

pub(crate) fn cell(stats: &Stats, kind: Kind, key: &str) -> Result<Cell, String> {
    let registry = stats.attach::<Registry>();
    let mut all = registry.0.lock();
    if let Some(cell) = all[kind as usize].get(key) {
        return Ok(cell.clone());
    }
    let (metric, noun) = [(stats::PLUGIN_COUNTER, "counter"), (stats::PLUGIN_GAUGE, "gauge")][kind as usize];
    let (name, names) = (name_of(key), all[kind as usize].keys().map(|key| name_of(key)).collect::<BTreeSet<_>>());
    check_name(noun, name)?;
    if names.len() >= MAX_NAMES && !names.contains(name) {
        return Err(format!("a node has at most 64 {noun}s"));
    } else if all.iter().map(HashMap::len).sum::<usize>() >= MAX_SERIES {
        return Err("a node has at most 1,000 series of counters and gauges".into());
    }
    let cell = stats.cell(metric, &[vec![(noun, name)], labels_of(key)?].concat());
    all[kind as usize].insert(key.into(), cell.clone());
    Ok(cell)
}

fn labels_of(key: &str) -> Result<Vec<(&'static str, &str)>, String> {
    let parts: Vec<_> = key.split('\0').skip(1).collect();
    if parts.len() > 2 * MAX_LABELS || parts.iter().any(|part| part.len() > MAX_LABEL_LENGTH) {
        return Err("a series has at most 8 labels, each of up to 256 bytes".into());
    }
    let mut labels = Vec::new();
    for [name, value] in parts.as_chunks().0 {
        labels.push((label_name(name)?, *value));
    }
    labels.sort_unstable();
    match labels.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(twice) => Err(format!("a series has the label `{}` twice", twice[0].0)),
        None => Ok(labels),
    }
}

fn label_name(name: &str) -> Result<&'static str, String> {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_plain || !name.starts_with(|first: char| first.is_ascii_alphabetic()) || TAKEN_LABELS.contains(&name) {
        let taken = TAKEN_LABELS.join(", ");
        return Err(format!(
            "`{name}` cannot name a label: use letters, digits and `_`, a letter first, and none of {taken}"
        ));
    }
    let mut names = NAMES.lock();
    if !names.contains(name) && names.len() < MAX_LABEL_NAMES {
        names.insert(name.to_owned().leak());
    }
    names.get(name).copied().ok_or_else(|| "the plugins of a daemon have at most 1,024 names of labels".into())
}
