//! Tests that span the modules.

mod layers;
mod manual;
mod panics;
mod simulation;
mod stand_ins;
mod world;
