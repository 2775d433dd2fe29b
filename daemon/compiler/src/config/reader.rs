//! What reading any section of a pipeline file needs. `pipeline` and `tests_section` add the methods for their sections.

use std::sync::Arc;

use headgate_model::plan::{Diagnostics, SourceText};
use headgate_model::vars::{Entry, Secrets, Shape, Spot, Tree};

pub(super) struct Reader<'a> {
    pub text: &'a Arc<SourceText>,
    pub secrets: &'a Secrets,
    pub diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    pub fn error(&mut self, spot: Spot, message: impl Into<String>) {
        self.diagnostics.error(self.text, spot, message);
    }

    pub fn entries<'t>(&mut self, tree: &'t Tree, what: &str) -> &'t [Entry] {
        if !matches!(tree.shape, Shape::Map(_) | Shape::Null) {
            self.error(tree.spot, format!("{what} must be a map of names to values, found {}", tree.brief()));
        }
        tree.entries()
    }
}
