//! Reads a script's text: finds its `$name`s and the locals that it assigns.

use std::collections::{BTreeMap, BTreeSet};

use vrl::diagnostic::{Diagnostic, DiagnosticMessage, Span};
use vrl::parser::ast::{
    Assignment, AssignmentOp, AssignmentTarget, Block, Container, Expr, FunctionArgument, FunctionCall, Group, Ident,
    IfStatement, Literal, Node, Not, Op, Opcode, Predicate, Program, Query, QueryTarget, RootExpr, Unary,
};

use super::guard::guarded;

/// `$name` becomes the local `_name`. VRL can parse that, and the equal length keeps all offsets valid.
pub(super) const VARIABLE: char = '_';
/// The internal function that records a local's type. The space in its name keeps scripts from calling it.
pub(super) const PROBE: &str = "type probe";
/// The internal function that checks the factors of a product. Scripts cannot call it either.
pub(super) const FACTORS: &str = "factor check";
const MAX_BYTES: usize = 256 << 10;
const MAX_BRACKETS: usize = 64;
const MAX_DEPTH: usize = 500;

/// What is wrong with a script, and at which byte of it.
pub(super) struct ScriptError {
    pub offset: usize,
    pub message: String,
}

impl ScriptError {
    pub fn new(offset: usize, message: impl Into<String>) -> ScriptError {
        ScriptError { offset, message: message.into() }
    }
}

impl From<Diagnostic> for ScriptError {
    fn from(Diagnostic { mut message, mut labels, .. }: Diagnostic) -> ScriptError {
        labels.sort_by_key(|label| !label.primary);
        for label in &labels {
            let text = label.message.split_whitespace().collect::<Vec<_>>().join(" ");
            // A list of every token that could have come helps nobody.
            if !message.contains(&text) && text.matches("\", \"").count() < 6 {
                message = format!("{message}; {}", text.chars().take(300).collect::<String>());
            }
        }
        let message = message.replace("function compilation error: error[E0] ", "").replace(":; ", ": ");
        ScriptError::new(labels.first().map_or(0, |label| label.span.start()), message)
    }
}

pub(super) struct Syntax {
    pub tree: Program,
    /// The `$name`s that the script uses, each with the offset of its first use.
    pub variables: BTreeMap<String, usize>,
    pub assigned: BTreeSet<String>,
}

impl Syntax {
    pub fn read(text: &str) -> Result<Syntax, ScriptError> {
        if text.len() > MAX_BYTES {
            return Err(ScriptError::new(0, "a script is at most 256 KiB long"));
        }
        let (text, variables) = mark_variables(text)?;
        let tree = guarded(|| vrl::parser::parse(&text))
            .map_err(|why| ScriptError::new(0, why))?
            .map_err(|error| Diagnostic::from(Box::new(error) as Box<dyn DiagnosticMessage>))?;
        let mut assigned = BTreeSet::new();
        let mut error = None;
        let tree = Walk::program(tree, &mut |expr, depth| {
            let is_variable = |name: &str| name.strip_prefix(VARIABLE).is_some_and(|name| variables.contains_key(name));
            if depth >= MAX_DEPTH {
                error.get_or_insert(ScriptError::new(expr.start(), "the script is nested deeper than 500 levels"));
            } else if changed_locals(&expr).iter().any(|name| is_variable(name)) {
                error.get_or_insert(ScriptError::new(
                    expr.start(),
                    "a script cannot change a `$name` that it uses, nor have a local `_name` beside it",
                ));
            } else if let Expr::Assignment(_) = &*expr {
                assigned.extend(changed_locals(&expr));
            }
            expr
        });
        error.map_or(Ok(Syntax { tree, variables, assigned }), Err)
    }

    /// The tree without a final `.`. Many programs end in one to show their result, and evaluating it would decode the
    /// whole event for nothing.
    pub fn without_closing_dot(&self) -> Program {
        let is_dot = |query: &Query| query.path.is_root() && matches!(*query.target, QueryTarget::External(_));
        match &self.tree.0[..] {
            [before @ .., last]
                if !before.is_empty()
                    && matches!(&**last, RootExpr::Expr(expr) if matches!(&**expr, Expr::Query(query) if is_dot(query))) =>
            {
                Program(before.to_vec())
            }
            _ => self.tree.clone(),
        }
    }

    /// Whether the last statement gives a value, as opposed to assigning one.
    pub fn ends_in_value(&self) -> bool {
        fn is_value(expr: &Expr) -> bool {
            let ends_so = |block: &Block| block.0.last().is_some_and(|last| is_value(last));
            match expr {
                Expr::Assignment(_) => false,
                Expr::IfStatement(choice) => {
                    ends_so(&choice.if_node) || choice.else_node.as_deref().is_some_and(ends_so)
                }
                Expr::Container(container) if let Container::Block(block) = &**container => ends_so(block),
                _ => true,
            }
        }
        matches!(self.tree.0.last().map(Node::inner), Some(RootExpr::Expr(last)) if is_value(last))
    }

    /// The tree with a type probe after each assignment to a watched local. The local's final type is not enough, since
    /// a run can stop anywhere and the compiler does not see into closures.
    pub fn probed(&self, is_watched: impl Fn(&str) -> bool) -> Program {
        Walk::program(self.tree.clone(), &mut |expr, _| {
            let names = changed_locals(&expr);
            let span = expr.span();
            if !matches!(&*expr, Expr::Assignment(_)) || !names.iter().any(|name| is_watched(name)) {
                return expr;
            }
            let local = |name: &str| Node::new(span, Expr::Variable(Node::new(span, Ident::new(name))));
            let mut block = vec![assign(Ident::new(PROBE), &expr, span)];
            for name in names.iter().filter(|name| is_watched(name)) {
                let label = Node::new(span, Expr::Literal(Node::new(span, Literal::RawString(name.clone()))));
                block.push(call(PROBE, [label, local(name)], span));
            }
            block.push(local(PROBE));
            block_of(block, span)
        })
    }
}

/// The tree with a size check before each product, or `None` if there are no products. In VRL a string times a number
/// repeats the string, so one event could exhaust memory.
pub(super) fn with_checked_products(tree: &Program) -> Option<Program> {
    let mut products = 0;
    let checked = Walk::program(tree.clone(), &mut |expr, _| {
        let Expr::Op(op) = &*expr else { return expr };
        let Op(left, code, right) = &**op;
        let span = expr.span();
        let is_float =
            |factor: &Expr| matches!(factor, Expr::Literal(literal) if matches!(**literal, Literal::Float(_)));
        let is_literal = |factor: &Expr| matches!(factor, Expr::Literal(_));
        if **code != Opcode::Mul || is_float(left) || is_float(right) || (is_literal(left) && is_literal(right)) {
            return expr;
        }
        products += 1;
        let names = ["left", "right"].map(|side| Ident::new(format!("{side} factor {products}")));
        let locals = || names.clone().map(|name| Node::new(span, Expr::Variable(Node::new(span, name))));
        let mut block = vec![assign(names[0].clone(), left, span), assign(names[1].clone(), right, span)];
        let [left, right] = locals().map(Box::new);
        block.push(call(FACTORS, locals(), span));
        block.push(Node::new(span, Expr::Op(Node::new(span, Op(left, code.clone(), right)))));
        block_of(block, span)
    });
    (products > 0).then_some(checked)
}

fn assign(name: Ident, value: &Expr, span: Span) -> Node<Expr> {
    let target = Node::new(span, AssignmentTarget::Internal(name, None));
    // The compiler takes an assignment's value to start after the first byte of the text.
    let expr = Box::new(Node::new(Span::new(span.start() + 1, span.end()), value.clone()));
    Node::new(span, Expr::Assignment(Node::new(span, Assignment::Single { target, op: AssignmentOp::Assign, expr })))
}

fn block_of(statements: Vec<Node<Expr>>, span: Span) -> Node<Expr> {
    Node::new(span, Expr::Container(Node::new(span, Container::Block(Node::new(span, Block(statements))))))
}

fn call(name: &str, arguments: [Node<Expr>; 2], span: Span) -> Node<Expr> {
    let arguments = arguments.map(|expr| Node::new(span, FunctionArgument { ident: None, expr })).into();
    let call =
        FunctionCall { ident: Node::new(span, Ident::new(name)), abort_on_error: false, arguments, closure: None };
    Node::new(span, Expr::FunctionCall(Node::new(span, call)))
}

/// The locals that this expression itself assigns to or deletes from.
fn changed_locals(expr: &Expr) -> Vec<String> {
    let queried =
        |query: &Query| if let QueryTarget::Internal(name) = &*query.target { Some(name.to_string()) } else { None };
    let local = |target: &Node<AssignmentTarget>| match &**target {
        AssignmentTarget::Internal(name, _) => Some(name.to_string()),
        AssignmentTarget::Query(query) => queried(query),
        _ => None,
    };
    match expr {
        Expr::Assignment(assignment) => match &**assignment {
            Assignment::Single { target, .. } => local(target).into_iter().collect(),
            Assignment::Infallible { ok, err, .. } => [ok, err].into_iter().filter_map(local).collect(),
        },
        Expr::FunctionCall(call) if &**call.ident == "del" => {
            let target = |argument: &Node<FunctionArgument>| {
                if let Expr::Query(query) = &*argument.expr { queried(query) } else { None }
            };
            call.arguments.iter().take(1).filter_map(target).collect()
        }
        _ => Vec::new(),
    }
}

/// Replaces the `$` of each `$name` that is code, or stands in the `{{ }}` of a string.
fn mark_variables(text: &str) -> Result<(String, BTreeMap<String, usize>), ScriptError> {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let mut marked = text.as_bytes().to_vec();
    let mut variables = BTreeMap::new();
    let mut closer = None;
    let mut brackets = 0_usize;
    let mut at = 0;
    while let Some(&byte) = marked.get(at) {
        match (closer, byte) {
            (None, b'"' | b'\'') => closer = Some(byte),
            (None, b'#') => closer = Some(b'\n'),
            (None, b'(' | b'[' | b'{') if brackets == MAX_BRACKETS => {
                return Err(ScriptError::new(at, "brackets are nested deeper than 64 levels"));
            }
            (None, b'(' | b'[' | b'{') => brackets += 1,
            (None, b')' | b']' | b'}') => brackets = brackets.saturating_sub(1),
            (Some(b'"' | b'\''), b'\\') => at += 1,
            (Some(wanted), _) if wanted == byte => closer = None,
            (None | Some(b'"'), b'$') => {
                let before = &marked[..at];
                let after = &marked[at + 1..];
                let name = &text[at + 1..][..after.iter().take_while(|&&byte| is_word(byte)).count()];
                let is_code = match closer {
                    None => !before.last().is_some_and(|&last| is_word(last) || b".%".contains(&last)),
                    _ => before.trim_ascii_end().strip_suffix(b"{{").is_some_and(|before| !before.ends_with(b"\\")),
                };
                if is_code && headgate_model::expr::is_variable_name(name) {
                    variables.entry(name.to_owned()).or_insert(at);
                    marked[at] = VARIABLE as u8;
                }
            }
            _ => {}
        }
        at += 1;
    }
    Ok((String::from_utf8_lossy(&marked).into_owned(), variables))
}

/// Rebuilds a tree from the leaves up. It goes no deeper than [`MAX_DEPTH`].
struct Walk<'a> {
    visit: &'a mut dyn FnMut(Node<Expr>, usize) -> Node<Expr>,
    depth: usize,
}

impl Walk<'_> {
    fn program(program: Program, visit: &mut dyn FnMut(Node<Expr>, usize) -> Node<Expr>) -> Program {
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
