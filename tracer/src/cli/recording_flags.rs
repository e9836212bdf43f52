//! The flags that `attach` and `run` share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, bail};

use super::time_flags::TimeFlags;
use super::values::{parse_duration, parse_size};
use crate::capture::{DeclaredAllocator, OpMarker, Options, Secrets, Wanted};
use crate::model::Mode;
use crate::sys::files::Existing;

const RING_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ModeFlag {
    /// Every allocation and free, at about 4 µs a pair
    Exact,
    /// An estimate from page faults, for any allocator; nothing in the job changes
    Pages,
    /// Exact while that fits --max-overhead, and pages otherwise
    Auto,
    /// A sample of the allocations, through a small gate that is put in the job
    Sampled,
    /// No memory: watch only for a crash, a kill or a hang
    Off,
}

#[derive(clap::Args)]
pub struct RecordingFlags {
    /// The recording to write [default: NAME-DATE-TIME.trace]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    /// Finish the recording after this long, such as `30s`; the job goes on
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Keep the recording within this size, by making its older history coarser
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = parse_size)]
    pub max_size: u64,
    /// When the tracer's own memory reaches this, step down to pages mode and keep no new stacks
    #[arg(long, value_name = "SIZE", default_value = "4GiB", value_parser = parse_size)]
    max_memory: u64,
    /// How to observe memory [default: auto for attach, exact for run]
    #[arg(long, value_enum)]
    mode: Option<ModeFlag>,
    /// How much auto mode may slow the job
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = parse_percent)]
    max_overhead: f64,
    /// Serve Prometheus metrics at this address, such as `127.0.0.1:9464`
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<String>,

    /// In sampled mode, take one sample for this many bytes allocated, on average
    #[arg(long, value_name = "SIZE", default_value = "512KiB", value_parser = parse_sample_size, help_heading = "Memory")]
    sample_bytes: u64,
    /// Also record who frees each block
    #[arg(long, help_heading = "Memory")]
    free_stacks: bool,
    /// Also count Python's small objects, which never reach `malloc`; cheap with `--mode sampled`
    #[arg(long, help_heading = "Memory")]
    pymalloc: bool,
    /// Count another pair of functions, as in `alloc=pool_take,size=arg1,free=pool_give,free_pointer=arg1`
    #[arg(long, value_name = "KEY=VALUE,...", help_heading = "Memory")]
    allocator: Vec<DeclaredAllocator>,
    /// A TOML file of such allocators
    #[arg(long, value_name = "FILE", help_heading = "Memory")]
    allocators: Vec<PathBuf>,
    /// The size of the kernel's buffer of events; raise it if events are lost
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_ring_size, help_heading = "Memory")]
    buffer: u32,

    /// Count each function whose name contains PATTERN as an op; `*`, `^` and `$` work
    #[arg(long = "op", value_name = "PATTERN", help_heading = "Ops")]
    pub op_patterns: Vec<String>,
    /// Functions of the job that set the thread's op from a string, and clear it
    #[arg(long, value_name = "SET:CLEAR", help_heading = "Ops")]
    op_marker: Vec<OpMarker>,

    #[command(flatten)]
    time: TimeFlags,

    /// Dump every thread when the job makes no progress for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Snapshots")]
    hang_timeout: Option<Duration>,
    /// Dump every thread after this long. SIGUSR1 does so at any time, and marks a snapshot
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Snapshots")]
    pub dump_after: Option<Duration>,
    /// Mark a snapshot of the heap this often, for `trace diff`
    #[arg(long, visible_alias = "snapshot-every", value_name = "TIME", value_parser = parse_duration, help_heading = "Snapshots")]
    pub snapshot_interval: Option<Duration>,
    #[command(flatten)]
    secrets: SecretsFlag,

    /// Attach probes that do nothing, to measure the least that probes can cost
    #[arg(long, hide = true)]
    empty_probes: bool,
    /// Shrink the kernel's maps of processes and unwind rules, to test what happens when they fill
    #[arg(long, hide = true)]
    map_entries: Option<u32>,
    /// Record native frames only, to measure what Python's cost
    #[arg(long, hide = true)]
    no_python: bool,
}

#[derive(clap::Args)]
pub struct SecretsFlag {
    /// Do not mask the arguments and environment values that look like secrets
    #[arg(long)]
    show_secrets: bool,
}

impl SecretsFlag {
    pub fn get(&self) -> Secrets {
        if self.show_secrets { Secrets::Shown } else { Secrets::Masked }
    }
}

impl RecordingFlags {
    pub fn existing(&self) -> Existing {
        if self.force { Existing::Replace } else { Existing::Keep }
    }

    pub fn options(&self, default_mode: ModeFlag) -> anyhow::Result<Options> {
        let mut allocators = self.allocator.clone();
        for path in &self.allocators {
            let mend = "It should be a UTF-8 TOML file of [[allocator]] tables, each with alloc, size and free.";
            let failed = |error: &dyn std::fmt::Display| {
                anyhow!("cannot read {}: {}\n{mend}", path.display(), error.to_string().trim_end())
            };
            let text = std::fs::read_to_string(path).map_err(|error| failed(&error))?;
            allocators
                .extend(DeclaredAllocator::parse_file(&text).map_err(|error| failed(&error))?);
        }
        // Asking for what only exact mode gives is asking for exact mode.
        let needs_exact = self.free_stacks || self.pymalloc || !allocators.is_empty();
        let mode = self.mode.unwrap_or(if needs_exact { ModeFlag::Exact } else { default_mode });
        if needs_exact && matches!(mode, ModeFlag::Pages | ModeFlag::Off) {
            bail!(
                "--free-stacks, --pymalloc and --allocator need probes on allocators, and this mode has none\nUse --mode exact."
            );
        }
        if mode == ModeFlag::Sampled && !allocators.is_empty() {
            bail!(
                "sampled mode sees only the job's main allocator, not those of --allocator or --allocators\n\
             Leave those flags out, or use --mode exact."
            );
        }
        Ok(Options {
            max_overhead: (mode == ModeFlag::Auto).then_some(self.max_overhead),
            mode: match mode {
                ModeFlag::Exact | ModeFlag::Auto => Mode::Exact,
                ModeFlag::Pages => Mode::Pages,
                ModeFlag::Sampled => Mode::Sampled,
                ModeFlag::Off => Mode::Off,
            },
            sample_bytes: self.sample_bytes,
            wanted: Wanted {
                markers: self.op_marker.clone(),
                allocators,
                pymalloc: self.pymalloc,
                spans: self.time.spans()?,
                native_only: self.no_python,
            },
            time: self.time.options(),
            op_patterns: self.op_patterns.clone(),
            free_stacks: self.free_stacks,
            secrets: self.secrets.get(),
            hang_timeout: self.hang_timeout,
            max_memory: self.max_memory,
            ring_bytes: self.buffer,
            probes: true,
            empty_probes: self.empty_probes,
            map_entries: self.map_entries,
        })
    }
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text
        .trim_end_matches('%')
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|percent| percent.is_finite() && *percent > 0.0);
    Ok(percent.ok_or("give a percentage above zero, such as 5%")? / 100.0)
}

fn parse_sample_size(text: &str) -> Result<u64, String> {
    let size = Some(parse_size(text)?).filter(|size| (1..=1 << 30).contains(size));
    Ok(size.ok_or("give a size from 1 to 1GiB")?)
}

fn parse_ring_size(text: &str) -> Result<u32, String> {
    let size = Some(parse_size(text)?).filter(|size| RING_BYTES.contains(size));
    Ok(size.ok_or("give a size from 64KiB to 1GiB")?.next_power_of_two() as u32)
}
