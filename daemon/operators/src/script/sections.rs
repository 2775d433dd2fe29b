//! A section of VRL in the user's files. Its errors become diagnostics that point into those files.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::kinds::{self, Kinds};
use super::syntax::{ScriptError, Syntax, VARIABLE};
use headgate_model::node::{CompileContext, VariableDefault};
use headgate_model::plan::{Diagnostics, NodePlan, SourceText};
use headgate_model::vars::{Spot, Tree};

pub(super) struct Section {
    /// The name of the option that holds the section.
    pub name: String,
    pub text: String,
    pub syntax: Syntax,
    /// The types of the `$name`s that the section uses, by the names of their locals.
    pub variables: Kinds,
    file: Arc<SourceText>,
    spot: Spot,
}

impl Section {
    /// Returns `None` if the option is not text or cannot be parsed. The error has then been reported.
    pub fn read(
        name: &str,
        tree: &Tree,
        file: &Arc<SourceText>,
        node: &NodePlan,
        setting: &CompileContext,
        diagnostics: &mut Diagnostics,
    ) -> Option<Section> {
        Section::parse(name, tree.scalar()?, (file, tree.spot), &(setting.defaults)(node), diagnostics)
    }

    pub fn parse(
        name: &str,
        text: &str,
        (file, spot): (&Arc<SourceText>, Spot),
        defaults: &BTreeMap<String, VariableDefault>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Section> {
        let report = |error: ScriptError| {
            diagnostics.error(file, file.locate(spot, text, error.offset), format!("`{name}`: {}", error.message))
        };
        let syntax = Syntax::read(text).map_err(report).ok()?;
        let kind = |name: &String| {
            (format!("{VARIABLE}{name}"), kinds::of_default(defaults.get(name).map(|default| &*default.value)))
        };
        let variables = syntax.variables.keys().map(kind).collect();
        Some(Section { name: name.into(), text: text.into(), syntax, variables, file: file.clone(), spot })
    }

    pub fn report(&self, ScriptError { offset, mut message }: ScriptError, diagnostics: &mut Diagnostics) {
        for name in self.syntax.variables.keys() {
            message = message.replace(&format!("\"{VARIABLE}{name}\""), &format!("\"${name}\""));
        }
        diagnostics.error(
            &self.file,
            self.file.locate(self.spot, &self.text, offset),
            format!("`{}`: {message}", self.name),
        );
    }

    pub fn warn(&self, offset: usize, why: &str, diagnostics: &mut Diagnostics) {
        diagnostics.warn(
            &self.file,
            self.file.locate(self.spot, &self.text, offset),
            format!("`{}`: {why}", self.name),
        );
    }

    /// Adds the section's variables to `uses`, with their locations in the pipeline's file. If the section is in
    /// another file, the location is `elsewhere`.
    pub fn note_uses(&self, setting: &CompileContext, elsewhere: Spot, uses: &mut BTreeMap<String, Spot>) {
        for (name, &offset) in &self.syntax.variables {
            let is_own = Arc::ptr_eq(&self.file, &setting.plan.text);
            uses.entry(name.clone())
                .or_insert_with(|| if is_own { self.file.locate(self.spot, &self.text, offset) } else { elsewhere });
        }
    }
}
