//! Compiles sections that share locals from run to run, after working out those locals' types.

use std::collections::BTreeSet;

use headgate_model::expr::unknown;
use vrl::compiler::{CompileConfig, Compiler, Program};
use vrl::diagnostic::Diagnostic;
use vrl::parser::ast::{self, Ident};
use vrl::path::OwnedTargetPath;
use vrl::prelude::Kind;

use super::functions::{Findings, LIBRARY, SharedFindings};
use super::guard::guarded;
use super::instrument::instrument;
use super::kinds::{self, Kinds};
use super::native::{self, NativeProgram};
use super::sections::Section;
use super::syntax::ScriptError;
use headgate_model::lookup::{TableSet, Tables};
use headgate_model::plan::Diagnostics;

/// Types that still change after this many rounds become `any`.
const MAX_ROUNDS: usize = 24;

/// A section that is ready to run.
pub(super) struct Routine {
    pub name: String,
    pub text: String,
    pub program: Program,
    pub native: Option<NativeProgram>,
    /// The locals that must not carry over to the next run.
    pub scratch: Vec<Ident>,
    pub emitted: BTreeSet<usize>,
    pub sets_deadline: bool,
    pub sets_row_kind: bool,
    /// The lookup tables that the section reads.
    pub reads: TableSet,
}

/// The compile-time environment that the sections of one node share.
#[derive(Clone, Default)]
pub(super) struct Environment {
    /// The locals that keep their values from one run to the next.
    pub persistent: Kinds,
    pub ports: Vec<String>,
    pub has_key: bool,
    pub has_state: bool,
    pub tables: Tables,
}

/// VRL suggests some function for any unknown name, however far off.
fn explain(error: Diagnostic, text: &str) -> ScriptError {
    let span = error.labels.first().map(|label| label.span).filter(|_| error.message == "call to undefined function");
    match span.and_then(|span| Some((span.start(), text.get(span.range())?))) {
        Some((offset, name)) => {
            ScriptError::new(offset, unknown("function", name, LIBRARY.iter().map(|function| function.identifier())))
        }
        None => error.into(),
    }
}

impl Environment {
    fn attempt(&self, section: &Section, tree: ast::Program) -> (Result<Program, Vec<ScriptError>>, Findings) {
        let shared = SharedFindings::new(
            Findings {
                ports: self.ports.clone(),
                has_key: self.has_key,
                has_state: self.has_state,
                tables: self.tables.clone(),
                ..Findings::default()
            }
            .into(),
        );
        let mut config = CompileConfig::default();
        config.set_custom(shared.clone());
        let locals = self.persistent.iter().chain(&section.variables).filter(|(_, kind)| !kind.is_never());
        let state = kinds::declare(&locals.map(|(name, kind)| (name.clone(), kind.clone())).collect());
        let compiled =
            guarded(|| Compiler::compile(&LIBRARY, tree, &state, config)).map_err(|why| vec![ScriptError::new(0, why)]);
        let compiled = compiled.and_then(|compiled| {
            compiled
                .map(|done| done.program)
                .map_err(|errors| errors.into_iter().map(|error| explain(error, &section.text)).collect())
        });
        (compiled, std::mem::take(&mut *shared.lock()))
    }

    /// Widens the types of the persistent locals by what one run of the section may assign. Returns whether any grew.
    pub fn widen_once(&mut self, section: &Section) -> bool {
        // A section that does not compile yet may compile with wider types, so the types found so far still count.
        let (_, findings) = self.attempt(section, section.syntax.probed(|name| self.persistent.contains_key(name)));
        let before = self.persistent.clone();
        for (name, assigned) in findings.assigned {
            self.persistent.entry(name).and_modify(|kind| *kind = kinds::generalise(kind.union(assigned)));
        }
        before
            .values()
            .zip(self.persistent.values())
            .any(|(before, after)| before.is_superset(after).is_err() || (before.is_never() && !after.is_never()))
    }

    /// Widens the types of the persistent locals until they cover what the sections can assign in any order.
    pub fn widen(&mut self, sections: &[&Section]) {
        let assigns =
            |section: &&&Section| section.syntax.assigned.iter().any(|name| self.persistent.contains_key(name));
        let sections: Vec<_> = sections.iter().filter(assigns).collect();
        for _ in 0..MAX_ROUNDS {
            let mut has_grown = false;
            for section in &sections {
                has_grown |= self.widen_once(section);
            }
            if !has_grown {
                return;
            }
        }
        for kind in self.persistent.values_mut() {
            *kind = Kind::any();
        }
    }

    pub fn compile(&self, section: &Section, diagnostics: &mut Diagnostics) -> Option<Routine> {
        let tree =
            if section.name == "script" { section.syntax.without_closing_dot() } else { section.syntax.tree.clone() };
        let native = self.persistent.is_empty().then(|| native::recognise(&tree)).flatten();
        let checked = instrument(tree.clone(), |name| self.persistent.contains_key(name));
        let (compiled, Findings { emitted, sets_deadline, sets_row_kind, reads, .. }) = self.attempt(section, checked);
        let program = match compiled {
            Ok(program) => program,
            Err(errors) => {
                // Errors in the tree as it was written do not mention the calls that were inserted.
                let errors = self.attempt(section, tree).0.err().unwrap_or(errors);
                for error in errors {
                    section.report(error, diagnostics);
                }
                return None;
            }
        };
        if program.info().target_assignments.contains(&OwnedTargetPath::metadata(vrl::owned_value_path!("op"))) {
            let why = "`%op` is ordinary metadata; to make the event a row of a changelog, call `set_row_kind(\"-D\")`";
            section.warn(section.text.find("%op").unwrap_or_default(), why, diagnostics);
        }
        let scratch = section
            .syntax
            .assigned
            .iter()
            .filter(|name| !self.persistent.contains_key(*name))
            .map(Ident::new)
            .collect();
        Some(Routine {
            name: section.name.clone(),
            text: section.text.clone(),
            program,
            native,
            scratch,
            emitted,
            sets_deadline,
            sets_row_kind,
            reads,
        })
    }
}

impl Routine {
    /// The type of the routine's result, including that of any `return`.
    pub fn result(&self) -> Kind {
        let result = self.program.final_type_info().result;
        result.kind().union(result.returns().clone())
    }
}
