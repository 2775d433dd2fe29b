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

pub use cells::{LoopEndOptions, LoopStartOptions};
pub use function::compile_function;
pub use guard::expects_panic;
pub use options::ScriptOptions;
