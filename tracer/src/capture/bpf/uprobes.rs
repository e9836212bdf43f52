//! Attaching the two uprobe programs to places in a binary, for one process.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, Result, anyhow, bail};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use tracer_common::probe::{Cookie, Role};

use super::syscalls::{self, Interface, Target};
use crate::sys::files::path_of;
use crate::sys::host;
use crate::sys::process::Proc;

/// Multi-uprobe links came with 6.6, but only from here do they pick out one process's threads.
const MULTI_FROM: [u32; 3] = [6, 12, 0];
const LOG_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Uprobe {
    /// In the file.
    pub offset: u64,
    pub cookie: Cookie,
    /// Whether the function also gets a return probe.
    pub hooks_return: bool,
}

type Filter = fn(&&Uprobe) -> bool;

struct Programs {
    enter: OwnedFd,
    leave: OwnedFd,
}

pub struct Uprobes {
    object: Object,
    btf: OwnedFd,
    /// By [`Interface`], once needed.
    loaded: [Option<Programs>; 2],
    has_multi: bool,
}

impl Uprobes {
    /// Relocates a second parse of `bytes` against the maps that aya made from the first.
    pub fn new(bytes: &[u8], ebpf: &Ebpf, counters: BorrowedFd) -> Result<Self> {
        let mut object = Object::parse(bytes)?;
        let features = aya::features().btf().context("the kernel does not load BTF")?;
        let btf = object
            .fixup_and_sanitize_btf(features)?
            .context("the kernel object has no BTF")?
            .to_bytes();
        let maps = std::mem::take(&mut object.maps);
        let descriptors = maps.iter().filter_map(|(name, definition)| match ebpf.map(name)? {
            Map::Array(map)
            | Map::PerCpuArray(map)
            | Map::HashMap(map)
            | Map::RingBuf(map)
            | Map::Unsupported(map) => {
                Some((name.as_str(), map.fd().as_fd().as_raw_fd(), definition))
            }
            Map::PerfEventArray(_) if name == "COUNTERS" => {
                Some((name.as_str(), counters.as_raw_fd(), definition))
            }
            _ => None,
        });
        let text: HashSet<usize> = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_maps(descriptors, &text)?;
        object.relocate_calls(&text)?;
        let has_multi = host::parse_release(&host::kernel_release()) >= MULTI_FROM;
        Ok(Self { object, btf: syscalls::load_btf(&btf)?, loaded: [None, None], has_multi })
    }

    /// A multi-uprobe link can only hang on a process's main thread.
    fn interface(&self, process: &Proc) -> Interface {
        if self.has_multi && process.thread == process.pid {
            Interface::Multi
        } else {
            Interface::Perf
        }
    }

    /// Whether probes attached for `process` go on firing once `process.thread` has exited.
    pub fn outlive_thread(&self, process: &Proc) -> bool {
        self.interface(process) == Interface::Multi
    }

    /// Has the programs verified now, rather than while a job waits for its probes.
    pub fn prepare(&mut self) -> Result<()> {
        self.programs(if self.has_multi { Interface::Multi } else { Interface::Perf }).map(|_| ())
    }

    fn programs(&mut self, interface: Interface) -> Result<&Programs> {
        let programs = match self.loaded[interface as usize].take() {
            Some(programs) => programs,
            None => Programs {
                enter: self.load("enter", interface)?,
                leave: self.load("leave", interface)?,
            },
        };
        Ok(self.loaded[interface as usize].insert(programs))
    }

    fn load(&self, name: &str, interface: Interface) -> Result<OwnedFd> {
        let function = &self.object.functions[&self.object.programs[name].function_key()];
        let load = |log: &mut [u8]| {
            syscalls::load_program(function, &self.object.license, self.btf.as_fd(), interface, log)
        };
        load(&mut []).map_err(|error| {
            let mut log = vec![0; LOG_BYTES];
            let _ = load(&mut log);
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            super::refusal(name, &error, &log)
        })
    }

    /// The probes are live until the descriptors are closed, which takes a while.
    ///
    /// Returns come first and entries in the order given, so no call is seen to begin but not end.
    pub fn attach(
        &mut self,
        file: &File,
        process: &Proc,
        probes: &[Uprobe],
    ) -> Result<Vec<OwnedFd>> {
        let interface = self.interface(process);
        let Programs { enter, leave } = self.programs(interface)?;
        let path = CString::new(path_of(file).into_os_string().into_vec())?;
        let Ok(task) = process.thread.try_into() else { bail!("a probe needs a process") };
        let sets: [(&OwnedFd, bool, Filter); 3] = [
            (leave, true, |probe| probe.hooks_return),
            (leave, false, |probe| probe.cookie.is(Role::Exit)),
            (enter, false, |probe| !probe.cookie.is(Role::Exit)),
        ];
        let mut links = Vec::new();
        for (program, at_return, belongs) in sets {
            let target = Target { program: program.as_fd(), path: &path, task, at_return };
            let set: Vec<(u64, u64)> = probes
                .iter()
                .filter(belongs)
                .map(|probe| (probe.offset, bytemuck::cast(probe.cookie)))
                .collect();
            let made: io::Result<Vec<OwnedFd>> = match interface {
                Interface::Multi if !set.is_empty() => {
                    syscalls::link_multi(&target, &set).map(|link| vec![link])
                }
                _ => set
                    .iter()
                    .map(|&(offset, cookie)| syscalls::link_perf(&target, offset, cookie))
                    .collect(),
            };
            links.extend(made.map_err(|error| anyhow!("the kernel refused a uprobe: {error}"))?);
        }
        Ok(links)
    }
}
