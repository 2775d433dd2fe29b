mod codec;
mod config;
mod engine;
mod event;
mod expr;
mod node;
mod operators;
mod plan;
mod plugin;
mod vars;

/// Enough for the deepest expression in a debug build. Only the pages that are touched cost memory.
const STACK_SIZE: usize = 64 << 20;
