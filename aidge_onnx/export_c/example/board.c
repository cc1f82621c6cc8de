/* Start-up code for a Cortex-M4 as QEMU emulates it (mps2-an386). Files and the console are the host's, by semihosting.
   @origin@ */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88u)
#define FULL_ACCESS_TO_THE_FPU 0x00F00000u

#define SYSTICK_CONTROL (*(volatile uint32_t *)0xE000E010u)
#define SYSTICK_RELOAD (*(volatile uint32_t *)0xE000E014u)
#define SYSTICK_VALUE (*(volatile uint32_t *)0xE000E018u)
#define SYSTICK_RUNS_AND_INTERRUPTS 7u
#define SYSTICK_STANDS 4u
#define TICKS_PER_LAP 0x1000000u

/* The clock has 25 MHz, and under `-icount shift=0` an instruction takes 1 ns. */
#define INSTRUCTIONS_PER_TICK 40u

#define UNTOUCHED 0xC0FFEE11u

extern uint32_t board_stack_limit[], board_stack_top[];
extern char end[], board_heap_limit[];
void initialise_monitor_handles(void);
int main(void);
void board_reset(void), board_start(void), board_report(void);

static volatile uint32_t laps;
static uintptr_t caller_stack;

static void count_lap(void) {
    laps++;
}

static void crash(void) {
    fputs("error: the processor took a fault\n", stderr);
    _Exit(3);
}

void board_reset(void) {
    int status;

    COPROCESSOR_ACCESS |= FULL_ACCESS_TO_THE_FPU;
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    initialise_monitor_handles();
    status = main();
    fflush(stdout);
    _Exit(status);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*faults[13])(void), (*systick)(void);
} vectors = {board_stack_top, board_reset, {crash, crash, crash, crash, crash}, count_lap};

/* The C library's own expects the stack above the heap. */
void *_sbrk(ptrdiff_t bytes) {
    static char *next = end;

    if (bytes > board_heap_limit - next) {
        return (void *)-1;
    }
    next += bytes;
    return next - bytes;
}

/* Call it right before what is to be measured. */
void board_start(void) {
    volatile uint32_t *word, *own_stack;

    __asm__ volatile("mov %0, sp" : "=r"(own_stack));
    for (word = board_stack_limit; word != own_stack; word++) {
        *word = UNTOUCHED;
    }
    caller_stack = (uintptr_t)__builtin_dwarf_cfa();
    laps = 0;
    SYSTICK_RELOAD = TICKS_PER_LAP - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CONTROL = SYSTICK_RUNS_AND_INTERRUPTS;
}

/* Call it right after, from the same function. */
void board_report(void) {
    const volatile uint32_t *word = board_stack_limit;
    uint64_t ticks;

    SYSTICK_CONTROL = SYSTICK_STANDS;
    ticks = (uint64_t)laps * TICKS_PER_LAP + (TICKS_PER_LAP - SYSTICK_VALUE) % TICKS_PER_LAP;
    while (*word == UNTOUCHED) {
        word++;
    }
    printf("instructions: %.0f\n", (double)(ticks * INSTRUCTIONS_PER_TICK));
    printf("stack: %lu bytes\n", (unsigned long)(caller_stack - (uintptr_t)word));
}
