//! Scripts and loop cells, in VRL. Nothing outside this folder knows that language.

mod arguments;
mod calls;
mod cells;
mod compile;
mod complexity;
mod enrichment;
mod function;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guard;
mod instrument;
mod kinds;
mod limits;
mod looping;
mod machine;
mod migration;
mod native;
mod operations;
mod operator;
mod options;
mod pins;
mod sections;
mod stateful;
mod states;
mod stored;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod tree;
mod values;

pub use cells::{LoopEndOptions, LoopStartOptions};
pub use function::compile_function;
pub use options::ScriptOptions;
