//! What a dump says of the process as a whole.

use std::fs;
use std::net::SocketAddr;

use procfs::net::{TcpNetEntries, UdpNetEntries, UnixNetEntries};
use procfs::{FromRead, FromReadSI};
use rustc_hash::FxHashMap;

use super::secrets::{self, Secrets};
use crate::model::{OpenFile, ProcessId, ProcessStatus, Usage};
use crate::sys::process::{Proc, read_text};
use crate::sys::usage::Meter;

/// The position of `starttime` among [`Proc::stat`]'s fields.
const START_TIME: usize = 19;

pub fn read(proc: &Proc, process: ProcessId, secrets: Secrets) -> ProcessStatus {
    let status = proc.status().unwrap_or_default();
    let state = status
        .lines()
        .find_map(|line| line.strip_prefix("State:")?.split_once('(')?.1.strip_suffix(')'));
    let children = Proc::parents()
        .into_iter()
        .filter(|&(pid, parent)| parent == proc.pid && pid != std::process::id());
    ProcessStatus {
        state: state.unwrap_or_default().into(),
        uptime: uptime(proc).map_or(0, |seconds| (seconds * 1e9) as u64),
        usage: Usage { process, ..Meter::default().read(proc, false).unwrap_or_default() },
        directory: fs::read_link(proc.path("cwd")).ok().map(|path| path.display().to_string()),
        command: secrets::mask_arguments(proc.arguments(), secrets),
        environment: secrets::mask_environment(proc.environment(), secrets),
        files: files(proc),
        children: children.map(|(pid, _)| (pid, Proc { pid, thread: pid }.name())).collect(),
    }
}

fn uptime(proc: &Proc) -> Option<f64> {
    let since_boot: f64 = read_text("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    let started: f64 = proc.stat()?.get(START_TIME)?.parse().ok()?;
    Some(since_boot - started / procfs::ticks_per_second() as f64)
}

fn files(proc: &Proc) -> Vec<OpenFile> {
    let mut sockets = None;
    let describe = |fd: u32| {
        let target = fs::read_link(proc.path(&format!("fd/{fd}"))).ok()?.display().to_string();
        let inode = target
            .strip_prefix("socket:[")
            .and_then(|rest| rest.trim_end_matches(']').parse().ok());
        let socket = inode.and_then(|inode| {
            sockets.get_or_insert_with(|| connections(proc)).get(&inode).cloned()
        });
        Some(OpenFile { fd: fd as i32, target: socket.unwrap_or(target) })
    };
    proc.descriptors().into_iter().filter_map(describe).collect()
}

/// The sockets of the process's network namespace, by inode.
fn connections(proc: &Proc) -> FxHashMap<u64, String> {
    let table = |name: &str| proc.path(&format!("net/{name}"));
    let ends = |local: SocketAddr, remote: SocketAddr| match remote.port() {
        0 => local.to_string(),
        _ => format!("{local} -> {remote}"),
    };
    let (system, mut found) = (procfs::current_system_info(), FxHashMap::default());
    for version in ["", "6"] {
        for entry in TcpNetEntries::from_file(table(&format!("tcp{version}")), system)
            .into_iter()
            .flat_map(|all| all.0)
        {
            let state = format!("{:?}", entry.state).to_lowercase();
            found.insert(
                entry.inode,
                format!("tcp {} ({state})", ends(entry.local_address, entry.remote_address)),
            );
        }
        for entry in UdpNetEntries::from_file(table(&format!("udp{version}")), system)
            .into_iter()
            .flat_map(|all| all.0)
        {
            found.insert(
                entry.inode,
                format!("udp {}", ends(entry.local_address, entry.remote_address)),
            );
        }
    }
    for entry in UnixNetEntries::from_file(table("unix")).into_iter().flat_map(|all| all.0) {
        let name = entry
            .path
            .map_or(format!("socket:[{}]", entry.inode), |path| path.display().to_string());
        found.insert(entry.inode, format!("unix {name}"));
    }
    found
}
