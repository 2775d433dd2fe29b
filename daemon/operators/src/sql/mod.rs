//! SQL: queries planned into operators, and `.sql` files read as pipelines.

mod cursor;
mod file;
mod grouping;
mod lineage;
mod lowering;
mod node_type;
mod options;
mod parse;
mod planner;
mod run;
pub mod step;
mod syntax;
mod tables;
pub mod text;

pub use cursor::SqlError;
pub use file::read_file;
pub use lowering::Functions;
pub use node_type::{Piece, Query, Work, plan_node};
pub use options::SqlOptions;
pub use parse::{tables_of, trimmed_query};
