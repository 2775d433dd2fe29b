//! The contexts that decide how an inline function is written in SQL.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Error, InlineFunction};

/// Decides under which identifier SQL text refers to an inline function. An [`Environment`](super::Environment) has
/// one, and writes a `CREATE FUNCTION` for each identifier.
pub trait SqlSerializationContext: Send + Sync {
    /// The same function must get the same identifier each time, and no other may get it.
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error>;

    /// The closure that was written under this identifier, for running SQL text that refers to it.
    fn registered_function(&self, _identifier: &str) -> Option<InlineFunction> {
        None
    }
}

/// What writing an [`Expression`](super::Expression) needs. Any method that is added will have a default.
pub trait ExpressionSerializationContext {
    /// The identifier of a function of values.
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error>;
}

/// What writing a [`Table`](super::Table) or a [`Model`](super::Model) needs. Any method that is added will have a
/// default.
pub trait OperationSerializationContext {
    /// The identifier of a function of a table.
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error>;

    /// For the expressions inside an operation.
    fn expressions(&self) -> &dyn ExpressionSerializationContext;
}

/// Names scripts and plugins after their content, and refuses closures.
///
/// ```
/// use headgate::table::{Environment, InlineFunction, col};
///
/// let same = InlineFunction::closure(|[value]| Ok(value.clone()));
/// let refusal = same.call([col("id")]).to_sql(&Environment::builder().build()).unwrap_err();
/// assert!(refusal.to_string().contains("RegisteringContext"));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct DefaultContext;

impl SqlSerializationContext for DefaultContext {
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error> {
        if function.is_closure() {
            Err(Error::new(
                "a closure cannot be written as SQL, since its code is only in this program; \
                 use a script, or give the environment's builder a `RegisteringContext`",
            ))
        } else {
            Ok(function.fingerprint())
        }
    }
}

/// Registers each closure under an identifier that is the same in every run of a program: it comes from the Rust
/// function that holds the closure, and from the order in which that function's closures are first written. Clones
/// share what is registered.
///
/// ```
/// use headgate::table::{Environment, InlineFunction, RegisteringContext, TableDescriptor, col};
/// use serde_json::json;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("out.jsonl");
/// let double = InlineFunction::closure(|[n]| Ok(json!(n.as_i64().ok_or("not a whole number")? * 2)));
/// let mut env = Environment::builder().sql_serialization_context(RegisteringContext::default()).build();
/// let numbers = env.create_table("numbers", TableDescriptor::new("inline").option("events", json!([{"n": 21}])));
/// let out = TableDescriptor::new("file").option("path", path.to_str());
/// env.insert_into("out", out, numbers.select([double.call([col("n")]).alias("n")]));
///
/// env.run()?;
/// env.run_sql(&env.to_sql()?)?;
/// assert_eq!(std::fs::read_to_string(path)?, "{\"n\":42}\n".repeat(2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct RegisteringContext(Arc<Mutex<Vec<(String, InlineFunction)>>>);

impl SqlSerializationContext for RegisteringContext {
    fn serialize_inline_function(&self, function: &InlineFunction) -> Result<String, Error> {
        let fingerprint = function.fingerprint();
        let mut registered = self.0.lock();
        if !function.is_closure() {
            return Ok(fingerprint);
        } else if let Some((identifier, _)) = registered.iter().find(|(_, known)| known.is(function)) {
            return Ok(identifier.clone());
        }
        let number = registered.iter().filter(|(known, _)| known.starts_with(&fingerprint)).count() + 1;
        Ok(registered.push_mut((format!("{fingerprint}_{number}"), function.clone())).0.clone())
    }

    fn registered_function(&self, identifier: &str) -> Option<InlineFunction> {
        self.0.lock().iter().find(|(known, _)| known == identifier).map(|(_, function)| function.clone())
    }
}
