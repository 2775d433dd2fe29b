//! Numbered events go through the daemon while things go wrong, in a seeded order. `FAULTS` sets how many things, and
//! `SEED` which.

mod disk;
mod every_kind;
mod schedule;
mod traffic;
mod with_kafka;
