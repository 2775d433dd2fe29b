//! The internal functions that take the place of `+`, `-` and `*`, and that check the values which a script keeps.
//!
//! Each gets its operands as the statements of a closure, since VRL refuses an argument that can fail. Scripts cannot
//! call them, as no name here is an identifier.

use std::sync::Arc;

use vrl::compiler::expression::{Expr, Op};
use vrl::parser::ast::{Ident, Node, Opcode};
use vrl::prelude::*;

use super::calls;
use super::limits::{self, LimitCheck, bytes_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    /// The value of an assignment in a closure, which can grow in each iteration.
    Repeated,
    /// The value of an assignment to a local that outlasts the run, which can get deeper in each run.
    Stored,
    ClosureResult,
}

impl Operation {
    pub const ARITHMETIC: [Operation; 3] = [Operation::Add, Operation::Subtract, Operation::Multiply];
    pub const CHECKS: [Operation; 3] = [Operation::Repeated, Operation::Stored, Operation::ClosureResult];

    pub fn opcode(self) -> Option<Opcode> {
        match self {
            Operation::Add => Some(Opcode::Add),
            Operation::Subtract => Some(Opcode::Sub),
            Operation::Multiply => Some(Opcode::Mul),
            _ => None,
        }
    }

    fn check(self, item: Option<&Value>, value: &Value) -> LimitCheck {
        match self {
            Operation::ClosureResult => calls::count_closure_result(item, value),
            Operation::Repeated => limits::check_size(limits::size(value)?),
            _ => limits::size(value).map(drop),
        }
    }

    /// VRL's own arithmetic wraps round, and repeats a string any number of times.
    #[inline]
    fn calculate(self, left: Value, right: Value) -> Resolved {
        let result = match (self, &left, &right) {
            (_, &Value::Integer(left), &Value::Integer(right)) => {
                let result = match self {
                    Operation::Add => left.checked_add(right),
                    Operation::Subtract => left.checked_sub(right),
                    _ => left.checked_mul(right),
                };
                return result.map(Value::Integer).ok_or_else(|| "the result overflows a 64-bit integer".into());
            }
            (Operation::Add, ..) => {
                limits::check_text(bytes_of(&left).len() + bytes_of(&right).len())?;
                left.try_add(right)
            }
            (Operation::Subtract, ..) => left.try_sub(right),
            (_, &Value::Integer(count), text) | (_, text, &Value::Integer(count)) => {
                limits::check_text(bytes_of(text).len().saturating_mul(count.max(0) as usize))?;
                left.try_mul(right)
            }
            _ => left.try_mul(right),
        };
        result.map_err(|error| limits::wrap_error(error.into()))
    }
}

impl Function for Operation {
    fn identifier(&self) -> &'static str {
        match self {
            Operation::Add => "+",
            Operation::Subtract => "-",
            Operation::Multiply => "*",
            Operation::Repeated => "the assignment",
            Operation::Stored => "the stored value",
            Operation::ClosureResult => "the closure",
        }
    }

    fn description(&self) -> &'static str {
        ""
    }

    fn category(&self) -> &'static str {
        "Headgate"
    }

    fn return_kind(&self) -> u16 {
        kind::ANY
    }

    fn examples(&self) -> &'static [Example] {
        &[]
    }

    /// VRL ties each closure to an argument, so there is one. It is null, or the variable of the script's own closure.
    fn parameters(&self) -> &'static [Parameter] {
        const { &[Parameter::required("anchor", kind::ANY, "")] }
    }

    fn closure(&self) -> Option<closure::Definition> {
        let input = closure::Input {
            parameter_keyword: "anchor",
            kind: Kind::any(),
            variables: Vec::new(),
            output: closure::Output::Kind(Kind::any()),
            example: example! { title: "", source: "", result: Ok("") },
        };
        Some(closure::Definition { inputs: vec![input], is_iterator: false, supports_break: true })
    }

    fn compile(&self, state: &TypeState, context: &mut FunctionCompileContext, list: ArgumentList) -> Compiled {
        let operands = list.required_closure()?.block.into_inner();
        let original = match self.opcode() {
            Some(opcode) => {
                let [left, right] = [0, 1].map(|side| Node::new(context.span(), operands[side].clone()));
                let op = Op::new(left, Node::new(context.span(), opcode), right, state);
                op.map_err(|error| Box::new(error) as Box<dyn DiagnosticMessage>)?.into()
            }
            None => operands[0].clone(),
        };
        let item = match list.required_expr("anchor") {
            Expr::Variable(variable) => Some(variable.ident().clone()),
            _ => None,
        };
        Ok(Box::new(Checked { operation: *self, item, operands: operands.into(), original: Arc::new(original) }))
    }
}

#[derive(Clone, Debug)]
struct Checked {
    operation: Operation,
    operands: Arc<[Expr]>,
    /// For a closure's result: the closure's variable.
    item: Option<Ident>,
    /// The expression as it was written, which gives the type.
    original: Arc<Expr>,
}

impl Expression for Checked {
    fn resolve(&self, context: &mut Context) -> Resolved {
        let first = self.operands[0].resolve(context).map_err(limits::wrap_error)?;
        if let Some(second) = self.operands.get(1) {
            return self.operation.calculate(first, second.resolve(context).map_err(limits::wrap_error)?);
        }
        self.operation.check(self.item.as_ref().and_then(|item| context.state().variable(item)), &first)?;
        Ok(first)
    }

    fn resolve_constant(&self, state: &TypeState) -> Option<Value> {
        self.original.resolve_constant(state)
    }

    fn type_info(&self, state: &TypeState) -> TypeInfo {
        self.original.type_info(state)
    }
}
