//! Turns the expressions of one SELECT into terms, and collects the aggregates and the ROW_NUMBER among them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use sqlparser::ast::{self, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, OrderBySort};

use super::cursor::{Parsed, SourceExpr, SqlError};
use super::step::{Aggregate, Call, Ranking, Sort, SqlExpr, WINDOW_COLUMNS};
use headgate_data::event::time::Micros;
use headgate_data::event::{Step, json};
use headgate_model::expr::{self, Calls, Constant, Custom, Term, Value, unknown};
use headgate_model::lookup::{TableSet, Tables};
use headgate_model::plan::{Diagnostics, FunctionPlan, Language, Native, Plan};

/// The slot that stands for ROW_NUMBER() until the planner has added a Deduplicate step and replaced the slot by 1.
pub(super) const RANK: usize = usize::MAX;

/// A pipeline's user-defined functions, by name, and the tables that `lookup` reads. A scalar function that does not
/// compile has no body.
#[derive(Default)]
pub struct Functions(BTreeMap<String, (FunctionPlan, Option<Arc<dyn Custom>>)>, Tables);

impl Functions {
    pub fn new(plan: &Plan, diagnostics: &mut Diagnostics) -> Functions {
        let compile = |function: &FunctionPlan| {
            let name = &function.name;
            let spot = function.body.spot;
            if expr::function_names().any(|known| known == name) || aggregate(name).is_some() {
                diagnostics.error(&plan.text, spot, format!("`{name}` is the name of a built-in function"));
            }
            let body = match (function.language, &function.parameters, &function.native) {
                (Language::Vrl, Some(_), _) => {
                    crate::script::compile_function(function, &plan.text, &plan.tables, diagnostics)
                }
                (Language::Rust, _, Some(native)) => Some(Arc::new(Closure(name.clone(), native.clone())) as _),
                (Language::Rust, ..) => {
                    let why = format!("`{name}` is a Rust closure, which only the program that registers it can run");
                    diagnostics.error(&plan.text, spot, why);
                    None
                }
                _ => None,
            };
            (name.clone(), (function.clone(), body))
        };
        Functions(plan.functions.iter().map(compile).collect(), plan.tables.clone())
    }

    pub(super) fn of_tables(&self, name: &str) -> Result<&FunctionPlan, String> {
        match self.0.get(&name.to_lowercase()) {
            Some((plan, _)) if plan.parameters.is_none() => Ok(plan),
            Some(_) => Err(format!("`{name}` takes values, not a table")),
            None => Err(unknown(
                "table function",
                name,
                ["TUMBLE", "HOP", "SESSION"].into_iter().chain(self.0.keys().map(String::as_str)),
            )),
        }
    }
}

struct Closure(String, Native);

impl Custom for Closure {
    fn name(&self) -> &str {
        &self.0
    }

    fn call(&self, arguments: &[Value], _: Micros, out: &mut Vec<u8>) -> Result<(), String> {
        let tree = |argument: &Value| {
            let mut text = Vec::new();
            argument.write_json(&mut text).map_err(|fault| fault.to_string())?;
            headgate_model::vars::parse_value(&text).map_err(|error| error.to_string())
        };
        let value = self.1(&arguments.iter().map(tree).collect::<Result<Vec<_>, _>>()?)?;
        json::write_value(out, &value);
        Ok(())
    }
}

fn aggregate(name: &str) -> Option<Aggregate> {
    Some(match name {
        "count" => Aggregate::Count,
        "sum" => Aggregate::Sum,
        "avg" => Aggregate::Avg,
        "min" => Aggregate::Min,
        "max" => Aggregate::Max,
        "first" | "first_value" => Aggregate::First,
        "last" | "last_value" => Aggregate::Last,
        _ => return None,
    })
}

pub(super) struct Lowering<'a> {
    functions: &'a Functions,
    /// The query's variables, each with the offset of its first use.
    variables: &'a mut BTreeMap<String, usize>,
    /// The name by which the table's fields may be qualified.
    pub table: Option<String>,
    pub columns: Option<Vec<String>>,
    /// The aggregate calls, by signature.
    pub calls: IndexMap<String, Call>,
    pub ranking: Option<(Ranking, usize)>,
    /// The clause being lowered, if it allows no aggregate and no ROW_NUMBER.
    plain_clause: Option<&'static str>,
    at: usize,
}

impl<'a> Lowering<'a> {
    pub fn new(functions: &'a Functions, variables: &'a mut BTreeMap<String, usize>) -> Lowering<'a> {
        Lowering {
            functions,
            variables,
            table: None,
            columns: None,
            calls: IndexMap::new(),
            ranking: None,
            plain_clause: None,
            at: 0,
        }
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
            self.variables.entry(name).or_insert(expression.at);
        }
        Ok(SqlExpr { term: term.map_err(|why| SqlError { at: expression.at, why })?, text: expression.text.clone() })
    }

    fn term(&mut self, expr: &Expr, used: &mut BTreeSet<String>, aliases: &[&str]) -> Result<Term, String> {
        let mut term = expr::lower(expr, used, self)?;
        term.walk(&mut |term| {
            let Term::Field(path) = term else { return Ok(()) };
            if let (Some(Step::Key(field)), true) = (path.steps.first(), self.table.as_deref() == Some(&*path.name)) {
                path.name = field.clone().into();
                path.steps.remove(0);
            }
            let known = || self.columns.iter().flatten().map(String::as_str).chain(aliases.iter().copied());
            if self.columns.is_none() || known().any(|name| name == &*path.name) {
                Ok(())
            } else {
                Err(unknown("column", &path.name, known()))
            }
        })?;
        Ok(term)
    }

    fn inner(&mut self, expr: &Expr, used: &mut BTreeSet<String>, clause: &'static str) -> Result<SqlExpr, String> {
        self.plain_clause = Some(clause);
        let term = self.term(expr, used, &[]);
        self.plain_clause = None;
        Ok(SqlExpr { term: term?, text: expr.to_string() })
    }

    fn aggregate(
        &mut self,
        mut function: Aggregate,
        call: &ast::Function,
        used: &mut BTreeSet<String>,
    ) -> Result<Term, String> {
        let list = match &call.args {
            FunctionArguments::List(list) if list.clauses.is_empty() && list.args.len() == 1 && is_bare(call) => list,
            _ => {
                return Err(format!(
                    "`{}` is not supported; an aggregate takes one argument, DISTINCT and FILTER",
                    shown(call)
                ));
            }
        };
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        match function {
            Aggregate::Count if is_distinct => function = Aggregate::CountDistinct,
            Aggregate::Min | Aggregate::Max => {}
            _ if is_distinct => {
                return Err(format!("DISTINCT is not supported in `{}`, only in `count`", function.name()));
            }
            _ => {}
        }
        let mut term = match &list.args[0] {
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if function == Aggregate::Count => {
                Term::Constant(Constant::Plain(Value::Int(1)))
            }
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.inner(expr, used, "another aggregate")?.term,
            _ => return Err(format!("`{}` is not supported", shown(call))),
        };
        if let Some(filter) = &call.filter {
            term = Term::Case { subject: None, arms: vec![self.inner(filter, used, "FILTER")?.term, term, Term::NULL] };
        }
        let call = Call { function, argument: SqlExpr { term, text: call.to_string() } };
        Ok(Term::Slot(WINDOW_COLUMNS.len() + self.calls.insert_full(call.signature(), call).0))
    }

    fn rank(&mut self, call: &ast::Function, used: &mut BTreeSet<String>) -> Result<Term, String> {
        let has_no_arguments =
            matches!(&call.args, FunctionArguments::List(list) if list.args.is_empty() && list.clauses.is_empty());
        let (partition_by, order_by) = match &call.over {
            Some(ast::WindowType::WindowSpec(ast::WindowSpec {
                window_name: None,
                partition_by,
                order_by,
                window_frame: None,
            })) if has_no_arguments && is_bare(call) && call.filter.is_none() && self.ranking.is_none() => {
                (partition_by, order_by)
            }
            _ => return Err("a SELECT takes one ROW_NUMBER() OVER (PARTITION BY … ORDER BY …), with no frame".into()),
        };
        let keys =
            partition_by.iter().map(|key| self.inner(key, used, "PARTITION BY")).collect::<Result<Vec<_>, _>>()?;
        for key in &keys {
            check_fixed(key, "a partitioning key")?;
        }
        let mut order = Vec::new();
        for ast::OrderByExpr { expr, options, with_fill } in order_by {
            if with_fill.is_some() || matches!(options.sort, Some(OrderBySort::Using(_))) {
                return Err("ORDER BY takes only ASC, DESC, NULLS FIRST and NULLS LAST".into());
            }
            let descending = options.sort == Some(OrderBySort::Desc);
            let nulls_first = options.nulls_first == Some(true);
            order.push(Sort { by: self.inner(expr, used, "ORDER BY")?, descending, nulls_first });
        }
        let keeps_last = order.first().is_some_and(|first| first.descending);
        if matches!(&order[..], [Sort { by: SqlExpr { term: Term::Call(function, _), .. }, .. }] if function.name() == "now")
        {
            order.clear();
        }
        self.ranking = Some((Ranking { keys, order, keeps_last }, self.at));
        Ok(Term::Slot(RANK))
    }
}

fn shown(call: &ast::Function) -> String {
    json::excerpt(&call.to_string()).into()
}

fn is_bare(call: &ast::Function) -> bool {
    let has_parameters = !matches!(call.parameters, FunctionArguments::None);
    !call.uses_odbc_syntax && !has_parameters && call.within_group.is_empty() && call.null_treatment.is_none()
}

/// The first `Some` that `find` returns for the term or a term inside it.
pub(super) fn search<T>(term: &Term, mut find: impl FnMut(&Term) -> Option<T>) -> Option<T> {
    term.clone().walk(&mut |term| find(term).map_or(Ok(()), Err)).err()
}

/// Rejects a variable in a formula that state is keyed by, since a new value would silently split that state.
pub(super) fn check_fixed(formula: &SqlExpr, what: &str) -> Result<(), String> {
    let variable =
        search(&formula.term, |term| if let Term::Variable(name) = term { Some(name.clone()) } else { None });
    variable
        .map_or(Ok(()), |name| Err(format!("{what} is fixed when the pipeline is built, so it cannot take ${name}")))
}

impl Calls for Lowering<'_> {
    fn lower(&mut self, call: &ast::Function, used: &mut BTreeSet<String>) -> Option<Result<Term, String>> {
        let name = call.name.to_string().to_lowercase();
        Some(match (aggregate(&name), &call.over, self.plain_clause) {
            (_, Some(_), _) if name != "row_number" => {
                Err(format!("`{name}` with OVER is not supported; only ROW_NUMBER() is, to keep one row for each key"))
            }
            (None, ..) if name != "row_number" => return None,
            (.., Some(clause)) => Err(format!("`{name}` cannot stand in {clause}")),
            (Some(function), ..) => self.aggregate(function, call, used),
            (None, ..) => self.rank(call, used),
        })
    }

    fn tables(&self) -> Option<&TableSet> {
        Some(&self.functions.1)
    }

    fn custom(&self, name: &str, arguments: usize) -> Option<Result<Arc<dyn Custom>, String>> {
        let (plan, body) = self.functions.0.get(name)?;
        Some(match plan.parameters.as_ref().map(Vec::len) {
            None => Err(format!("`{name}` takes a table; write FROM TABLE({name}(TABLE t))")),
            Some(count) if count != arguments => Err(format!("`{name}` takes {count} arguments, not {arguments}")),
            Some(_) => body.clone().ok_or_else(|| format!("`{name}` cannot be called until its definition is mended")),
        })
    }
}
