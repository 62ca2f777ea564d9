/* The census as a program of its own, so that neither the copy nor a fault in reading it is the kit's.
 *
 *   census PID MEMORY_FD PAGEMAP_FD EXPECTED_BYTES ROOM_BYTES HARMLESS_BLOCKS
 *
 * It says "ready", and the kit pauses the process. Then it reads lines of "region START END SHARED LIBC" and
 * "root VALUE", in hexadecimal, to the end of its input. A root is a value in a register, or one that the kernel keeps
 * for the process. It says "copied", and the kit lets the process go. Last comes "done FREE_RESIDENT", and a
 * `struct row` for each live block.
 * In place of any of these it may say "failed WHY".
 */
#include "census.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static uint64_t *roots;
static size_t root_count;

void give_up(const char *why) {
    printf("failed %s\n", why);
    exit(1);
}

void *zeroed(size_t count, size_t size) {
    void *array = calloc(count, size);
    if (!array) give_up("there was no memory to walk its heap");
    return array;
}

/* An array's room is the next power of two, so it is full whenever its count is one. */
void *with_room(void *array, size_t count, size_t size) {
    if (count & (count - 1)) return array;
    array = realloc(array, (count ? 2 * count : 1) * size);
    if (!array) give_up("there was no memory to walk its heap");
    return array;
}

static void say(const char *word) {
    puts(word);
    fflush(stdout);
}

static void read_input(void) {
    char line[128];
    while (fgets(line, sizeof line, stdin)) {
        address start, end, value;
        int is_shared, is_libc;
        if (sscanf(line, "region %" SCNx64 " %" SCNx64 " %d %d", &start, &end, &is_shared, &is_libc) == 4) {
            regions = with_room(regions, region_count, sizeof *regions);
            regions[region_count++] = (struct region){start, end, is_shared, is_libc, NULL};
        } else if (sscanf(line, "root %" SCNx64, &value) == 1) {
            roots = with_room(roots, root_count, sizeof *roots);
            roots[root_count++] = value;
        }
    }
    if (!region_count) give_up("it has ended");
}

struct row {
    uint64_t start, size;
    uint32_t is_lost, digest;
};

/* Of the start of a block, to tell it from a later one at the same address. */
static uint32_t digest_of(const struct block *block) {
    enum { DIGESTED = 8 * WORD };
    const uint64_t scatter = 0x9E3779B97F4A7C15; /* 2^64 over the golden ratio */
    uint64_t digest = 0;
    for (uint64_t offset = 0; offset < block->size && offset < DIGESTED; offset += WORD) {
        digest = (digest ^ word_at(block->start + offset)) * scatter;
        digest ^= digest >> 32;
    }
    return digest;
}

static void write_blocks(void) {
    printf("done %" PRIu64 "\n", free_resident);
    for (const struct block *block = blocks; block < blocks + block_count; block++) {
        if (block->state == FREE) continue;
        struct row row = {block->start, block->size, block->state == LOST, digest_of(block)};
        fwrite_unlocked(&row, sizeof row, 1, stdout);
    }
}

int main(int count, char **arguments) {
    enum { PID = 1, MEMORY_FD, PAGEMAP_FD, EXPECTED_BYTES, ROOM_BYTES, HARMLESS_BLOCKS, ARGUMENTS };
    if (count != ARGUMENTS) give_up("it was called wrongly");
    long long given[ARGUMENTS];
    for (int k = PID; k < ARGUMENTS; k++) given[k] = atoll(arguments[k]);

    static char output[1 << 16]; /* as much as a pipe holds */
    setvbuf(stdout, output, _IOFBF, sizeof output);
    prepare_copy(given[EXPECTED_BYTES], given[ROOM_BYTES]);
    say("ready");
    read_input();
    copy_regions(given[PID], given[MEMORY_FD], given[PAGEMAP_FD]);
    say("copied");
    walk_heap();
    find_lost(roots, root_count, given[HARMLESS_BLOCKS]);
    write_blocks();
    return 0;
}
