//! The sentences of a verdict, shared by every form of report.

use super::units::{bytes, duration, plural, rate, signed_bytes};
use crate::analysis::growth::{Finding, Shape};
use crate::analysis::names::{process_label, short_label};
use crate::analysis::ops::OpId;
use crate::analysis::paths::PathId;
use crate::analysis::resident::Account;
use crate::analysis::{Findings, Scope, Verdict};
use crate::model::{Frame, KindClass, Language, Mode, Nanos, SECOND};

/// Ten ticks. In less, starting up leaves little room for the four rises that make a leak.
const SHORTEST_TREND: Nanos = SECOND / 5;

/// Functions that allocate for others, and so say nothing of who wanted the memory.
const WRAPPERS: [&str; 14] = [
    "operator new",
    "std::",
    "__gnu_cxx::",
    "alloc::",
    "<alloc::",
    "core::",
    "__rust_",
    "__rdl_",
    "c10::",
    "xmalloc",
    "strdup",
    "__strdup",
    "PyMem_",
    "_PyMem_",
];

/// The frame that best names a stack: its innermost Python or Java line, else its innermost
/// function that is more than an allocator's wrapper.
pub fn culprit<'a>(scope: &Scope<'a>, path: PathId) -> Option<&'a Frame> {
    let managed = |frame: &&Frame| frame.is_managed();
    let installed = |frame: &Frame| match frame.language {
        Language::Python => frame.file.as_deref().is_some_and(|file| {
            // What starts an installed program: `<frozen runpy>`, `<string>` or `bin/gunicorn`.
            let launches = file.starts_with("<frozen ")
                || frame.name() == "<module>"
                    && (file == "<string>" || file.contains("/bin/") && !file.ends_with(".py"));
            launches || file.contains("/lib/python") || file.contains("-packages/")
        }),
        _ => frame.name().starts_with("java.") || frame.name().starts_with("jdk."),
    };
    let telling = |frame: &&Frame| {
        let name = crate::analysis::names::short_name(frame);
        // A page is first touched in `memset`, or inside `malloc`.
        let in_libc = frame.module_name().is_some_and(|name| name.starts_with("libc.so"));
        frame.function.is_some()
            && !in_libc
            && !WRAPPERS.iter().any(|wrapper| name.starts_with(wrapper))
    };
    let frames = || scope.frames(path);
    let own = frames().filter(managed).find(|frame| !installed(frame));
    own.or_else(|| frames().find(managed)).or_else(|| frames().find(telling)).or(frames().next())
}

/// Such as `aten::mm in step (train.py:20)`.
pub fn place(scope: &Scope, path: PathId, op: OpId) -> String {
    let frame = culprit(scope, path).map_or_else(|| "[no frames]".into(), short_label);
    if op == OpId::NONE { frame } else { format!("{} in {frame}", scope.ops.name(op)) }
}

/// One sentence, and a second if the first could mislead.
pub fn headline(findings: &Findings) -> String {
    let (scope, growth) = (findings.scope, &findings.growth);
    let account = findings.account().unwrap_or_default();
    let lost = if findings.quality.lost_events > 0 { " (events were lost)" } else { "" };
    let most = |part: &dyn Fn(&Account) -> i64| {
        let parts = findings.residents.iter().map(|resident| part(&resident.account));
        bytes(parts.max().unwrap_or(0).max(part(&account)).max(0) as u64)
    };
    match findings.verdict() {
        Verdict::Leak => {
            let (worst, (gained, per_second)) = (&growth.suspects[0], findings.leaked());
            let about = if findings.quality.sample_bytes.is_some() { "about " } else { "" };
            let sure = worst.shape == Shape::Leak && !worst.shuffled && lost.is_empty();
            format!(
                "{} {about}{}, {} so far, {} {}{lost}.",
                if sure { "leaking" } else { "possibly leaking" },
                rate(per_second),
                bytes(gained),
                if growth.suspects.len() > 1 { "fastest from" } else { "from" },
                place(scope, worst.path, worst.op),
            )
        }
        Verdict::Unknown if findings.quality.blind => {
            "unknown: some of the job's memory could not be observed.".into()
        }
        Verdict::Unknown if scope.recording.ticks.len() < 2 => {
            "unknown: the recording is too short to say.".into()
        }
        Verdict::Unknown => "unknown: allocations were not recorded (--mode off).".into(),
        Verdict::Backlog => {
            let worst = &growth.others[0];
            format!(
                "no leak found, but frees fall behind: a backlog of {} grows by {} at {}.",
                bytes(worst.held.bytes),
                rate(worst.trend.per_second),
                place(scope, worst.path, worst.op)
            )
        }
        Verdict::Fragmentation => format!(
            "no leak found, but fragmentation: the allocator holds {} of freed memory.",
            most(&|account| account.allocator_free)
        ),
        Verdict::Unexplained => format!(
            "resident memory keeps growing, and no stack that was observed explains {} of it.",
            most(&|account| findings.unseen(account))
        ),
        Verdict::NoLeak => {
            let suppressed = findings.suppressed_total().bytes;
            let aside = format!(", with {} suppressed", bytes(suppressed));
            let aside = if suppressed > 0 { &aside } else { "" };
            let length = scope.recording.duration() - scope.start();
            let live = findings.heap.total.live.bytes;
            let doubt = match length < SHORTEST_TREND && live > 0 {
                true => {
                    format!(
                        " That is too short to rule one out, and {} is still live.",
                        bytes(live)
                    )
                }
                false => String::new(),
            };
            format!("no leak found in {}{aside}{lost}.{doubt}", duration(length))
        }
    }
}

/// What else belongs on the first screen: the time left, other growth, the odd one out.
pub fn alerts(findings: &Findings) -> Vec<String> {
    let recording = findings.scope.recording;
    let mut alerts = Vec::new();
    if let Some(left) = findings.time_left() {
        let limit =
            left.cgroup_limit.map(|limit| format!("the cgroup's limit of {}", bytes(limit)));
        let until =
            findings.growth.suspects.iter().map(|found| found.trend).max_by_key(|t| t.until);
        let paused =
            until.is_some_and(|t| recording.duration() - t.until > (t.until - t.since) / 2);
        let pace = if paused { "If that work resumes," } else { "At this pace" };
        let time = match left.seconds < 3e8 {
            true => format!("about {}", duration((left.seconds * 1e9) as u64)),
            false => "years".into(),
        };
        alerts.push(format!(
            "{pace} {} is reached in {time} ({} left).",
            limit.unwrap_or("the end of the host's memory".into()),
            bytes(left.headroom)
        ));
    }
    let reused = findings.reused_per_second();
    if reused > 0.0 {
        alerts.push(format!(
            "Another {} is pages that blocks keep reusing: freed heap that the leak fragments, or a \
             smaller leak. `trace attach --mode sampled` tells which.",
            rate(reused)
        ));
    }
    if let (Verdict::Unknown, Some(account)) = (findings.verdict(), findings.account()) {
        let grows = findings.residents.iter().any(|resident| resident.trend.is_some());
        let course = if grows { ", and is still growing" } else { "" };
        alerts.push(format!(
            "Resident memory changed by {}{course}.",
            signed_bytes(account.growth())
        ));
    }
    for growth in findings.resources().take(6) {
        alerts.push(format!(
            "The {} of {} keep growing: {} to {}, {:.1} a second.",
            growth.name,
            process_label(recording.process(growth.process)),
            growth.before,
            growth.after,
            growth.per_second
        ));
    }
    if let Some(outlier) = &findings.outlier {
        let process = process_label(recording.process(outlier.process));
        let sizes =
            format!("gained {} against {}", bytes(outlier.bytes), bytes(outlier.usual_bytes));
        alerts.push(match outlier.rank {
            Some(rank) => {
                format!("Rank {rank} differs from the rest: it {sizes}, most in {process}.")
            }
            None => format!("{process} differs from its peers: it {sizes}."),
        });
    }
    alerts
}

/// Why a stack is, or is not, a suspect.
pub fn evidence(scope: &Scope, found: &Finding) -> String {
    let Finding { trend, held, .. } = found;
    let over = duration(trend.until - trend.since);
    let blocks = plural(held.count, scope.recording.kind(found.kind).class.unit());
    let mut text = match found.shape {
        Shape::Leak if found.shuffled => format!(
            "Rose {} times in {over} without levelling off. Holds {blocks} that blocks keep reusing; \
             frees are unseen, so some may be freed heap.",
            trend.rises
        ),
        Shape::Leak => format!(
            "Rose {} times in {over} without levelling off; {}. Holds {blocks}, the oldest {} old, \
             half older than {}.",
            trend.rises,
            if found.any_freed { "frees do not keep up" } else { "nothing was freed" },
            duration(found.oldest_age),
            duration(found.median_age)
        ),
        Shape::Burst => format!(
            "Kept {blocks} from {over} of work, after which the job did too little to tell this \
             from warm-up."
        ),
        Shape::GrowingBacklog => format!(
            "Frees lag, and ever more: a backlog of {blocks}, the oldest {} old, grows by {}.",
            duration(found.oldest_age),
            rate(trend.per_second)
        ),
        Shape::Backlog => format!(
            "Levelled off: frees lag by {}, as in a queue or a bounded cache; a backlog of {blocks}.",
            duration(found.mean_life)
        ),
        Shape::Reused => format!(
            "Grows by {}, but was only the last to use these pages, and may have freed them.",
            rate(trend.per_second)
        ),
        Shape::WarmUp => "Warm-up: allocated early, and flat since.".into(),
        Shape::Cache => "Levelled off, as a bounded cache does.".into(),
        Shape::Sawtooth => {
            format!("Sawtooth: rises to {} and falls back.", bytes(found.peak_bytes))
        }
        Shape::Released => format!("Rose to {} and was given back.", bytes(found.peak_bytes)),
        Shape::Undecided => "Too recent, or too few allocations, to show a trend.".into(),
    };
    if found.stacks > 1 {
        text += &format!(" It is the sum of {} stacks; the largest is shown.", found.stacks);
    }
    if found.freed_at_exit && found.shape.is_suspect() {
        text += " It was freed only at exit.";
    }
    text
}

/// What to try, where the evidence points somewhere.
pub fn advice(findings: &Findings) -> Vec<String> {
    let recording = findings.scope.recording;
    let verdict = findings.verdict();
    let mut advice = Vec::new();
    let uses =
        |name: &str| findings.kinds.iter().any(|(id, _)| recording.kind(*id).name.contains(name));
    let is_python =
        recording.processes.iter().flat_map(|p| &p.runtimes).any(|r| r.contains("Python"));
    let worst = findings.growth.suspects.first();
    if worst.is_some_and(|worst| worst.shape == Shape::Burst) {
        advice.push(
            "Record while the job works for longer: a leak keeps growing, warm-up stops.".into(),
        );
    }
    match worst.map(|worst| recording.kind(worst.kind).class) {
        Some(KindClass::CopyOnWritePages) if is_python => advice.push(
            "A forked worker copies its parent's pages by touching reference counts. Keep large \
             data in NumPy or Arrow arrays, and call gc.freeze() before forking."
                .into(),
        ),
        Some(KindClass::AnonymousPages) if worst.is_some_and(|worst| worst.by_first_touch) => {
            let flag = if is_python { "--mode sampled --pymalloc" } else { "--mode exact" };
            advice.push(format!(
                "That stack was the first to touch these pages. If it frees what it allocates, another \
                 holds them now: `trace attach {flag}` names the holder."
            ));
        }
        Some(KindClass::AnonymousPages) if worst.is_some_and(|worst| worst.shuffled) => advice.push(
            "That stack was the last to use these pages. `trace attach --mode sampled` sees frees, \
             and tells a leak from a fragmented heap."
                .into(),
        ),
        Some(KindClass::Mapping) if worst.is_some_and(|worst| worst.is_arena) => advice.push(
            "The growth is in Python's arenas of small objects, and the stack shows only who needed a new \
             one. `trace attach --mode sampled --pymalloc` names the line that keeps the objects."
                .into(),
        ),
        Some(KindClass::Mapping) => advice.push(
            "The growth is in direct mappings. If an allocator made them, the stack shows only who \
             needed a new chunk; `--mode pages` shows who fills them."
                .into(),
        ),
        _ => {}
    }
    let fragmented = findings
        .residents
        .iter()
        .filter(|resident| findings.is_fragmented(resident) || verdict == Verdict::Fragmentation);
    if let Some(resident) = fragmented.max_by_key(|resident| resident.account.allocator_free) {
        advice.push(match resident.usage.threads {
            threads @ 5.. => format!(
                "glibc keeps freed memory in an arena for each of up to {threads} threads. Try \
                 MALLOC_ARENA_MAX=2, or call malloc_trim(0) now and then."
            ),
            _ => "glibc keeps freed memory that lies between live blocks. Call malloc_trim(0) now \
                  and then, or try MALLOC_MMAP_THRESHOLD_=65536, which returns large blocks at once."
                .into(),
        });
    }
    let is_shared = |account: Account| account.shared > account.unexplained;
    if verdict == Verdict::Unexplained && findings.account().is_some_and(is_shared) {
        advice.push(
            "The growth is in shared memory, such as files in /dev/shm or the batches of DataLoader \
             workers, that stays mapped."
                .into(),
        );
    } else if verdict == Verdict::Unexplained {
        let settings = [
            (
                "jemalloc",
                "MALLOC_CONF=background_thread:true,dirty_decay_ms:1000 (a build with a prefix reads it \
                 with that prefix, as Rust's _RJEM_MALLOC_CONF)",
            ),
            ("tcmalloc", "TCMALLOC_RELEASE_RATE=10"),
            ("mimalloc", "MIMALLOC_PURGE_DELAY=0 (MIMALLOC_DECOMMIT_DELAY=0 in version 2.0)"),
        ];
        for (name, setting) in settings.into_iter().filter(|(name, _)| uses(name)) {
            advice.push(format!("{name} may be holding freed memory: try {setting}."));
        }
    }
    let grows_unseen =
        verdict == Verdict::Unknown && findings.residents.iter().any(|r| r.trend.is_some());
    if (verdict == Verdict::Unexplained || grows_unseen) && findings.quality.mode != Mode::Pages {
        advice.push("Record with `--mode pages`, which sees memory whatever allocated it.".into());
    }
    if verdict == Verdict::Backlog {
        advice
            .push("Bound the queue, or give whatever frees these blocks more time to run.".into());
    }
    advice
}
