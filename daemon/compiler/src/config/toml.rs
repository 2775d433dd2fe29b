//! Parses TOML into a tree with lines and columns.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::parsing::{MAX_VALUES, SpotFinder, problem};
use super::yaml;
use headgate_model::vars::{Entry, Problem, Shape, Spot, Tree};

pub(super) fn parse(text: &str) -> Result<Tree, Problem> {
    // The parser takes 200 bytes for a value before it returns any, so they are counted by their separators first.
    if text.bytes().filter(|byte| b",=[.".contains(byte)).count() > MAX_VALUES {
        return Err(problem(Spot::default(), "the file has more than 2,000,000 values"));
    }
    let mut spots = SpotFinder::new(text);
    let table = DeTable::parse(text).map_err(|error| {
        problem(
            error.span().map(|span| spots.spot(span.start)).unwrap_or_default(),
            format!("invalid TOML: {}", error.message()),
        )
    })?;
    Ok(Tree { spot: Spot { line: 1, column: 1 }, shape: map(table.get_ref(), &mut spots) })
}

fn map(table: &DeTable, spots: &mut SpotFinder) -> Shape {
    let entry = |(key, value): (&Spanned<toml::de::DeString>, _)| Entry {
        key: key.get_ref().to_string(),
        spot: spots.spot(key.span().start),
        value: tree(value, spots),
    };
    Shape::Map(table.iter().map(entry).collect())
}

fn tree(value: &Spanned<DeValue>, spots: &mut SpotFinder) -> Tree {
    let spot = spots.spot(value.span().start);
    let shape = match value.get_ref() {
        DeValue::String(text) => Shape::Text(text.to_string()),
        DeValue::Integer(number) => yaml::plain_scalar(&number.to_string()),
        DeValue::Float(number) => yaml::plain_scalar(number.as_str()),
        DeValue::Boolean(flag) => Shape::Bool(*flag),
        DeValue::Datetime(time) => Shape::Text(time.to_string()),
        DeValue::Array(items) => Shape::List(items.iter().map(|item| tree(item, spots)).collect()),
        DeValue::Table(table) => map(table, spots),
    };
    Tree { spot, shape }
}
