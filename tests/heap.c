/* A program with a heap of known content, for testing the census. It is built against several releases of glibc.
 *
 * It keeps some blocks and loses others, in every kind of place that malloc has, prints what it did, and waits.
 * With a seed and a count, it first overwrites so many words of malloc's own bookkeeping.
 */
#define _GNU_SOURCE
#include <gnu/libc-version.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 3, KEPT = 3000, LOST = 50, LOST_SIZE = 1000, LARGE = 1 << 20, WIDE = 100000 };
static void *kept[THREADS + 1][KEPT];
static void *volatile wide[800];
static pthread_barrier_t done;
/* These start a page, as the header of a large block would. The second even gives a size that ends in a mapping. */
volatile struct { long none; int two, three; } __attribute__((aligned(4096))) decoy;
volatile struct { long none; short two, one; char room[1 << 16]; } __attribute__((aligned(4096))) near_decoy;

static void *fill(void *slot) {
    void **own = slot;
    for (int k = 0; k < LOST; k++) memset(malloc(LOST_SIZE), 1, LOST_SIZE);
    for (int k = 0; k < KEPT; k++) own[k] = calloc(1, 8 + k % 100 * 8);
    for (int k = 0; k < KEPT; k += 3) { /* into the thread's cache, the fast bins and the others */
        free(own[k]);
        own[k] = NULL;
    }
    own[0] = (char *)calloc(1, 4000) + 2000; /* only a pointer into its middle */
    own[3] = calloc(1, LARGE);
    *(void **)own[3] = calloc(1, 48); /* reached only through a block in a mapping of its own */
    if (posix_memalign(own + 6, 4096, LARGE)) abort();
    if (own == kept[1]) /* more than one heap of an arena holds */
        for (size_t k = 0; k < sizeof wide / sizeof *wide; k++) wide[k] = calloc(1, WIDE);
    if (own == kept[0]) return NULL;
    pthread_barrier_wait(&done);
    for (;;) pause();
}

static void damage(unsigned seed, int count) {
    char *libc_data = (char *)stdout; /* malloc's own state lies within a few pages of this */
    for (int k = 0; k < count; k++) {
        char *block = kept[rand_r(&seed) % (THREADS + 1)][rand_r(&seed) % (KEPT / 3) * 3 + 1];
        uint64_t *places[] = {
            (uint64_t *)block - 1,                                                /* a chunk's size */
            (uint64_t *)block - rand_r(&seed) % 16,                               /* a free chunk's links */
            (uint64_t *)((uintptr_t)kept[1][1] & -(64ul << 20)) + rand_r(&seed) % 400, /* a heap and its arena */
            (uint64_t *)(libc_data - 0x1400) + rand_r(&seed) % 600,               /* the main arena */
            (uint64_t *)kept[rand_r(&seed) % (THREADS + 1)][3] - 1,               /* a mapping's size */
        };
        uint64_t *place = places[rand_r(&seed) % 5];
        uint64_t values[] = {0, -1, (uintptr_t)place, (uintptr_t)block - 16, *place ^ 1ull << rand_r(&seed) % 64, 16, 34};
        *place = values[rand_r(&seed) % 7];
    }
}

int main(int count, char **arguments) {
    char line[100];
    pthread_t thread;
    decoy.two = 2, decoy.three = 3;
    near_decoy.two = 2, near_decoy.one = 1;
    pthread_barrier_init(&done, NULL, THREADS + 1);
    for (int k = 1; k <= THREADS; k++) pthread_create(&thread, NULL, fill, kept[k]);
    fill(kept[0]);
    pthread_barrier_wait(&done);
    int lost = (THREADS + 1) * LOST;
    int length = sprintf(line, "%s %d %d\n", gnu_get_libc_version(), lost, LOST_SIZE);
    if (count == 3) damage(atoi(arguments[1]), atoi(arguments[2]));
    if (write(1, line, length) != length || read(0, line, 1) < 0) _exit(1);
    _exit(0);
}
