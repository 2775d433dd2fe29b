//! Expressions, as pieces of SQL around the inline functions that they call.

use std::ops;
use std::time::Duration;

use serde_json::Value;

use super::{Error, ExpressionSerializationContext, InlineFunction};
use headgate_operators::sql::text::{interval as interval_literal, name, string};

/// A value that is computed for each row. `+`, `-`, `*`, `/` and `%` calculate, and `&`, `|` and `!` are AND, OR and NOT.
///
/// ```
/// use headgate::table::{Environment, col, lit, var};
///
/// let slow = (col("latency ms") * lit(2)).gt(var("limit")) & col("user").get("name").eq(lit("O'Neil"));
/// assert_eq!(slow.to_sql(&Environment::builder().build())?, r#"((("latency ms" * 2) > $limit) AND (user.name = 'O''Neil'))"#);
/// # Ok::<(), headgate::table::Error>(())
/// ```
#[derive(Clone)]
pub struct Expression {
    pieces: Vec<Piece>,
    alias: Option<String>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Function(InlineFunction),
    Invalid(String),
}

fn text(text: impl Into<String>) -> Expression {
    Expression { pieces: vec![Piece::Text(text.into())], alias: None }
}

fn invalid(why: String) -> Expression {
    Expression { pieces: vec![Piece::Invalid(why)], alias: None }
}

/// A top-level field, whatever characters its name has.
pub fn col(field: &str) -> Expression {
    text(name(field))
}

/// A value. Text stays text, whatever it holds.
pub fn lit(value: impl Into<Value>) -> Expression {
    text(match value.into() {
        Value::String(own) => string(&own),
        Value::Number(number) if number.as_f64() < Some(0.0) => format!("({number})"),
        container @ (Value::Array(_) | Value::Object(_)) => format!("parse_json({})", string(&container.to_string())),
        other => other.to_string().to_uppercase(),
    })
}

/// The control variable `$variable`.
pub fn var(variable: &str) -> Expression {
    if headgate_model::expr::is_variable_name(variable) {
        text(format!("${variable}"))
    } else {
        invalid(format!("`{variable}` cannot name a variable"))
    }
}

/// A built-in function or aggregate, such as `lower` or `sum`.
pub fn call(function: &str, arguments: impl IntoIterator<Item = Expression>) -> Expression {
    if headgate_model::expr::is_variable_name(function) {
        text(function).with_arguments(arguments)
    } else {
        invalid(format!("`{function}` cannot name a function"))
    }
}

/// Any expression, as SQL text. Values from outside the program belong in [`lit`].
pub fn sql(expression: &str) -> Expression {
    // The line break ends any `--` comment, which would otherwise hide the closing parenthesis.
    text(if expression.contains("--") { format!("({expression}\n)") } else { format!("({expression})") })
}

/// A length of time, to add to a time or to take from it.
pub fn interval(length: Duration) -> Expression {
    text(interval_literal(length))
}

/// The rows before the present one that an aggregate with [`Expression::over`] takes in.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Frame {
    /// All of them. A rank and `lag` take only this.
    Unbounded,
    /// This many.
    Rows(u64),
    /// Those that are at most this much earlier.
    Range(Duration),
}

impl InlineFunction {
    /// The function's value for these arguments.
    pub fn call(&self, arguments: impl IntoIterator<Item = Expression>) -> Expression {
        Expression { pieces: vec![Piece::Function(self.clone())], alias: None }.with_arguments(arguments)
    }
}

macro_rules! comparisons {
    ($($method:ident $symbol:literal),*) => {$(
        #[doc = concat!("SQL's `", $symbol, "`.")]
        #[must_use]
        pub fn $method(self, other: Expression) -> Expression {
            self.infix($symbol, other)
        }
    )*};
}

impl Expression {
    fn then(mut self, more: Expression) -> Expression {
        self.pieces.extend(more.pieces);
        Expression { alias: None, ..self }
    }

    /// Appends the items with commas between them, and `opening` before the first.
    fn with_list(self, opening: &str, items: impl IntoIterator<Item = Expression>) -> Expression {
        let add = |all: Expression, (place, item)| all.then(text(if place > 0 { ", " } else { opening })).then(item);
        items.into_iter().enumerate().fold(self, add)
    }

    fn with_arguments(self, arguments: impl IntoIterator<Item = Expression>) -> Expression {
        self.then(text("(")).with_list("", arguments).then(text(")"))
    }

    /// Makes a [`call`] of an aggregate, of `lag` or of a rank go over the rows that have the same keys, in this order.
    #[must_use]
    pub fn over(
        self,
        keys: impl IntoIterator<Item = Expression>,
        order: impl IntoIterator<Item = Expression>,
        frame: Frame,
    ) -> Expression {
        let frame = match frame {
            Frame::Unbounded => text(")"),
            Frame::Rows(count) => text(format!(" ROWS {count} PRECEDING)")),
            Frame::Range(length) => text(" RANGE ").then(interval(length)).then(text(" PRECEDING)")),
        };
        self.then(text(" OVER (")).with_list("PARTITION BY ", keys).with_list(" ORDER BY ", order).then(frame)
    }

    /// In an order, puts the greatest first.
    #[must_use]
    pub fn desc(self) -> Expression {
        self.then(text(" DESC"))
    }

    fn infix(self, symbol: &str, other: Expression) -> Expression {
        text("(").then(self).then(text(format!(" {symbol} "))).then(other).then(text(")"))
    }

    comparisons!(eq "=", ne "<>", lt "<", le "<=", gt ">", ge ">=");

    /// SQL's `IS NULL`.
    #[must_use]
    pub fn is_null(self) -> Expression {
        self.infix("IS", text("NULL"))
    }

    /// A field of an object.
    #[must_use]
    pub fn get(self, field: &str) -> Expression {
        self.then(text(format!(".{}", name(field))))
    }

    /// Names the column that it makes.
    #[must_use]
    pub fn alias(self, column: &str) -> Expression {
        Expression { alias: Some(column.into()), ..self }
    }

    /// Its SQL, without its alias.
    pub fn to_sql(&self, context: &dyn ExpressionSerializationContext) -> Result<String, Error> {
        let write = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Function(function) => {
                context.serialize_inline_function(function).map(|identifier| name(&identifier))
            }
            Piece::Invalid(why) => Err(Error::new(why)),
        };
        self.pieces.iter().map(write).collect()
    }

    pub(super) fn to_column(&self, context: &dyn ExpressionSerializationContext) -> Result<String, Error> {
        Ok(self.to_sql(context)? + &self.alias.as_ref().map(|alias| format!(" AS {}", name(alias))).unwrap_or_default())
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal),*) => {$(
        impl ops::$trait for Expression {
            type Output = Expression;

            fn $method(self, other: Expression) -> Expression {
                self.infix($symbol, other)
            }
        }
    )*};
}

operators!(Add add "+", Sub sub "-", Mul mul "*", Div div "/", Rem rem "%", BitAnd bitand "AND", BitOr bitor "OR");

impl ops::Not for Expression {
    type Output = Expression;

    fn not(self) -> Expression {
        text("(NOT ").then(self).then(text(")"))
    }
}
