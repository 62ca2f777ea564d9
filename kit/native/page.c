/* Keeps the ledger of a program in a file, one for each process, and can start a thread that does what the kit asks.
 *
 * LEAK_OR_CACHE_PAGES names the folder. LEAK_OR_CACHE_HELPER, if it is set, asks for the thread.
 */
#define _GNU_SOURCE
#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct page *page;
PER_THREAD int is_the_kits;

static char folder[PATH_MAX - 32];
static int has_helper;
static struct slot inherited[SLOTS]; /* the counts at the moment of a fork, which the child starts from */

/* --- The helper */

/* These are null unless the program is Python. */
__attribute__((weak)) int Py_IsInitialized(void), PyGILState_Ensure(void), PyRun_SimpleString(const char *);
__attribute__((weak)) void PyGILState_Release(int);

/* A command waits this long at most. To be woken instead, the thread would need a descriptor or a signal. */
enum { POLL_MICROSECONDS = 2000 };

static void run_python(const char *code) {
    if (!Py_IsInitialized || !PyRun_SimpleString || !Py_IsInitialized()) return;
    int state = PyGILState_Ensure();
    PyRun_SimpleString(code);
    PyGILState_Release(state);
}

static uint64_t footprint(void) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 info = mallinfo2();
    return info.arena + info.hblkhd;
#else
    return 0; /* the older call overflows at 2 GiB */
#endif
}

static void *help(void *unused) {
    is_the_kits = 1;
    for (;; usleep(POLL_MICROSECONDS)) {
        uint64_t asked = __atomic_load_n(&page->asked, __ATOMIC_ACQUIRE);
        if (asked == page->answered) continue;
        if (page->command == TRIM) malloc_trim(0);
        else run_python(page->code);
        page->footprint = footprint();
        __atomic_store_n(&page->answered, asked, __ATOMIC_RELEASE);
    }
    return NULL;
}

static void start_helper(void) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all); /* the program's signals must go to its own threads */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, help, NULL) == 0) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* --- The file */

/* In place of the page's memory. The file gets its name last, so the kit never reads a half-made one. */
static int map_file(const struct slot *counts) {
    char draft[PATH_MAX], path[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/%d.draft", folder, getpid());
    snprintf(path, sizeof path, "%s/%d", folder, getpid());
    int file = open(draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return 0;
    /* With the room taken now, a full disk cannot end the program later. */
    size_t used = has_helper ? sizeof *page : offsetof(struct page, samples);
    int is_made = posix_fallocate(file, 0, used) == 0 && ftruncate(file, sizeof *page) == 0 &&
                  mmap(page, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED;
    close(file);
    if (!is_made) {
        unlink(draft);
        return 0;
    }
    memcpy(page->slots, counts, sizeof page->slots);
    page->address = (uintptr_t)page->slots;
    return rename(draft, path) == 0;
}

static void *private_page(void *place) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
    return mmap(place, sizeof *page, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static void before_fork(void) { memcpy(inherited, slots, sizeof inherited); }

static void in_child(void) {
    int error = errno;
    private_page(page); /* even if it can have no file, it must not count in its parent's */
    if (map_file(inherited) && has_helper) start_helper();
    errno = error;
}

/* Not if the program brings a malloc of its own. */
static int sees_malloc(void) {
    uint64_t before = slots->count[ALLOCATIONS];
    void *volatile block = malloc(1);
    free(block);
    return slots->count[ALLOCATIONS] > before;
}

void share_counts(void) {
    const char *given = getenv("LEAK_OR_CACHE_PAGES");
    if (!given || strlen(given) >= sizeof folder || !sees_malloc()) return;
    strcpy(folder, given);
    has_helper = getenv("LEAK_OR_CACHE_HELPER") != NULL;
    void *place = private_page(NULL);
    if (place == MAP_FAILED) return;
    page = place;
    if (!map_file(slots)) return;
    slots = page->slots;
    pthread_atfork(before_fork, NULL, in_child);
    if (!has_helper) return;
    prepare_tracing();
    start_helper();
}
