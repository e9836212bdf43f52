//! The harness of the end-to-end tests. Everything here panics on failure, with the output of the
//! process at fault, and nothing waits without a deadline.
//!
//! ```text
//! let mut job = Job::start(Command::new(Fixture::new("heap/leak.c").build()));
//! let tracer = Tracer::attach(job.pid(), &[]);
//! job.go();
//! let recording = tracer.stop();
//! assert_eq!(recording.folded("live").under(&["main", "leak"]), 4096);
//! ```

mod cache;
mod fixture;
mod folded;
mod java;
mod job;
mod places;
mod process;
mod recording;
mod skip;
mod tracer;

pub use rustix::process::Signal;

pub use cache::cache_dir;
pub use fixture::{Fixture, fixture, scenario, tagged_line};
pub use folded::{Folded, names, passes_through};
pub use java::{JDKS, java};
pub use job::Job;
pub use places::{
    PYTHON_VERSIONS, case, python, python_path, repository, scratch, trace, trace_path,
};
pub use process::{Finished, Process, finish, wait_until};
pub use recording::{Recording, stack};
pub use skip::{in_guest, note_missing_hardware};
pub use tracer::Tracer;
