//! Builds pipelines in Rust, in the style of Flink's Table API. A pipeline can be run, or written as SQL.
//!
//! ```
//! use headgate::table::{Environment, TableDescriptor, call, col, lit};
//! use serde_json::json;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("out.jsonl");
//! let mut env = Environment::builder().name("totals").build();
//! let events = json!([{"shop": "a", "price": 10}, {"shop": "a", "price": 5}, {"shop": "b", "price": -1}]);
//! let orders = env.create_table("orders", TableDescriptor::new("inline").option("events", events));
//! let totals = orders
//!     .filter(col("price").gt(lit(0)))
//!     .aggregate([col("shop")], [col("shop"), call("sum", [col("price")]).alias("total")]);
//! env.insert_into("out", TableDescriptor::new("file").option("path", path.to_str()), totals);
//!
//! assert!(env.to_sql()?.contains("sum(price) AS total"));
//! env.run()?;
//! assert_eq!(std::fs::read_to_string(path)?, "{\"shop\":\"a\",\"total\":15}\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod context;
mod descriptor;
mod environment;
mod expression;
mod function;
mod operation;
#[cfg(test)]
mod tests;

use std::fmt;

pub use context::{
    DefaultContext, ExpressionSerializationContext, OperationSerializationContext, RegisteringContext,
    SqlSerializationContext,
};
pub use descriptor::{Model, Schema, TableDescriptor};
pub use environment::{Environment, EnvironmentBuilder};
pub use expression::{Expression, Frame, call, col, interval, lit, sql, var};
pub use function::InlineFunction;
pub use operation::{JoinKind, Table, Window};

/// Why a pipeline could not be written or run. Its text names the place and the cause.
#[derive(Clone, Debug)]
pub struct Error(String);

impl Error {
    /// For a context that refuses a function.
    pub fn new(why: impl Into<String>) -> Error {
        Error(why.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// A value as a `.sql` file spells it.
fn option_value(value: &serde_json::Value) -> String {
    headgate_operators::sql::text::value(&headgate_model::vars::Tree::of(value, Default::default()))
}
