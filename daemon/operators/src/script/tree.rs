//! Walks and builds VRL's syntax trees.

use vrl::diagnostic::Span;
use vrl::parser::ast::{
    Assignment, Block, Container, Expr, FunctionArgument, FunctionCall, Group, Ident, IfStatement, Literal, Node, Not,
    Op, Predicate, Program, Query, QueryTarget, RootExpr, Unary,
};

pub(super) const MAX_DEPTH: usize = 500;

pub(super) fn literal(literal: Literal, span: Span) -> Node<Expr> {
    Node::new(span, Expr::Literal(Node::new(span, literal)))
}

pub(super) fn call<const N: usize>(name: &str, arguments: [Node<Expr>; N], span: Span) -> FunctionCall {
    let arguments = arguments.map(|expr| Node::new(span, FunctionArgument { ident: None, expr })).into();
    FunctionCall { ident: Node::new(span, Ident::new(name)), abort_on_error: false, arguments, closure: None }
}

pub(super) fn call_node(call: FunctionCall, span: Span) -> Node<Expr> {
    Node::new(span, Expr::FunctionCall(Node::new(span, call)))
}

/// The call that this expression is, or that it reads a path of.
pub(super) fn call_in(expr: &Expr) -> Option<&FunctionCall> {
    match expr {
        Expr::FunctionCall(call) => Some(call),
        Expr::Query(query) if let QueryTarget::FunctionCall(call) = &*query.target => Some(call),
        _ => None,
    }
}

/// Rebuilds a tree from the leaves up. It goes no deeper than [`MAX_DEPTH`].
pub(super) struct Walk<'a> {
    visit: &'a mut dyn FnMut(Node<Expr>, usize) -> Node<Expr>,
    depth: usize,
}

impl Walk<'_> {
    pub fn program(program: Program, visit: &mut dyn FnMut(Node<Expr>, usize) -> Node<Expr>) -> Program {
        let mut walk = Walk { visit, depth: 0 };
        let mut root = |root| if let RootExpr::Expr(expr) = root { RootExpr::Expr(walk.expr(expr)) } else { root };
        Program(program.into_iter().map(|node| node.map(&mut root)).collect())
    }

    fn expr(&mut self, mut node: Node<Expr>) -> Node<Expr> {
        if self.depth < MAX_DEPTH {
            self.depth += 1;
            node = node.map(|expr| self.inside(expr));
            self.depth -= 1;
        }
        (self.visit)(node, self.depth)
    }

    fn boxed(&mut self, node: Node<Expr>) -> Box<Node<Expr>> {
        Box::new(self.expr(node))
    }

    fn block(&mut self, block: Node<Block>) -> Node<Block> {
        block.map(|block| Block(block.into_iter().map(|expr| self.expr(expr)).collect()))
    }

    fn inside(&mut self, expr: Expr) -> Expr {
        match expr {
            Expr::Literal(_) | Expr::Variable(_) | Expr::Break(_) => expr,
            Expr::Container(node) => Expr::Container(node.map(|container| self.container(container))),
            Expr::FunctionCall(node) => Expr::FunctionCall(node.map(|call| self.call(call))),
            Expr::Op(node) => {
                Expr::Op(node.map(|Op(left, code, right)| Op(self.boxed(*left), code, self.boxed(*right))))
            }
            Expr::IfStatement(node) => Expr::IfStatement(node.map(|choice| IfStatement {
                predicate: choice.predicate.map(|predicate| match predicate {
                    Predicate::One(expr) => Predicate::One(self.boxed(*expr)),
                    Predicate::Many(exprs) => Predicate::Many(exprs.into_iter().map(|expr| self.expr(expr)).collect()),
                }),
                if_node: self.block(choice.if_node),
                else_node: choice.else_node.map(|block| self.block(block)),
            })),
            Expr::Assignment(node) => Expr::Assignment(node.map(|assignment| match assignment {
                Assignment::Single { target, op, expr } => Assignment::Single { target, op, expr: self.boxed(*expr) },
                Assignment::Infallible { ok, err, op, expr } => {
                    Assignment::Infallible { ok, err, op, expr: self.boxed(*expr) }
                }
            })),
            Expr::Query(node) => Expr::Query(node.map(|Query { target, path }| Query {
                path,
                target: target.map(|target| match target {
                    QueryTarget::FunctionCall(call) => QueryTarget::FunctionCall(self.call(call)),
                    QueryTarget::Container(container) => QueryTarget::Container(self.container(container)),
                    other => other,
                }),
            })),
            Expr::Unary(node) => Expr::Unary(node.map(|Unary::Not(not)| {
                Unary::Not(not.map(|not| {
                    let (sign, operand) = not.take();
                    Not::new(sign.span(), self.expr(*operand))
                }))
            })),
            Expr::Abort(node) => Expr::Abort(node.map(|mut abort| {
                abort.message = abort.message.map(|message| self.boxed(*message));
                abort
            })),
            Expr::Return(node) => Expr::Return(node.map(|mut statement| {
                statement.expr = self.boxed(*statement.expr);
                statement
            })),
        }
    }

    fn container(&mut self, container: Container) -> Container {
        match container {
            Container::Group(node) => Container::Group(Box::new(node.map(|Group(inner)| Group(self.expr(inner))))),
            Container::Block(block) => Container::Block(self.block(block)),
            Container::Array(node) => {
                Container::Array(node.map(|items| items.into_iter().map(|item| self.expr(item)).collect()))
            }
            Container::Object(node) => Container::Object(
                node.map(|members| members.into_iter().map(|(key, value)| (key, self.expr(value))).collect()),
            ),
        }
    }

    fn call(&mut self, mut call: FunctionCall) -> FunctionCall {
        let mut argument = |FunctionArgument { ident, expr }| FunctionArgument { ident, expr: self.expr(expr) };
        call.arguments = call.arguments.into_iter().map(|node| node.map(&mut argument)).collect();
        call.closure = call.closure.map(|node| {
            node.map(|mut closure| {
                closure.block = self.block(closure.block);
                closure
            })
        });
        call
    }
}
