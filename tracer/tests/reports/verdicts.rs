//! Each course that memory can take gets its own verdict.

use std::collections::VecDeque;

use serde_json::Value;
use tracer::model::*;

use crate::job::{Held, Job, KIB, MIB, TICK, assert_has, working};
use crate::samples;

fn free_oldest(job: &mut Job, held: &mut VecDeque<Held>, count: usize) {
    held.drain(..count.min(held.len())).for_each(|block| job.free(block));
}

#[track_caller]
fn assert_leaks(job: &Job, per_second: u64) -> Value {
    let report = job.json();
    assert_eq!(report["suspects"].as_array().unwrap().len(), 1, "{:#}", report["not_suspects"]);
    let ratio = report["suspects"][0]["bytes_per_second"].as_f64().unwrap() / per_second as f64;
    assert!((0.9..1.1).contains(&ratio), "the rate is off by {ratio}");
    report["suspects"][0].clone()
}

#[track_caller]
fn assert_healthy(job: &Job, pattern: &str) {
    let report = job.json();
    assert_eq!(report["suspects"], Value::Array(Vec::new()));
    assert_has(report["verdict"]["summary"].as_str().unwrap(), &["no leak found"]);
    assert_eq!(report["not_suspects"][0]["pattern"], pattern);
}

#[test]
fn a_steady_leak_has_its_rate_however_long_the_recording() {
    for ticks in [5, 20, 600, 3000] {
        assert_leaks(&working(ticks, |job, site, _, _| _ = job.malloc(site, MIB)), 20 * MIB);
    }
}

#[test]
fn a_recording_too_short_for_a_trend_says_what_is_still_live() {
    let summary = |ticks, kept| {
        let job = working(ticks, |job, site, tick, _| {
            (tick == 0 && kept).then(|| job.malloc(site, 100 * KIB));
        });
        job.json()["verdict"]["summary"].as_str().unwrap().to_owned()
    };
    assert_has(&summary(2, true), &["too short to rule one out, and 100.0 KiB is still live"]);
    assert_eq!(summary(2, false), "no leak found in 100.0 ms.");
    assert_eq!(summary(20, true), "no leak found in 1.00 s.");
}

#[test]
fn a_leak_in_rare_steps_or_after_a_warm_up_has_its_rate() {
    assert_leaks(
        &working(200, |job, site, tick, _| _ = (tick % 20 == 3).then(|| job.malloc(site, MIB))),
        MIB,
    );
    let warmed = working(100, |job, site, tick, _| {
        _ = job.malloc(site, if tick < 10 { 9 * MIB } else { 5 * KIB })
    });
    assert_leaks(&warmed, 100 * KIB);
}

#[test]
fn a_small_leak_shows_under_heavy_churn_on_its_own_stack() {
    let job = working(100, |job, site, tick, held| {
        job.malloc(site, KIB);
        held.push_back(job.malloc(site, 50 * MIB));
        free_oldest(job, held, if tick % 7 == 6 { 7 } else { 0 });
    });
    assert_leaks(&job, 20 * KIB);
}

#[test]
fn a_buffer_that_is_reallocated_ever_larger_is_a_leak() {
    let job = working(100, |job, site, tick, held| {
        free_oldest(job, held, 1);
        held.push_back(job.malloc(site, (tick + 1) * MIB));
    });
    assert_leaks(&job, 20 * MIB);
}

#[test]
fn a_leak_between_idle_times_is_found_however_brief() {
    for ticks in [1, 2, 3, 4, 6, 30] {
        let mut job = Job::new();
        let (site, print) = (job.site(&["step"]), job.site(&["print"]));
        job.run(20, |_, _| {});
        job.run(ticks, |job, _| (0..100).for_each(|_| _ = job.malloc(site, 10 * KIB)));
        job.run(40, |job, tick| job.churn(print, (tick == 0).into()));
        assert_leaks(&job, 20_000 * KIB);
    }
}

#[test]
fn a_brief_leak_is_found_though_the_job_was_held_up_halfway() {
    let mut job = Job::new();
    let site = job.site(&["step"]);
    job.run(20, |job, tick| {
        if tick == 2 || tick == 14 {
            (0..100).for_each(|_| _ = job.malloc(site, 10 * KIB));
        }
    });
    assert_eq!(job.json()["suspects"][0]["pattern"], "burst");
}

#[test]
fn growth_that_is_freed_only_at_exit_counts() {
    let mut job = working(63, |job, site, tick, held| match tick {
        ..60 => held.extend((0..100).map(|_| job.malloc(site, 10 * KIB))),
        _ => free_oldest(job, held, 2000),
    });
    job.exit(ProcessId(0));
    assert_eq!(assert_leaks(&job, 20_000 * KIB)["freed_at_exit"], true);
}

#[test]
fn a_leak_that_is_spread_over_many_stacks_is_summed() {
    let mut job = Job::new();
    job.run(200, |job, tick| {
        let site = job.site(&[&format!("caller{tick}"), "intern"]);
        job.malloc(site, 10 * KIB);
    });
    assert_eq!(assert_leaks(&job, 200 * KIB)["stacks"], 200);
}

#[test]
fn a_line_that_leaks_through_many_native_stacks_is_summed() {
    let mut job = Job::new();
    job.run(200, |job, tick| {
        let site = job.site(&["keep@/w/app.py:5", &format!("constructor{tick}")]);
        job.malloc(site, 10 * KIB);
    });
    assert_eq!(assert_leaks(&job, 200 * KIB)["place"], "keep (app.py:5)");
}

#[test]
fn a_few_small_objects_are_a_leak_where_they_were_asked_for() {
    let mut job = Job::new();
    job.add_kind("pymalloc", KindClass::Carved, None);
    let site = job.site(&["keep@/w/app.py:5"]);
    job.run(120, |job, _| _ = job.malloc(site, 72));
    assert_leaks(&job, 72 * 20);
}

#[test]
fn python_s_arenas_point_to_the_flag_and_rank_after_their_objects() {
    let mut job = Job::new();
    job.add_kind("mmap", KindClass::Mapping, None);
    let arena = job.site(&["reply@/w/app.py:9", "new_arena@/usr/bin/python3.11"]);
    job.run(40, |job, _| _ = job.malloc(arena, MIB));
    assert_has(&job.json()["verdict"]["advice"].to_string(), &["--mode sampled --pymalloc"]);
    job.add_kind("pymalloc", KindClass::Carved, None);
    let objects = job.site(&["keep@/w/app.py:5"]);
    job.run(40, |job, _| _ = (job.malloc(arena, MIB), job.malloc(objects, MIB / 2)));
    assert_eq!(job.json()["suspects"][0]["place"], "keep (app.py:5)");
}

/// A job after a step down. Twice a second, `linear` gains `reused` bytes of pages beside those that
/// it keeps losing to other blocks, and each of `leaks` gains pages that nothing takes over.
fn with_tensors(reused: u64, leaks: &[u64]) -> Job {
    let mut job = Job::new();
    job.add_kind("anonymous", KindClass::AnonymousPages, Some(256 * KIB));
    let tensor =
        Site { kind: Some(job.kind), via: Some("posix_memalign".into()), ..<_>::default() };
    let linear = job.site_with(&["linear"], tensor.clone());
    let leaks: Vec<(SiteId, u64)> = (leaks.iter().enumerate())
        .map(|(at, &bytes)| (job.site_with(&[&format!("keep{at}")], tensor.clone()), bytes))
        .collect();
    let mut held = VecDeque::new();
    job.run(200, |job, tick| {
        if tick % 10 == 0 {
            job.malloc(linear, reused);
            leaks.iter().for_each(|&(site, bytes)| _ = job.malloc(site, bytes));
        }
        free_oldest(job, &mut held, 1);
        held.push_back(job.malloc(linear, 2 * MIB));
    });
    job
}

#[test]
fn pages_that_tensors_take_from_each_other_must_clearly_pile_up() {
    assert_eq!(with_tensors(256 * KIB, &[]).json()["verdict"]["result"], "no_leak");
    let piling = with_tensors(4 * MIB, &[]);
    assert_leaks(&piling, 8 * MIB);
    assert_has(&piling.json()["verdict"].to_string(), &["possibly leaking", "--mode sampled"]);
}

#[test]
fn heap_that_a_larger_leak_may_have_fragmented_is_shown_but_not_added_to_it() {
    for leaks in [&[6 * MIB][..], &[2 * MIB; 3]] {
        let report = with_tensors(4 * MIB, leaks).json();
        assert_eq!(report["verdict"]["suspects"], leaks.len());
        assert_eq!(report["verdict"]["leaked_bytes"], 120 * MIB);
        assert_has(&report["verdict"]["alerts"].to_string(), &["Another 8.0 MiB/s", "freed heap"]);
        let others = report["not_suspects"].as_array().unwrap();
        assert_eq!((others.len(), &others[0]["pattern"]), (1, &"reused".into()));
    }
}

#[test]
fn a_small_leak_does_not_excuse_a_large_one_in_reused_pages() {
    let report = with_tensors(4 * MIB, &[MIB]).json();
    assert_eq!(report["verdict"]["suspects"], 2);
    assert_eq!(report["suspects"][0]["place"], "linear");
}

#[test]
fn warm_up_and_caches_that_level_off_are_no_leaks() {
    let filling = |until| {
        working(100, move |job, site, tick, _| _ = (tick < until).then(|| job.malloc(site, MIB)))
    };
    assert_healthy(&filling(10), "warm_up");
    assert_healthy(&filling(70), "cache");
    let saturating = working(100, |job, site, tick, _| {
        _ = job.malloc(site, (1e6 * 0.95f64.powi(tick as i32)) as u64)
    });
    assert_healthy(&saturating, "cache");
    let evicting_at_random = working(200, |job, site, tick, held| {
        for turn in 0..10 {
            held.push_back(job.malloc(site, 10 * KIB));
            if held.len() > 300 {
                job.free(held.remove(((tick * 10 + turn).pow(2) * 7919 % 293) as usize).unwrap());
            }
        }
    });
    assert_healthy(&evicting_at_random, "cache");
}

#[test]
fn a_sawtooth_is_no_leak_wherever_the_recording_ends() {
    for ticks in 56..100 {
        let job = working(ticks, |job, site, tick, held| {
            held.extend((0..20).map(|_| job.malloc(site, 50 * KIB)));
            free_oldest(job, held, if tick % 30 == 29 { usize::MAX } else { 0 });
        });
        assert_healthy(&job, "sawtooth");
    }
}

#[test]
fn a_deallocator_that_lags_shows_its_backlog() {
    let lagging = |freed: fn(u64) -> usize| {
        working(100, |job, site, tick, held| {
            held.extend((0..10).map(|_| job.malloc(site, 100 * KIB)));
            free_oldest(job, held, freed(tick));
        })
    };
    let steady = lagging(|tick| if tick < 20 { 0 } else { 10 });
    assert_healthy(&steady, "backlog");
    assert_eq!(steady.json()["not_suspects"][0]["live"], 200);
    assert_healthy(&lagging(|_| 6), "growing_backlog");
    assert_eq!(lagging(|_| 6).json()["verdict"]["result"], "backlog");
}

#[test]
fn what_an_import_keeps_is_warm_up() {
    let mut job = Job::new();
    let site = job.site(&["_find_and_load@<frozen importlib._bootstrap>:1", "~r_object"]);
    job.run(40, |job, _| _ = job.malloc(site, MIB));
    assert_healthy(&job, "warm_up");
}

#[test]
fn a_job_that_could_not_be_seen_is_not_cleared() {
    let mut job = Job::new();
    job.add(Record::Note(Note {
        time: 0,
        severity: Severity::Blind,
        text: "No allocator.".into(),
    }));
    job.run(20, |_, _| {});
    let saved = job.save();
    let text = saved.text("report job.trace");
    assert!(
        text.contains("No allocator.") && !text.contains("no leak") && !text.contains("0 B"),
        "{text}"
    );
    saved.trace("report job.trace --fail-on-leak 1G").refused(&["not all observed"]);
}

#[test]
fn a_step_down_turns_nothing_into_a_leak() {
    let mut job = working(20, |job, site, _, _| _ = job.malloc(site, MIB));
    let amount = Amount { count: 20, bytes: 20 * MIB };
    job.tick.dropped = vec![Freed { site: SiteId(0), min_age: 1, max_age: 20, amount }];
    job.run(20, |_, _| {});
    let report = job.json();
    assert_has(&report["quality"]["notes"].to_string(), &["20.0 MiB was live", "no live total"]);
    assert_eq!(
        (&report["verdict"]["result"], &report["heap"]["total_deallocations"]),
        (&"no_leak".into(), &400.into())
    );
}

#[test]
fn a_leak_that_was_seen_for_long_outlasts_a_late_step_down() {
    let stepping_down = |ticks_after| {
        let mut job = working(100, |job, site, _, _| _ = job.malloc(site, MIB));
        let amount = Amount { count: 100, bytes: 100 * MIB };
        job.tick.dropped = vec![Freed { site: SiteId(0), min_age: 1, max_age: 100, amount }];
        job.run(ticks_after, |job, _| job.churn(SiteId(1), 20));
        job
    };
    assert_leaks(&stepping_down(10), 20 * MIB);
    assert_eq!(stepping_down(300).json()["verdict"]["result"], "no_leak");
}

#[test]
fn an_installed_program_is_blamed_rather_than_its_launcher() {
    for launcher in
        ["_run_code@<frozen runpy>:88", "<module>@/venv/bin/serve:8", "<module>@<string>:1"]
    {
        let mut job = Job::new();
        let site = job.site(&[launcher, "handle@/venv/lib/python3.11/site-packages/app.py:7"]);
        job.run(40, |job, _| _ = job.malloc(site, MIB));
        assert_eq!(job.json()["suspects"][0]["place"], "handle (app.py:7)");
    }
}

#[test]
fn threads_that_go_on_while_python_waits_to_finalise_are_judged() {
    let mut job = Job::new();
    let (waits, leak) = (job.site(&["main", "~Py_FinalizeEx"]), job.site(&["worker"]));
    job.run(200, |job, tick| {
        job.churn(waits, (tick == 2).into());
        job.malloc(leak, MIB);
    });
    job.exit(ProcessId(0));
    assert_leaks(&job, 20 * MIB);
}

#[test]
fn a_steady_leak_is_drawn_straight_though_its_ticks_lengthen() {
    let mut job = working(100, |job, site, _, _| _ = job.malloc(site, KIB));
    job.tick_length = Some(19 * TICK);
    job.run(100, |job, _| _ = job.malloc(SiteId(0), 19 * KIB));
    assert_has(&job.save().text("report job.trace"), &["▄▄▄▅▅▅"]);
}

#[test]
fn what_ended_workers_left_in_the_live_view_is_pointed_out() {
    let mut job = Job::new();
    let worker = job.add_process(200, None);
    let site = job.site(&["work"]);
    job.run(3, |job, _| _ = job.malloc(site, MIB));
    job.exit(worker);
    assert_has(&job.save().text("report job.trace"), &["3.0 MiB of the live memory is what"]);
}

#[test]
fn leaks_one_after_another_do_not_add_their_rates() {
    let mut job = Job::new();
    for pid in [200, 201] {
        job.add_process(pid, None);
        let site = job.site(&[&format!("phase{pid}"), "memset@/lib/libc.so.6"]);
        job.run(40, |job, _| _ = job.malloc(site, MIB));
    }
    let summary = job.json()["verdict"]["summary"].to_string();
    assert_has(&summary, &["20.0 MiB/s, 80.0 MiB so far", "from phase20"]);
}

#[test]
fn workers_that_come_and_go_are_no_leak_and_the_one_that_grows_is_named() {
    let mut job = Job::new();
    for pid in 200..230 {
        let worker = job.add_process(pid, None);
        let site = job.site(&["work"]);
        job.run(3, |job, _| (0..20).for_each(|_| _ = job.malloc(site, 50 * KIB)));
        job.exit(worker);
    }
    assert_eq!(job.json()["verdict"]["result"], "no_leak");
    assert_eq!(job.json()["heap"]["peak_live_bytes"], 3000 * KIB);

    let mut job = Job::new();
    let sites = [0, 1, 2, 3]
        .map(|worker| (job.add_process(200 + worker, Some(worker / 2)), job.site(&["load"])).1);
    job.run(40, |job, _| {
        sites.iter().for_each(|&site| job.churn(site, 5));
        job.malloc(sites[3], MIB);
    });
    assert_eq!(assert_leaks(&job, 20 * MIB)["processes"][0]["pid"], 203);
    assert_has(&job.save().text("report job.trace"), &["Rank 1 differs", "pid 203"]);
}

#[test]
fn small_companions_of_a_leak_are_listed_only_on_request() {
    let mut job = Job::new();
    let [data, header] = ["data", "header"].map(|leaf| job.site(&["step@/w/train.py:20", leaf]));
    job.run(40, |job, _| _ = (job.malloc(data, MIB), job.malloc(header, KIB)));
    let saved = job.save();
    assert_has(&saved.text("report job.trace"), &["… and 1 more; `--top 10` shows all."]);
    assert_has(&saved.text("report job.trace --top 10"), &["2. 20.0 KiB/s"]);
}

#[test]
fn the_first_screen_answers_and_suppressions_clear_it() {
    let saved = samples::training().save();
    let text = saved.text("report job.trace");
    let screen = text.lines().take(10).collect::<Vec<_>>().join("\n");
    assert_has(
        &screen,
        &["leaking 20.0 MiB/s", "aten::mm in remember (train.py:20)", "limit of 2.0 GiB"],
    );
    assert_eq!(saved.trace("report job.trace --fail-on-leak 99MiB").code(), 3);
    assert_eq!(saved.trace("report job.trace --fail-on-leak 100MiB").code(), 0);
    std::fs::write(saved.path("rules"), "leak:nothing\nleak:^remem*r$\n").unwrap();
    let report = saved.json("report job.trace --json --suppressions rules --fail-on-leak 0");
    assert_eq!(
        (&report["suppressed"]["bytes"], &report["verdict"]["suspects"]),
        (&(100 * MIB).into(), &0.into())
    );
}
