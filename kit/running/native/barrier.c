/* Holds a program's heap still while the kit copies it.
 *
 * No thread is signalled or traced, so no system call ends early, on any processor. A thread stops only when it calls
 * malloc or free by itself, and to the program that is one slow allocation.
 */
#define _GNU_SOURCE
#include "ledger.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { NAP_NANOSECONDS = 1000000, NAPS_WITHOUT_A_HEARTBEAT = 500 };
enum { KEPT_WORDS = 64, SMALLEST_PAGE = 4096 };

struct barrier barrier;
PER_THREAD uint64_t turn_passed;

/* The kit cannot see the registers of a thread that does not come to the barrier, such as one that is asleep. Yet a
 * register may hold the only pointer to a list. So each thread leaves a copy of them here, once after each pause. */
static PER_THREAD volatile uintptr_t registers_when_last_seen[KEPT_WORDS];

/* By futex, which malloc calls too, so that a sandbox allows it. Unlike in usleep, a thread cannot be cancelled there. */
static void nap(void) {
    int never_changes = 0;
    syscall(SYS_futex, &never_changes, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_nsec = NAP_NANOSECONDS});
}

/* Returns the turn in which it was found open. */
static uint64_t await_opening(void) {
    uint64_t turn, heartbeat = 0, naps = 0;
    while ((turn = __atomic_load_n(&barrier.turn, __ATOMIC_ACQUIRE)) % 2) {
        uint64_t latest = turn + __atomic_load_n(&barrier.heartbeat, __ATOMIC_RELAXED); /* a new pause is life too */
        if (latest != heartbeat) naps = 0;
        heartbeat = latest;
        if (++naps < NAPS_WITHOUT_A_HEARTBEAT) nap();
        else __sync_bool_compare_and_swap(&barrier.turn, turn, turn + 1); /* the kit was killed or suspended */
    }
    return turn;
}

/* The registers have just been pushed there, by the caller and by its own callers, such as `operator new`. */
__attribute__((noinline)) static void copy_top_of_stack(void) {
    const uintptr_t *word = __builtin_frame_address(0);
    const uintptr_t *end_of_page = (uintptr_t *)(((uintptr_t)word | (SMALLEST_PAGE - 1)) + 1); /* the stack may end there */
    for (int k = 0; k < KEPT_WORDS; k++) registers_when_last_seen[k] = word + k < end_of_page ? word[k] : 0;
}

void wait_at_barrier(void) {
    __builtin_unwind_init(); /* which pushes the registers onto the stack, where a census finds them */
    int error = errno;
    turn_passed = await_opening();
    copy_top_of_stack();
    errno = error;
}
