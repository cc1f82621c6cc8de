/* The memory of QEMU's mps2-an386. Code lies where the core boots from, and all else in the 16 MB of its PSRAM.
   @origin@ */
MEMORY
{
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    PSRAM (rw) : ORIGIN = 0x21000000, LENGTH = 16M
}

ENTRY(board_reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text .text.*) } > CODE
    .ARM.exidx : { *(.ARM.exidx*) } > CODE

    /* The stack comes first, so that it overflows into nothing, which is a fault. */
    .stack (NOLOAD) : { board_stack_limit = .; . += 64K; board_stack_top = .; } > PSRAM

    /* The emulator loads these where they belong, and the rest of its memory is zero. */
    .rodata : { *(.rodata .rodata.*) } > PSRAM
    .data : { *(.data .data.*) } > PSRAM
    .bss (NOLOAD) : { *(.bss .bss.* COMMON) } > PSRAM

    /* For the buffers of stdio, which the C library allocates from `end` on. */
    .heap (NOLOAD) : ALIGN(8) { end = .; . += 16K; board_heap_limit = .; } > PSRAM
}
