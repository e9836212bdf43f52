//! The kernel programs, loaded, and their maps. Everything here goes away with its descriptors,
//! so a tracer that is killed leaves nothing behind in the job.

#![allow(unsafe_code, reason = "a few calls of `bpf` are made by hand")]

mod btf;
mod counters;
mod jvm;
mod samplers;
mod syscalls;
mod uprobes;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result, anyhow};
use aya::maps::{HashMap, Map, MapData, PerCpuArray, RingBuf};
use aya::programs::perf_event::{PerfEventConfig, PerfEventLink, SoftwareEvent};
use aya::programs::{Iter, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use tracer_common::event::Pose;
use tracer_common::kernel::{Config, FIELDS};
use tracer_common::process::{Identity, Settings};
use tracer_common::unwind::Rule;

pub use self::btf::PATH as BTF_PATH;
use self::counters::Counters;
pub use self::counters::Event;
pub use self::samplers::Sampler;
pub use self::uprobes::Uprobe;
use self::uprobes::Uprobes;
use crate::sys::host;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/tracer.bpf.o");

/// Each program on a raw tracepoint, and that tracepoint.
const TRACEPOINTS: [(&str, &str); 5] = [
    ("exited", "sched_process_exit"),
    ("replaced", "sched_process_exec"),
    ("forked", "sched_process_fork"),
    ("signal_sent", "signal_generate"),
    ("signal_taken", "signal_deliver"),
];

/// How much CPU time passes before a running thread is caught.
const CATCH_NANOS: u64 = 500_000;

pub type Ring = RingBuf<MapData>;

/// What must be known before the programs load.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// A power of two.
    pub ring_bytes: u32,
    pub free_stacks: bool,
    pub perf_counters: u32,
    pub empty_probes: bool,
    pub map_entries: Option<u32>,
}

pub struct Kernel {
    ebpf: Ebpf,
    pub uprobes: Uprobes,
    pub counters: Counters,
    identities: HashMap<MapData, u32, [u8; size_of::<Identity>()]>,
    settings: HashMap<MapData, u32, [u8; size_of::<Settings>()]>,
    rules: HashMap<MapData, u64, u64>,
    lost: PerCpuArray<MapData, u64>,
    logger: EbpfLogger<Complaints>,
    complaints: mpsc::Receiver<String>,
    closer: Sender<Vec<OwnedFd>>,
}

/// Passes on what the programs log.
struct Complaints(Sender<String>);

impl log::Log for Complaints {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _ = self.0.send(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Closing a link takes its probes out at once, and then waits for every CPU.
fn close_together(mut links: Vec<OwnedFd>) {
    while !links.is_empty() {
        let batch = links.split_off(links.len().saturating_sub(32));
        // A link whose thread cannot be started is closed right here.
        thread::scope(|scope| {
            batch
                .into_iter()
                .for_each(|link| drop(thread::Builder::new().spawn_scoped(scope, || drop(link))))
        });
    }
}

fn refusal(program: &str, error: &dyn Display, log: &str) -> anyhow::Error {
    let lines: Vec<&str> = log.lines().collect();
    let tail = lines[lines.len().saturating_sub(12)..].join("\n");
    anyhow!(
        "Linux {} refused the eBPF program `{program}`: {error}\n\
         Run `trace doctor`. If that finds nothing amiss, please report this with the lines below.\n{tail}",
        host::kernel_release()
    )
}

fn loaded(program: &str, result: Result<(), ProgramError>) -> Result<()> {
    match result {
        Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(()),
        Err(ProgramError::LoadError { io_error, verifier_log }) => {
            Err(refusal(program, &io_error, &verifier_log.to_string()))
        }
        Err(error) => Err(refusal(program, &error, "")),
    }
}

fn configure(setup: Setup) -> Result<Config> {
    let data = fs::read(btf::PATH).with_context(|| format!("cannot read {}", btf::PATH))?;
    let btf = btf::Btf::parse(&data)
        .context("this kernel's BTF is in a form that trace cannot read\nUpgrade trace.")?;
    let mut offsets = [0; FIELDS.len()];
    for (offset, (structure, path)) in offsets.iter_mut().zip(FIELDS) {
        *offset = btf.offset(structure, path).with_context(|| {
            format!("this kernel's `struct {structure}` has no `{path}`\nUpgrade trace, or report the kernel's version.")
        })?;
    }
    Ok(Config {
        offsets,
        pid_namespace: host::nested_pid_namespace().unwrap_or(0),
        free_stacks: setup.free_stacks.into(),
        perf_counters: setup.perf_counters,
        empty_probes: setup.empty_probes.into(),
        huge_pages_always: host::huge_pages_always().into(),
        copy_limit: setup.ring_bytes / 2,
    })
}

impl Kernel {
    pub fn load(setup: Setup) -> Result<(Self, Ring)> {
        let config = configure(setup)?;
        let mut loader = EbpfLoader::new();
        if let Some(entries) = setup.map_entries {
            loader.map_max_entries("IDENTITIES", entries).map_max_entries("RULES", entries);
        }
        let mut ebpf = loader
            .btf(None)
            .allow_unsupported_maps()
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .map_max_entries("EVENTS", setup.ring_bytes)
            .load(OBJECT)
            .context("cannot create the eBPF maps")?;
        let counters = Counters::new(&ebpf)?;
        let uprobes = Uprobes::new(OBJECT, &ebpf, counters.events.as_fd())?;
        let (sender, complaints) = mpsc::channel();
        let logger = EbpfLogger::init_with_logger(&mut ebpf, Complaints(sender))?;
        let mut take = |name: &str| -> Result<Map> {
            ebpf.take_map(name).with_context(|| format!("no map {name}"))
        };
        let ring = take("EVENTS")?.try_into()?;
        let (identities, settings) =
            (take("IDENTITIES")?.try_into()?, take("SETTINGS")?.try_into()?);
        let (rules, lost) = (take("RULES")?.try_into()?, take("LOST")?.try_into()?);
        let (closer, closing) = mpsc::channel();
        thread::Builder::new().name("detach".into()).spawn(move || {
            for links in &closing {
                close_together(closing.try_iter().chain([links]).flatten().collect());
            }
        })?;
        Ok((
            Self {
                ebpf,
                uprobes,
                counters,
                identities,
                settings,
                rules,
                lost,
                logger,
                complaints,
                closer,
            },
            ring,
        ))
    }

    fn program<'a, P>(&'a mut self, name: &str) -> Result<&'a mut P>
    where
        &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
    {
        Ok(self.ebpf.program_mut(name).with_context(|| format!("no program {name}"))?.try_into()?)
    }

    /// Starts following forks, execs, exits and signals.
    pub fn watch_lifecycle(&mut self) -> Result<()> {
        for (name, tracepoint) in TRACEPOINTS {
            let program: &mut RawTracePoint = self.program(name)?;
            loaded(name, program.load())?;
            program
                .attach(tracepoint)
                .with_context(|| format!("cannot attach to the tracepoint {tracepoint}"))?;
        }
        Ok(())
    }

    /// Makes a process part of the job, unless a fork just has. Returns whether it was new.
    pub fn admit(&mut self, pid: u32, identity: Identity) -> Result<bool> {
        if self.identity(pid).is_some() {
            return Ok(false);
        }
        self.identities
            .insert(pid, bytemuck::cast::<_, [u8; _]>(identity), 0)
            .context("the job has too many processes")?;
        Ok(true)
    }

    /// The PIDs of the job.
    pub fn processes(&self) -> Vec<u32> {
        self.identities.keys().flatten().collect()
    }

    pub fn identity(&self, pid: u32) -> Option<Identity> {
        self.identities.get(&pid, 0).ok().map(bytemuck::cast)
    }

    /// Changes a process's space, if it still runs the same image.
    pub fn renew(&mut self, pid: u32, identity: Identity) {
        if self.identity(pid).is_some_and(|known| known.image == identity.image) {
            let _ = self.identities.insert(
                pid,
                bytemuck::cast::<_, [u8; _]>(identity),
                aya_obj::generated::BPF_EXIST.into(),
            );
        }
    }

    pub fn configure(&mut self, pid: u32, settings: Settings) -> Result<()> {
        Ok(self.settings.insert(pid, bytemuck::cast::<_, [u8; _]>(settings), 0)?)
    }

    /// Removes what is left of a process that has ended, unless its PID is in use again.
    pub fn dismiss(&mut self, pid: u32, image: u64) {
        if self.identity(pid).is_none_or(|known| known.image == image) {
            let _ = (self.identities.remove(&pid), self.settings.remove(&pid));
        }
    }

    /// If the map is full, stacks through this address keep arriving as copies.
    pub fn add_rule(&mut self, key: u64, rule: Rule) {
        let _ = self.rules.insert(key, bytemuck::cast::<_, u64>(rule), 0);
    }

    pub fn remove_rule(&mut self, key: u64) {
        let _ = self.rules.remove(&key);
    }

    /// All events lost so far.
    pub fn lost_events(&self) -> u64 {
        self.lost.get(&0, 0).map_or(0, |counts| counts.iter().sum())
    }

    pub fn complaints(&mut self) -> Vec<String> {
        self.logger.flush();
        self.complaints.try_iter().collect()
    }

    /// Removes probes without waiting for that.
    pub fn detach(&self, links: Vec<OwnedFd>) {
        let _ = self.closer.send(links);
    }

    /// Every thread of the job, as it last entered the kernel.
    pub fn poses(&mut self) -> Result<Vec<Pose>> {
        let name = "list_threads";
        let program: &mut Iter = self.program(name)?;
        if program.fd().is_err() {
            loaded(name, program.load("task", &aya::Btf::from_sys_fs()?))?;
        }
        let link = program.attach()?;
        let mut listing: File = program.take_link(link)?.into_file()?;
        let mut bytes = Vec::new();
        listing.read_to_end(&mut bytes)?;
        Ok(bytes.chunks_exact(size_of::<Pose>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// Has a thread send its stack when it next runs, and again until the link is dropped.
    pub fn catch(&mut self, tid: u32) -> Result<PerfEventLink> {
        let timer = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        self.sample_thread("catch_running", timer, CATCH_NANOS, tid, false)
    }
}
