//! A process's threads, and what each has in progress.

use rustc_hash::FxHashMap;

use super::ops::OpenOps;
use super::stacks::Incoming;
use crate::capture::catalog::Catalog;
use crate::model::{Process, Record, Thread, ThreadId};

/// Every thread multiplies the sites. A server that starts one for each request would grow the
/// recording without end, so those beyond this many share an entry.
const MAX_LISTED: usize = 256;

#[derive(Default)]
pub struct ThreadState {
    pub name: String,
    /// Its entry in the recording, once something was charged to it, and whether that is its own.
    listed: Option<(ThreadId, bool)>,
    pub incoming: Incoming,
    pub ops: OpenOps,
    /// The block that it last freed, and whether that was known to be live.
    pub last_free: Option<(u64, bool)>,
    /// Frees of unknown blocks that count unless they are the last thing that it does.
    pub doubtful_frees: u64,
}

#[derive(Default)]
pub struct Threads {
    states: FxHashMap<u32, ThreadState>,
    listed: usize,
    others: Option<ThreadId>,
}

impl Threads {
    pub fn get(&mut self, tid: u32) -> &mut ThreadState {
        self.states.entry(tid).or_default()
    }

    pub fn doubtful_frees(&self) -> u64 {
        self.states.values().map(|state| state.doubtful_frees).sum()
    }

    pub fn remove(&mut self, tid: u32) {
        self.states.remove(&tid);
    }

    pub fn listed_tids(&self) -> Vec<u32> {
        self.states
            .iter()
            .filter(|(_, state)| matches!(state.listed, Some((_, true))))
            .map(|(&tid, _)| tid)
            .collect()
    }

    pub fn id(&mut self, catalog: &mut Catalog, process: &Process, tid: u32) -> ThreadId {
        let state = self.states.entry(tid).or_default();
        let (id, _) = state.listed.get_or_insert_with(|| {
            self.listed += 1;
            if self.listed <= MAX_LISTED {
                return (catalog.add_thread(process.id, tid, state.name.clone()), true);
            }
            (
                *self.others.get_or_insert_with(|| {
                    catalog.add_thread(process.id, 0, "(other threads)".into())
                }),
                false,
            )
        });
        *id
    }

    pub fn rename(&mut self, catalog: &mut Catalog, process: &Process, tid: u32, name: String) {
        let state = self.get(tid);
        if let Some((id, true)) = state.listed.filter(|_| state.name != name) {
            catalog.record(Record::Thread(Thread {
                id,
                process: process.id,
                tid,
                name: name.clone(),
            }));
        }
        state.name = name;
    }
}
