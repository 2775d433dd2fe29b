//! The inputs of a compilation that do not come from a pipeline's own file.

use std::collections::BTreeMap;

use super::registry::RegistryEntry;
use headgate_host::Resolver;

/// What all the pipelines of one daemon are compiled with.
pub struct Compiler<'a> {
    pub types: &'a [RegistryEntry],
    /// Variable defaults from the command line, which override those in files.
    pub overrides: &'a BTreeMap<String, String>,
    pub plugins: &'a Resolver,
    /// Whether there is a `data_dir`.
    pub durable: bool,
    /// Whether all input counts as endless, as it does in a pipeline's tests.
    pub endless: bool,
}
