//! Writes terms in Flink's SQL, with the casts that preserve their meaning in Headgate.

use indexmap::IndexMap;

use super::types::{Type, name};
use headgate_data::event::time::{self, MILLISECOND};
use headgate_data::event::{Path, Step};
use headgate_model::expr::{self, Arithmetic, Constant, Kind, Syntax, Term, Value, unknown};
use headgate_operators::sql::text::string;

#[derive(Clone)]
pub(super) struct Typed {
    pub sql: String,
    pub kind: Type,
}

type Written = Result<Typed, String>;

pub(super) fn typed(kind: Type, sql: String) -> Typed {
    Typed { sql, kind }
}

fn joined(values: &[Typed], separator: &str) -> String {
    values.iter().map(|value| &*value.sql).collect::<Vec<_>>().join(separator)
}

impl Typed {
    /// The same value as another type.
    pub fn to(self, wanted: &Type) -> Written {
        let sql = &self.sql;
        let converted = match (&self.kind, wanted) {
            (Type::Unknown, _) => format!("CAST(NULL AS {})", wanted.sql()),
            (own, _) if own == wanted => return Ok(self),
            (Type::Stamp, Type::Text) | (Type::Int | Type::Span, Type::Time | Type::Int) => self.sql,
            (Type::Text | Type::Stamp, Type::Time) => millis_of_text(sql),
            (Type::Time, Type::Stamp | Type::Text) => format!(
                "(REPLACE(REPLACE(DATE_FORMAT(TO_TIMESTAMP_LTZ({sql}, 3), 'yyyy-MM-dd HH:mm:ss.SSS'), ' ', 'T'), '.000', '') || 'Z')"
            ),
            (Type::Bool, Type::Text) => format!("LOWER(CAST({sql} AS STRING))"),
            (Type::Bool, Type::Int | Type::Float)
            | (Type::Int | Type::Text | Type::Span, Type::Float)
            | (Type::Int | Type::Float, Type::Text)
            | (Type::Text, Type::Bool) => {
                format!("CAST({sql} AS {})", wanted.sql())
            }
            (Type::Int | Type::Float, Type::Bool) => format!("({sql} <> 0)"),
            (Type::Float, Type::Int | Type::Time) => format!("CAST(ROUND({sql}, 0) AS BIGINT)"),
            (Type::Text, Type::Int) => format!(
                "COALESCE(TRY_CAST(NULLIF({sql}, REGEXP_EXTRACT({sql}, '.*[.].*', 0)) AS BIGINT), CAST(ROUND(CAST({sql} AS DOUBLE), 0) AS BIGINT))"
            ),
            (own, _) => return Err(format!("Flink cannot make {} of {}", wanted.sql(), own.sql())),
        };
        Ok(typed(wanted.clone(), converted))
    }

    /// The value as a column stores it. Times become text, as they are in events.
    pub fn stored(self) -> Written {
        match self.kind {
            Type::Time => self.to(&Type::Stamp),
            Type::Span => self.to(&Type::Int),
            Type::Unknown => self.to(&Type::Unknown),
            _ => Ok(self),
        }
    }

    pub fn number(self) -> Written {
        if self.kind == Type::Int { Ok(self) } else { self.to(&Type::Float) }
    }

    pub fn step(self, step: &Step) -> Written {
        match (&self.kind, step) {
            (Type::Row(fields), Step::Key(key)) => match fields.get(&**key) {
                Some(field) => Ok(typed(field.clone(), format!("{}.{}", self.sql, name(key)))),
                None => Err(untyped_field(key, fields.keys())),
            },
            (Type::List(item), Step::Index(index)) => {
                Ok(typed(Type::clone(item), format!("{}[{}]", self.sql, index + 1)))
            }
            _ => Ok(typed(Type::Unknown, "NULL".into())),
        }
    }
}

/// Reads every spelling of a time that Headgate does. Other text fails the cast, where `UNIX_TIMESTAMP` would give 1970.
fn millis_of_text(sql: &str) -> String {
    const DATE: &str = r"^\s*\d{4}[-/]\d\d[-/]\d\d";
    let part =
        |pattern: &str, default: &str| format!("COALESCE(REGEXP_EXTRACT({sql}, '{DATE}{pattern}', 1), '{default}')");
    let (clock, seconds, fraction) =
        (part(r".(\d\d:\d\d)", "00:00"), part(r".{6}:(\d\d)", "00"), part(r".{9}[.,](\d+)", ""));
    let (hours, minutes) = (part(r".*([+-]\d\d)", "+00"), part(r".*[+-]\d\d:?(\d\d)", "00"));
    let whole = format!(r"{DATE}([ Tt]\d\d:\d\d(:\d\d([.,]\d+)?)?\s*([Zz]|[+-]\d\d(:?\d\d)?)?\s*(UTC|GMT)?)?\s*$");
    format!(
        "CASE WHEN REGEXP({sql}, '{whole}') THEN UNIX_TIMESTAMP(REPLACE(SUBSTR(TRIM({sql}), 1, 10), '/', '-') || ' ' || {clock} \
         || ':' || {seconds} || {hours} || ':' || {minutes}, 'yyyy-MM-dd HH:mm:ssXXX') * 1000 \
         + CAST(RPAD({fraction}, 3, '0') AS BIGINT) ELSE CAST({sql} AS BIGINT) END"
    )
}

pub(super) const NO_EXACT_TYPES: &str =
    "DECIMAL and DATE are not exported, since Flink rounds and reads them by other rules";

fn untyped_field<'a>(field: &str, known: impl Iterator<Item = &'a String>) -> String {
    format!(
        "Flink needs a type for every field, and neither a schema nor the sample has one: {}",
        unknown("field", field, known.map(String::as_str))
    )
}

/// Casts values to a common type, for comparisons and for alternatives such as the arms of a CASE.
pub(super) fn to_common_type(values: Vec<Typed>) -> Result<Vec<Typed>, String> {
    let has = |kind: Type| values.iter().any(|value| value.kind == kind);
    let common = match values.iter().try_fold(Type::Unknown, |all, value| all.unite(&value.kind)) {
        Ok(common) => common,
        Err(_) if has(Type::Time) => Type::Time,
        Err(_) if has(Type::Text) && (has(Type::Int) || has(Type::Float)) => Type::Float,
        Err(why) => return Err(why),
    };
    values.into_iter().map(|value| value.to(&common)).collect()
}

/// The fields and slots that terms can read.
#[derive(Default)]
pub(super) struct Scope {
    pub fields: IndexMap<String, Type>,
    pub slots: Vec<Typed>,
}

impl Scope {
    pub fn field(&self, path: &Path) -> Written {
        let kind = self.fields.get(&*path.name).ok_or_else(|| untyped_field(&path.name, self.fields.keys()))?;
        // Without the table's name, Flink could take a row's field for a column of a table.
        let root = if path.steps.is_empty() { name(&path.name) } else { format!("t.{}", name(&path.name)) };
        path.steps.iter().try_fold(typed(kind.clone(), root), Typed::step)
    }

    pub fn condition(&self, term: &Term) -> Result<String, String> {
        Ok(self.term(term)?.to(&Type::Bool)?.sql)
    }

    fn all(&self, terms: &[Term]) -> Result<Vec<Typed>, String> {
        terms.iter().map(|term| self.term(term)).collect()
    }

    pub fn term(&self, term: &Term) -> Written {
        let truth = |sql: String| typed(Type::Bool, format!("({sql})"));
        Ok(match term {
            Term::Constant(constant) => return literal(constant.value()),
            Term::Variable(name) => {
                return Err(format!("${name} has no default, and Flink has no variables; give it one with `--set`"));
            }
            Term::Field(path) => return self.field(path),
            Term::Slot(place) => self.slots[*place].clone(),
            Term::Event => return Err("Flink cannot take a whole row as a value".into()),
            Term::Declared(Kind::Timestamp, term) => self.term(term)?.to(&Type::Time)?,
            Term::Declared(..) => return Err(NO_EXACT_TYPES.into()),
            Term::AsTimes(comparison) => {
                let mut comparison = Term::clone(comparison);
                let is_other_text = |term: &Term| term.constant_text().is_some_and(|text| time::parse(text).is_none());
                if !comparison.children().any(|operand| is_other_text(operand)) {
                    for operand in comparison.children() {
                        *operand = Term::Declared(Kind::Timestamp, Box::new(operand.clone()));
                    }
                }
                return self.term(&comparison);
            }
            Term::Metadata(_) => return Err("it has no META".into()),
            Term::Lookup(call) => return Err(format!("Flink cannot read the lookup table `{}`", call.table.name)),
            Term::Custom(function, _) => return Err(format!("Flink cannot run the function `{}`", function.name())),
            Term::Index(pair) => return self.index(pair),
            Term::Not(term) => truth(format!("NOT {}", self.condition(term)?)),
            Term::Logic { stops_at, terms } => {
                let conditions = terms.iter().map(|term| self.condition(term)).collect::<Result<Vec<_>, _>>()?;
                truth(conditions.join(if *stops_at { " OR " } else { " AND " }))
            }
            Term::IsNull(term) => truth(format!("{} IS NULL", self.term(term)?.stored()?.sql)),
            Term::Compare(comparison, pair) => {
                truth(joined(&to_common_type(self.all(&**pair)?)?, &format!(" {} ", comparison.symbol())))
            }
            Term::Distinct(pair) => truth(joined(&to_common_type(self.all(&**pair)?)?, " IS DISTINCT FROM ")),
            Term::Arithmetic(arithmetic, pair) => {
                return calculate(*arithmetic, self.term(&pair[0])?, self.term(&pair[1])?);
            }
            Term::In(terms, _) => {
                let items = |term: &Term| match term {
                    Term::Constant(Constant::Bound(list)) if let Some(items) = list.as_array() => {
                        items.iter().map(of_variable).collect()
                    }
                    _ => vec![self.term(term)],
                };
                match &to_common_type(terms.iter().flat_map(items).collect::<Result<_, _>>()?)?[..] {
                    [value, candidates @ ..] if !candidates.is_empty() => {
                        truth(format!("{} IN ({})", value.sql, joined(candidates, ", ")))
                    }
                    _ => truth("FALSE".into()),
                }
            }
            Term::Case { subject, arms } => return self.case(subject.as_deref(), arms),
            Term::Coalesce(terms) => {
                let values = to_common_type(self.all(terms)?)?;
                typed(values[0].kind.clone(), format!("COALESCE({})", joined(&values, ", ")))
            }
            Term::Cast { term, to, or_null } => {
                let wanted = match to {
                    expr::Type::Bool => Type::Bool,
                    expr::Type::Int => Type::Int,
                    expr::Type::Float => Type::Float,
                    expr::Type::Text => Type::Text,
                    expr::Type::Timestamp => Type::Time,
                    expr::Type::Date | expr::Type::Decimal { .. } => return Err(NO_EXACT_TYPES.into()),
                };
                match self.term(term)? {
                    value if *or_null && matches!(value.kind, Type::Text | Type::Stamp) && *to != expr::Type::Text => {
                        match to {
                            expr::Type::Timestamp => {
                                return Err("Flink has no TRY_CAST to TIMESTAMP that reads the same texts".into());
                            }
                            expr::Type::Bool => typed(wanted, format!("TRY_CAST({} AS BOOLEAN)", value.sql)),
                            _ => typed(Type::Float, format!("TRY_CAST({} AS DOUBLE)", value.sql)).to(&wanted)?,
                        }
                    }
                    value => value.to(&wanted)?,
                }
            }
            Term::Call(function, terms) => return call(function.name(), self.all(terms)?, terms),
            Term::Match(syntax, terms, _) => return matching(*syntax, self.all(terms)?, terms),
        })
    }

    fn index(&self, [container, key]: &[Term; 2]) -> Written {
        if let Term::Constant(Constant::Bound(variable)) = container
            && let Some(members) = variable.as_object()
        {
            let key = self.term(key)?.to(&Type::Text)?;
            let values = to_common_type(members.values().map(of_variable).collect::<Result<_, _>>()?)?;
            let arms: String = members
                .keys()
                .zip(&values)
                .map(|(name, value)| format!(" WHEN {} THEN {}", string(name), value.sql))
                .collect();
            return Ok(values.first().map_or(typed(Type::Unknown, "NULL".into()), |first| {
                typed(first.kind.clone(), format!("CASE {}{arms} END", key.sql))
            }));
        }
        match key {
            Term::Constant(Constant::Text(key)) => self.term(container)?.step(&Step::Key(key.clone())),
            Term::Constant(Constant::Plain(Value::Int(number @ 1..))) => {
                self.term(container)?.step(&Step::Index(*number as usize - 1))
            }
            _ => Err("Flink cannot look up a field whose name is computed".into()),
        }
    }

    fn case(&self, subject: Option<&Term>, arms: &[Term]) -> Written {
        let (pairs, fallback) = arms.as_chunks::<2>();
        let results = to_common_type(
            pairs
                .iter()
                .map(|[_, result]| result)
                .chain(fallback)
                .map(|term| self.term(term))
                .collect::<Result<_, _>>()?,
        )?;
        let mut sql = String::from("CASE");
        for ([condition, _], result) in pairs.iter().zip(&results) {
            let condition = match subject {
                Some(subject) => joined(&to_common_type(vec![self.term(subject)?, self.term(condition)?])?, " = "),
                None => self.condition(condition)?,
            };
            sql += &format!(" WHEN {condition} THEN {}", result.sql);
        }
        if let Some(fallback) = results.get(pairs.len()) {
            sql += &format!(" ELSE {}", fallback.sql);
        }
        Ok(typed(results[0].kind.clone(), sql + " END"))
    }
}

fn of_variable(value: &serde_json::Value) -> Written {
    literal(Value::of_json(value.to_string().as_bytes(), &expr::Scope::new(0)))
}

fn literal(value: Value) -> Written {
    Ok(match value {
        Value::Null => typed(Type::Unknown, "NULL".into()),
        Value::Bool(flag) => typed(Type::Bool, flag.to_string().to_uppercase()),
        Value::Int(number) => typed(Type::Int, if number < 0 { format!("({number})") } else { number.to_string() }),
        Value::Float(number) => typed(Type::Float, format!("({number:E})")),
        Value::Text(text) => typed(Type::Text, format!("CAST({} AS STRING)", string(text))),
        Value::Time(time) => typed(Type::Time, format!("CAST({} AS BIGINT)", time.div_euclid(MILLISECOND))),
        Value::Interval(length) => typed(Type::Span, format!("CAST({} AS BIGINT)", length / MILLISECOND)),
        other => return Err(format!("Flink has no literal for {other}")),
    })
}

fn calculate(arithmetic: Arithmetic, left: Typed, right: Typed) -> Written {
    let is_temporal = |value: &Typed| matches!(value.kind, Type::Time | Type::Span);
    let (kind, left, right) = match (arithmetic, left.kind == Type::Span, right.kind == Type::Span) {
        _ if !is_temporal(&left) && !is_temporal(&right) => {
            let (left, right) = (left.number()?, right.number()?);
            (if arithmetic == Arithmetic::Divide { Type::Float } else { left.kind.unite(&right.kind)? }, left, right)
        }
        (Arithmetic::Add | Arithmetic::Subtract, true, true) => (Type::Span, left, right),
        (Arithmetic::Add | Arithmetic::Subtract, false, true) => (Type::Time, left.to(&Type::Time)?, right),
        (Arithmetic::Add, true, false) => (Type::Time, left, right.to(&Type::Time)?),
        (Arithmetic::Subtract, false, false) => (Type::Span, left.to(&Type::Time)?, right.to(&Type::Time)?),
        (Arithmetic::Multiply, ..) if left.kind == Type::Int || right.kind == Type::Int => (Type::Span, left, right),
        _ => return Err("Flink cannot do this arithmetic on times".into()),
    };
    // The cast keeps small literals from being 32 bits wide, and makes `/` give a float.
    let left = format!("CAST({} AS {})", left.sql, kind.sql());
    let right = right.sql;
    let sql = match (arithmetic, &kind) {
        (Arithmetic::Remainder, Type::Float) => format!("({left} - {right} * TRUNCATE({left} / {right}, 0))"),
        _ => format!("({left} {} {right})", arithmetic.symbol()),
    };
    Ok(typed(kind, sql))
}

fn call(function: &str, values: Vec<Typed>, terms: &[Term]) -> Written {
    use Type::{Bool, Float, Int, Text, Time};
    let is_whole = values.first().is_some_and(|first| first.kind == Int);
    let own = if is_whole { Int } else { Float };
    // In a pattern, `{n}` is argument `n` cast to the type of parameter `n`, and `{f}` is the function's name. Flink
    // takes counts only as INT.
    let (kind, parameters, pattern): (_, &[Type], &str) = match (function, values.len()) {
        ("between", _) => {
            let values = to_common_type(values)?;
            return Ok(typed(Bool, format!("({} BETWEEN {} AND {})", values[0].sql, values[1].sql, values[2].sql)));
        }
        ("nullif", _) => {
            let values = to_common_type(values)?;
            return Ok(typed(values[0].kind.clone(), format!("NULLIF({})", joined(&values, ", "))));
        }
        ("concat" | "concat_ws", _) => {
            let texts = values.into_iter().map(|value| value.to(&Text)).collect::<Result<Vec<_>, _>>()?;
            return Ok(typed(
                Text,
                format!("CONCAT_WS({}{})", if function == "concat" { "'', " } else { "" }, joined(&texts, ", ")),
            ));
        }
        ("date_trunc", 2)
            if let Some(length) =
                terms[0].constant_text().and_then(expr::unit_length).filter(|length| *length <= 86_400_000_000) =>
        {
            let time = values[1].clone().to(&Time)?.sql;
            return Ok(typed(Time, format!("({time} - MOD({time}, {}))", length / MILLISECOND)));
        }
        ("length", _) if matches!(values[0].kind, Type::List(_)) => {
            return Ok(typed(Int, format!("CAST(CARDINALITY({}) AS BIGINT)", values[0].sql)));
        }
        ("epoch_ms", _) => (Int, &[Time], "{0}"),
        ("now", _) => (Time, &[], "(UNIX_TIMESTAMP() * 1000)"),
        ("length", _) => (Int, &[Text], "CAST(CHAR_LENGTH({0}) AS BIGINT)"),
        ("||", _) => (Text, &[Text, Text], "({0} || {1})"),
        (
            "lower" | "upper" | "reverse" | "md5" | "sha1" | "sha256" | "sha512" | "to_base64" | "from_base64" | "trim"
            | "ltrim" | "rtrim",
            1,
        ) => (Text, &[Text], "{f}({0})"),
        ("starts_with", _) => (Bool, &[Text, Text], "STARTSWITH({0}, {1})"),
        ("ends_with", _) => (Bool, &[Text, Text], "ENDSWITH({0}, {1})"),
        ("contains", _) => (Bool, &[Text, Text], "(POSITION({1} IN {0}) > 0)"),
        ("strpos", _) => (Int, &[Text, Text], "CAST(POSITION({1} IN {0}) AS BIGINT)"),
        ("replace", _) => (Text, &[Text, Text, Text], "REPLACE({0}, {1}, {2})"),
        ("substring", 2) => (Text, &[Text, Int], "SUBSTR({0}, CAST({1} AS INT))"),
        ("substring", _) => (Text, &[Text, Int, Int], "SUBSTR({0}, CAST({1} AS INT), CAST({2} AS INT))"),
        ("left" | "right" | "repeat", _) => (Text, &[Text, Int], "{f}({0}, CAST({1} AS INT))"),
        ("ceil" | "floor" | "round" | "trunc", 1) if is_whole => (Int, &[Int], "{0}"),
        ("abs" | "ceil" | "floor", _) => (own.clone(), &[own], "{f}({0})"),
        ("round", 1) => (Float, &[Float], "ROUND({0}, 0)"),
        ("round", _) => (own.clone(), &[own, Int], "ROUND({0}, CAST({1} AS INT))"),
        ("trunc", 1) => (Float, &[Float], "TRUNCATE({0}, 0)"),
        ("sign", _) => (Int, &[Float], "CAST(SIGN({0}) AS BIGINT)"),
        ("power", _) => (Float, &[Float, Float], "POWER({0}, {1})"),
        ("sqrt" | "exp" | "ln" | "log2" | "log10", _) => (Float, &[Float], "{f}({0})"),
        ("split_index", _) => (Text, &[Text, Text, Int], "SPLIT_INDEX({0}, {1}, CAST({2} AS INT))"),
        ("json_value", _) if terms[1].constant_text().is_some() && values[0].kind == Text => {
            let path = string(terms[1].constant_text().unwrap_or_default());
            return Ok(typed(Text, format!("JSON_VALUE({}, {path})", values[0].sql)));
        }
        ("year" | "quarter" | "month" | "dayofyear" | "dayofmonth" | "dayofweek" | "hour" | "minute" | "second", _) => {
            (Int, &[Time], "{f}(CAST(TO_TIMESTAMP_LTZ({0}, 3) AS TIMESTAMP(3)))")
        }
        ("random", _) => (Float, &[], "RAND()"),
        ("pi", _) => (Float, &[], "PI()"),
        _ => return Err(format!("Flink has no function that does the same as this `{function}`")),
    };
    let values =
        values.into_iter().zip(parameters).map(|(value, kind)| value.to(kind)).collect::<Result<Vec<_>, _>>()?;
    // The pattern is filled in one pass, so that a brace in an argument is not taken for a placeholder.
    let fill = |(place, part): (usize, &str)| match part.parse::<usize>() {
        _ if place % 2 == 0 => part.to_owned(),
        Ok(number) => values[number].sql.clone(),
        Err(_) => function.to_uppercase(),
    };
    Ok(typed(kind, pattern.split(['{', '}']).enumerate().map(fill).collect()))
}

fn matching(syntax: Syntax, values: Vec<Typed>, terms: &[Term]) -> Written {
    let text = values[0].clone().to(&Type::Text)?.sql;
    let pattern = terms[1].constant_text().ok_or("Flink needs a pattern that is written out")?;
    Ok(match (syntax, terms.get(2)) {
        // Flink's own LIKE treats `\` and line ends differently.
        (Syntax::Like { .. }, _) => typed(Type::Bool, format!("REGEXP({text}, {})", string(&syntax.source(pattern)?))),
        (Syntax::Search, _) => typed(Type::Bool, format!("REGEXP({text}, {})", string(pattern))),
        (Syntax::Extract, None) => typed(Type::Text, format!("REGEXP_EXTRACT({text}, {}, 0)", string(pattern))),
        (Syntax::Extract, Some(Term::Constant(Constant::Plain(Value::Int(group))))) => {
            typed(Type::Text, format!("REGEXP_EXTRACT({text}, {}, {group})", string(pattern)))
        }
        (Syntax::Replace, Some(with))
            if let Some(with) = with.constant_text().filter(|with| !with.contains(['$', '\\'])) =>
        {
            typed(Type::Text, format!("REGEXP_REPLACE({text}, {}, {})", string(pattern), string(with)))
        }
        _ => return Err("Flink takes a pattern's group only by number, and none in a replacement".into()),
    })
}
