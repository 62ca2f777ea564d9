/* Healthy heaps that a thread uses without coming to the barrier. With a second argument, it also loses blocks.
 * It says "ready", and for each byte of its input it allocates some more and says so again.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST = 1 << 20, AT_ONCE = 20000 };
static void *volatile table[MOST];
static volatile long filled = 1;
static int loses;

static void lose_some(void) {
    for (int k = 0; k < 9 * loses; k++) memset(malloc(3000), 1, 3000);
}

/* It saves no register on the stack. */
__attribute__((noinline)) static int is_asked_for_more(void) {
    static char byte;
    return write(1, "ready\n", 6) == 6 && read(0, &byte, 1) == 1;
}

static void *shuffles(void *_) {
    for (unsigned long dice = 1;; dice = dice * 6364136223846793005ul + 1) {
        long one = (dice >> 40) % filled, other = (dice >> 20 & (MOST - 1)) % filled;
        void *moving = table[one];
        table[one] = table[other];
        table[other] = moving;
    }
}

static void *maps_and_unmaps(void *_) {
    for (size_t size = 8 << 20;;)
        munmap(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0), size);
}

/* Only a register has the head. What malloc left of it on the stack is wiped. */
__attribute__((noinline)) static void wipe_stack(void) { explicit_bzero(__builtin_alloca(4096), 4096); }

static int keeps_a_list_in_a_register(void) {
    void **head = NULL;
    do {
        for (int k = 0; k < 100; k++) {
            void **link = calloc(1, 200);
            *link = head;
            head = link;
        }
        lose_some();
        wipe_stack();
    } while (is_asked_for_more());
    return *(void *volatile *)head == NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    loses = count > 2;
    if (!strcmp(arguments[1], "register")) return keeps_a_list_in_a_register();
    pthread_create(&thread, NULL, strcmp(arguments[1], "shuffles") ? maps_and_unmaps : shuffles, NULL);
    do {
        for (int k = 0; k < AT_ONCE; k++) table[filled + k] = calloc(1, 40);
        filled += AT_ONCE;
        lose_some();
    } while (is_asked_for_more());
    return 0;
}
