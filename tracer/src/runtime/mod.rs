//! Language runtimes whose frames are shown among the native ones.

pub mod python;
