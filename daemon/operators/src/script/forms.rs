//! Recognises a script that is made only of the forms that the [shortcut](super::shortcut) runs.

use vrl::parser::ast::{
    Assignment, AssignmentOp, AssignmentTarget, Block, Container, Expr, FunctionCall, Ident, Literal, Node, Op, Opcode,
    Predicate, Program, Query, QueryTarget, RootExpr, Unary,
};
use vrl::path::{OwnedSegment, OwnedValuePath, PathPrefix};

use headgate_data::event::{Path, Step};
use headgate_model::expr::{Constant, Value};

pub(super) struct Shortcut {
    pub body: Vec<Form>,
    pub locals: Vec<Ident>,
}

pub(super) enum Form {
    Constant(Constant),
    /// `is_assigned` is true if the script changes the top-level field anywhere before this read.
    Field {
        path: Path,
        is_assigned: bool,
    },
    Exists(Path),
    Local(usize),
    Assign(usize, Box<Form>),
    Set(Path, Box<Form>),
    /// The second field reads the old value, if the script uses that value.
    Remove(Path, Option<Box<Form>>),
    Block(Vec<Form>),
    If(Box<Form>, [Vec<Form>; 2]),
    Not(Box<Form>),
    Binary(Opcode, Box<[Form; 2]>),
    Call {
        function: Function,
        arguments: Vec<Form>,
        is_fatal: bool,
    },
    Abort,
}

#[derive(Clone, Copy)]
pub(super) enum Function {
    Downcase,
    Upcase,
    Strlen,
    Contains,
    StartsWith,
    EndsWith,
    IsNull,
    IsString,
    String,
    Int,
    Float,
    Bool,
    ToString,
    ToInt,
    ToFloat,
}

/// The supported functions, each with its number of arguments.
const FUNCTIONS: [(&str, Function, usize); 15] = [
    ("downcase", Function::Downcase, 1),
    ("upcase", Function::Upcase, 1),
    ("strlen", Function::Strlen, 1),
    ("contains", Function::Contains, 2),
    ("starts_with", Function::StartsWith, 2),
    ("ends_with", Function::EndsWith, 2),
    ("is_null", Function::IsNull, 1),
    ("is_string", Function::IsString, 1),
    ("string", Function::String, 1),
    ("int", Function::Int, 1),
    ("float", Function::Float, 1),
    ("bool", Function::Bool, 1),
    ("to_string", Function::ToString, 1),
    ("to_int", Function::ToInt, 1),
    ("to_float", Function::ToFloat, 1),
];

impl Shortcut {
    /// `None` if the program has an unsupported form. Run the result only if the program has passed VRL's compiler.
    pub fn of(program: &Program) -> Option<Shortcut> {
        let mut recogniser = Recogniser::default();
        let statement = |root: &Node<RootExpr>| match &**root {
            RootExpr::Expr(expr) => recogniser.form(expr, false),
            RootExpr::Error(_) => None,
        };
        Some(Shortcut { body: program.0.iter().map(statement).collect::<Option<_>>()?, locals: recogniser.locals })
    }
}

/// Walks the script in execution order. The supported forms never jump backwards, so one pass is enough.
#[derive(Default)]
struct Recogniser {
    locals: Vec<Ident>,
    assigned: Vec<Path>,
}

fn path_of(path: &OwnedValuePath) -> Option<Path> {
    let [OwnedSegment::Field(name), deeper @ ..] = &path.segments[..] else { return None };
    let step = |segment: &OwnedSegment| match segment {
        OwnedSegment::Field(name) => Some(Step::Key(name.as_str().into())),
        OwnedSegment::Index(index) => usize::try_from(*index).ok().map(Step::Index),
    };
    Some(Path { steps: deeper.iter().map(step).collect::<Option<_>>()?, ..Path::field(name) })
}

fn in_event(query: &Query) -> Option<&OwnedValuePath> {
    matches!(*query.target, QueryTarget::External(PathPrefix::Event)).then_some(&query.path)
}

impl Recogniser {
    fn local(&mut self, name: &Ident) -> usize {
        self.locals.iter().position(|known| known == name).unwrap_or_else(|| {
            self.locals.push(name.clone());
            self.locals.len() - 1
        })
    }

    fn field(&self, path: Path) -> Form {
        Form::Field { is_assigned: self.assigned.iter().any(|known| known.name == path.name), path }
    }

    fn target(&mut self, path: Path) -> Option<Path> {
        self.assigned.push(path.clone());
        path.steps.is_empty().then_some(path)
    }

    fn operand(&mut self, expr: &Expr) -> Option<Box<Form>> {
        self.form(expr, true).map(Box::new)
    }

    fn block(&mut self, block: &Block, is_used: bool) -> Option<Vec<Form>> {
        let places = (1..).zip(&block.0);
        places.map(|(place, expr)| self.form(expr, is_used && place == block.0.len())).collect()
    }

    fn form(&mut self, expr: &Expr, is_used: bool) -> Option<Form> {
        Some(match expr {
            Expr::Literal(literal) => Form::Constant(match &**literal {
                Literal::String(text) if text.0.is_empty() => Constant::Text("".into()),
                Literal::String(text) => Constant::Text(text.as_literal_string()?.into()),
                Literal::RawString(text) => Constant::Text(text.as_str().into()),
                Literal::Integer(number) => Constant::Plain(Value::Int(*number)),
                Literal::Float(number) if number.is_finite() => Constant::Plain(Value::Float(**number)),
                Literal::Boolean(flag) => Constant::Plain(Value::Bool(*flag)),
                Literal::Null => Constant::Plain(Value::Null),
                _ => return None,
            }),
            Expr::Query(query) if !is_used => path_of(in_event(query)?).map(|_| Form::Block(Vec::new()))?,
            Expr::Query(query) => self.field(path_of(in_event(query)?)?),
            Expr::Variable(name) => Form::Local(self.local(name)),
            Expr::Container(container) => match &**container {
                Container::Group(group) => self.form(&group.0, is_used)?,
                Container::Block(block) => Form::Block(self.block(block, is_used)?),
                _ => return None,
            },
            Expr::IfStatement(choice) => {
                let Predicate::One(condition) = &*choice.predicate else { return None };
                let condition = self.operand(condition)?;
                let then = self.block(&choice.if_node, is_used)?;
                let otherwise = choice.else_node.as_ref().map_or(Some(Vec::new()), |block| self.block(block, is_used));
                Form::If(condition, [then, otherwise?])
            }
            Expr::Op(op) => match &**op {
                Op(_, code, _) if **code == Opcode::Merge => return None,
                Op(left, code, right) => {
                    Form::Binary(**code, Box::new([self.form(left, true)?, self.form(right, true)?]))
                }
            },
            Expr::Unary(unary) => {
                let Unary::Not(not) = &**unary;
                Form::Not(self.operand(&not.inner().clone().take().1)?)
            }
            Expr::Assignment(assignment) => {
                let Assignment::Single { target, op: AssignmentOp::Assign, expr } = &**assignment else { return None };
                self.assignment(target, expr)?
            }
            Expr::FunctionCall(call) => self.call(call, is_used)?,
            Expr::Abort(abort) if abort.message.is_none() => Form::Abort,
            _ => return None,
        })
    }

    fn assignment(&mut self, target: &AssignmentTarget, value: &Expr) -> Option<Form> {
        let value = self.operand(value)?;
        let path = match target {
            AssignmentTarget::Internal(name, None) => return Some(Form::Assign(self.local(name), value)),
            AssignmentTarget::Query(query) => in_event(query)?,
            AssignmentTarget::External(Some(path)) if path.prefix == PathPrefix::Event => &path.path,
            _ => return None,
        };
        Some(Form::Set(self.target(path_of(path)?)?, value))
    }

    fn call(&mut self, call: &FunctionCall, is_used: bool) -> Option<Form> {
        if call.closure.is_some() || call.arguments.iter().any(|argument| argument.ident.is_some()) {
            return None;
        }
        let arguments: Vec<&Expr> = call.arguments.iter().map(|argument| &*argument.expr).collect();
        Some(match (&**call.ident, &arguments[..]) {
            ("exists", [Expr::Query(query)]) => Form::Exists(path_of(in_event(query)?)?),
            ("del", [Expr::Query(query)]) => {
                let path = path_of(in_event(query)?)?;
                let old = is_used.then(|| Box::new(self.field(path.clone())));
                Form::Remove(self.target(path)?, old)
            }
            (name, _) => {
                let function = FUNCTIONS.iter().find(|known| (known.0, known.2) == (name, arguments.len()))?.1;
                let arguments: Vec<_> =
                    arguments.iter().map(|argument| self.form(argument, true)).collect::<Option<_>>()?;
                // Each VRL function evaluates its arguments in its own order, which matters if one has a side effect.
                let is_plain = |form: &Form| matches!(form, Form::Constant(_) | Form::Field { .. } | Form::Local(_));
                let is_order_free =
                    matches!(&arguments[..], [_] | [_, Form::Constant(_)]) || arguments.iter().all(is_plain);
                is_order_free.then_some(Form::Call { function, arguments, is_fatal: call.abort_on_error })?
            }
        })
    }
}
