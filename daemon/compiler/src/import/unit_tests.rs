//! Vector's unit tests.

use serde_json::{Value, json};

use super::draft::Draft;
use super::fields::{Field, Step};
use super::interpolation::unescaped;
use super::options::{Options, json_of};
use super::programs::{adapt, condition};
use super::verify::evaluate;
use headgate_model::vars::{Shape, Tree};

/// Vector stamps a test's events with the clock, and ours starts at this time.
const TEST_TIME: &str = "2026-01-01T00:00:00Z";

pub(super) fn convert(mut test: Options, draft: &mut Draft) {
    let name = unescaped(&test.text("name").unwrap_or_default(), str::to_owned);
    test.label = format!("test `{name}`");
    match read(&mut test, json!({"name": name, "steps": []}), draft) {
        Ok(converted) => {
            draft.tests.push(converted);
            draft.remarks.extend(test.finish());
        }
        Err(why) => draft.remarks.extend(test.give_up(&why)),
    }
}

fn read(test: &mut Options, mut converted: Value, draft: &mut Draft) -> Result<Value, String> {
    let mut inputs = test.items("inputs");
    inputs.extend(test.take("input").map(|only| test.part(only)));
    let mut steps = Vec::new();
    for mut input in inputs {
        let target = input.text("insert_at").unwrap_or_default();
        let node = draft.entries.get(&target).ok_or_else(|| format!("the transform `{target}` is not carried over"))?;
        steps.push(json!({"send": {node: [event(&mut input)?]}}));
        test.absorb(input);
    }
    converted["steps"] = steps.into();
    let port = |output: &str, draft: &Draft| {
        draft.outputs.get(output).cloned().ok_or_else(|| format!("the output `{output}` is not carried over"))
    };
    for mut output in test.items("outputs") {
        let [from] = &output.texts("extract_from").unwrap_or_default()[..] else {
            return Err("`extract_from` must name exactly one output".into());
        };
        let known = &mut converted["expect_any"][port(from, draft)?];
        let mut conditions = known.as_array().cloned().unwrap_or_default();
        if let Some(Shape::List(written)) = output.take("conditions").map(|tree| tree.shape) {
            for tree in written {
                conditions.push(condition(tree, &mut output, draft)?.into());
            }
        }
        *known = conditions.into();
        test.absorb(output);
    }
    for output in test.texts("no_outputs_from").unwrap_or_default() {
        converted["expect"][port(&output, draft)?] = json!([]);
    }
    Ok(converted)
}

fn event(input: &mut Options) -> Result<Value, String> {
    let mut event = json!({"message": "", "timestamp": TEST_TIME});
    match input.text("type").as_deref().unwrap_or("raw") {
        "raw" => event["message"] = literal(input.take("value").ok_or("a raw input has no `value`")?)?,
        "log" => {
            for field in input.entries("log_fields") {
                *Field::parse(&field.key)?.0.iter().fold(&mut event, enter) = literal(field.value)?;
            }
        }
        "vrl" => {
            let program = adapt(&input.text("source").ok_or("a VRL input has no `source`")?, &mut Draft::default())?;
            return evaluate(&program);
        }
        other => return Err(format!("Headgate has no equal for an input of the type `{other}`")),
    }
    Ok(event)
}

/// The place that a step leads to, which is made if it is missing.
fn enter<'a>(value: &'a mut Value, step: &Step) -> &'a mut Value {
    match step {
        Step::Key(key) => {
            if !value.is_object() {
                *value = json!({});
            }
            &mut value[key]
        }
        Step::Index(index) => {
            let mut items = value.as_array_mut().map(std::mem::take).unwrap_or_default();
            items.resize(items.len().max(index + 1), Value::Null);
            *value = items.into();
            &mut value[index]
        }
    }
}

/// The events of a test are not expanded, so their texts lose the syntax of options.
fn literal(mut tree: Tree) -> Result<Value, String> {
    fn unescape(tree: &mut Tree, has_reference: &mut bool) {
        match &mut tree.shape {
            Shape::Text(text) => {
                *text = unescaped(text, |_| {
                    *has_reference = true;
                    String::new()
                });
            }
            Shape::List(items) => {
                for item in items {
                    unescape(item, has_reference);
                }
            }
            Shape::Map(entries) => {
                for entry in entries {
                    unescape(&mut entry.value, has_reference);
                }
            }
            _ => {}
        }
    }
    let mut has_reference = false;
    unescape(&mut tree, &mut has_reference);
    if has_reference { Err("a test's event cannot read the environment".into()) } else { Ok(json_of(&tree)) }
}
