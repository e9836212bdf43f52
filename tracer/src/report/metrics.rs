//! A live recording's totals in Prometheus's text format.

use std::collections::{BTreeMap, BTreeSet};

use super::units::clip;
use crate::analysis::digest::{Digest, SiteTotals};
use crate::analysis::ops::{NO_OP, Ops};
use crate::model::{Amount, Record, Severity, Tick, Usage, printable};

/// Ops beyond this many share the label [`OTHER`]. An op keeps its label for good.
const MAX_OPS: usize = 100;

/// Once half the labels are taken, an op has to hold this much to get one.
const NOTABLE: u64 = 1 << 20;

const OTHER: &str = "(other)";

pub struct Metrics {
    digest: Digest,
    ops: Ops,
    labelled: BTreeSet<String>,
    usage: BTreeMap<usize, Usage>,
    incidents: u64,
}

impl Default for Metrics {
    fn default() -> Self {
        let digest = Digest::default();
        let (ops, labelled) = (Ops::new(&digest.tables, &[]), [NO_OP.to_owned()].into());
        Self { digest, ops, labelled, usage: BTreeMap::new(), incidents: 0 }
    }
}

impl Metrics {
    /// Takes the records of one recording, in order.
    pub fn apply(&mut self, record: &Record) {
        match (self.digest.apply(record), record) {
            (Some(tick), _) => self.tick(&tick),
            (None, Record::Incident(_)) => self.incidents += 1,
            (None, Record::Header(_)) => self.ops = Ops::new(&self.digest.tables, &[]),
            (None, _) => {}
        }
    }

    fn tick(&mut self, tick: &Tick) {
        let Digest { tables, sites, .. } = &self.digest;
        self.ops.catch_up(tables);
        self.usage.extend(tick.usage.iter().map(|usage| (usage.process.index(), usage.clone())));
        self.usage.retain(|&process, _| tables.processes[process].ended.is_none());
        let mut held = vec![0u64; self.ops.count()];
        for (site, totals) in sites.iter().enumerate() {
            let sum = &mut held[self.ops.of_site(site).index()];
            *sum = sum.saturating_add(totals.live.bytes);
        }
        let mut ops: Vec<_> = self.ops.ids().filter(|op| held[op.index()] > 0).collect();
        ops.sort_by_key(|op| std::cmp::Reverse(held[op.index()]));
        for op in ops {
            if self.labelled.len() < if held[op.index()] >= NOTABLE { MAX_OPS } else { MAX_OPS / 2 }
            {
                self.labelled.insert(self.ops.name(op).to_owned());
            }
        }
    }

    pub fn render(&self) -> String {
        let Digest { tables, sites, elapsed } = &self.digest;
        let blind = tables.notes.iter().any(|note| note.severity == Severity::Blind);
        let mut groups: BTreeMap<(&str, &str), (Amount, Amount)> = BTreeMap::new();
        for (at, (site, &SiteTotals { live, allocated, .. })) in
            tables.sites.iter().zip(sites).enumerate()
        {
            let Some(kind) = site.kind else { continue };
            let op = self.ops.name(self.ops.of_site(at));
            let op = if self.labelled.contains(op) { op } else { OTHER };
            let sums = groups.entry((&tables.kind(kind).name, op)).or_default();
            let runs = tables.process(tables.thread(site.thread).process).ended.is_none();
            *sums = (sums.0 + if runs { live } else { Amount::ZERO }, sums.1 + allocated);
        }
        let mut text = String::new();
        let mut family = |name: &str, help: &str, rows: &mut dyn Iterator<Item = (String, u64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            text += &format!("# HELP trace_{name} {help}\n# TYPE trace_{name} {kind}\n");
            let mut sums: BTreeMap<String, u64> = BTreeMap::new();
            for (labels, value) in rows {
                let sum = sums.entry(labels).or_default();
                *sum = sum.saturating_add(value);
            }
            text.extend(
                sums.iter().map(|(labels, value)| format!("trace_{name}{labels} {value}\n")),
            );
        };
        let by_op =
            |(kind, op): &(&str, &str)| format!("{{kind={},op={}}}", quoted(kind), quoted(op));
        let by_kind = |kind: &str| format!("{{kind={}}}", quoted(kind));
        let all = || groups.iter();
        family(
            "live_bytes",
            "Bytes allocated since the attach and still held.",
            &mut all().map(|(k, v)| (by_op(k), v.0.bytes)),
        );
        family(
            "live_blocks",
            "Blocks allocated since the attach and still held.",
            &mut all().map(|(k, v)| (by_op(k), v.0.count)),
        );
        family(
            "allocated_bytes_total",
            "Bytes allocated.",
            &mut all().map(|(k, v)| (by_kind(k.0), v.1.bytes)),
        );
        family(
            "allocations_total",
            "Blocks allocated.",
            &mut all().map(|(k, v)| (by_kind(k.0), v.1.count)),
        );
        let sampled =
            tables.kinds.iter().filter_map(|kind| Some((by_kind(&kind.name), kind.sample_bytes?)));
        family(
            "sample_bytes",
            "Bytes for each sample, of the kinds that are estimates.",
            &mut sampled.into_iter(),
        );
        let sum =
            |part: fn(&Usage) -> u64| self.usage.values().map(part).fold(0, u64::saturating_add);
        for (name, help, value) in [
            ("resident_bytes", "Resident memory of the job's processes.", sum(Usage::resident)),
            (
                "open_files",
                "Open descriptors, sockets included.",
                sum(|usage| usage.open_files.into()),
            ),
            ("sockets", "Open sockets.", sum(|usage| usage.sockets.into())),
            ("threads", "Threads of the job's processes.", sum(|usage| usage.threads.into())),
            ("lost_events_total", "Events that the tracer missed.", elapsed.losses.events),
            ("incidents_total", "Crashes, kills, hangs and dumps.", self.incidents),
            ("blind", "1 if some process's memory cannot be observed.", blind.into()),
        ] {
            family(name, help, &mut [(String::new(), value)].into_iter());
        }
        text
    }
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", clip(&printable(value), 120).replace('\\', "\\\\").replace('"', "\\\""))
}
