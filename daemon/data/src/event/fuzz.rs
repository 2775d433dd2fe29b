//! Checks the scanner and the splicer against `serde_json`, on any input.

use std::sync::Arc;

use serde_json::Value;

use super::*;

/// The fields that are looked for, also where they are missing.
pub(super) const NAMES: [&str; 7] = ["a", "b", "ab", "é", "q\"", "😀", ""];

/// JSON lines. The first event is then edited by each member of the second: a path and its value, or null to remove it.
pub fn json_lines(input: &[u8]) {
    if !input.split(|&byte| byte == b'\n').all(is_comparable) {
        Builder::from_lines(input.into(), |_, _, _| {});
        return;
    }
    let batch = checked_scan(input);
    let edit = |(path, value): (&str, &[u8])| {
        Some((Path::parse(path).ok()?, (value != b"null").then(|| String::from_utf8_lossy(value).into_owned())))
    };
    if let Some(orders) = batch.get(1) {
        let edits: Vec<_> = orders.members().filter_map(|(path, value)| edit((&path, value))).collect();
        let depth = |(path, value): &(Path, Option<String>)| path.steps.len() + value.as_ref().map_or(0, String::len);
        if edits.iter().all(|edit| depth(edit) < MAX_DEPTH - 2) {
            check_splice(&batch, &edits);
        }
    }
}

/// `serde_json` refuses some valid JSON: a number beyond a float, half a surrogate pair, and our deepest level.
pub(super) fn is_comparable(line: &[u8]) -> bool {
    let refusals = ["out of range", "surrogate", "hex escape", "recursion limit"];
    let why = serde_json::from_slice::<Value>(line).err().map(|error| error.to_string()).unwrap_or_default();
    !refusals.iter().any(|refusal| why.contains(refusal))
}

fn parsed(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap_or_else(|error| panic!("{}: {error}", String::from_utf8_lossy(text)))
}

/// Exactly the lines that are objects must become events.
pub(super) fn checked_scan(text: &[u8]) -> Batch {
    let mut rejected = Vec::new();
    let builder = Builder::from_lines(text.into(), |line, raw, _| rejected.push((line as usize, raw.to_vec())));
    let batch = builder.finish(Arc::default());
    let mut rejected = rejected.into_iter();
    let mut events = batch.iter();
    let is_blank = |line: &[u8]| line.iter().all(|byte| b" \t\r".contains(byte));
    for (number, line) in text.split(|&byte| byte == b'\n').enumerate().filter(|(_, line)| !is_blank(line)) {
        let expected = serde_json::from_slice::<Value>(line);
        assert_eq!(Scanner::default().validate(line).is_ok(), expected.is_ok(), "{}", String::from_utf8_lossy(line));
        if expected.is_ok_and(|value| value.is_object()) {
            let event = events.next().expect("an event for each object");
            assert_eq!((event.ordinal(), event.bytes()), (number as u64 + 1, line.trim_ascii()));
            check_index(event);
        } else {
            let (place, raw) = rejected.next().expect("an error for each other line");
            assert_eq!((place, raw.trim_ascii_end()), (number, line.trim_ascii_end()));
        }
    }
    assert!(events.next().is_none() && rejected.next().is_none());
    drop(events);
    batch
}

fn check_index(event: Event) {
    let whole = parsed(event.bytes());
    let own = whole.as_object().into_iter().flat_map(|members| members.keys().take(20).map(String::as_str));
    for name in own.chain(NAMES) {
        assert_eq!(event.field(name).map(parsed).as_ref(), whole.get(name), "{name} of {whole}");
        for inner in NAMES {
            let path = Path { name: name.into(), steps: vec![Step::Key(inner.into())] };
            assert_eq!(event.get(&path).map(parsed).as_ref(), whole[name].get(inner));
            for raw in [event.raw(&path), event.raw(&Path::field(name))].into_iter().flatten() {
                let plain = json::string_body(raw.bytes()).filter(|body| !body.contains(&b'\\'));
                assert_eq!(raw.plain_string().map(str::as_bytes), plain);
                assert_eq!(raw.short_decimal(), words::short_decimal(raw.bytes()));
            }
        }
    }
}

/// The same edit on a value tree; `None` where it cannot be made.
fn edit_tree(tree: &mut Value, steps: &[Step], new: Option<Value>) -> Option<()> {
    let (step, deeper) = steps.split_first()?;
    if tree.is_null() && new.is_some() && matches!(step, Step::Key(_)) {
        *tree = Value::Object(Default::default());
    }
    let child = match (tree, step) {
        (Value::Object(map), Step::Key(key)) if new.is_some() => map.entry(&**key).or_insert(Value::Null),
        (Value::Object(map), Step::Key(key)) if deeper.is_empty() => {
            map.shift_remove(&**key);
            return Some(());
        }
        (Value::Object(map), Step::Key(key)) if map.contains_key(&**key) => &mut map[&**key],
        (Value::Array(list), Step::Index(at)) if *at < list.len() => {
            if new.is_none() && deeper.is_empty() {
                list.remove(*at);
                return Some(());
            }
            &mut list[*at]
        }
        _ => return new.is_none().then_some(()),
    };
    if !deeper.is_empty() {
        return edit_tree(child, deeper, new);
    }
    *child = new?;
    Some(())
}

/// Editing the batch's first event must give what editing a tree gives. An edit without JSON text is a removal.
pub(super) fn check_splice(input: &Batch, edits: &[(Path, Option<String>)]) {
    let event = input.get(0).expect("an event");
    let mut values = String::new();
    let mut changes = Vec::new();
    let mut expected = Some(parsed(event.bytes()));
    for (path, new) in edits {
        let steps = [&[Step::Key((*path.name).into())], &path.steps[..]].concat();
        let tree = new.as_ref().map(|new| parsed(new.as_bytes()));
        expected = expected.and_then(|mut whole| edit_tree(&mut whole, &steps, tree).map(|()| whole));
        changes.push(Change { path, value: new.as_ref().map(|new| values.len()..values.len() + new.len()) });
        values.extend(new.as_deref());
    }
    let mut output = Output::new("n", input, &[true, true]);
    assert_eq!(output.edit(OUT, event, &changes, values.as_bytes()).is_ok(), expected.is_some());
    let sent = output.finish().remove(OUT).batch;
    let edited = sent.as_ref().and_then(|sent| sent.get(0));
    assert_eq!(edited.map(|edited| parsed(edited.bytes())), expected);
    if let Some(edited) = edited {
        check_index(edited);
        let named = |name: &str| edits.iter().any(|(path, _)| &*path.name == name);
        let untouched = |event| Event::members(event).filter(|(name, _)| !named(name)).collect::<Vec<_>>();
        assert_eq!(untouched(edited), untouched(event), "other fields keep their order and bytes");
        assert!(edits.iter().all(|(path, _)| edited.members().filter(|(name, _)| *name == *path.name).count() < 2));
    }
}

#[test]
fn the_seeds_and_past_findings_pass() {
    crate::seeds::replay("json_lines", json_lines);
}
