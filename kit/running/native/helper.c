/* A thread in a server that does what only its inside can: it trims, and runs the kit's Python.
 *
 * It starts at the first malloc after the kit has asked for it, which the kit does once the server is ready. So a
 * server drops its privileges, enters its namespaces and forks its workers with no thread that it does not know of. The
 * child of a later fork has none either, until the kit asks it too.
 */
#define _GNU_SOURCE
#include "ledger.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

struct helper helper;

/* A command waits this long at most. To be woken instead, the thread would need a descriptor or a signal. */
enum { POLL_MICROSECONDS = 2000 };
/* Its stack is there from the start, or it would show as growth of the mappings. */
static char stack[4 << 20] __attribute__((aligned(1 << 16)));

/* These are null unless the program is Python. */
#define PYTHON __attribute__((weak))
PYTHON int Py_IsInitialized(void), PyGILState_Ensure(void), PyDict_SetItemString(void *, const char *, void *);
PYTHON void *PyDict_New(void), *PyEval_GetBuiltins(void), *PyMemoryView_FromMemory(char *, ssize_t, int);
PYTHON void *PyRun_StringFlags(const char *, int, void *, void *, void *);
PYTHON void PyGILState_Release(int), Py_DecRef(void *), PyErr_Clear(void);
enum { WRITABLE = 0x200, STATEMENTS = 257 }; /* PyBUF_WRITE and Py_file_input */

static void run_python(void) {
    if (!Py_IsInitialized || !PyRun_StringFlags || !Py_IsInitialized()) return;
    int state = PyGILState_Ensure();
    void *names = PyDict_New(), *mailbox = PyMemoryView_FromMemory(helper.mailbox, sizeof helper.mailbox, WRITABLE);
    if (names && mailbox) {
        PyDict_SetItemString(names, "__builtins__", PyEval_GetBuiltins());
        PyDict_SetItemString(names, "mailbox", mailbox);
        Py_DecRef(PyRun_StringFlags(helper.code, STATEMENTS, names, names, NULL));
    }
    PyErr_Clear(); /* whatever went wrong is no business of the program's */
    Py_DecRef(mailbox);
    Py_DecRef(names);
    PyGILState_Release(state);
}

static uint64_t footprint(void) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 info = mallinfo2();
    return leak_or_cache_is_glibcs() ? info.arena + info.hblkhd : 0;
#else
    return 0; /* the older call overflows at 2 GiB */
#endif
}

static void *help(void *unused) {
    is_the_kits = 1;
    for (;; usleep(POLL_MICROSECONDS)) {
        uint64_t asked = __atomic_load_n(&helper.asked, __ATOMIC_ACQUIRE);
        if (asked == helper.answered) continue;
        if (helper.command == TRIM) leak_or_cache_trim();
        else run_python();
        helper.footprint = footprint();
        __atomic_store_n(&helper.answered, asked, __ATOMIC_RELEASE);
    }
    return NULL;
}

void start_helper(void) {
    uint64_t self = getpid();
    if (__atomic_exchange_n(&helper.wanted_in, 0, __ATOMIC_ACQUIRE) != self) return;
    static uint64_t started_in;
    if (__atomic_exchange_n(&started_in, self, __ATOMIC_ACQUIRE) == self) return; /* the kit asked again meanwhile */

    int error = errno;
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all); /* the program's signals must go to its own threads */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, sizeof stack);
    helper.answered = helper.asked;
    if (pthread_create(&thread, &attributes, help, NULL) == 0) helper.running_in = self;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
}
