//! Scripts and loop cells, in VRL. Nothing outside this folder knows that language.

mod arguments;
mod borrowing;
mod calls;
mod cells;
mod compile;
mod complexity;
mod enrichment;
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
mod sql_function;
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
pub use options::ScriptOptions;
pub use sql_function::compile_function;
