#![no_main]

tracer_fuzz::target!(runtimes::hotspot);
