//! The account of resident memory, the other resources, and the time that is left.

use serde_json::Value;
use tracer::model::*;

use crate::job::{Job, MIB, TICK, assert_has, working};

#[test]
fn resident_growth_is_accounted_for() {
    let growing = |in_arenas: u64| {
        let job = working(100, |job, site, tick, _| {
            (tick == 1).then(|| job.malloc(site, MIB));
            let (anonymous, allocator_resident) =
                ((50 + tick) * MIB, Some((10 + in_arenas * tick) * MIB));
            job.usage = Usage {
                anonymous,
                allocator_resident,
                threads: 32,
                headroom: Some(200 * MIB),
                ..<_>::default()
            };
        });
        job.json()
    };
    let fragmented = growing(1);
    assert_eq!(fragmented["verdict"]["result"], "fragmentation");
    let parts = ["before", "live_allocations", "allocator_free", "unexplained"];
    let parts =
        parts.map(|part| fragmented["resident"][format!("{part}_bytes")].as_u64().unwrap() / MIB);
    assert_eq!(parts, [50, 1, 98, 0]);
    assert_has(&fragmented["verdict"]["advice"].to_string(), &["MALLOC_ARENA_MAX"]);
    assert_eq!(fragmented["verdict"]["seconds_to_limit"], 10.0);
    let unseen = growing(0);
    assert_eq!(unseen["verdict"]["result"], "unexplained");
    assert_has(&unseen["verdict"]["advice"].to_string(), &["--mode pages"]);
}

#[test]
fn unexplained_growth_names_the_setting_that_the_job_s_allocator_reads() {
    let settings = [
        ("jemalloc", "_RJEM_MALLOC_CONF"),
        ("tcmalloc", "TCMALLOC_RELEASE_RATE"),
        ("mimalloc", "MIMALLOC_DECOMMIT_DELAY"),
    ];
    for (allocator, _) in settings {
        let mut job = Job::new();
        job.add_kind(allocator, KindClass::Heap, None);
        let site = job.site(&["main"]);
        job.run(100, |job, tick| {
            job.churn(site, 20);
            job.usage = Usage { anonymous: (50 + tick) * MIB, ..<_>::default() };
        });
        let advice = job.json()["verdict"]["advice"].to_string();
        for (reader, setting) in settings {
            assert_eq!(advice.contains(setting), reader == allocator, "{advice}");
        }
    }
}

#[test]
fn descriptors_that_pile_up_are_flagged_and_a_pool_of_threads_is_not() {
    let job = working(100, |job, _, tick, _| {
        let sockets = tick as u32;
        job.usage = Usage {
            anonymous: MIB,
            sockets,
            open_files: sockets + 3,
            threads: sockets.min(16),
            ..<_>::default()
        };
    });
    let growth = &job.json()["resource_growth"];
    assert_eq!(
        (&growth[0]["name"], &growth[0]["per_second"], &growth[1]),
        (&"sockets".into(), &20.0.into(), &Value::Null)
    );
}

#[test]
fn shared_memory_that_piles_up_is_not_cleared() {
    let job = working(100, |job, _, tick, _| {
        job.usage = Usage {
            anonymous: MIB,
            shared: tick * MIB,
            headroom: Some(200 * MIB),
            ..<_>::default()
        };
    });
    let verdict = &job.json()["verdict"];
    assert_eq!(
        (&verdict["result"], &verdict["seconds_to_limit"]),
        (&"unexplained".into(), &10.0.into())
    );
    assert_has(&verdict.to_string(), &["99.0 MiB of it", "shared memory"]);
}

#[test]
fn the_time_left_is_to_the_limit_that_is_reached_first() {
    let mut job = Job::new();
    let fast = job.add_process(200, None);
    job.run(100, |job, tick| {
        let usage = |process, pace: u64, headroom| Usage {
            process,
            anonymous: MIB + tick * pace,
            cpu: tick * TICK,
            cgroup_limit: Some(2 * headroom),
            headroom: Some(headroom),
            ..<_>::default()
        };
        job.tick.usage =
            vec![usage(ProcessId(0), MIB, 1000 * MIB), usage(fast, 10 * MIB, 1200 * MIB)];
    });
    assert_eq!(job.json()["verdict"]["seconds_to_limit"], 6.0);
}
