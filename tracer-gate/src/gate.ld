/* No loader sees the gate. It is one piece of code, mapped from offset 0, and zeroed pages after it. */
PHDRS {
    code PT_LOAD FILEHDR PHDRS FLAGS(5);
    data PT_LOAD FLAGS(6);
    unwind PT_GNU_EH_FRAME;
}

SECTIONS {
    . = SIZEOF_HEADERS;
    .dynsym : { *(.dynsym) } :code
    .dynstr : { *(.dynstr) } :code
    .gnu.hash : { *(.gnu.hash) } :code
    .dynamic : { *(.dynamic) } :code
    .rela.dyn : { *(.rela*) } :code
    .rodata : { KEEP(*(.rodata.entries)) *(.rodata*) } :code
    .eh_frame_hdr : { *(.eh_frame_hdr) } :code :unwind
    .eh_frame : { KEEP(*(.eh_frame)) } :code
    .text : { *(.text*) } :code
    .data : { *(.data*) *(.got*) } :code
    . = ALIGN(4096);
    .bss : { *(.bss*) } :data
}

ASSERT(SIZEOF(.rela.dyn) == 0 && SIZEOF(.data) == 0, "the gate may have no relocations and no initialised data")
