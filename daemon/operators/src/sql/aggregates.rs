//! Reads the call of an aggregate.

use sqlparser::ast::{
    self, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    OrderBySort,
};

use super::step::{Aggregate, Call, Sort, SqlExpr};
use super::terms::is_constant;
use headgate_data::event::json;
use headgate_model::expr::{self, Constant, Term, Value};

/// Lowers an expression inside a call. The text names the clause that it stands in.
pub(super) type Inner<'a> = dyn FnMut(&Expr, &'static str) -> Result<SqlExpr, String> + 'a;

const NAMES: [(Aggregate, &[&str]); 17] = [
    (Aggregate::Count, &["count", "count_if"]),
    (Aggregate::Sum, &["sum"]),
    (Aggregate::Avg, &["avg"]),
    (Aggregate::Min, &["min", "bool_and", "every"]),
    (Aggregate::Max, &["max", "bool_or"]),
    (Aggregate::First, &["first", "first_value"]),
    (Aggregate::Last, &["last", "last_value"]),
    (Aggregate::ArgMin, &["arg_min", "min_by"]),
    (Aggregate::ArgMax, &["arg_max", "max_by"]),
    (Aggregate::VarSamp, &["variance", "var_samp"]),
    (Aggregate::VarPop, &["var_pop"]),
    (Aggregate::StddevSamp, &["stddev", "stddev_samp"]),
    (Aggregate::StddevPop, &["stddev_pop"]),
    (Aggregate::ApproxCountDistinct, &["approx_count_distinct"]),
    (Aggregate::ApproxPercentile, &["approx_percentile", "approx_quantile"]),
    (Aggregate::ArrayAgg, &["array_agg"]),
    (Aggregate::ListAgg, &["listagg", "string_agg"]),
];

pub(super) fn aggregate_named(name: &str) -> Option<Aggregate> {
    NAMES.iter().find(|(_, names)| names.contains(&name)).map(|(function, _)| *function)
}

pub(super) fn shown(call: &ast::Function) -> String {
    json::excerpt(&call.to_string()).into()
}

pub(super) fn is_bare(call: &ast::Function) -> bool {
    !call.uses_odbc_syntax && matches!(call.parameters, FunctionArguments::None) && call.null_treatment.is_none()
}

/// The arguments of a call that has nothing else between its parentheses, and no FILTER.
pub(super) fn plain_arguments(call: &ast::Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let is_plain = list.clauses.is_empty() && list.duplicate_treatment.is_none() && call.within_group.is_empty();
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    arguments.collect::<Option<_>>().filter(|_| is_plain && is_bare(call) && call.filter.is_none())
}

pub(super) fn sorts(order: &[ast::OrderByExpr], inner: &mut Inner) -> Result<Vec<Sort>, String> {
    let sort = |ast::OrderByExpr { expr, options, with_fill }: &ast::OrderByExpr| {
        if with_fill.is_some() || matches!(options.sort, Some(OrderBySort::Using(_))) {
            return Err("ORDER BY takes only ASC, DESC, NULLS FIRST and NULLS LAST".into());
        }
        let (descending, nulls_first) = (options.sort == Some(OrderBySort::Desc), options.nulls_first == Some(true));
        Ok(Sort { by: inner(expr, "ORDER BY")?, descending, nulls_first })
    };
    order.iter().map(sort).collect()
}

fn when(condition: Term, then: Term) -> Term {
    Term::Case { subject: None, arms: vec![condition, then, Term::NULL] }
}

pub(super) fn read_call(
    name: &str,
    mut function: Aggregate,
    call: &ast::Function,
    inner: &mut Inner,
) -> Result<Call, String> {
    let unsupported = |what: &str| format!("`{}` is not supported; `{name}` takes {what}", shown(call));
    let (counts, usage) = match function {
        Aggregate::ArgMin | Aggregate::ArgMax => (2..=2, "a value and what to compare, and FILTER"),
        Aggregate::ApproxPercentile => (2..=2, "a number and a fraction such as 0.99, and FILTER"),
        Aggregate::ListAgg => (1..=2, "a value and a separator, DISTINCT, ORDER BY and FILTER"),
        Aggregate::ArrayAgg => (1..=1, "one argument, DISTINCT, ORDER BY and FILTER"),
        _ => (1..=1, "one argument, DISTINCT and FILTER"),
    };
    let FunctionArguments::List(list) = &call.args else { return Err(unsupported(usage)) };
    let order = match (&list.clauses[..], &call.within_group[..]) {
        _ if !counts.contains(&list.args.len()) || !is_bare(call) => return Err(unsupported(usage)),
        ([], []) => &[][..],
        ([FunctionArgumentClause::OrderBy(order)], []) if function.is_list() => order,
        ([], order) if function.is_list() => order,
        _ => return Err(unsupported(usage)),
    };
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    match function {
        _ if !is_distinct || function.is_extreme() || function.is_list() => {}
        Aggregate::Count if name == "count" => function = Aggregate::CountDistinct,
        Aggregate::Sum => function = Aggregate::SumDistinct,
        Aggregate::Avg => function = Aggregate::AvgDistinct,
        _ => return Err(format!("DISTINCT is not supported in `{name}`")),
    }
    let mut arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" && !is_distinct => {
            Ok(SqlExpr { term: Term::integer(1), text: String::new() })
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => inner(expr, "another aggregate"),
        _ => Err(format!("`{}` is not supported", shown(call))),
    });
    let (mut term, second) = (arguments.next().ok_or_else(|| unsupported(usage))??.term, arguments.next().transpose()?);
    let (mut order, mut parameter) = (sorts(order, inner)?, None);
    if is_distinct && order.iter().any(|sort| sort.by.term.signature() != term.signature()) {
        return Err(format!("with DISTINCT, `{name}` can be ordered only by its argument"));
    }
    match (function, second) {
        (Aggregate::ArgMin | Aggregate::ArgMax, Some(by)) => {
            order = vec![Sort { by, descending: false, nulls_first: false }]
        }
        (_, Some(given)) if !is_constant(&given.term) => {
            return Err(format!("the second argument of `{name}` must be written out, or be a variable"));
        }
        (_, given) => parameter = given,
    }
    let truth = |flag| Term::Constant(Constant::Plain(Value::Bool(flag)));
    term = match name {
        "count_if" => when(term, Term::integer(1)),
        // The detour makes any value but true, false and NULL an error.
        "bool_and" | "every" | "bool_or" => Term::Case {
            subject: None,
            arms: vec![term.clone(), truth(true), Term::Not(term.into()), truth(false), Term::NULL],
        },
        // The list around the value keeps a NULL that counts apart from a row that fails FILTER.
        "array_agg" => expr::call("array", vec![term])?,
        _ => term,
    };
    if let Some(filter) = &call.filter {
        term = when(inner(filter, "FILTER")?.term, term);
    }
    let argument = SqlExpr { term, text: call.to_string() };
    Ok(Call { function, argument, kind: None, order, parameter, is_distinct: is_distinct && function.is_list() })
}
