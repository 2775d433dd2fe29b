//! The function library: VRL's standard functions and Headgate's own.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use vrl::compiler::expression::{Expr, Noop, Query, Target};
use vrl::diagnostic::Label;
use vrl::path::OwnedTargetPath;
use vrl::prelude::*;

use super::borrowing::{borrowing, get, includes, length};
use super::calls::{self, ARGUMENT, Limited};
use super::enrichment::{self, Search, Wanted};
use super::kinds::Kinds;
use super::limits;
use super::operations::Operation;
use super::syntax::PROBE;
use super::target::Channel;
use headgate_data::event::{ERR, RowKind};
use headgate_model::expr::{find_table, unknown};
use headgate_model::lookup::{TableSet, Tables};

/// The internal function that starts each closure. Like every call, it fails once the run's deadline has passed.
pub(super) const ITERATION: &str = "next iteration";

/// What Headgate's functions need to know while a section compiles, and what they record about the section.
#[derive(Default)]
pub(super) struct Findings {
    /// The node's output ports. A section that cannot emit has none.
    pub ports: Vec<String>,
    pub has_key: bool,
    pub has_state: bool,
    pub sets_deadline: bool,
    pub sets_row_kind: bool,
    pub tables: Tables,
    /// The tables that the section reads.
    pub reads: TableSet,
    pub emitted: BTreeSet<usize>,
    pub assigned: Kinds,
}

pub(super) type SharedFindings = Arc<Mutex<Findings>>;

type Compile = fn(&TypeState, &mut FunctionCompileContext, ArgumentList) -> Compiled;

pub(super) static LIBRARY: LazyLock<Vec<Box<dyn Function>>> =
    LazyLock::new(|| {
        const EMIT: &[Parameter] = &[
            Parameter::required("value", kind::ANY, "An object or a list of objects."),
            Parameter::optional("port", kind::BYTES, "The output port."),
        ];
        const SECONDS: &[Parameter] =
            &[Parameter::required("seconds", kind::INTEGER | kind::FLOAT | kind::NULL, "The time from now.")];
        const KIND: &[Parameter] = &[Parameter::required("kind", kind::BYTES, "One of +I, -U, +U and -D.")];
        const PROBED: &[Parameter] =
            &[Parameter::required("name", kind::BYTES, ""), Parameter::required("value", kind::ANY, "")];
        const REPORTED: &[Parameter] =
            &[Parameter::required("slot", kind::INTEGER, ""), Parameter::required("value", kind::ANY, "")];
        let host_functions: [(_, _, Compile); _] = [
            ("emit", EMIT, emit),
            ("port", &[], |_, _, _| Ok(HostValue(Channel::Port.path(), Kind::bytes()).as_expr())),
            ("now", &[], |_, _, _| Ok(HostValue(Channel::Now.path(), Kind::timestamp()).as_expr())),
            ("get_hostname", &[], |_, _, _| Ok(HostName.as_expr())),
            ("key", &[], key),
            ("expire_in", SECONDS, expire_in),
            ("set_row_kind", KIND, set_row_kind),
            ("get_enrichment_table_record", enrichment::PARAMETERS, |state, context, arguments| {
                search_table(Wanted::One, state, context, &arguments)
            }),
            ("find_enrichment_table_records", enrichment::PARAMETERS, |state, context, arguments| {
                search_table(Wanted::All, state, context, &arguments)
            }),
            (PROBE, PROBED, probe),
            (ITERATION, &[], |_, _, _| Ok(Box::new(Noop))),
            ("unnest", vrl::stdlib::Unnest.parameters(), |state, context, arguments| {
                let list = Arc::new(arguments.required_query("path")?);
                Ok(Unnest { list, plain: vrl::stdlib::Unnest.compile(state, context, arguments)? }.as_expr())
            }),
            ("get", vrl::stdlib::Get.parameters(), |state, context, arguments| {
                borrowing(&vrl::stdlib::Get, Some("path"), get, state, context, arguments)
            }),
            ("length", vrl::stdlib::Length.parameters(), |state, context, arguments| {
                borrowing(&vrl::stdlib::Length, None, length, state, context, arguments)
            }),
            ("includes", vrl::stdlib::Includes.parameters(), |state, context, arguments| {
                borrowing(&vrl::stdlib::Includes, Some("item"), includes, state, context, arguments)
            }),
            ("parse_groks", vrl::stdlib::ParseGroks.parameters(), |state, context, arguments| {
                match arguments.optional("alias_sources") {
                    Some(_) => refuse(context, "a script cannot read files; write the aliases in `aliases`".into()),
                    None => vrl::stdlib::ParseGroks.compile(state, context, arguments),
                }
            }),
        ];
        let mut library = vrl::stdlib::all();
        library.retain(|function| !host_functions.iter().any(|(name, ..)| *name == function.identifier()));
        library.extend(host_functions.map(|(name, parameters, compile)| {
            Box::new(HostFunction { name, parameters, compile }) as Box<dyn Function>
        }));
        let mut library: Vec<Box<dyn Function>> =
            library.into_iter().map(|function| Box::new(Limited(function)) as _).collect();
        library.push(Box::new(HostFunction { name: ARGUMENT, parameters: REPORTED, compile: calls::compile_argument }));
        for operation in Operation::ARITHMETIC.into_iter().chain(Operation::CHECKS) {
            library.push(Box::new(operation));
        }
        library
    });

#[derive(Debug)]
struct HostFunction {
    name: &'static str,
    parameters: &'static [Parameter],
    compile: Compile,
}

impl Function for HostFunction {
    fn identifier(&self) -> &'static str {
        self.name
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

    fn parameters(&self) -> &'static [Parameter] {
        self.parameters
    }

    fn compile(&self, state: &TypeState, context: &mut FunctionCompileContext, arguments: ArgumentList) -> Compiled {
        (self.compile)(state, context, arguments)
    }
}

fn findings(context: &FunctionCompileContext) -> SharedFindings {
    context.get_external_context::<SharedFindings>().cloned().unwrap_or_default()
}

fn refuse(context: &FunctionCompileContext, message: String) -> Compiled {
    Err(Box::new(ExpressionError::Error {
        labels: vec![Label::primary(&message, context.span())],
        message,
        notes: Vec::new(),
    }))
}

fn emit(state: &TypeState, context: &mut FunctionCompileContext, arguments: ArgumentList) -> Compiled {
    let value = arguments.required_expr("value");
    let shared = findings(context);
    let mut findings = shared.lock();
    let name = match arguments.optional("port").map(|_| arguments.required_expr("port")) {
        None => "out".into(),
        Some(Expr::Literal(literal)) if let Some(name) = literal.to_value().to_str_lossy() => name.into_owned(),
        Some(_) => return refuse(context, "`port` must be a name in quotes, so that `check` can follow it".into()),
    };
    let kind = value.type_def(state);
    let port = match findings.ports.iter().position(|port| *port == name) {
        _ if findings.ports.is_empty() => return refuse(context, "this section cannot emit".into()),
        _ if !kind.contains_object() && !kind.contains_array() => {
            return refuse(context, format!("`emit` takes an object or a list of objects, not {}", kind.kind()));
        }
        Some(ERR) => {
            return refuse(
                context,
                "a script cannot emit to `err`; to send an event there, make the script fail, as with \
                 `assert!(false, \"why\")`"
                    .into(),
            );
        }
        Some(port) => port,
        None => {
            let known = findings.ports.iter().map(String::as_str).filter(|port| *port != "err");
            return refuse(context, format!("{} (ports are declared under `outputs`)", unknown("port", &name, known)));
        }
    };
    findings.emitted.insert(port);
    // `emit(.)` does not need to decode any field of the event.
    Ok(match &value {
        Expr::Query(query) if query.external_path() == Some(&OwnedTargetPath::event_root()) => {
            Emit { value: None, channel: Channel::EmitEvent(port).path() }.as_expr()
        }
        _ => Emit { value: Some(Box::new(value)), channel: Channel::Emit(port).path() }.as_expr(),
    })
}

/// Gives a value to the host.
#[derive(Clone, Debug)]
struct Emit {
    value: Option<Box<dyn Expression>>,
    channel: OwnedTargetPath,
}

impl FunctionExpression for Emit {
    fn resolve(&self, context: &mut Context) -> Resolved {
        let value = self.value.as_ref().map_or(Ok(Value::Null), |value| value.resolve(context))?;
        Ok(context.target_mut().target_insert(&self.channel, value).map(|()| Value::Null)?)
    }

    fn type_def(&self, _: &TypeState) -> TypeDef {
        TypeDef::null().impure()
    }
}

/// `unnest` copies everything around a list once for each item. Its argument is a path, so no rule can check it.
#[derive(Clone, Debug)]
struct Unnest {
    list: Arc<Query>,
    plain: Box<dyn Expression>,
}

impl FunctionExpression for Unnest {
    fn resolve(&self, context: &mut Context) -> Resolved {
        let computed;
        let root = match self.list.target() {
            Target::External(prefix) => context.target().target_get(&OwnedTargetPath::root(*prefix))?,
            Target::Internal(local) => context.state().variable(local.ident()),
            Target::Container(container) => {
                computed = container.resolve(context)?;
                Some(&computed)
            }
            Target::FunctionCall(call) => {
                computed = call.resolve(context)?;
                Some(&computed)
            }
        };
        let mut rest = root.cloned().unwrap_or(Value::Null);
        let path = self.list.path();
        let items = rest.remove(path, true).unwrap_or(Value::Null).try_array()?;
        limits::check_size(items.len().saturating_mul(limits::size(&rest)?))?;
        let with_item = |item| {
            let mut copy = rest.clone();
            copy.insert(path, item);
            copy
        };
        Ok(Value::Array(items.into_iter().map(with_item).collect()))
    }

    fn type_def(&self, state: &TypeState) -> TypeDef {
        self.plain.type_def(state)
    }
}

fn key(_: &TypeState, context: &mut FunctionCompileContext, _: ArgumentList) -> Compiled {
    let has_key = findings(context).lock().has_key;
    if has_key {
        Ok(HostValue(Channel::Key.path(), Kind::any()).as_expr())
    } else {
        refuse(context, "the node has no `key`".into())
    }
}

fn expire_in(_: &TypeState, context: &mut FunctionCompileContext, arguments: ArgumentList) -> Compiled {
    let shared = findings(context);
    let mut findings = shared.lock();
    if !findings.has_state {
        return refuse(context, "`expire_in` says when `state` is forgotten, but there is no `state` section".into());
    }
    findings.sets_deadline = true;
    Ok(Emit { value: Some(arguments.required("seconds")), channel: Channel::ExpireIn.path() }.as_expr())
}

fn set_row_kind(state: &TypeState, context: &mut FunctionCompileContext, arguments: ArgumentList) -> Compiled {
    let (kind, shared) = (arguments.required("kind"), findings(context));
    let mut findings = shared.lock();
    if findings.ports.is_empty() {
        return refuse(context, "this section cannot send events, so it cannot call `set_row_kind`".into());
    } else if let Some(Err(why)) = kind.resolve_constant(state).and_then(|it| Some(RowKind::named(&it.to_str_lossy()?)))
    {
        return refuse(context, why);
    }
    findings.sets_row_kind = true;
    Ok(Emit { value: Some(kind), channel: Channel::RowKind.path() }.as_expr())
}

fn search_table(
    wanted: Wanted,
    state: &TypeState,
    context: &FunctionCompileContext,
    arguments: &ArgumentList,
) -> Compiled {
    let name = arguments.required("table").resolve_constant(state);
    let Some(name) = name.as_ref().and_then(Value::to_str_lossy) else {
        return refuse(context, "`table` must be a name in quotes, so that the node can wait for that table".into());
    };
    let shared = findings(context);
    let mut findings = shared.lock();
    match find_table(&findings.tables, &name) {
        Ok(table) => {
            findings.reads.insert(&table);
            Ok(Search::new(table, wanted, arguments).as_expr())
        }
        Err(why) => refuse(context, why),
    }
}

/// Reads a value that the host supplies: the time, the port or the key.
#[derive(Clone, Debug)]
struct HostValue(OwnedTargetPath, Kind);

impl FunctionExpression for HostValue {
    fn resolve(&self, context: &mut Context) -> Resolved {
        Ok(context.target().target_get(&self.0)?.cloned().unwrap_or(Value::Null))
    }

    fn type_def(&self, _: &TypeState) -> TypeDef {
        self.1.clone().into()
    }
}

#[derive(Clone, Debug)]
struct HostName;

impl FunctionExpression for HostName {
    fn resolve(&self, _: &mut Context) -> Resolved {
        Ok(Value::from_static_str(headgate_model::host_name()))
    }

    /// It never fails. But it may in Vector, so scripts from there write `get_hostname!()` or add `??`.
    fn type_def(&self, _: &TypeState) -> TypeDef {
        TypeDef::bytes().fallible()
    }
}

fn probe(state: &TypeState, context: &mut FunctionCompileContext, arguments: ArgumentList) -> Compiled {
    let name = arguments.required_literal("name", state)?;
    let value = arguments.required("value");
    let shared = findings(context);
    let kind = value.type_def(state).kind().clone();
    let mut findings = shared.lock();
    let known = findings.assigned.entry(name.to_str_lossy().unwrap_or_default().into()).or_insert_with(Kind::never);
    *known = known.union(kind);
    Ok(value)
}
