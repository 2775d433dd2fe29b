//! Tries a candidate configuration or plugin beside a pipeline that runs: `diff` and `shadow`.

mod compile;
mod diff;
mod host;
mod report;
mod shadow;

pub use compile::CandidateFiles;
pub use diff::{Diff, DiffedNode, StateFate};
pub use report::{ComparedPort, FieldDifference, ShadowReport, ShadowVerdict};
pub use shadow::ShadowOptions;
