//! The options of one Vector component, from which a converter takes those that it carries over.

use serde_json::Value;

use headgate_model::vars::{Entry, Shape, Spot, Tree};

/// Something that the user must know about the imported file.
pub struct Remark {
    /// In the Vector file.
    pub line: u32,
    /// Something was not carried over. Otherwise this is a warning of a difference.
    pub is_error: bool,
    pub message: String,
}

/// Options are named by paths with dots. A method that finds a value of the wrong type leaves it to be reported.
pub(super) struct Options {
    pub id: String,
    /// What messages call the component. It is empty for the top level of the file.
    pub label: String,
    pub spot: Spot,
    rest: Tree,
    remarks: Vec<Remark>,
}

/// Sets a value in a node, and makes the objects on its path.
pub(super) fn put(node: &mut Value, path: &str, value: impl Into<Value>) {
    *path.split('.').fold(node, |object, key| &mut object[key]) = value.into();
}

pub(super) fn json_of(tree: &Tree) -> Value {
    serde_json::from_str(&tree.to_json()).unwrap_or_default()
}

fn remove(tree: &mut Tree, path: &str) -> Option<Tree> {
    let Shape::Map(entries) = &mut tree.shape else { return None };
    let (key, inner) = path.split_once('.').map_or((path, None), |(key, inner)| (key, Some(inner)));
    let place = entries.iter().position(|entry| entry.key == key)?;
    match inner {
        Some(inner) => remove(&mut entries[place].value, inner),
        None => Some(entries.remove(place).value),
    }
}

impl Options {
    pub fn new(id: String, label: String, spot: Spot, rest: Tree) -> Options {
        Options { id, label, spot, rest, remarks: Vec::new() }
    }

    /// The entries of a section, such as `sources`.
    pub fn components(&mut self, section: &str, noun: &str) -> Vec<Options> {
        let component = |Entry { key, spot, value }| Options::new(key.clone(), format!("{noun} `{key}`"), spot, value);
        self.entries(section).into_iter().map(component).collect()
    }

    /// The objects of a list, each with options of its own.
    pub fn items(&mut self, path: &str) -> Vec<Options> {
        let Some(Shape::List(items)) = self.take_if(path, |shape| matches!(shape, Shape::List(_))) else {
            return Vec::new();
        };
        items.into_iter().map(|item| self.part(item)).collect()
    }

    /// Give the result to [`Self::absorb`] in the end.
    pub fn part(&self, tree: Tree) -> Options {
        Options::new(self.id.clone(), self.label.clone(), tree.spot, tree)
    }

    pub fn absorb(&mut self, part: Options) {
        self.remarks.extend(part.finish());
    }

    pub fn peek(&self, path: &str) -> Option<&Tree> {
        path.split('.').try_fold(&self.rest, |tree, key| tree.get(key)).filter(|tree| tree.shape != Shape::Null)
    }

    pub fn spot_of(&self, path: &str) -> Spot {
        self.peek(path).map_or(self.spot, |tree| tree.spot)
    }

    pub fn take(&mut self, path: &str) -> Option<Tree> {
        remove(&mut self.rest, path).filter(|tree| tree.shape != Shape::Null)
    }

    fn take_if(&mut self, path: &str, is_wanted: impl FnOnce(&Shape) -> bool) -> Option<Shape> {
        self.peek(path).filter(|tree| is_wanted(&tree.shape))?;
        self.take(path).map(|tree| tree.shape)
    }

    pub fn text(&mut self, path: &str) -> Option<String> {
        let text = self.peek(path)?.scalar()?.into();
        self.take(path).and(Some(text))
    }

    /// Takes a text if `read` gives something for it.
    pub fn read<T>(&mut self, path: &str, read: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let value = read(self.peek(path)?.scalar()?)?;
        self.take(path).and(Some(value))
    }

    pub fn flag(&mut self, path: &str) -> Option<bool> {
        self.read(path, |text| text.parse().ok())
    }

    pub fn count(&mut self, path: &str) -> Option<u64> {
        self.read(path, |text| text.parse().ok())
    }

    pub fn texts(&mut self, path: &str) -> Option<Vec<String>> {
        let texts = match &self.peek(path)?.shape {
            Shape::List(items) => items.iter().map(|item| item.scalar().map(String::from)).collect::<Option<_>>()?,
            _ => vec![self.peek(path)?.scalar()?.into()],
        };
        self.take(path).and(Some(texts))
    }

    pub fn entries(&mut self, path: &str) -> Vec<Entry> {
        match self.take_if(path, |shape| matches!(shape, Shape::Map(_))) {
            Some(Shape::Map(entries)) => entries,
            _ => Vec::new(),
        }
    }

    /// Takes an option whose value is the first of a pair, and returns the second.
    pub fn choice<T: Copy>(&mut self, path: &str, choices: &[(&str, T)]) -> Option<T> {
        self.read(path, |text| choices.iter().find(|(theirs, _)| *theirs == text).map(|&(_, ours)| ours))
    }

    /// Takes an option whose value asks for what Headgate does anyway.
    pub fn accept(&mut self, path: &str, values: &[&str]) {
        self.read(path, |text| values.contains(&text).then_some(()));
    }

    /// Moves a value as it is into a node.
    pub fn copy(&mut self, path: &str, node: &mut Value, to: &str) {
        if let Some(tree) = self.take(path) {
            put(node, to, json_of(&tree));
        }
    }

    /// Moves a number into a node, with a unit after it.
    pub fn copy_with_unit(&mut self, path: &str, node: &mut Value, to: &str, unit: &str) {
        if let Some(number) = self.text(path) {
            put(node, to, format!("{number}{unit}"));
        }
    }

    /// Takes options that only tune Vector's inner workings.
    pub fn ignore(&mut self, paths: &[&str]) {
        for path in paths {
            if let Some(tree) = self.take(path) {
                self.warn(tree.spot, format!("`{path}` is left out; it tunes Vector, and Headgate does not need it"));
            }
        }
    }

    /// Headgate always acknowledges from end to end.
    pub fn acknowledgements(&mut self) {
        self.accept("acknowledgements", &["true"]);
        self.accept("acknowledgements.enabled", &["true"]);
        if let Some(tree) = self.take("acknowledgements").filter(|tree| tree.shape != Shape::Map(Vec::new())) {
            self.warn(tree.spot, "`acknowledgements` cannot be turned off; sources always wait for the sinks");
        }
    }

    pub fn warn(&mut self, spot: Spot, message: impl Into<String>) {
        self.remark(spot, false, message.into());
    }

    pub fn error(&mut self, spot: Spot, message: impl Into<String>) {
        self.remark(spot, true, message.into());
    }

    fn remark(&mut self, spot: Spot, is_error: bool, message: String) {
        let message = if self.label.is_empty() { message } else { format!("{}: {message}", self.label) };
        self.remarks.push(Remark { line: spot.line, is_error, message });
    }

    /// Reports the whole component, and none of its options.
    pub fn give_up(mut self, why: &str) -> Vec<Remark> {
        self.remarks.clear();
        self.error(self.spot, format!("{why}, so it is left out"));
        self.remarks
    }

    /// Reports each option that was not taken. Values are not shown, since they may be secrets.
    pub fn finish(mut self) -> Vec<Remark> {
        let mut left: Vec<_> =
            self.rest.entries().iter().rev().map(|entry| (entry.key.clone(), entry.clone())).collect();
        while let Some((path, Entry { spot, value, .. })) = left.pop() {
            match value.shape {
                Shape::Null => {}
                Shape::List(items) if items.is_empty() => {}
                Shape::Map(entries) => {
                    left.extend(entries.into_iter().rev().map(|entry| (format!("{path}.{}", entry.key), entry)));
                }
                _ => self.error(spot, format!("`{path}` is left out; Headgate has no equal for it, or for this value")),
            }
        }
        self.remarks
    }
}
