//! Tests that span the modules.

mod layers;
mod manual;
mod simulation;
mod stand_ins;
mod world;
