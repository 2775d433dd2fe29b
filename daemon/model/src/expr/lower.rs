//! Turns the parser's tree into terms, refusing by name whatever is not implemented.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlparser::ast::{self, AccessExpr, BinaryOperator as Op, CastKind, DataType, Expr, UnaryOperator};

use super::Decimal;
use super::cast::{BARE_DECIMAL, Type};
use super::constant::Constant;
use super::dialect::{MAX_DEPTH, TOO_DEEP, is_variable_name};
use super::functions::clock::{AT_TIME_ZONE, TIME_OR_NULL, unit_length, unit_months};
use super::functions::{self, definition::Custom};
use super::hints::unknown;
use super::lookup::wrong_width;
use super::operators::{Arithmetic, Comparison};
use super::pattern::Syntax;
use super::term::{Lookup, Term};
use super::value::{self, Value};
use super::zone::Zone;
use crate::lookup::{Table, TableSet};
use headgate_data::event::{Path, Step, json, time};

type Lowered = Result<Term, String>;

/// The calls that only a query has, such as aggregates.
pub trait Calls {
    /// `None` leaves the call to the library.
    fn lower(&mut self, _call: &ast::Function, _variables: &mut BTreeSet<String>) -> Option<Lowered> {
        None
    }

    fn custom(&self, _name: &str, _arguments: usize) -> Option<Result<Arc<dyn Custom>, String>> {
        None
    }

    /// Takes a warning about something that is valid, but likely a mistake.
    fn warn(&mut self, _why: &str) {}

    /// The tables that `lookup` can read.
    fn tables(&self) -> Option<&TableSet> {
        None
    }
}

impl Calls for () {}

impl Calls for &TableSet {
    fn tables(&self) -> Option<&TableSet> {
        Some(self)
    }
}

pub fn find_table(tables: &TableSet, name: &str) -> Result<Arc<Table>, String> {
    tables.get(name).cloned().ok_or_else(|| {
        let what = unknown("table", name, tables.iter().map(|table| table.name.as_str()));
        format!("{what} (lookup tables are declared under `tables`)")
    })
}

/// Turns an expression into a term, and adds the names of the variables that it uses to `variables`.
pub fn lower(expr: &Expr, variables: &mut BTreeSet<String>, calls: &mut dyn Calls) -> Lowered {
    Lowering { variables, calls, depth: 0 }.term(expr)
}

struct Lowering<'a> {
    variables: &'a mut BTreeSet<String>,
    calls: &'a mut dyn Calls,
    depth: usize,
}

fn refuse<T>(what: &impl std::fmt::Display) -> Result<T, String> {
    Err(format!("`{}` is not supported in an expression", json::excerpt(&what.to_string())))
}

fn not_if(negated: bool, term: Term) -> Term {
    if negated { Term::Not(Box::new(term)) } else { term }
}

fn plain(value: Value<'static>) -> Term {
    Term::Constant(Constant::Plain(value))
}

impl Lowering<'_> {
    fn term(&mut self, expr: &Expr) -> Lowered {
        if self.depth >= MAX_DEPTH {
            return Err(TOO_DEEP.into());
        }
        self.depth += 1;
        let term = match expr {
            Expr::Nested(inner) => self.term(inner),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            _ => self.other(expr),
        };
        self.depth -= 1;
        term
    }

    fn terms<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Term>, String> {
        exprs.into_iter().map(|expr| self.term(expr)).collect()
    }

    fn pair(&mut self, left: &Expr, right: &Expr) -> Result<Box<[Term; 2]>, String> {
        Ok(Box::new([self.term(left)?, self.term(right)?]))
    }

    fn binary(&mut self, left: &Expr, op: &Op, right: &Expr) -> Lowered {
        let pair = self.pair(left, right)?;
        Ok(match op {
            Op::And | Op::Or => match (*op == Op::Or, *pair) {
                (or, [Term::Logic { stops_at, mut terms }, right]) if stops_at == or => {
                    terms.push(right);
                    Term::Logic { stops_at, terms }
                }
                (stops_at, pair) => Term::Logic { stops_at, terms: pair.into() },
            },
            Op::Eq => Term::Compare(Comparison::Equal, pair),
            Op::NotEq => Term::Compare(Comparison::NotEqual, pair),
            Op::Lt => Term::Compare(Comparison::Less, pair),
            Op::LtEq => Term::Compare(Comparison::AtMost, pair),
            Op::Gt => Term::Compare(Comparison::Greater, pair),
            Op::GtEq => Term::Compare(Comparison::AtLeast, pair),
            Op::Plus => Term::Arithmetic(Arithmetic::Add, pair),
            Op::Minus => Term::Arithmetic(Arithmetic::Subtract, pair),
            Op::Multiply => Term::Arithmetic(Arithmetic::Multiply, pair),
            Op::Divide => Term::Arithmetic(Arithmetic::Divide, pair),
            Op::Modulo => Term::Arithmetic(Arithmetic::Remainder, pair),
            Op::StringConcat => Term::Call(&functions::JOIN, Vec::from(*pair)),
            _ => return refuse(op),
        })
    }

    /// Kept apart from `term` so that the common recursions have small stack frames.
    #[inline(never)]
    fn other(&mut self, expr: &Expr) -> Lowered {
        let is = |term, value| Term::Not(Box::new(Term::Distinct(Box::new([term, plain(Value::Bool(value))]))));
        Ok(match expr {
            Expr::Identifier(name) => Term::Field(Path::field(&name.value)),
            Expr::CompoundIdentifier(names) => {
                let root = Term::Field(Path::field(names.first().map_or("", |name| &name.value)));
                names.iter().skip(1).try_fold(root, |term, name| index(term, Term::text(&name.value)))?
            }
            Expr::CompoundFieldAccess { root, access_chain }
                if access_chain.len() < headgate_data::event::MAX_DEPTH =>
            {
                access_chain.iter().try_fold(self.term(root)?, |term, access| match access {
                    AccessExpr::Dot(Expr::Identifier(name)) => index(term, Term::text(&name.value)),
                    AccessExpr::Subscript(ast::Subscript::Index { index: key }) => index(term, self.term(key)?),
                    _ => refuse(expr),
                })?
            }
            Expr::Value(value) => self.literal(&value.value)?,
            Expr::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: false }) => {
                let to = self.cast_type(data_type)?;
                match (to, value.value.clone().into_string().as_deref().and_then(time::parse)) {
                    (Type::Timestamp, Some(time)) => plain(Value::Time(time)),
                    (Type::Date, Some(time)) => plain(Value::Date(time.div_euclid(time::DAY) as i32)),
                    (Type::Date, None) => return Err(format!("`{expr}` is not a date such as DATE '2026-01-01'")),
                    _ => return Err(format!("`{expr}` is not a time such as TIMESTAMP '2026-01-01 00:00:00'")),
                }
            }
            Expr::Interval(interval) => plain(interval_length(interval)?),
            Expr::AtTimeZone { timestamp, time_zone } => self.at_time_zone(timestamp, time_zone)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => not_if(true, self.term(expr)?),
            Expr::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr: inner } => match &**inner {
                Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => {
                    number(&format!("{op}{digits}"))?
                }
                _ => {
                    let sign = plain(Value::Int(if *op == UnaryOperator::Minus { -1 } else { 1 }));
                    Term::Arithmetic(Arithmetic::Multiply, Box::new([self.term(inner)?, sign]))
                }
            },
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => Term::IsNull(Box::new(self.term(inner)?)),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => {
                not_if(true, Term::IsNull(Box::new(self.term(inner)?)))
            }
            Expr::IsTrue(inner) => is(self.term(inner)?, true),
            Expr::IsFalse(inner) => is(self.term(inner)?, false),
            Expr::IsNotTrue(inner) => not_if(true, is(self.term(inner)?, true)),
            Expr::IsNotFalse(inner) => not_if(true, is(self.term(inner)?, false)),
            Expr::IsDistinctFrom(left, right) => Term::Distinct(self.pair(left, right)?),
            Expr::IsNotDistinctFrom(left, right) => not_if(true, Term::Distinct(self.pair(left, right)?)),
            Expr::In { expr, target: ast::InTarget::List(list), negated, global: false } => {
                not_if(*negated, Term::In(self.terms(std::iter::once(&**expr).chain(list))?, None))
            }
            Expr::Between { expr, negated, low, high } => {
                not_if(*negated, functions::call("between", self.terms([&**expr, low, high])?)?)
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let escape = match escape_char.as_deref().map(|escape| self.term(escape)).transpose()? {
                    None => None,
                    Some(Term::Constant(Constant::Text(text))) if text.chars().count() == 1 => text.chars().next(),
                    Some(_) => return Err("ESCAPE takes one character in quotes".into()),
                };
                let syntax = Syntax::Like { any_case: matches!(expr, Expr::ILike { .. }), escape };
                not_if(*negated, Term::Match(syntax, self.terms([&**text, pattern])?, None))
            }
            Expr::RLike { negated, expr, pattern, .. } => {
                not_if(*negated, Term::Match(Syntax::Search, self.terms([&**expr, pattern])?, None))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let mut arms = self.terms(conditions.iter().flat_map(|arm| [&arm.condition, &arm.result]))?;
                arms.push(else_result.as_deref().map_or(Ok(Term::NULL), |fallback| self.term(fallback))?);
                Term::Case {
                    subject: operand.as_deref().map(|subject| self.term(subject)).transpose()?.map(Box::new),
                    arms,
                }
            }
            Expr::Cast { kind, expr, data_type, format: None } => {
                let (term, to) = (self.term(expr)?, self.cast_type(data_type)?);
                // A number that is written out may have more digits than a float.
                let exact = match (to, &term) {
                    (Type::Decimal { .. }, Term::Constant(Constant::Plain(Value::Float(_)))) => {
                        Decimal::parse(expr.to_string().as_bytes(), None).map(|exact| plain(Value::Decimal(exact)))
                    }
                    _ => None,
                };
                let or_null = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                Term::Cast { term: Box::new(exact.unwrap_or(term)), to, or_null }
            }
            Expr::Function(function) => match self.calls.lower(function, self.variables) {
                Some(term) => term?,
                None => self.function(function)?,
            },
            _ => return self.keyword_call(expr),
        })
    }

    fn cast_type(&mut self, data_type: &DataType) -> Result<Type, String> {
        let name = data_type.to_string();
        if ["DECIMAL", "NUMERIC"].contains(&&*name) {
            self.calls.warn(BARE_DECIMAL);
        }
        Type::parse(&name)
    }

    fn at_time_zone(&mut self, time: &Expr, zone: &Expr) -> Lowered {
        let (written, zone) = (time.to_string(), self.term(zone)?);
        zone.constant_text().map(Zone::named).transpose().map_err(|fault| fault.to_string())?;
        let mut bare = time;
        while let Expr::Nested(inner) = bare {
            bare = inner;
        }
        let has_no_zone = |name: String| !name.to_uppercase().contains("TZ") && !name.to_uppercase().contains("WITH ");
        let casts_to_local = matches!(bare, Expr::Cast { data_type, .. } if has_no_zone(data_type.to_string()));
        let mut time = self.term(time)?;
        // The cast would take a local time for UTC, so the function gets the value from before it.
        time = match time {
            Term::Cast { term, to: Type::Timestamp, or_null } if casts_to_local => {
                if or_null {
                    Term::Call(&TIME_OR_NULL, vec![*term])
                } else {
                    *term
                }
            }
            other => other,
        };
        let literal = written.strip_prefix("TIMESTAMP '").and_then(|rest| rest.strip_suffix('\''));
        if let Some(local) = literal.filter(|text| time::is_local(text)) {
            time = Term::text(local);
        }
        // `date_trunc` gives an instant, so the usual way to a local day's start and back would go wrong step by step.
        if let Term::Call(outer, arguments) = &time
            && let ("date_trunc", [unit, Term::Call(inner, local)]) = (outer.name(), &arguments[..])
            && inner.name() == AT_TIME_ZONE.name()
            && local[1].signature() == zone.signature()
        {
            return functions::call("date_trunc", vec![unit.clone(), local[0].clone(), zone]);
        }
        Ok(Term::Call(&AT_TIME_ZONE, vec![time, zone]))
    }

    /// Functions that SQL writes with keywords between their arguments.
    fn keyword_call(&mut self, expr: &Expr) -> Lowered {
        use ast::{CeilFloorKind::DateTimeField, DateTimeField::NoDateTime, TrimWhereField};
        let (name, arguments) = match expr {
            Expr::Ceil { expr, field: DateTimeField(NoDateTime) } => ("ceil", self.terms([&**expr])?),
            Expr::Floor { expr, field: DateTimeField(NoDateTime) } => ("floor", self.terms([&**expr])?),
            Expr::Floor { expr, field: DateTimeField(unit) } => {
                ("date_trunc", vec![Term::text(&unit.to_string()), self.term(expr)?])
            }
            Expr::Dictionary(fields) => {
                let member =
                    |field: &ast::DictionaryField| Ok([Term::text(&field.key.value), self.term(&field.value)?]);
                ("json_object", fields.iter().map(member).collect::<Result<Vec<_>, String>>()?.concat())
            }
            Expr::Position { expr, r#in } => ("strpos", self.terms([&**r#in, expr])?),
            Expr::Extract { field, expr, .. } => ("date_part", vec![Term::text(&field.to_string()), self.term(expr)?]),
            Expr::Array(array) => ("array", self.terms(&array.elem)?),
            Expr::Substring { expr, substring_from: from, substring_for: length, .. } => {
                let from = from.as_deref().map_or(Ok(plain(Value::Int(1))), |from| self.term(from))?;
                ("substring", [vec![self.term(expr)?, from], self.terms(length.as_deref())?].concat())
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (name, self.terms(std::iter::once(&**expr).chain(characters))?)
            }
            _ => return refuse(expr),
        };
        functions::call(name, arguments)
    }

    fn function(&mut self, function: &ast::Function) -> Lowered {
        use ast::{FunctionArg, FunctionArgExpr, FunctionArguments};
        let ast::Function {
            name,
            uses_odbc_syntax: false,
            parameters: FunctionArguments::None,
            args,
            within_group,
            filter: None,
            null_treatment: None,
            over: None,
        } = function
        else {
            return refuse(function);
        };
        let listed = match args {
            FunctionArguments::None => &[][..],
            FunctionArguments::List(list)
                if list.duplicate_treatment.is_none() && list.clauses.is_empty() && within_group.is_empty() =>
            {
                &list.args
            }
            _ => return refuse(function),
        };
        let name = match &name.0[..] {
            [ast::ObjectNamePart::Identifier(name)] => name.value.to_lowercase(),
            _ => name.to_string(),
        };
        let mut arguments = Vec::new();
        for argument in listed {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => arguments.push(self.term(expr)?),
                FunctionArg::Named { name: key, arg: FunctionArgExpr::Expr(expr), .. } if name == "json_object" => {
                    arguments.extend([Term::text(&key.value), self.term(expr)?]);
                }
                _ => return refuse(function),
            }
        }
        match self.calls.custom(&name, arguments.len()) {
            Some(function) => Ok(Term::Custom(function?, arguments)),
            None if name == "lookup" => self.lookup(arguments),
            None => functions::call(&name, arguments),
        }
    }

    fn lookup(&self, mut arguments: Vec<Term>) -> Lowered {
        if !(2..=3).contains(&arguments.len()) {
            return Err(format!("`lookup` takes 2 to 3 arguments, not {}", arguments.len()));
        }
        let name = arguments.remove(0);
        let name = name.constant_text().ok_or("`lookup` takes a table's name in single quotes, such as 'owners'")?;
        let table = find_table(self.calls.tables().unwrap_or(&TableSet::default()), name)?;
        if let Term::Call(function, parts) = &arguments[0]
            && function.name() == "array"
            && parts.len() != table.key.len()
        {
            return Err(wrong_width(&table));
        }
        Ok(Term::Lookup(Box::new(Lookup { table, arguments, field: None })))
    }

    fn literal(&mut self, literal: &ast::Value) -> Lowered {
        Ok(match literal {
            ast::Value::Null => Term::NULL,
            ast::Value::Boolean(flag) => plain(Value::Bool(*flag)),
            ast::Value::SingleQuotedString(text) => Term::text(text),
            ast::Value::Number(digits, false) => number(digits)?,
            ast::Value::Placeholder(text) => {
                let name = text.strip_prefix('$').filter(|name| is_variable_name(name));
                let name = name.ok_or_else(|| {
                    format!("`{text}` is not a variable such as `$name`; for a field of that name, write `\"{text}\"`")
                })?;
                self.variables.insert(name.into());
                Term::Variable(name.into())
            }
            _ => return refuse(literal),
        })
    }
}

fn number(text: &str) -> Lowered {
    match value::read_number(text) {
        Some(Value::Int(number)) => Ok(plain(Value::Int(number))),
        Some(Value::Float(number)) => Ok(plain(Value::Float(number))),
        Some(Value::Wide(digits)) => Ok(Term::Constant(Constant::Wide(digits.into()))),
        _ => Err(format!("the number {} is out of range", json::excerpt(text))),
    }
}

/// A constant step from a field becomes part of its path, which is read without decoding anything on the way.
fn index(mut container: Term, key: Term) -> Lowered {
    let step = match &key {
        Term::Constant(Constant::Text(name)) => Some(Step::Key(name.clone())),
        Term::Constant(Constant::Plain(Value::Int(..=0))) => return Err("list items are numbered from 1".into()),
        Term::Constant(Constant::Plain(Value::Int(number))) => Some(Step::Index(*number as usize - 1)),
        _ => None,
    };
    match (&mut container, step) {
        (Term::Field(path) | Term::Metadata(path), Some(step)) => path.steps.push(step),
        _ => return Ok(Term::Index(Box::new([container, key]))),
    }
    Ok(container)
}

fn interval_length(interval: &ast::Interval) -> Result<Value<'static>, String> {
    let ast::Interval {
        value,
        leading_field,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    } = interval
    else {
        return refuse(interval);
    };
    let text = format!(
        "{} {}",
        value.to_string().trim_matches('\''),
        leading_field.as_ref().map_or(String::new(), ToString::to_string)
    );
    let length = || {
        let [count, unit] = text.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        if let Some(months) = unit_months(unit) {
            return count.parse::<i32>().ok()?.checked_mul(months as i32).map(Value::Months);
        }
        let length = count.parse::<f64>().ok()? * unit_length(unit)? as f64;
        (length.abs() < 1e18).then_some(Value::Interval(length.round() as time::Micros))
    };
    length().ok_or_else(|| {
        format!("`{interval}` is not a length such as INTERVAL '5' MINUTE; the units go from MILLISECOND to YEAR")
    })
}
