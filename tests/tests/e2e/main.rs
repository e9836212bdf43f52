//! The end-to-end tests: one binary, since each costs a link, with a module for each topic.

mod cases;
mod commands;
mod crashes;
mod dumps;
mod faults;
mod growth;
mod guest;
mod harness;
mod heap;
mod mappings;
mod markers;
mod modes;
mod ops;
mod python;
mod spans;
mod stacks;
mod time;
