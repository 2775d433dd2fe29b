//! SQL: queries planned into operators, and `.sql` files read as pipelines.

mod aggregates;
mod catalog;
mod conjuncts;
mod cursor;
mod detail;
mod file;
mod functions;
mod grouping;
mod joins;
mod lineage;
mod lowering;
mod names;
mod node_type;
mod options;
mod over;
mod parse;
mod planner;
mod relation;
mod run;
mod schema;
mod select;
mod select_list;
pub mod step;
mod syntax;
mod tables;
mod terms;
pub mod text;
mod top_n;

pub use catalog::Catalog;
pub use cursor::SqlError;
pub use file::read_file;
pub use functions::Functions;
pub use node_type::{Piece, Query, Work, plan_node};
pub use options::SqlOptions;
pub use parse::{tables_of, trimmed_query};
pub use run::time_bounds;
