//! Two copies of a job that take short turns on one CPU.
//!
//! A shared machine's speed changes by half within a second, which drowns a cost of 1% in any two
//! whole runs. Over a turn it hardly changes, so both copies meet the same machine. The job times
//! its turn by the wall clock, so a tool that pauses it is charged for that too.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::child::{Owned, await_line, field};

const TURN_SECONDS: f64 = 0.02;

pub struct Player {
    pub process: Owned,
    output: BufReader<ChildStdout>,
    /// The file that has its standard error.
    log: String,
    /// Of its next turn.
    size: u64,
    /// Over the turns that count.
    pub seconds: f64,
    pub units: u64,
}

impl Player {
    pub fn start(mut command: Command, log: String) -> Result<Self> {
        let mut process = Owned::spawn(command.stdout(Stdio::piped()).stderr(File::create(&log)?))?;
        let output = BufReader::new(process.0.stdout.take().expect("piped"));
        Ok(Self { process, output, log, size: 1, seconds: 0.0, units: 0 })
    }

    /// Returns the seconds that it took.
    fn take_turn(&mut self) -> Result<f64> {
        let mut play = || {
            let input = self.process.0.stdin.as_mut().expect("piped");
            input.write_all(format!("{}\n", self.size).as_bytes())?;
            field(&await_line(&mut self.output, "seconds ")?, "seconds ").context("no time")
        };
        play().with_context(|| self.errors())
    }

    fn errors(&self) -> String {
        format!("the job failed:\n{}", fs::read_to_string(&self.log).unwrap_or_default())
    }

    /// Runs it for so long without counting, and finds the size of a turn.
    pub fn warm_up(&mut self, mut seconds: f64) -> Result<()> {
        while seconds > 0.0 {
            let taken = self.take_turn()?;
            let factor = (TURN_SECONDS / taken).clamp(0.5, 2.0);
            self.size = ((self.size as f64 * factor).round() as u64).max(1);
            seconds -= taken.max(TURN_SECONDS / 10.0);
        }
        Ok(())
    }

    pub fn seconds_per_unit(&self) -> f64 {
        self.seconds / self.units as f64
    }

    /// Ends the job, and waits for its tool to finish.
    pub fn finish(&mut self) -> Result<()> {
        self.process.0.stdin = None;
        io::copy(&mut self.output, &mut io::sink())?;
        ensure!(self.process.0.wait()?.success(), self.errors());
        Ok(())
    }
}

/// Lets them take turns until they have had `seconds` between them.
pub fn alternate(mut players: [&mut Player; 2], seconds: f64) -> Result<()> {
    // Turns of a like length get a like size, so that what a turn itself costs is shared alike.
    let (small, large) =
        (players[0].size.min(players[1].size), players[0].size.max(players[1].size));
    if large < small * 3 {
        players.iter_mut().for_each(|player| player.size = small);
    }
    while players.iter().map(|player| player.seconds).sum::<f64>() < seconds {
        for player in &mut players {
            player.seconds += player.take_turn()?;
            player.units += player.size;
        }
    }
    Ok(())
}
