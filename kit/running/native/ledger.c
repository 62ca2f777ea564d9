/* The ledger: counts the bytes and blocks that malloc's family hands out and takes back.
 *
 * It is preloaded into the worker, or into a program, in front of whichever allocator that uses. It uses no Python API,
 * so one build serves every interpreter. A block counts at its usable size, which is known at both ends of its life
 * without a header of our own.
 */
#define _GNU_SOURCE
#include "ledger.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* A part that is 0 here is not in the build. */
#ifndef WITH_TRACING
#define WITH_TRACING 0
#endif
#ifndef WITH_HELPER
#define WITH_HELPER 0
#endif

/* The allocator behind the ledger. */
static struct {
    void *(*malloc)(size_t), *(*calloc)(size_t, size_t), *(*realloc)(void *, size_t), *(*memalign)(size_t, size_t);
    void (*free)(void *);
    size_t (*usable_size)(void *); /* null until `start`, or if it has none; then blocks count as empty */
    int is_glibcs, is_a_sanitizers, is_found;
} next;

static struct slot slots[SLOTS];
static volatile struct directory directory = {"leak-or-cache 3"};
PER_THREAD int is_the_kits;
static PER_THREAD struct slot *mine;
static pthread_key_t on_thread_exit;
static int ready;

/* A script may start a program that was built with a sanitizer. The ledger then only passes each call on, as a jump
 * that leaves no frame. ASan would still end the program because another library comes before it, unless told not to. */
__attribute__((weak)) size_t __sanitizer_get_allocated_size(const void *);
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static void *library_of(void *function) {
    Dl_info found;
    return dladdr(function, &found) ? found.dli_fbase : NULL;
}

/* At the first call of all, when there is one thread. Before glibc 2.34 the search itself calls calloc, and does without
 * the block if that fails. */
static int find_next(void) {
    static int is_searching;
    if (is_searching) return 0;
    is_searching = 1;
    next.malloc = dlsym(RTLD_NEXT, "malloc");
    next.calloc = dlsym(RTLD_NEXT, "calloc");
    next.realloc = dlsym(RTLD_NEXT, "realloc");
    next.memalign = dlsym(RTLD_NEXT, "memalign");
    next.free = dlsym(RTLD_NEXT, "free");
    next.is_glibcs = library_of(next.malloc) == library_of(gnu_get_libc_version);
    if (next.is_glibcs) next.usable_size = malloc_usable_size;
    next.is_a_sanitizers = __sanitizer_get_allocated_size != NULL;
    return next.is_found = 1;
}

static inline int has_next(void) { return next.is_found || find_next(); }

/* Only once the allocator has started. Before that, tcmalloc's would itself allocate. */
static void find_usable_size(void) {
    void *found = dlsym(RTLD_NEXT, "malloc_usable_size");
    if (library_of(found) == library_of(next.malloc)) next.usable_size = found;
}

static void give_back(void *slot) {
    mine = slots;
    ((struct slot *)slot)->thread = 0;
    __atomic_store_n(&((struct slot *)slot)->taken, 0, __ATOMIC_RELEASE);
}

void leak_or_cache_read(uint64_t *totals) {
    for (int k = 0; k < COUNTERS; k++) totals[k] = 0;
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        for (int k = 0; k < COUNTERS; k++) totals[k] += __atomic_load_n(slot->count + k, __ATOMIC_RELAXED);
}

static void note_fork(void) {
    barrier.turn += barrier.turn % 2; /* a pause is of the parent alone */
    directory.forked_from = getppid();
    leak_or_cache_read((uint64_t *)directory.inherited);
}

static int sees_malloc(void) {
    uint64_t before = slots->count[ALLOCATIONS];
    void *volatile block = malloc(1);
    free(block);
    return next.usable_size && slots->count[ALLOCATIONS] > before;
}

__attribute__((constructor)) static void start(void) {
    if (!has_next() || next.is_a_sanitizers) return;
    find_usable_size();
    if (!sees_malloc()) return;
    if (!next.is_glibcs) count_entry_points(next.malloc);
    ready = pthread_key_create(&on_thread_exit, give_back) == 0;
    pthread_atfork(NULL, NULL, note_fork);
    if (WITH_TRACING) {
        prepare_tracing();
        directory.tracing = &tracing;
    }
    if (WITH_HELPER) directory.helper = &helper;
    directory.barrier = &barrier;
    directory.is_glibcs = next.is_glibcs;
    directory.slots = slots;
}

static long threads_seen; /* that have allocated, and may have ended since */

long leak_or_cache_threads(void) { return threads_seen; }

static struct slot *claim(void) {
    if (!ready) return slots;
    __atomic_fetch_add(&threads_seen, 1, __ATOMIC_RELAXED);
    mine = slots; /* pthread_setspecific may allocate */
    for (struct slot *slot = slots + 1; slot < slots + SLOTS; slot++) {
        if (__atomic_load_n(&slot->taken, __ATOMIC_RELAXED)) continue;
        if (__atomic_exchange_n(&slot->taken, 1, __ATOMIC_ACQUIRE)) continue;
        pthread_setspecific(on_thread_exit, slot);
        slot->thread = (uintptr_t)pthread_self();
        return mine = slot;
    }
    return slots;
}

static inline void count(int which, size_t bytes) {
    struct slot *slot = mine ? mine : claim();
    uint64_t *total = slot->count + which, *blocks = total + ALLOCATIONS;
    if (slot == slots) {
        __atomic_fetch_add(total, bytes, __ATOMIC_RELAXED);
        __atomic_fetch_add(blocks, 1, __ATOMIC_RELAXED);
    } else {
        __atomic_store_n(total, *total + bytes, __ATOMIC_RELAXED);
        __atomic_store_n(blocks, *blocks + 1, __ATOMIC_RELAXED);
    }
}

/* As glibc's malloc_usable_size, which also looks at the next block's header, and so costs a miss of the cache. */
static inline size_t usable_size(void *block) {
    if (!block || !next.usable_size) return 0;
#ifdef __x86_64__ /* elsewhere, pointers may carry a tag that the header lacks */
    enum { WORD = sizeof(size_t), IS_MAPPED = 2, FLAGS = 7 };
    if (next.is_glibcs) {
        size_t header = ((size_t *)block)[-1];
        return (header & ~(size_t)FLAGS) - (header & IS_MAPPED ? 2 * WORD : WORD);
    }
#endif
    return next.usable_size(block);
}

static inline int is_tracing(void) { return WITH_TRACING && tracing.mode; }

static inline void *counted(void *block) {
    if (!block) return NULL;
    size_t size = usable_size(block);
    count(ALLOCATED, size);
    if (is_tracing()) trace_allocation(block, size);
    return block;
}

void *count_allocation(void *block) {
    pass_barrier();
    return counted(block);
}

static inline void counted_as_freed(void *block) {
    pass_barrier();
    count(FREED, usable_size(block));
    if (is_tracing()) trace_free(block);
}

void count_free(void *block) {
    if (block) counted_as_freed(block);
}

#define RETURN_COUNTED(call)                    \
    if (!has_next()) return NULL;               \
    if (next.is_a_sanitizers) return next.call; \
    pass_barrier();                             \
    return counted(next.call)

void *malloc(size_t size) {
    if (WITH_HELPER && helper.wanted_in) start_helper();
    RETURN_COUNTED(malloc(size));
}

void *calloc(size_t n, size_t size) { RETURN_COUNTED(calloc(n, size)); }
void *memalign(size_t alignment, size_t size) { RETURN_COUNTED(memalign(alignment, size)); }
void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
void *valloc(size_t size) { return memalign(getpagesize(), size); }

void *pvalloc(size_t size) {
    size_t rounded = (size + getpagesize() - 1) & -(size_t)getpagesize();
    return valloc(rounded < size ? size : rounded);
}

int posix_memalign(void **result, size_t alignment, size_t size) {
    if (alignment < sizeof(void *) || alignment & (alignment - 1)) return EINVAL;
    void *block = memalign(alignment, size);
    if (!block) return ENOMEM;
    *result = block;
    return 0;
}

void free(void *block) {
    if (!block || !has_next()) return;
    if (next.is_a_sanitizers) return next.free(block);
    counted_as_freed(block);
    next.free(block);
}

/* glibc's reallocarray comes through here too. */
void *realloc(void *block, size_t size) {
    if (!has_next()) return NULL;
    if (next.is_a_sanitizers) return next.realloc(block, size);
    pass_barrier();
    size_t before = usable_size(block);
    if (block && is_tracing()) trace_free(block);
    void *moved = next.realloc(block, size);
    if (block && (moved || size == 0)) count(FREED, before); /* a failed realloc frees nothing */
    return counted(moved);
}

int leak_or_cache_is_glibcs(void) { return next.is_glibcs; }

/* Each is null unless its allocator is there. */
__attribute__((weak)) int mallctl(const char *, void *, size_t *, void *, size_t);
__attribute__((weak)) void MallocExtension_ReleaseFreeMemory(void), mi_collect(_Bool);

/* Asks the allocator to give its free pages back, in its own way. */
void leak_or_cache_trim(void) {
    if (next.is_glibcs) malloc_trim(0);
    else if (mallctl) mallctl("arena.4096.purge", NULL, NULL, NULL, 0); /* that number stands for all */
    else if (MallocExtension_ReleaseFreeMemory) MallocExtension_ReleaseFreeMemory();
    else if (mi_collect) mi_collect(1);
}

/* Takes blocks that the kit itself allocated and freed again off both counts, which leaves their difference as it is. */
void leak_or_cache_discount(uint64_t bytes, uint64_t blocks) {
    for (int k = 0; k < COUNTERS; k++)
        __atomic_fetch_sub(slots->count + k, k < ALLOCATIONS ? bytes : blocks, __ATOMIC_RELAXED);
}
