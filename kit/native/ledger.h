/* The ledger's counts, and what the build for other people's programs adds to them. */
#ifndef LEDGER_H
#define LEDGER_H

#include <stddef.h>
#include <stdint.h>

#define OURS __attribute__((visibility("hidden")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec"))) /* which never allocates */

enum { ALLOCATED, FREED, ALLOCATIONS, FREES, COUNTERS };
enum { SLOTS = 512 };

/* A thread owns a slot alone, so it counts without a locked instruction. The counts stay when the thread ends, and the
 * next thread adds to them. Threads that find no slot, or have given theirs back, share slot 0 and pay for atomics. */
struct slot {
    uint64_t count[COUNTERS];
    int taken;
} __attribute__((aligned(64)));

extern OURS struct slot *slots;

#ifdef IN_A_PROGRAM

/* A program cannot be asked for its counts, so each of its processes keeps them in a file that the kit reads.
 * kit/worker/page.py has the same layout. */

enum { SIZE_STEP = 16, SIZE_CLASSES = 4096, FRAMES = 24, SAMPLES = 2048 };
enum command { RUN_PYTHON, TRIM };
enum tracing { NOT_TRACING, TRACING, ONLY_FREES };

/* Where a block that is still live was allocated. */
struct sample {
    uint64_t key; /* its address in a form that a census does not take for a pointer, or 0 */
    uint64_t size;
    uint64_t weight; /* how many allocations it stands for */
    uint64_t frames[FRAMES];
    char python[3880]; /* a traceback, innermost frame first. It fills the sample up to 4 KiB. */
};

struct page {
    struct slot slots[SLOTS];
    uint64_t address;   /* of the slots, for the census */
    uint64_t footprint; /* the address space that malloc had taken at the last command, if it can say */
    uint64_t asked, answered, command;
    uint64_t tracing, python_signal, python_file;
    char code[4096];
    uint8_t is_traced[SIZE_CLASSES]; /* the last class takes all larger sizes */
    struct sample samples[SAMPLES];
};

extern OURS struct page *page;
extern OURS PER_THREAD int is_the_kits; /* what this thread allocates now is not the program's doing */

OURS void share_counts(void);
OURS void prepare_tracing(void);
OURS void trace_allocation(void *block, size_t size);
OURS void trace_free(void *block);

static inline int is_tracing(void) { return page && page->tracing; }

#else

static inline void share_counts(void) {}
static inline void trace_allocation(void *block, size_t size) {}
static inline void trace_free(void *block) {}
static inline int is_tracing(void) { return 0; }

#endif
#endif
