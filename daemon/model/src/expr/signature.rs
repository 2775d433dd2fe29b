//! A text that is the same for terms that are the same, however they were typed. Stored state holds it, so a
//! spelling here never changes.

use std::fmt::Write;

use super::pattern::Syntax;
use super::term::Term;

impl Term {
    pub fn signature(&self) -> String {
        let mut text = String::new();
        self.clone().write_signature(&mut text);
        text
    }

    fn write_signature(&mut self, out: &mut String) {
        let _ = match &*self {
            Term::Constant(constant) => {
                let value = constant.value();
                let mut json = Vec::new();
                let _ = value.write_json(&mut json);
                let mark = if value.is_temporal() { "@" } else { "" };
                write!(out, "{mark}{}", String::from_utf8_lossy(&json))
            }
            Term::Declared(..) | Term::AsTimes(_) => return self.bare().clone().write_signature(out),
            Term::Event => write!(out, "event"),
            Term::Variable(name) => write!(out, "${name}"),
            Term::Field(path) => write!(out, "field {}", serde_json::Value::from(path.to_string())),
            Term::Metadata(path) => write!(out, "meta {}", serde_json::Value::from(path.to_string())),
            Term::Slot(place) => write!(out, "#{place}"),
            Term::Index(_) => write!(out, "index"),
            Term::Not(_) => write!(out, "not"),
            Term::Logic { stops_at, .. } => write!(out, "{}", if *stops_at { "or" } else { "and" }),
            Term::IsNull(_) => write!(out, "null"),
            Term::Compare(comparison, _) => write!(out, "{}", comparison.symbol()),
            Term::Distinct(_) => write!(out, "distinct"),
            Term::Arithmetic(arithmetic, _) => write!(out, "{}", arithmetic.symbol()),
            Term::In(..) => write!(out, "in"),
            Term::Case { subject, .. } => write!(out, "{}", if subject.is_some() { "switch" } else { "case" }),
            Term::Coalesce(_) => write!(out, "coalesce"),
            Term::Cast { to, or_null, .. } => write!(out, "{}{}", to.name(), if *or_null { "?" } else { "" }),
            Term::Call(function, _) => write!(out, "{}", function.name()),
            Term::Custom(function, _) => write!(out, "custom {}", function.name()),
            Term::Lookup(lookup) => write!(out, "lookup {}", lookup.table.name),
            Term::Match(Syntax::Like { any_case, escape }, ..) => {
                write!(out, "{}like{}", if *any_case { "i" } else { "" }, String::from_iter(*escape))
            }
            Term::Match(Syntax::Search, ..) => write!(out, "regexp_like"),
            Term::Match(Syntax::Extract, ..) => write!(out, "regexp_extract"),
            Term::Match(Syntax::Replace, ..) => write!(out, "regexp_replace"),
        };
        for child in self.children() {
            out.push('(');
            child.write_signature(out);
            out.push(')');
        }
    }
}
