#![no_main]

tracer_fuzz::target!(binaries::name);
