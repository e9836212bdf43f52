//! The rank, or the worker, that differs from its peers.

use std::collections::BTreeMap;

use super::heap::Totals;
use super::resident::Resident;
use super::scope::Scope;
use crate::model::{Process, ProcessId};

/// The least difference that is worth a word.
const LEAST_EXCESS: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outlier {
    /// Set if ranks were compared, rather than processes of one program.
    pub rank: Option<u32>,
    /// The process that holds most of it.
    pub process: ProcessId,
    pub bytes: u64,
    /// The median of the others.
    pub usual_bytes: u64,
}

/// Compares what each gained while recorded: live memory, or if none was seen, resident memory.
pub fn find(scope: &Scope, totals: &[Totals], residents: &[Resident]) -> Option<Outlier> {
    let mut bytes: Vec<u64> = totals.iter().map(|totals| totals.live.bytes).collect();
    let observed = totals.iter().any(|totals| !totals.allocated.is_zero());
    for resident in residents {
        let account = &resident.account;
        let gained = match observed {
            // As it began to shut down, if it has.
            true => account.live_allocations + account.mappings + account.copy_on_write,
            false => account.growth(),
        };
        if !observed || scope.selection.keeps_threads_and_ops() && scope.selection.kinds.is_empty()
        {
            let bytes = &mut bytes[resident.process.index()];
            *bytes = (gained.max(0) as u64).max(*bytes);
        }
    }
    let mut ranks: BTreeMap<u32, Vec<&Process>> = BTreeMap::new();
    let mut siblings: BTreeMap<_, Vec<Vec<&Process>>> = BTreeMap::new();
    // A launcher is no peer of the program that it went on to `exec`.
    for process in scope.processes().filter(|p| !p.was_replaced()) {
        process.rank.into_iter().for_each(|rank| ranks.entry(rank).or_default().push(process));
        let host = process.host.as_ref().map_or(0, |host| host.len() + 1);
        let program = &process.name[..process.name.len() - host];
        siblings.entry((process.parent, program)).or_default().push(vec![process]);
    }
    let by_rank = compare(&ranks.into_values().collect::<Vec<_>>(), &bytes)
        .map(|found| Outlier { rank: scope.recording.process(found.process).rank, ..found });
    let among_siblings = siblings.values().filter_map(|peers| compare(peers, &bytes));
    by_rank.or(among_siblings.max_by_key(|found| found.bytes))
}

fn compare(peers: &[Vec<&Process>], bytes: &[u64]) -> Option<Outlier> {
    let own = |process: &&Process| bytes[process.id.index()];
    let sum = |peer: &[&Process]| peer.iter().map(own).fold(0, u64::saturating_add);
    let mut sums: Vec<_> = peers.iter().map(|peer| (sum(peer), peer)).collect();
    sums.sort_by_key(|(sum, _)| *sum);
    let (most, peer) = sums.pop()?;
    let (usual, next) = (sums.get(sums.len() / 2)?.0, sums.last()?.0);
    let process = peer.iter().copied().max_by_key(own)?.id;
    let stands_out = most - next >= LEAST_EXCESS.max(next / 4);
    stands_out.then_some(Outlier { rank: None, process, bytes: most, usual_bytes: usual })
}
