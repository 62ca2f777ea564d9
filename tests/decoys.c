/* A program with large blocks of many sizes, and beside them data that looks like more. It is for testing the census.
 *
 *   decoys PLACE:SIZE...
 *
 * Each argument puts a false header into a mapping of the program's own, which lies among the blocks. Both numbers are
 * in pages. It prints the address of each true block, inverted so that the text is no pointer, and waits.
 */
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, HEADER = 16, IS_MAPPED = 2, OWN_PAGES = 512, LOST = 3, LOST_PAGES = 70 };
static void *volatile kept[16];
static int kept_count;

static void *large(size_t pages) { return malloc(pages * PAGE - 2 * HEADER); }

static void tell(void *block) { printf("%lx ", ~(uintptr_t)block); }

static void *keep(void *block) {
    tell(block);
    return kept[kept_count++] = block;
}

static char *own_mapping(void) {
    return mmap(NULL, OWN_PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void forge(char *page, size_t pages) {
    ((uint64_t *)page)[0] = 0;
    ((uint64_t *)page)[1] = pages * PAGE | IS_MAPPED;
}

static __attribute__((noinline)) void lose(void) {
    for (int k = 0; k < LOST; k++) tell(large(LOST_PAGES));
}

/* Calls leave addresses in the stack, which would make a lost block look reachable. */
static __attribute__((noinline)) void wipe_the_stack(void) {
    volatile char stack[1 << 16];
    for (size_t k = 0; k < sizeof stack; k++) stack[k] = 0;
}

int main(int count, char **arguments) {
    mallopt(M_MMAP_THRESHOLD, 32 * PAGE);
    mallopt(M_TOP_PAD, 0);
    lose();
    forge((char *)keep(large(600)) - HEADER + 5 * PAGE, 3); /* a block's own data may look like a header too */
    char *own = own_mapping();
    keep(large(701)); /* merged with the mappings on both sides of it */
    own_mapping();
    keep(large(48));
    keep(large(33));
    keep(realloc(large(40), 2 * PAGE - 2 * HEADER));
    for (int k = 1; k < count; k++) {
        size_t place, pages;
        if (sscanf(arguments[k], "%zu:%zu", &place, &pages) != 2) return 1;
        forge(own + place * PAGE, pages);
    }
    puts("");
    fflush(stdout);
    wipe_the_stack();
    char answer;
    return read(0, &answer, 1) < 0;
}
