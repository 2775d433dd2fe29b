//! Masks email addresses and card numbers in every string, and the whole value of named fields at any depth.

mod find;

use std::borrow::Cow;
use std::ops::Range;

use headgate_plugin::{Context, Event, OUT, Operator, Result};
use serde_json::value::RawValue;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Options {
    /// Keys whose values are masked whole, at any depth and in any letter case.
    fields: Vec<String>,
    emails: bool,
    cards: bool,
    /// What stands in place of each masked thing.
    mask: String,
}

impl Default for Options {
    fn default() -> Self {
        Options { fields: Vec::new(), emails: true, cards: true, mask: "[redacted]".into() }
    }
}

struct Redact(Options);

headgate_plugin::export!(Redact);

impl Operator for Redact {
    const NAME: &str = "redact";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const STATELESS: bool = true;
    type Options = Options;
    type State = ();

    fn new(options: Options) -> Result<Self> {
        Ok(Redact(options))
    }

    fn process(&mut self, event: Event, context: &mut Context<()>) -> Result {
        let json = std::str::from_utf8(event.bytes())
            .ok()
            .filter(|json| json.starts_with('{'))
            .ok_or("the event is not JSON")?;
        let replacements = self.replacements(json)?;
        if replacements.is_empty() {
            context.output.forward(OUT, event);
        } else {
            context.output.count("masked_values", replacements.len() as u64);
            context.output.emit_json(OUT, Some(event), replace(json, replacements).as_bytes());
        }
        Ok(())
    }
}

impl Redact {
    /// Works on the event's text, so that everything that is not masked keeps its bytes.
    fn replacements(&self, json: &str) -> Result<Vec<(Range<usize>, String)>> {
        let mut found = Vec::new();
        let mut at = 0;
        while let Some(token) = next_string(json, at) {
            at = token.end;
            let body = &json[token.start + 1..token.end - 1];
            let text: Cow<str> = if body.contains('\\') {
                serde_json::from_str::<String>(&json[token.clone()])?.into()
            } else {
                body.into()
            };
            if let Some(masked) = self.mask_text(&text) {
                found.push((token, serde_json::to_string(&masked)?));
            }
            let value = json[at..].trim_start().strip_prefix(':').map(str::trim_start);
            if let Some(value) = value.filter(|_| self.0.fields.iter().any(|field| field.eq_ignore_ascii_case(&text))) {
                let whole =
                    <&RawValue as serde::Deserialize>::deserialize(&mut serde_json::Deserializer::from_str(value))?;
                let start = json.len() - value.len();
                at = start + whole.get().len();
                found.push((start..at, serde_json::to_string(&self.0.mask)?));
            }
        }
        Ok(found)
    }

    fn mask_text(&self, text: &str) -> Option<String> {
        let mut found = Vec::new();
        if self.0.emails {
            find::emails(text, &mut found);
        }
        if self.0.cards {
            find::cards(text, &mut found);
        }
        found.sort_by_key(|range| range.start);
        (!found.is_empty()).then(|| replace(text, found.into_iter().map(|range| (range, &self.0.mask))))
    }
}

/// The next string at or after `from`, with its quotes.
fn next_string(json: &str, from: usize) -> Option<Range<usize>> {
    let bytes = json.as_bytes();
    let start = from + json[from..].find('"')?;
    let mut at = start + 1;
    loop {
        match bytes.get(at)? {
            b'"' => return Some(start..at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

/// The ranges are in order of their starts. Overlapping ones count as one.
fn replace(text: &str, replacements: impl IntoIterator<Item = (Range<usize>, impl AsRef<str>)>) -> String {
    let mut result = String::with_capacity(text.len());
    let mut done = 0;
    for (range, replacement) in replacements {
        if range.start >= done {
            result.extend([&text[done..range.start], replacement.as_ref()]);
        }
        done = done.max(range.end);
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests {
    use headgate_plugin::Harness;
    use serde_json::json;

    use super::*;

    #[test]
    fn emails_and_cards_are_masked_wherever_they_stand() {
        for (text, masked) in [
            ("to\nann.lee+x@mail.example.org.", "to\n#."),
            ("<zoë@example.de>, b@c.io", "<#>, #"),
            ("paid 4111 1111 1111 1111 12 times", "paid # 12 times"),
            ("7 5500-0000-0000-0004/378282246310005", "7 #/#"),
            ("4111111111111111@example.org", "#"),
            ("@home, a@b, pkg@1.2.3, 4111111111111112, 1767225600000008, a4111111111111111f", ""),
        ] {
            let mut harness = Harness::<Redact>::new(json!({"mask": "#"})).unwrap();
            harness.send(json!({"deep": [{"note": text}]}));
            assert_eq!(harness.take(OUT), [json!({"deep": [{"note": if masked.is_empty() { text } else { masked }}]})]);
        }
    }

    #[test]
    fn named_fields_are_masked_whole_and_the_rest_keeps_its_bytes() {
        let redact = Redact(Options { fields: vec!["token".into()], cards: false, ..Options::default() });
        let json =
            r#"{"n":5.0,"Token": {"a":"}"},"x":["token",{"\u0074oken":7}],"m":"a\u0040b.org","c":"4111111111111111"}"#;
        let masked = r#"{"n":5.0,"Token": "[redacted]","x":["token",{"\u0074oken":"[redacted]"}],"m":"[redacted]","c":"4111111111111111"}"#;
        assert_eq!(replace(json, redact.replacements(json).unwrap()), masked);
    }
}
