//! Versions of `get`, `length` and `includes` that do not copy their first argument.

use vrl::compiler::expression::Expr;
use vrl::parser::ast::Ident;
use vrl::path::OwnedValuePath;
use vrl::prelude::*;

/// Computes a function's result from borrowed arguments. `None` falls back to VRL's own implementation.
pub(super) type BorrowingFn = fn(&Value, &Value) -> Option<Resolved>;

/// Compiles a call that borrows its first argument if that is a local. VRL would copy the local, so the cost of a call
/// would grow with the local's size.
pub(super) fn borrowing(
    own: &dyn Function,
    second: Option<&'static str>,
    compute: BorrowingFn,
    state: &TypeState,
    context: &mut FunctionCompileContext,
    arguments: ArgumentList,
) -> Compiled {
    let first = arguments.required_expr("value");
    let second = second.map(|name| arguments.required(name));
    let plain = own.compile(state, context, arguments)?;
    let (local, path) = match &first {
        Expr::Variable(variable) => (variable.ident().clone(), OwnedValuePath::root()),
        Expr::Query(query) if let Some(local) = query.variable_ident() => (local.clone(), query.path().clone()),
        _ => return Ok(plain),
    };
    // An argument with a side effect must not be evaluated twice or out of order.
    if second.as_ref().is_some_and(|second| second.type_def(state).is_impure()) {
        return Ok(plain);
    }
    Ok(Borrowing { local, path, second, compute, plain }.as_expr())
}

#[derive(Clone, Debug)]
struct Borrowing {
    local: Ident,
    path: OwnedValuePath,
    second: Option<Box<dyn Expression>>,
    compute: BorrowingFn,
    plain: Box<dyn Expression>,
}

impl FunctionExpression for Borrowing {
    fn resolve(&self, context: &mut Context) -> Resolved {
        let second = self.second.as_ref().map_or(Ok(Value::Null), |second| second.resolve(context))?;
        let first = context.state().variable(&self.local).and_then(|local| local.get(&self.path));
        first.and_then(|first| (self.compute)(first, &second)).unwrap_or_else(|| self.plain.resolve(context))
    }

    fn type_def(&self, state: &TypeState) -> TypeDef {
        self.plain.type_def(state)
    }
}

pub(super) fn get(container: &Value, path: &Value) -> Option<Resolved> {
    let path = OwnedValuePath::try_from(path.as_array()?.to_vec()).ok()?;
    Some(Ok(container.get(&path).cloned().unwrap_or(Value::Null)))
}

pub(super) fn length(container: &Value, _: &Value) -> Option<Resolved> {
    container.as_array().map(<[_]>::len).or(container.as_object().map(ObjectMap::len)).map(|length| Ok(length.into()))
}

pub(super) fn includes(list: &Value, item: &Value) -> Option<Resolved> {
    Some(Ok(list.as_array()?.contains(item).into()))
}
