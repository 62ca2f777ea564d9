/* A program that works in a loop until it is ended, in the way that its first argument names. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 4008, AT_ONCE = 10000, RING = 50, MOST_KEPT = 1 << 20 };
static void *kept[MOST_KEPT];

__attribute__((noinline)) void *make_frame(void) { return memset(malloc(BLOCK), 1, BLOCK); }
__attribute__((noinline)) void *make_plan(void) { return memset(malloc(BLOCK), 2, BLOCK); }

static void pin_free_pages(void) {
    for (int k = 0; k < AT_ONCE; k++) kept[k] = make_plan();
    for (int k = 0; k < AT_ONCE; k++)
        if (k % 100 != 99) free(kept[k]), kept[k] = NULL;
}

int main(int count, char **arguments) {
    const char *way = arguments[1];
    long steps = count > 2 ? atol(arguments[2]) : MOST_KEPT;
    if (!strcmp(way, "pins")) pin_free_pages();
    if (!strcmp(way, "lost-once"))
        for (int k = 0; k < AT_ONCE; k++) make_frame();
    for (long n = 0; n < steps; n++) {
        free(make_plan());
        if (strstr(way, "loses")) make_frame();
        if (strstr(way, "caches")) kept[n] = make_plan();
        if (!strcmp(way, "fills") && n == 100)
            for (int k = 0; k < AT_ONCE; k++) kept[k] = make_plan();
        if (!strcmp(way, "disguises")) { /* in a ring, and in a form that no census can read */
            if (n >= RING) free((void *)((size_t)kept[n % RING] ^ 0x5DEECE66D5A5));
            kept[n % RING] = (void *)((size_t)make_plan() ^ 0x5DEECE66D5A5);
        }
        printf("frame %ld done\n", n);
        fflush(stdout);
        usleep(2000);
    }
    if (!strcmp(way, "caches")) {
        for (long n = 0; n < steps; n++) free(kept[n]);
        usleep(200000);
    }
    return 0;
}
