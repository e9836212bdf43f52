//! The end-to-end tests: one binary, since each costs a link, with a module for each topic.

mod harness;
