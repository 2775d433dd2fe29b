//! Rewrites a script's tree so that its runs keep to the [limits](super::limits). Types and results stay the same.

use vrl::diagnostic::Span;
use vrl::parser::ast::{
    Assignment, Block, Expr, FunctionCall, FunctionClosure, Ident, Literal, Node, Op, Opcode, Program, Query,
    QueryTarget,
};
use vrl::prelude::Function;

use super::arguments;
use super::calls::ARGUMENT;
use super::functions::{ITERATION, LIBRARY};
use super::operations::Operation;
use super::syntax::changed_locals;
use super::tree::{Walk, call, call_in, call_node, literal};

/// `is_persistent` tells whether a local outlasts the run.
pub(super) fn instrument(tree: Program, is_persistent: impl Fn(&str) -> bool) -> Program {
    let mut rewriter = Rewriter::default();
    let tree = Walk::program(tree, &mut |expr, _| {
        if let Expr::Return(_) = &*expr {
            rewriter.returns.push(expr.start());
        }
        rewriter.closures.extend(call_in(&expr).and_then(|call| call.closure.as_ref()).map(Node::span));
        expr
    });
    Walk::program(tree, &mut |expr, _| {
        let span = expr.span();
        let is_stored = changed_locals(&expr).iter().any(|name| is_persistent(name));
        expr.map(|expr| match expr {
            Expr::Op(op) => rewriter.arithmetic(op, span),
            Expr::Assignment(node) => Expr::Assignment(node.map(|inner| rewriter.assignment(inner, span, is_stored))),
            Expr::FunctionCall(node) => Expr::FunctionCall(node.map(|call| rewriter.call(call))),
            Expr::Query(node) => Expr::Query(node.map(|Query { target, path }| Query {
                path,
                target: target.map(|target| match target {
                    QueryTarget::FunctionCall(call) => QueryTarget::FunctionCall(rewriter.call(call)),
                    other => other,
                }),
            })),
            other => other,
        })
    })
}

#[derive(Default)]
struct Rewriter {
    closures: Vec<Span>,
    /// The offsets of the script's `return`s. VRL lets none pass through a call, so what holds one is left as it is.
    returns: Vec<usize>,
}

impl Rewriter {
    fn has_return(&self, span: Span) -> bool {
        self.returns.iter().any(|offset| span.range().contains(offset))
    }

    fn arithmetic(&self, op: Node<Op>, span: Span) -> Expr {
        let Op(left, code, right) = &*op;
        let cannot_overflow = |operand: &Expr| match operand {
            Expr::Literal(literal) if **code == Opcode::Add => !matches!(**literal, Literal::Integer(_)),
            Expr::Literal(literal) => matches!(**literal, Literal::Float(_)),
            _ => false,
        };
        match Operation::ARITHMETIC.into_iter().find(|operation| operation.opcode() == Some(**code)) {
            Some(operation) if !cannot_overflow(left) && !cannot_overflow(right) && !self.has_return(span) => {
                let Op(left, _, right) = op.into_inner();
                apply(operation, None, vec![*left, *right], span).into_inner()
            }
            _ => Expr::Op(op),
        }
    }

    fn assignment(&self, assignment: Assignment, span: Span, is_stored: bool) -> Assignment {
        let is_repeated = self.closures.iter().any(|closure| closure.range().contains(&span.start()));
        let checked = |value: Node<Expr>| {
            let is_arithmetic = call_in(&value)
                .is_some_and(|call| Operation::ARITHMETIC.iter().any(|known| known.identifier() == &**call.ident));
            if is_arithmetic || is_constant(&value) || !(is_repeated || is_stored) {
                return Box::new(value);
            }
            Box::new(self.check(if is_repeated { Operation::Repeated } else { Operation::Stored }, None, value))
        };
        match assignment {
            Assignment::Single { target, op, expr } => Assignment::Single { target, op, expr: checked(*expr) },
            Assignment::Infallible { ok, err, op, expr } => {
                Assignment::Infallible { ok, err, op, expr: checked(*expr) }
            }
        }
    }

    fn check(&self, operation: Operation, item: Option<Node<Ident>>, value: Node<Expr>) -> Node<Expr> {
        let span = value.span();
        if self.has_return(span) { value } else { apply(operation, item, vec![value], span) }
    }

    fn call(&self, mut outer: FunctionCall) -> FunctionCall {
        let rule = arguments::rule(&outer.ident);
        outer.closure = outer.closure.map(|closure| {
            closure.map(|FunctionClosure { mut variables, block }| {
                let span = block.span();
                let mut statements = block.into_inner().0;
                if rule.is_some()
                    && let Some(last) = statements.pop()
                {
                    // The check reads the closure's variable, so `_` gets a name that no script can use.
                    for variable in variables.iter_mut().filter(|name| ["", "_"].contains(&&****name)) {
                        *variable = Node::new(variable.span(), Ident::new("closure item"));
                    }
                    statements.push(self.check(Operation::ClosureResult, variables.first().cloned(), last));
                }
                statements.insert(0, call_node(call(ITERATION, [], span), span));
                FunctionClosure { variables, block: Node::new(span, Block(statements)) }
            })
        });
        match rule {
            Some(rule) => report_arguments(outer, rule.parameters),
            None => outer,
        }
    }
}

/// Wraps the arguments for these parameters in calls of [`ARGUMENT`].
fn report_arguments(mut outer: FunctionCall, checked: &[&str]) -> FunctionCall {
    let function = LIBRARY.iter().find(|function| function.identifier() == &**outer.ident);
    let parameters = function.map_or(&[][..], |function| function.parameters());
    let mut position = 0;
    for argument in std::mem::take(&mut outer.arguments) {
        // As in VRL, a named argument uses up a position only if it stands in that position.
        let expected = parameters.get(position).map(|parameter| parameter.keyword);
        let name = argument.ident.as_ref().map(|name| &***name).or(expected);
        position += usize::from(name == expected);
        let slot = checked.iter().position(|known| Some(*known) == name);
        outer.arguments.push(argument.map(|mut argument| {
            if let Some(slot) = slot.filter(|_| !is_constant(&argument.expr)) {
                let span = argument.expr.span();
                let slot = literal(Literal::Integer(slot as i64), span);
                argument.expr = call_node(call(ARGUMENT, [slot, argument.expr], span), span);
            }
            argument
        }));
    }
    outer
}

fn is_constant(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(literal) if let Literal::String(template) = &**literal => template.as_literal_string().is_some(),
        other => matches!(other, Expr::Literal(_)),
    }
}

fn apply(operation: Operation, item: Option<Node<Ident>>, operands: Vec<Node<Expr>>, span: Span) -> Node<Expr> {
    let closure = FunctionClosure { variables: Vec::new(), block: Node::new(span, Block(operands)) };
    let anchor = item.map_or_else(|| literal(Literal::Null, span), |item| Node::new(span, Expr::Variable(item)));
    let plain = call(operation.identifier(), [anchor], span);
    call_node(FunctionCall { closure: Some(Node::new(span, closure)), ..plain }, span)
}
