#![no_main]

tracer_fuzz::target!(runtimes::perf_map);
