//! Parses YAML 1.2 into a tree with lines and columns. Aliases and `<<` work, up to a limit on their expanded size.

use std::collections::HashMap;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{Marker, TScalarStyle};

use super::parsing::{MAX_BYTES, MAX_DEPTH, MAX_VALUES, map_of, problem};
use headgate_data::event::Scanner;
use headgate_model::vars::{Entry, Problem, Shape, Spot, Tree};

pub(super) fn parse(text: &str) -> Result<Tree, Problem> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), spent: Cost::default() };
    let mut document = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(document.unwrap_or_default()),
            (Event::StreamStart | Event::DocumentStart | Event::DocumentEnd, _) => {}
            (event, spot) => match (reader.tree(event, spot, 0)?, &document) {
                (Tree { shape: Shape::Null, .. }, _) => {}
                (_, Some(_)) => {
                    return Err(problem(spot, "a file holds one pipeline, so it cannot have a second YAML document"));
                }
                (tree, None) => document = Some(tree),
            },
        }
    }
}

/// The type and value of an unquoted scalar. Numbers that JSON cannot spell the same way, such as `007`, stay text.
pub(super) fn plain_scalar(text: &str) -> Shape {
    let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(|(prefix, radix)| u64::from_str_radix(text.strip_prefix(prefix)?, radix).ok());
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    let is_number = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_digit() || first == '-')
            && Scanner::default().validate(text.as_bytes()).is_ok()
    };
    match (text, radix) {
        ("" | "~" | "null" | "Null" | "NULL", _) => Shape::Null,
        ("true" | "True" | "TRUE", _) => Shape::Bool(true),
        ("false" | "False" | "FALSE", _) => Shape::Bool(false),
        (_, Some(number)) => Shape::Number(number.to_string()),
        _ if is_number(unsigned) => Shape::Number(unsigned.into()),
        _ if text.starts_with('.') && is_number(&format!("0{text}")) => Shape::Number(format!("0{text}")),
        _ => Shape::Text(text.into()),
    }
}

#[derive(Clone, Copy, Default)]
struct Cost {
    values: usize,
    bytes: usize,
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Tree>,
    spent: Cost,
}

fn spot_of(marker: &Marker) -> Spot {
    Spot { line: marker.line() as u32, column: marker.col() as u32 + 1 }
}

impl Cost {
    /// Accounts for a copy of a tree that will stand at this depth.
    fn copy(&mut self, tree: &Tree, depth: usize, spot: Spot) -> Result<(), Problem> {
        self.add(tree.scalar().map_or(0, str::len), depth, spot)?;
        match &tree.shape {
            Shape::List(items) => items.iter().try_for_each(|item| self.copy(item, depth + 1, spot)),
            _ => tree.entries().iter().try_for_each(|entry| {
                self.add(entry.key.len(), depth, spot).and(self.copy(&entry.value, depth + 1, spot))
            }),
        }
    }

    fn add(&mut self, bytes: usize, depth: usize, spot: Spot) -> Result<(), Problem> {
        self.values += 1;
        self.bytes += bytes;
        if depth > MAX_DEPTH {
            return Err(problem(spot, "nested deeper than 128 levels"));
        }
        if self.values > MAX_VALUES || self.bytes as u64 > 2 * MAX_BYTES {
            Err(problem(
                spot,
                "the file holds more than 2,000,000 values or 32 MiB, counting what any aliases stand for",
            ))
        } else {
            Ok(())
        }
    }
}

impl Reader<'_> {
    fn next(&mut self) -> Result<(Event, Spot), Problem> {
        let next = self.parser.next_token().map(|(event, marker)| (event, spot_of(&marker)));
        next.map_err(|error| problem(spot_of(error.marker()), format!("invalid YAML: {}", error.info())))
    }

    fn tree(&mut self, event: Event, mut spot: Spot, depth: usize) -> Result<Tree, Problem> {
        self.spent.add(if let Event::Scalar(text, ..) = &event { text.len() } else { 0 }, depth, spot)?;
        let (shape, anchor) = match event {
            Event::Scalar(text, TScalarStyle::Plain, anchor, None) => (plain_scalar(&text), anchor),
            Event::Scalar(text, _, anchor, tag) => match tag {
                Some(tag) if tag.suffix != "str" => {
                    return Err(problem(
                        spot,
                        format!("the YAML tag `{}` is not supported; put the value in quotes", tag.suffix),
                    ));
                }
                _ => (Shape::Text(text), anchor),
            },
            Event::SequenceStart(anchor, _) => {
                let mut items = Vec::new();
                while let (event, spot) = self.next()?
                    && event != Event::SequenceEnd
                {
                    items.push(self.tree(event, spot, depth + 1)?);
                }
                (Shape::List(items), anchor)
            }
            Event::MappingStart(anchor, _) => {
                let shape = self.map(depth)?;
                // The parser marks a block map at its first colon.
                if let Shape::Map(entries) = &shape {
                    spot = entries.first().map_or(spot, |first| first.spot.min(spot));
                }
                (shape, anchor)
            }
            Event::Alias(anchor) => {
                let tree = self
                    .anchors
                    .get(&anchor)
                    .ok_or_else(|| problem(spot, "an alias cannot stand inside its own anchor"))?;
                self.spent.copy(tree, depth, spot)?;
                return Ok(tree.clone());
            }
            _ => return Err(problem(spot, "invalid YAML: expected a value")),
        };
        let tree = Tree { spot, shape };
        if anchor != 0 {
            self.spent.copy(&tree, depth, spot)?;
            self.anchors.insert(anchor, tree.clone());
        }
        Ok(tree)
    }

    fn map(&mut self, depth: usize) -> Result<Shape, Problem> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        loop {
            let (key, style, spot) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, style, ..), spot) => (key, style, spot),
                (_, spot) => {
                    return Err(problem(spot, "a key must be text; a value that starts with `{` or `[` needs quotes"));
                }
            };
            let (event, value_spot) = self.next()?;
            let value = self.tree(event, value_spot, depth + 1)?;
            match (&*key, style, &value.shape) {
                ("<<", TScalarStyle::Plain, Shape::Map(more)) => merged.extend_from_slice(more),
                ("<<", TScalarStyle::Plain, Shape::List(maps)) => {
                    merged.extend(maps.iter().flat_map(Tree::entries).cloned())
                }
                _ => entries.push(Entry {
                    key,
                    spot,
                    value: Tree { spot: if value.shape == Shape::Null { spot } else { value.spot }, ..value },
                }),
            }
        }
        if !merged.is_empty() {
            let mut keys: std::collections::HashSet<_> = entries.iter().map(|entry| entry.key.clone()).collect();
            entries.extend(merged.into_iter().filter(|entry: &Entry| keys.insert(entry.key.clone())));
        }
        map_of(entries)
    }
}
