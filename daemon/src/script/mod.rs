//! Scripts and loop cells, in VRL. Nothing outside this folder knows that language.

mod cells;
mod compile;
mod forms;
mod function;
mod functions;
mod guard;
mod kinds;
mod looping;
mod machine;
mod operator;
mod options;
mod sections;
mod shortcut;
mod stored;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod values;

pub(crate) use cells::{LoopEndOptions, LoopStartOptions};
pub(crate) use function::compile_function;
pub(crate) use guard::expects_panic;
pub(crate) use options::ScriptOptions;
