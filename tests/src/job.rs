//! A process to be traced, held at both ends of its work by a handshake.

use std::borrow::BorrowMut;
use std::ops::{Deref, DerefMut};
use std::process::Command;

use crate::{Finished, Process};

/// It prints `ready` and waits for a line, works, then prints `done` and waits for another.
/// With stdin closed it runs straight through. `handshake.h` and `handshake.py` are its side.
pub struct Job(Process);

impl Job {
    /// Returns once it is ready.
    #[track_caller]
    pub fn start(mut command: impl BorrowMut<Command>) -> Self {
        let process = Process::spawn(command.borrow_mut());
        process.expect_stdout("ready");
        Self(process)
    }

    /// Lets it work, and returns its `done` line.
    #[track_caller]
    pub fn go(&mut self) -> String {
        self.release();
        self.expect_stdout("done")
    }

    /// Lets it work without waiting, for a job that will crash or hang.
    #[track_caller]
    pub fn release(&mut self) {
        self.send_line("");
    }

    /// Lets it run to its end.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.0.finish()
    }
}

impl Deref for Job {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Job {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
