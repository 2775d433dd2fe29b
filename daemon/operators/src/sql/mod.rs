//! SQL: queries planned into operators, and `.sql` files read as pipelines.

mod cursor;
mod file;
mod grouping;
mod kind;
mod lineage;
mod lowering;
mod options;
mod parse;
mod planner;
mod run;
pub mod step;
mod syntax;
mod tables;
pub mod text;

pub use cursor::Refusal;
pub use file::read_file;
pub use kind::{Piece, Query, Work, plan_node};
pub use lowering::Functions;
pub use options::SqlOptions;
pub use parse::{tables_of, trimmed_query};
