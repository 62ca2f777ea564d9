/* The ledger's counts, and the two parts that a build for somebody's own program may add to them.
 *
 * All of it lies in the program's private memory, where the kit reads and writes it from outside. So the program gets
 * no file, descriptor or signal handler. kit/running/heap/ledgers.py has the same layouts.
 */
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
    uint64_t thread; /* its control block, from which the kit finds its thread-local variables */
} __attribute__((aligned(64)));

/* The kit pauses a program by closing this. Each thread that then comes to allocate or free waits for it to open. */
struct barrier {
    uint64_t turn;      /* odd while it is closed */
    uint64_t heartbeat; /* the kit keeps changing this. If it stops doing so, the threads open the barrier themselves. */
};

/* The kit finds this by its mark, and all else from here. */
struct directory {
    char mark[16];
    struct slot *slots; /* null if the program brings a malloc of its own */
    struct tracing *tracing;
    struct helper *helper;
    struct barrier *barrier;
    uint64_t is_glibcs;           /* whether the allocator behind the ledger is */
    uint64_t forked_from;         /* a process id, or 0 */
    uint64_t inherited[COUNTERS]; /* the counts at that fork */
};

extern OURS PER_THREAD int is_the_kits; /* what this thread allocates now is not the program's doing */

int leak_or_cache_is_glibcs(void);
void leak_or_cache_trim(void);

/* For a block that does not pass through malloc's family. Either takes null. */
OURS void *count_allocation(void *block);
OURS void count_free(void *block);

/* --- entry_points.c and rebind.c, for another allocator than glibc's */

struct rebinding {
    const char *name; /* null at the end of a list */
    void *wrapper, **real;
};

OURS void count_entry_points(void *allocator);
OURS void rebind(void *inside, const struct rebinding *all);

/* --- barrier.c */

extern OURS struct barrier barrier;
extern OURS PER_THREAD uint64_t turn_passed;
OURS void wait_at_barrier(void);

static inline void pass_barrier(void) {
    if (__builtin_expect(__atomic_load_n(&barrier.turn, __ATOMIC_RELAXED) != turn_passed, 0)) wait_at_barrier();
}

/* --- trace.c and python.c, for --owner */

enum { SIZE_STEP = 16, SIZE_CLASSES = 4096, FRAMES = 24, SAMPLES = 2048 };
enum { NOT_TRACING, TRACING, ONLY_FREES };

/* Where a block that is still live was allocated. */
struct sample {
    uint64_t size;
    uint64_t weight; /* how many allocations it stands for */
    uint64_t frames[FRAMES];
    char python[3888]; /* a line for each frame, the innermost first. It fills the sample up to 4 KiB. */
};

struct tracing {
    uint64_t mode;
    uint64_t samples_touched;        /* which have become resident */
    uint8_t is_traced[SIZE_CLASSES]; /* the last class takes all larger sizes */
    uint64_t keys[SAMPLES];          /* each block's address, in a form that no census takes for a pointer; or 0 */
    struct sample samples[SAMPLES];
};

extern OURS struct tracing tracing;
OURS void prepare_tracing(void);
OURS void trace_allocation(void *block, size_t size);
OURS void trace_free(void *block);
OURS void prepare_python_frames(void);
OURS void write_python_frames(char *text, size_t room);

/* --- helper.c, for a server */

enum { RUN_PYTHON, TRIM };

struct helper {
    uint64_t wanted_in, running_in; /* process ids, so that neither holds in the child of a fork */
    uint64_t asked, answered, command;
    uint64_t footprint; /* the address space that malloc had taken at the last command, if it can say */
    char code[4096];
    char mailbox[2 << 20]; /* for the code's answer */
};

extern OURS struct helper helper;
OURS void start_helper(void);

#endif
