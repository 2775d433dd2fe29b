//! SQL: queries planned into operators, and `.sql` files read as pipelines.

mod cursor;
mod file;
mod grouping;
mod kind;
mod lineage;
mod lowering;
mod parse;
mod planner;
mod run;
pub(crate) mod step;
mod syntax;
mod tables;
pub(crate) mod text;

pub(crate) use cursor::Refusal;
pub(crate) use file::read_file;
pub(crate) use kind::{Piece, Query, SqlOptions, Work, plan_node};
pub(crate) use lowering::Functions;
pub(crate) use parse::{tables_of, trimmed_query};
