//! What was lost, estimated or unseen, and so has to be said beside a result.

use super::replay::live_after;
use super::scope::Scope;
use super::view::View;
use crate::model::{Amount, Bytes, Mode, ModeChange, Severity};

#[derive(Clone, Debug, Default)]
pub struct Quality {
    pub mode: Mode,
    pub lost_events: u64,
    pub unseen_frees: u64,
    pub older_frees: u64,
    /// Allocations, or samples, whose stack is cut.
    pub incomplete_stacks: u64,
    pub stacks: u64,
    /// The coarsest sampling among the selected kinds, if any is an estimate.
    pub sample_bytes: Option<u64>,
    /// Some process's memory could not be observed.
    pub blind: bool,
    /// Worst first.
    pub notes: Vec<(Severity, String)>,
}

impl Quality {
    pub fn new(scope: &Scope) -> Self {
        let recording = scope.recording;
        let mut quality = Self { mode: recording.mode(), ..Self::default() };
        let mut events = vec![0u64; recording.sites.len()];
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        for tick in &recording.ticks {
            add(&mut quality.lost_events, tick.losses.events);
            add(&mut quality.unseen_frees, tick.losses.unseen_frees);
            add(&mut quality.older_frees, tick.older_frees);
            tick.allocated.iter().for_each(|r| add(&mut events[r.site.index()], r.amount.count));
            let time = tick.on_cpu.iter().chain(&tick.off_cpu);
            time.for_each(|row| add(&mut events[row.site.index()], row.samples));
        }
        for (at, site) in recording.sites.iter().enumerate().filter(|(at, _)| scope.selected[*at]) {
            add(&mut quality.stacks, events[at]);
            if scope.ops.context(site).cut {
                add(&mut quality.incomplete_stacks, events[at]);
            }
            let sample_bytes =
                scope.kind_of(at).filter(|_| events[at] > 0).and_then(|kind| kind.sample_bytes);
            quality.sample_bytes = quality.sample_bytes.max(sample_bytes);
        }
        let mut seen = rustc_hash::FxHashSet::default();
        for note in recording.notes.iter().filter(|note| seen.insert(&note.text)) {
            quality.notes.push((note.severity, note.text.clone()));
            quality.blind |= note.severity == Severity::Blind;
        }
        quality.add_own_notes(scope);
        quality.notes.sort_by_key(|(severity, _)| std::cmp::Reverse(*severity));
        quality
    }

    fn add_own_notes(&mut self, scope: &Scope) {
        let mut say = |severity, text| self.notes.push((severity, text));
        if self.lost_events > 0 {
            let text = "events were lost: totals may be low, and a lost free looks like a leak.";
            say(Severity::Warning, format!("{} {text}", self.lost_events));
        }
        if self.unseen_frees > 0 {
            let text =
                "blocks were freed unseen. Each counts as live until its address was reused.";
            say(Severity::Warning, format!("{} {text}", self.unseen_frees));
        }
        if self.incomplete_stacks > 0 {
            let share = 100.0 * self.incomplete_stacks as f64 / self.stacks as f64;
            let severity = if share >= 1.0 { Severity::Warning } else { Severity::Info };
            let text = "of stacks lack their outer frames; they begin with [incomplete stack].";
            say(severity, format!("{:.1}% {text}", share.max(0.1)));
        }
        let dropped = scope.recording.ticks.iter().flat_map(|tick| &tick.dropped).filter(|row| {
            let process = scope.recording.process(scope.process_of(row.site.index()));
            scope.counted[row.site.index()] && !process.was_replaced()
        });
        let untracked = dropped.fold(0, |sum, row| row.amount.bytes.saturating_add(sum));
        if untracked >= 1 << 20 {
            let text = "was live when its frees stopped being seen. It is in no live total. To \
                        follow it, record in one `--mode` throughout.";
            // What a step down at the very start drops is like what was there before the attach.
            let early = |change: &ModeChange| change.time < scope.recording.duration() / 10;
            let at_once = scope.recording.mode_changes.last().is_some_and(early);
            say(
                if at_once { Severity::Info } else { Severity::Warning },
                format!("{} {text}", Bytes(untracked)),
            );
        }
        if let Some(bytes) = left_by_ended(scope) {
            let text = "of the live memory is what processes held as they ended. The job no longer holds it.";
            say(Severity::Warning, format!("{} {text}", Bytes(bytes)));
        }
        for change in &scope.recording.mode_changes {
            let (time, reason) = (change.time as f64 / 1e9, change.reason.trim_end_matches('.'));
            say(
                Severity::Info,
                format!("From {time:.1} s the mode was {}: {reason}.", change.mode),
            );
        }
        let late: Vec<_> = scope
            .processes()
            .filter(|process| process.unseen >= 100_000_000 && process.started > 0)
            .collect();
        if let Some(worst) = late.iter().max_by_key(|process| process.unseen) {
            let (pid, time) = (worst.pid, worst.unseen as f64 / 1e9);
            let others = if late.len() > 1 {
                format!(", and over 0.1 s of {} more", late.len() - 1)
            } else {
                String::new()
            };
            say(
                Severity::Info,
                format!("The first {time:.2} s of process {pid} went unseen{others}."),
            );
        }
    }

    /// The standard error of an amount of memory; absent if amounts are exact. It is never less
    /// than one sample: finding none does not show that there is nothing.
    pub fn error_of(&self, bytes: u64) -> Option<u64> {
        self.sample_bytes.map(|sample| (bytes.max(sample) as f64 * sample as f64).sqrt() as u64)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        let serious = self.notes.iter().filter(|(severity, _)| *severity >= Severity::Warning);
        serious.map(|(_, text)| text.as_str())
    }

    /// Says that memory figures are estimates, if they are, with the error of `bytes`.
    pub fn estimate_note(&self, bytes: u64) -> Option<String> {
        let (sample, error) = (Bytes(self.sample_bytes?), Bytes(self.error_of(bytes)?));
        Some(format!(
            "Memory figures are estimates from one sample per {sample}: {} is ±{error} \
             (one standard error).",
            Bytes(bytes)
        ))
    }

    /// All that has to go with a view whose values sum to `bytes`.
    pub fn caveats(&self, scope: &Scope, view: View, bytes: u64) -> Vec<String> {
        let mut caveats: Vec<String> = self.warnings().map(str::to_owned).collect();
        if !view.is_time() {
            caveats.extend(self.estimate_note(bytes));
            if self.mode == Mode::Off && scope.recording.kinds.is_empty() {
                caveats.push("Memory was not recorded (--mode off).".into());
            }
        }
        if view == View::Freed && !scope.recording.header.free_stacks {
            let text = "Freed memory is shown under the stacks that allocated it. \
                        Record with --free-stacks to see who freed it.";
            caveats.push(text.into());
        }
        caveats
    }
}

/// What ended processes add to the live memory of a job that still runs, if that is a notable part.
fn left_by_ended(scope: &Scope) -> Option<u64> {
    let recording = scope.recording;
    scope.processes().find(|process| process.ended.is_none())?;
    scope.processes().find(|process| process.ended.is_some())?;
    let (mut ended, mut all) = (Amount::ZERO, Amount::ZERO);
    let live = live_after(&recording.ticks, recording.sites.len());
    for (site, &held) in live.iter().enumerate().filter(|&(site, _)| scope.counted[site]) {
        all += held;
        if recording.process(scope.process_of(site)).ended.is_some() {
            ended += held;
        }
    }
    (ended.bytes >= (all.bytes / 10).max(1 << 20)).then_some(ended.bytes)
}
