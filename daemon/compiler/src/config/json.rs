//! Parses JSON into a tree with lines and columns, using the event scanner.

use super::parsing::{MAX_VALUES, SpotFinder, map_of, problem};
use headgate_data::event::{Scanner, json};
use headgate_model::vars::{Entry, Problem, Shape, Tree};

pub(super) fn parse(text: &str) -> Result<Tree, Problem> {
    let mut spots = SpotFinder::new(text);
    let checked = Scanner::default().validate(text.as_bytes());
    checked.map_err(|flaw| problem(spots.spot(flaw.offset as usize), format!("invalid JSON: {}", flaw.cause)))?;
    tree(text.as_bytes().trim_ascii(), &mut spots, &mut 0)
}

fn tree(value: &[u8], spots: &mut SpotFinder, count: &mut usize) -> Result<Tree, Problem> {
    let offset = |part: &[u8], spots: &SpotFinder| part.as_ptr().addr() - spots.text.as_ptr().addr();
    let spot = spots.spot(offset(value, spots));
    *count += 1;
    let shape = match value {
        _ if *count > MAX_VALUES => return Err(problem(spot, "the file holds more than 2,000,000 values")),
        [b'{', ..] => {
            let entry = |(key, value): (&[u8], _)| {
                let spot = spots.spot(offset(key, spots) - 1);
                Ok(Entry { key: json::unescape(key).into_owned(), spot, value: tree(value, spots, count)? })
            };
            map_of(json::members(value).map(entry).collect::<Result<_, _>>()?)?
        }
        [b'[', ..] => Shape::List(json::items(value).map(|item| tree(item, spots, count)).collect::<Result<_, _>>()?),
        [b'"', ..] => Shape::Text(json::as_text(value).into_owned()),
        b"null" => Shape::Null,
        b"true" | b"false" => Shape::Bool(value == b"true"),
        _ => Shape::Number(json::as_text(value).into_owned()),
    };
    Ok(Tree { spot, shape })
}
