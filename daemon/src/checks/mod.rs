//! Tests that span the modules.

mod layers;
mod manual;
mod panics;
