//! Turns the expressions of one SELECT into terms, and collects the aggregates and the calls with OVER among them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use sqlparser::ast::{self, Expr};

use super::aggregates::{aggregate_named, read_call};
use super::cursor::{Parsed, SourceExpr, SqlError};
use super::functions::Functions;
use super::names::Names;
use super::over::{Overs, rank_named, read_rank};
use super::step::{Call, RankFunction, Ranking, SqlExpr, WINDOW_COLUMNS};
use headgate_model::expr::{self, Calls, Custom, Term};
use headgate_model::lookup::TableSet;

/// The slot that stands for a rank until the planner has added the step that gives it.
pub(super) const RANK: usize = usize::MAX;

/// What the lowering of a whole query finds besides its terms.
#[derive(Default)]
pub(super) struct Findings {
    /// The query's variables, each with the offset of its first use.
    pub variables: BTreeMap<String, usize>,
    pub warnings: Vec<SqlError>,
}

pub(super) struct Lowering<'a> {
    pub functions: &'a Functions,
    pub findings: &'a mut Findings,
    pub names: Names,
    /// The aggregate calls, by signature.
    pub calls: IndexMap<String, Call>,
    /// The SELECT's rank, with its offset.
    pub ranking: Option<(RankFunction, Ranking, usize)>,
    pub overs: Overs,
    /// The clause being lowered, if it allows no aggregate and no OVER.
    plain_clause: Option<&'static str>,
    at: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(functions: &'a Functions, findings: &'a mut Findings, names: Names) -> Lowering<'a> {
        let (calls, ranking, overs, plain_clause, at) = Default::default();
        Lowering { functions, findings, names, calls, ranking, overs, plain_clause, at }
    }

    /// Lowers an expression over one row of the table, in a clause that allows no aggregate.
    pub fn plain(&mut self, expression: &SourceExpr, clause: &'static str) -> Parsed<SqlExpr> {
        self.plain_clause = Some(clause);
        let formula = self.any(expression, &[]);
        self.plain_clause = None;
        formula
    }

    /// Lowers an expression that may refer to `aliases` as well as to the table's columns.
    pub fn any(&mut self, expression: &SourceExpr, aliases: &[&str]) -> Parsed<SqlExpr> {
        let mut used = BTreeSet::new();
        self.at = expression.at;
        let term = self
            .term(&expression.expr, &mut used, aliases)
            .and_then(|term| term.clone().bind(&|_| None).map(|()| term));
        for name in used {
            self.findings.variables.entry(name).or_insert(expression.at);
        }
        Ok(SqlExpr { term: term.map_err(|why| SqlError { at: expression.at, why })?, text: expression.text.clone() })
    }

    fn term(&mut self, expr: &Expr, used: &mut BTreeSet<String>, aliases: &[&str]) -> Result<Term, String> {
        let (mut term, mut warnings) = (expr::lower(expr, used, self)?, Vec::new());
        self.resolve(&mut term, aliases, &mut warnings)?;
        for why in warnings {
            self.warn(&why);
        }
        Ok(term)
    }

    fn resolve(&self, term: &mut Term, aliases: &[&str], warnings: &mut Vec<String>) -> Result<(), String> {
        match term {
            Term::Field(path) if self.overs.columns.iter().any(|own| own.name == path.name) => {}
            Term::Field(path) => *term = self.names.resolve(path, aliases, warnings)?,
            _ => return term.children().try_for_each(|child| self.resolve(child, aliases, warnings)),
        }
        Ok(())
    }

    fn inner(&mut self, expr: &Expr, used: &mut BTreeSet<String>, clause: &'static str) -> Result<SqlExpr, String> {
        self.plain_clause = Some(clause);
        let term = self.term(expr, used, &[]);
        self.plain_clause = None;
        Ok(SqlExpr { term: term?, text: expr.to_string() })
    }

    fn special_call(&mut self, name: &str, call: &ast::Function, used: &mut BTreeSet<String>) -> Result<Term, String> {
        if let Some(clause) = self.plain_clause {
            return Err(format!("`{name}` cannot stand in {clause}"));
        }
        if let Some(function) = rank_named(name) {
            if self.ranking.is_some() {
                return Err("a SELECT takes one ROW_NUMBER(), RANK() or DENSE_RANK()".into());
            }
            let ranking = read_rank(function, call, &mut |expr, clause| self.inner(expr, used, clause))?;
            self.ranking = Some((function, ranking, self.at));
            return Ok(Term::Slot(RANK));
        }
        if let Some(function) = aggregate_named(name).filter(|_| call.over.is_none()) {
            let call = read_call(name, function, call, &mut |expr, clause| self.inner(expr, used, clause))?;
            // Two percentiles of one value have the same state, but not the same result.
            let parameter = call.parameter.as_ref().map(|it| it.term.signature()).unwrap_or_default();
            return Ok(Term::Slot(
                WINDOW_COLUMNS.len() + self.calls.insert_full(call.signature() + &parameter, call).0,
            ));
        }
        let mut overs = std::mem::take(&mut self.overs);
        let term = overs.add(name, call, &mut |expr, clause| self.inner(expr, used, clause));
        self.overs = overs;
        term
    }
}

impl Calls for Lowering<'_> {
    fn lower(&mut self, call: &ast::Function, used: &mut BTreeSet<String>) -> Option<Result<Term, String>> {
        let name = call.name.to_string().to_lowercase();
        let is_built_in = aggregate_named(&name).is_some() || rank_named(&name).is_some() || name == "lag";
        (call.over.is_some() || (is_built_in && !self.functions.has(&name)))
            .then(|| self.special_call(&name, call, used))
    }

    fn warn(&mut self, why: &str) {
        if self.findings.warnings.iter().all(|known| known.why != why) {
            self.findings.warnings.push(SqlError { at: self.at, why: why.into() });
        }
    }

    fn tables(&self) -> Option<&TableSet> {
        Some(self.functions.tables())
    }

    fn custom(&self, name: &str, arguments: usize) -> Option<Result<Arc<dyn Custom>, String>> {
        self.functions.of_values(name, arguments)
    }
}
