#![no_main]

tracer_fuzz::target!(values::allocators);
