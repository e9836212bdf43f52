//! System calls, procfs and the memory of other processes.

#![allow(unsafe_code, reason = "this layer wraps system calls")]

pub mod cgroup;
pub mod detour;
pub mod files;
pub mod host;
pub mod launch;
pub mod memory;
pub mod pagemap;
pub mod patch;
pub mod process;
pub mod stub;
mod truncation;
pub mod usage;
pub mod user;
