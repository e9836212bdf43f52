//! A child whose output can be waited on, and which never outlives its test.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};

use crate::in_guest;

/// Only a failing test waits this long, so it is generous.
fn patience() -> Duration {
    Duration::from_secs(if in_guest() { 300 } else { 180 })
}

fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience();
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

/// Polls for a state that announces itself in no other way, such as one in `/proc`.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "timed out waiting until {what}");
}

/// Runs a command to its end, with stdin closed.
#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    Process::spawn(command).finish()
}

#[derive(Default)]
struct Received {
    bytes: Vec<u8>,
    /// How much of it `next_line` has passed.
    consumed: usize,
    closed: bool,
}

/// An output pipe, drained by a thread so that the child never blocks on it.
#[derive(Clone, Default)]
struct Stream(Arc<(Mutex<Received>, Condvar)>);

impl Stream {
    fn drain(mut pipe: impl Read + Send + 'static) -> Self {
        let stream = Self::default();
        let shared = stream.0.clone();
        thread::spawn(move || {
            let mut chunk = [0; 65536];
            let mut closed = false;
            while !closed {
                let length = pipe.read(&mut chunk).unwrap_or(0);
                closed = length == 0;
                let mut received = shared.0.lock().unwrap();
                received.bytes.extend(&chunk[..length]);
                received.closed = closed;
                shared.1.notify_all();
            }
        });
        stream
    }

    fn next_line(&self, wanted: impl Fn(&str) -> bool) -> Result<String, &'static str> {
        let deadline = Instant::now() + patience();
        let mut received = self.0.0.lock().unwrap();
        loop {
            let unread = &received.bytes[received.consumed..];
            if let Some(length) = unread.iter().position(|&byte| byte == b'\n') {
                let line = String::from_utf8_lossy(&unread[..length]).into_owned();
                received.consumed += length + 1;
                if wanted(&line) {
                    return Ok(line);
                }
            } else if received.closed {
                return Err("the output ended");
            } else {
                let left = deadline.checked_duration_since(Instant::now()).ok_or("timed out")?;
                received = self.0.1.wait_timeout(received, left).unwrap().0;
            }
        }
    }

    fn is_closed(&self) -> bool {
        self.0.0.lock().unwrap().closed
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.0.lock().unwrap().bytes).into_owned()
    }
}

/// A child in a process group of its own. Dropping it kills the group.
pub struct Process {
    child: Child,
    shown: String,
    stdout: Stream,
    stderr: Stream,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let shown = format!("{command:?}");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut spawned = command.process_group(0).spawn();
        // A program just copied is busy while another test's fork still holds its descriptor.
        comes_true(|| {
            let busy =
                |error: &std::io::Error| error.kind() == std::io::ErrorKind::ExecutableFileBusy;
            let again = spawned.as_ref().is_err_and(busy);
            if again {
                spawned = command.spawn();
            }
            !again
        });
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {shown}: {error}"));
        let stdout = Stream::drain(child.stdout.take().expect("piped"));
        let stderr = Stream::drain(child.stderr.take().expect("piped"));
        Self { child, shown, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().expect("stdin is open");
        if let Err(error) = stdin.write_all(format!("{line}\n").as_bytes()) {
            panic!("cannot write to the child: {error}\n{self}");
        }
    }

    /// Waits for the next line of stdout that starts with `start`.
    #[track_caller]
    pub fn expect_stdout(&self, start: &str) -> String {
        match self.stdout.next_line(|line| line.starts_with(start)) {
            Ok(line) => line,
            Err(why) => panic!("{why} before a line `{start}`\n{self}"),
        }
    }

    /// Waits for the next line of stderr that contains `part`.
    #[track_caller]
    pub fn expect_stderr(&self, part: &str) -> String {
        match self.stderr.next_line(|line| line.contains(part)) {
            Ok(line) => line,
            Err(why) => panic!("{why} before a line with `{part}`\n{self}"),
        }
    }

    /// All of its stdout so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// All of its stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the child is not reaped yet");
    }

    /// Leaves it unreaped, so that its PID and its group's stay ours until the drop.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).expect("our child").is_some()
    }

    /// Closes its stdin, and waits for it and whatever shares its output to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let ended = || self.has_ended() && self.stdout.is_closed() && self.stderr.is_closed();
        assert!(comes_true(ended), "timed out waiting for the end of\n{self}");
        let status = self.kill_group();
        let command = std::mem::take(&mut self.shown);
        Finished { command, status, stdout: self.stdout(), stderr: self.stderr() }
    }

    fn kill_group(&mut self) -> ExitStatus {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.child.wait().expect("our child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `finish` takes the description, having reaped the child.
        if !self.shown.is_empty() {
            let _ = self.child.kill();
            self.kill_group();
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(f, &self.shown, &self.stdout(), &self.stderr())
    }
}

pub struct Finished {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// The status as a shell gives it: 128 plus the signal, for a killed process.
    pub fn code(&self) -> i32 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).expect("it ended")
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Asserts an orderly failure whose message has a cause and, on a later line, a mend, and
    /// mentions each of `parts` in any letter case.
    #[track_caller]
    pub fn refused(self, parts: &[&str]) -> Self {
        assert!(matches!(self.status.code(), Some(1..=100 | 102..)), "not refused: {self}");
        assert!(self.stderr.trim().lines().count() >= 2, "no mend: {self}");
        for part in parts {
            assert!(
                self.stderr.to_lowercase().contains(&part.to_lowercase()),
                "no `{part}`: {self}"
            );
        }
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(f, &format!("{} ({})", self.command, self.status), &self.stdout, &self.stderr)
    }
}

fn describe(f: &mut fmt::Formatter<'_>, command: &str, stdout: &str, stderr: &str) -> fmt::Result {
    let tail =
        |text: &str| text[text.floor_char_boundary(text.len().saturating_sub(6000))..].to_owned();
    write!(f, "{command}\n--- stdout\n{}\n--- stderr\n{}", tail(stdout), tail(stderr))
}
