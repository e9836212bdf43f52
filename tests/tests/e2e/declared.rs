//! Allocators that the user declares, by flag and in a file.

use std::fs;
use std::process::Command;

use tracer_tests::*;

use crate::allocators::kind;

fn pools() -> Command {
    Fixture::new("allocators/pools.cpp").command()
}

fn assert_counted(recording: &Recording) {
    for (name, site, allocations, live, size) in [
        ("pool", "use_pool", 100, 25, 64),
        ("Widget", "use_widgets", 60, 30, 48),
        ("rows", "use_rows", 10, 5, 70),
    ] {
        let row = kind(recording, name);
        assert_eq!(
            (&row["total_allocations"], &row["current_live"]),
            (&allocations.into(), &live.into())
        );
        recording.folded_with("live", &["--kind", name]).assert_under(&["main", site], live * size);
    }
    // Only what came from malloc: the pool's one block, the widgets on the heap, and the rows.
    assert_eq!(recording.number("/heap/current_live_bytes"), (1 << 20) + 30 * 48 + 5 * 70);
}

#[test]
fn a_pool_a_class_and_an_out_parameter_by_flags() {
    let flags = [
        "--allocator=name=pool,alloc=store::Pool::take,size=arg1,free=store::Pool::give,free_pointer=arg1",
        "--allocator=name=Widget,alloc=Widget::Widget,pointer=arg0,size=48,free=Widget::~Widget",
        "--allocator=name=rows,alloc=rows_get,pointer=*arg0,size=arg1*arg2,free=rows_put",
    ];
    assert_counted(&Recording::by_attach(pools(), &flags));
}

#[test]
fn the_same_from_a_file() {
    let file = fixture("allocators/pools.toml");
    assert_counted(&Recording::by_attach(pools(), &["--allocators", file.to_str().unwrap()]));
}

#[test]
fn a_function_that_the_job_lacks_is_reported() {
    let recording =
        Recording::by_attach(pools(), &["--allocator=alloc=rows_gte,size=8,free=rows_put"]);
    assert!(recording.text().contains("No function `rows_gte`"), "{}", recording.text());
}

#[test]
fn two_allocators_may_free_by_one_function() {
    let flags = [
        "--allocator=name=other,alloc=rows_get,pointer=*arg0,size=8,free=store::Pool::give,free_pointer=arg1",
        "--allocator=name=pool,alloc=store::Pool::take,size=arg1,free=store::Pool::give,free_pointer=arg1",
    ];
    assert_eq!(kind(&Recording::by_attach(pools(), &flags), "pool")["current_live"], 25);
}

#[test]
fn a_function_of_another_allocator_is_reported() {
    let flag = "--allocator=alloc=rows_get,pointer=*arg0,size=8,free=free";
    let text = Recording::by_attach(pools(), &[flag]).text();
    assert!(text.contains("`free` is probed for malloc already"), "{text}");
}

#[test]
fn a_bad_file_is_refused_before_the_job_starts() {
    let folder = scratch();
    let file = folder.path().join("bad.toml");
    fs::write(&file, "[[allocator]]\nalloc = 'a'\nfree = 'f'\nsize = 'arg7'\n").unwrap();
    let mut run = trace();
    run.current_dir(&folder).args(["run", "--allocators"]).arg(&file).args(["--", "echo", "ran"]);
    assert_eq!(finish(&mut run).refused(&["bad.toml", "line 4", "arg7"]).stdout, "");
}
