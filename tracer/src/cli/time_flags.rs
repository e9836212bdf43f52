//! The flags of time profiles and spans.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use super::values::parse_time;
use crate::capture::{CounterName, DEFAULT_COUNTERS, TimeOptions};
use crate::model::{Nanos, SECOND};

const DEFAULT_FREQUENCY: u64 = 99;
const MAX_FREQUENCY: u64 = 10_000;
const MAX_SPANS: usize = 1000;

#[derive(clap::Args)]
pub struct TimeFlags {
    /// Sample the stacks of running threads
    #[arg(long, help_heading = "Time")]
    cpu: bool,
    /// Also record where threads wait, and on what
    #[arg(long, help_heading = "Time")]
    wall: bool,
    /// Samples for each second of a thread's CPU time; implies --cpu [default: 99]
    #[arg(long, value_name = "HZ", value_parser = parse_frequency, help_heading = "Time")]
    frequency: Option<u64>,
    /// Time every call of this native function, as every marked op is
    #[arg(long = "span", value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), help_heading = "Time")]
    spans: Vec<String>,
    /// Log each call that takes at least this long; shorter ones are only added up
    #[arg(long, value_name = "TIME", default_value = "1ms", value_parser = parse_time, help_heading = "Time")]
    span_threshold: Nanos,
    /// What each span counts besides context switches, by perf's names
    /// [default: cycles,instructions,LLC-loads,LLC-load-misses,page-faults]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "Time")]
    counters: Vec<CounterName>,
    /// Count on one CPU only, to exercise scaling where no counter is multiplexed
    #[arg(long, hide = true)]
    counter_cpu: Option<u16>,
}

impl TimeFlags {
    pub fn spans(&self) -> anyhow::Result<Vec<String>> {
        anyhow::ensure!(
            self.spans.len() <= MAX_SPANS,
            "--span is given {} times\nName at most {MAX_SPANS} functions, or use --cpu.",
            self.spans.len()
        );
        Ok(self.spans.clone())
    }

    pub fn options(&self) -> TimeOptions {
        let frequency = self.frequency.or((self.cpu || self.wall).then_some(DEFAULT_FREQUENCY));
        let defaults =
            DEFAULT_COUNTERS.split(',').filter(|_| self.counters.is_empty()).flat_map(str::parse);
        TimeOptions {
            sample_period: frequency.map(|frequency| SECOND / frequency),
            wall: self.wall,
            span_threshold: Duration::from_nanos(self.span_threshold),
            counters: self.counters.iter().cloned().chain(defaults).collect(),
            counts_at_once: !self.spans.is_empty() || !self.counters.is_empty(),
            counter_cpu: self.counter_cpu,
        }
    }
}

fn parse_frequency(text: &str) -> Result<u64, String> {
    let frequency = text.parse().ok().filter(|frequency| (1..=MAX_FREQUENCY).contains(frequency));
    frequency.ok_or(format!("give a whole number from 1 to {MAX_FREQUENCY}"))
}
