//! Turns a script's tree into the [forms](super::forms) of the native path.

use vrl::parser::ast::{
    Assignment, AssignmentOp, AssignmentTarget, Block, Container, Expr, FunctionCall, Ident, Literal, Node, Op, Opcode,
    Predicate, Program, Query, QueryTarget, RootExpr, Unary,
};
use vrl::path::{OwnedSegment, OwnedValuePath, PathPrefix};

use super::forms::{Form, NativeProgram, Target};
use super::operations::Function;
use super::parsers::{Parser, text_of};
use super::value::Value;
use crate::script::functions::LIBRARY;
use headgate_data::event::{Path, Step};

/// `None` if every run would meet an unsupported form. Run the result only if the program has passed VRL's compiler.
pub(in crate::script) fn recognise(program: &Program) -> Option<NativeProgram> {
    let mut recogniser = Recogniser::default();
    let statement = |root: &Node<RootExpr>| match &**root {
        RootExpr::Expr(expr) => recogniser.form(expr, false),
        RootExpr::Error(_) => None,
    };
    let body = program.0.iter().map(statement).collect::<Option<_>>()?;
    Some(NativeProgram { body, writes: recogniser.assigned.len(), ..recogniser.program })
}

/// Walks the script in execution order. The supported forms never jump backwards, so one pass is enough.
#[derive(Default)]
struct Recogniser {
    program: NativeProgram,
    assigned: Vec<Path>,
    has_assigned_event: bool,
}

fn steps_of(segments: &[OwnedSegment]) -> Option<Vec<Step>> {
    let step = |segment: &OwnedSegment| match segment {
        OwnedSegment::Field(name) => Some(Step::Key(name.as_str().into())),
        OwnedSegment::Index(index) => usize::try_from(*index).ok().map(Step::Index),
    };
    segments.iter().map(step).collect()
}

fn keys_of(segments: &[OwnedSegment]) -> Option<Vec<Box<str>>> {
    let key = |segment: &OwnedSegment| match segment {
        OwnedSegment::Field(name) => Some(name.as_str().into()),
        OwnedSegment::Index(_) => None,
    };
    segments.iter().map(key).collect()
}

/// A call's arguments in the order of its function's parameters, up to the last one that is given.
fn arguments_of(call: &FunctionCall) -> Option<Vec<Option<&Expr>>> {
    let parameters = LIBRARY.iter().find(|function| function.identifier() == &**call.ident)?.parameters();
    let mut arguments = Vec::new();
    for (number, argument) in call.arguments.iter().enumerate() {
        let place = match &argument.ident {
            Some(keyword) => parameters.iter().position(|parameter| parameter.keyword == &***keyword)?,
            None if call.arguments[..number].iter().all(|earlier| earlier.ident.is_none()) => number,
            None => return None,
        };
        arguments.resize(arguments.len().max(place + 1), None);
        if arguments[place].replace(&*argument.expr).is_some() {
            return None;
        }
    }
    Some(arguments)
}

impl Recogniser {
    fn local(&mut self, name: &Ident) -> usize {
        let locals = &mut self.program.locals;
        locals.iter().position(|known| known == name).unwrap_or_else(|| {
            locals.push(name.clone());
            locals.len() - 1
        })
    }

    fn operand(&mut self, expr: &Expr) -> Option<Box<Form>> {
        self.form(expr, true).map(Box::new)
    }

    fn block(&mut self, block: &Block, is_used: bool) -> Option<Vec<Form>> {
        let places = (1..).zip(&block.0);
        places.map(|(place, expr)| self.form(expr, is_used && place == block.0.len())).collect()
    }

    /// A block that only some runs enter, so the others stay native whatever it holds.
    fn branch(&mut self, block: &Block, is_used: bool) -> Vec<Form> {
        self.block(block, is_used).unwrap_or_else(|| vec![Form::Unsupported])
    }

    fn form(&mut self, expr: &Expr, is_used: bool) -> Option<Form> {
        Some(match expr {
            Expr::Literal(literal) => match &**literal {
                Literal::Integer(number) => Form::Constant(Value::Int(*number)),
                Literal::Float(number) if number.is_finite() => Form::Constant(Value::Float(**number)),
                Literal::Boolean(flag) => Form::Constant(Value::Bool(*flag)),
                Literal::Null => Form::Constant(Value::Null),
                _ => Form::Text(text_of(expr)?.into()),
            },
            Expr::Query(query) => self.query(query, is_used)?,
            Expr::Variable(name) => Form::Local(self.local(name)),
            Expr::Container(container) => self.container(container, is_used)?,
            Expr::IfStatement(choice) => {
                let Predicate::One(condition) = &*choice.predicate else { return None };
                let condition = self.operand(condition)?;
                let then = self.branch(&choice.if_node, is_used);
                let otherwise = choice.else_node.as_ref().map(|block| self.branch(block, is_used));
                Form::If(condition, [then, otherwise.unwrap_or_default()])
            }
            Expr::Op(op) => {
                let Op(left, code, right) = &**op;
                let left = self.form(left, true)?;
                let is_conditional = matches!(**code, Opcode::Err | Opcode::Or | Opcode::And);
                let right = self.form(right, true).or(is_conditional.then_some(Form::Unsupported))?;
                Form::Binary(**code, Box::new([left, right]))
            }
            Expr::Unary(unary) => {
                let Unary::Not(not) = &**unary;
                Form::Not(self.operand(&not.inner().clone().take().1)?)
            }
            Expr::Assignment(assignment) => self.assignment(assignment)?,
            Expr::FunctionCall(call) => self.call(call, is_used)?,
            Expr::Abort(abort) if abort.message.is_none() => Form::Abort,
            _ => return None,
        })
    }

    fn query(&mut self, query: &Query, is_used: bool) -> Option<Form> {
        let outer = match (&*query.target, &query.path.segments[..]) {
            (QueryTarget::External(PathPrefix::Event), []) => return is_used.then_some(Form::Event),
            (QueryTarget::External(PathPrefix::Event), [OwnedSegment::Field(name), deeper @ ..]) => {
                let path = Path { steps: steps_of(deeper)?, ..Path::field(name) };
                let is_assigned = self.has_assigned_event || self.assigned.iter().any(|known| known.name == path.name);
                return Some(if is_used { Form::Field { path, is_assigned } } else { Form::Block(Vec::new()) });
            }
            (QueryTarget::Internal(name), _) => Form::Local(self.local(name)),
            (QueryTarget::FunctionCall(call), _) => self.call(call, true)?,
            _ => return None,
        };
        Some(Form::Inside(Box::new(outer), steps_of(&query.path.segments)?))
    }

    fn container(&mut self, container: &Container, is_used: bool) -> Option<Form> {
        Some(match container {
            Container::Group(group) => self.form(&group.0, is_used)?,
            Container::Block(block) => Form::Block(self.block(block, is_used)?),
            Container::Array(items) => {
                Form::List(items.inner().clone().into_iter().map(|item| self.form(&item, true)).collect::<Option<_>>()?)
            }
            Container::Object(members) => {
                let mut members: Vec<_> = members.inner().clone().into_iter().collect();
                members.sort_by(|(left, _), (right, _)| left.as_str().cmp(right));
                if members.windows(2).any(|pair| *pair[0].0 == *pair[1].0) {
                    return None;
                }
                let member =
                    |(key, value): &(Node<String>, Node<Expr>)| Some((key.as_str().into(), self.form(value, true)?));
                Form::Object(members.iter().map(member).collect::<Option<_>>()?)
            }
        })
    }

    fn assignment(&mut self, assignment: &Assignment) -> Option<Form> {
        let (Assignment::Single { target, op, expr } | Assignment::Infallible { ok: target, op, expr, .. }) =
            assignment;
        let value = match op {
            AssignmentOp::Assign => self.operand(expr)?,
            AssignmentOp::Merge => {
                let old = self.form(&target.to_expr(target.span()), true)?;
                Box::new(Form::Binary(Opcode::Merge, Box::new([old, self.form(expr, true)?])))
            }
        };
        let target = self.assigned_target(target)?;
        let Assignment::Infallible { err, .. } = assignment else { return Some(Form::Assign(target, value)) };
        let default = match &*value {
            Form::Parse { parser, .. } => Some(self.program.parsers[*parser].default_value()),
            Form::Call { function, .. } => function.default_value(),
            _ => None,
        };
        Some(Form::TryAssign { targets: Box::new([target, self.assigned_target(err)?]), value, default })
    }

    fn assigned_target(&mut self, target: &AssignmentTarget) -> Option<Target> {
        let target = match target {
            AssignmentTarget::Noop => Target::Nothing,
            AssignmentTarget::Internal(name, None) => Target::Local(self.local(name), Vec::new()),
            AssignmentTarget::Internal(name, Some(path)) => Target::Local(self.local(name), keys_of(&path.segments)?),
            AssignmentTarget::Query(query) => self.target(query)?,
            AssignmentTarget::External(None) => Target::Event,
            AssignmentTarget::External(Some(path)) if path.prefix == PathPrefix::Event => in_event(&path.path)?,
            AssignmentTarget::External(Some(_)) => return None,
        };
        Some(self.changed(target))
    }

    fn changed(&mut self, target: Target) -> Target {
        match &target {
            Target::Event => self.has_assigned_event = true,
            Target::Field(field, _) => self.assigned.push(field.clone()),
            Target::Nothing | Target::Local(..) => {}
        }
        target
    }

    fn target(&mut self, query: &Query) -> Option<Target> {
        match &*query.target {
            QueryTarget::External(PathPrefix::Event) => in_event(&query.path),
            QueryTarget::Internal(name) => Some(Target::Local(self.local(name), keys_of(&query.path.segments)?)),
            _ => None,
        }
    }

    fn call(&mut self, call: &FunctionCall, is_used: bool) -> Option<Form> {
        let arguments = arguments_of(call).filter(|_| call.closure.is_none())?;
        let name: &str = &call.ident;
        let is_fatal = call.abort_on_error;
        match (name, &arguments[..]) {
            ("exists" | "del", [Some(Expr::Query(query))]) if !query.path.is_root() => {
                let target = self.target(query)?;
                return Some(if name == "del" {
                    Form::Remove(self.changed(target), is_used)
                } else {
                    Form::Exists(target)
                });
            }
            ("now", []) => return Some(Form::Now),
            ("get_hostname", []) => return Some(Form::Text(headgate_model::host_name().into())),
            (_, [Some(text), options @ ..]) if let Some(parser) = Parser::of_call(name, options) => {
                let text = self.operand(text)?;
                self.program.parsers.push(parser);
                return Some(Form::Parse { parser: self.program.parsers.len() - 1, text, is_fatal });
            }
            _ => {}
        }
        let function = Function::named(name, arguments.len())?;
        let arguments: Vec<_> = arguments.into_iter().map(|it| self.form(it?, true)).collect::<Option<_>>()?;
        // Each VRL function evaluates its arguments in its own order, which matters if one has a side effect.
        let is_constant = |form: &Form| matches!(form, Form::Constant(_) | Form::Text(_));
        let is_plain = |form: &Form| {
            is_constant(form)
                || matches!(form, Form::Field { .. } | Form::Local(_))
                || matches!(form, Form::Inside(outer, _) if matches!(**outer, Form::Local(_)))
        };
        let is_order_free = arguments[1..].iter().all(is_constant) || arguments.iter().all(is_plain);
        (is_order_free || function == Function::Merge).then_some(Form::Call { function, arguments, is_fatal })
    }
}

fn in_event(path: &OwnedValuePath) -> Option<Target> {
    match &path.segments[..] {
        [] => Some(Target::Event),
        [OwnedSegment::Field(name), deeper @ ..] => Some(Target::Field(Path::field(name), keys_of(deeper)?)),
        _ => None,
    }
}
