#![no_main]

tracer_fuzz::target!(recordings::framing);
