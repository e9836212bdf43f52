//! The end-to-end tests: one binary, since each costs a link, with a module for each topic.

mod allocators;
mod cases;
mod commands;
mod containers;
mod crashes;
mod declared;
mod dumps;
mod faults;
mod growth;
mod guest;
mod harness;
mod heap;
mod java;
mod jit;
mod manual;
mod mappings;
mod markers;
mod modes;
mod ops;
mod processes;
mod python;
mod sampled;
mod sampled_safety;
mod spans;
mod stacks;
mod time;
