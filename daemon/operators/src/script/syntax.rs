//! Reads a script's text: finds its `$name`s and the locals that it assigns.

use std::collections::{BTreeMap, BTreeSet};

use vrl::diagnostic::{Diagnostic, DiagnosticMessage, Span};
use vrl::parser::ast::{
    Assignment, AssignmentOp, AssignmentTarget, Block, Container, Expr, FunctionArgument, Ident, Literal, Node,
    Program, Query, QueryTarget, RootExpr,
};

use super::complexity::Complexity;
use super::guard::guarded;
use super::tree::{MAX_DEPTH, Walk, call, call_node, literal};

/// `$name` becomes the local `_name`. VRL can parse that, and the equal length keeps all offsets valid.
pub(super) const VARIABLE: char = '_';
/// The internal function that records a local's type. The space in its name keeps scripts from calling it.
pub(super) const PROBE: &str = "type probe";
const MAX_BYTES: usize = 256 << 10;
const MAX_BRACKETS: usize = 64;
/// VRL's lexer takes time that grows with the square of a path's length.
const MAX_STEPS: usize = 1_000;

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
        let mut complexity = Complexity::default();
        let tree = Walk::program(tree, &mut |expr, depth| {
            let is_variable = |name: &str| name.strip_prefix(VARIABLE).is_some_and(|name| variables.contains_key(name));
            if depth >= MAX_DEPTH {
                error.get_or_insert(ScriptError::new(expr.start(), "the script is nested deeper than 500 levels"));
            } else if let Err(why) = complexity.add(&expr) {
                error.get_or_insert(ScriptError::new(expr.start(), why));
            } else if changed_locals(&expr).iter().any(|name| is_variable(name)) {
                error.get_or_insert(ScriptError::new(
                    expr.start(),
                    "a script cannot change a `$name` that it uses, nor have both `$name` and a local called `_name`",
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
                let label = literal(Literal::RawString(name.clone()), span);
                block.push(call_node(call(PROBE, [label, local(name)], span), span));
            }
            block.push(local(PROBE));
            block_of(block, span)
        })
    }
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

/// The locals that this expression itself assigns to or deletes from.
pub(super) fn changed_locals(expr: &Expr) -> Vec<String> {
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
    let mut steps = 0;
    let mut at = 0;
    while let Some(&byte) = marked.get(at) {
        if closer.is_none() && b" \t\r\n,;(=".contains(&byte) {
            steps = 0;
        } else if closer.is_none() && b".[".contains(&byte) {
            steps += 1;
        }
        if steps > MAX_STEPS {
            return Err(ScriptError::new(at, "a path has more than 1,000 steps"));
        }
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
