/* The census as a program of its own, so that neither the copy nor a fault in reading it is the kit's.
 *
 *   census PID MEMORY_FD PAGEMAP_FD EXPECTED_BYTES ROOM_BYTES HARMLESS_BLOCKS
 *
 * It says "ready", and the kit pauses the process. Then it reads lines of "region START END SHARED LIBC FILE" and
 * "root VALUE", in hexadecimal, up to one of "end". A root is a value in a register, or one that the kernel keeps for the
 * process. It says "copied", and the kit lets the process go. Next comes "done FREE_RESIDENT IN_POOLS BLOCKS", and a
 * `struct row` for each live block. In place of any of these it may say "failed WHY".
 * From then on it answers the questions of kit/running/heap/copy.py, until its input ends.
 */
#include "census.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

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
    while (fgets(line, sizeof line, stdin) && line[0] != 'e') {
        address start, end, value;
        int is_shared, is_libc, is_file;
        if (sscanf(line, "region %" SCNx64 " %" SCNx64 " %d %d %d", &start, &end, &is_shared, &is_libc, &is_file) == 5) {
            regions = with_room(regions, region_count, sizeof *regions);
            regions[region_count++] = (struct region){start, end, is_shared, is_libc, is_file, NULL};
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

static uint64_t digest;

static void add_to_digest(address place, const uint64_t *words, size_t count) {
    uint64_t sum = digest;
    for (size_t k = 0; k < count; k++) /* a page that was never touched must count as one of zeros */
        sum += (words[k] ^ words[k] >> 32) * ((place + k * WORD) * SCATTER | 1);
    digest = sum;
}

static uint32_t digest_of(const struct block *block, uint64_t longest) {
    digest = 0;
    visit(block->start, block->start + (block->size < longest ? block->size : longest), add_to_digest);
    return digest ^ digest >> 32;
}

void answer(const void *bytes, size_t size) {
    if (size) fwrite_unlocked(bytes, size, 1, stdout);
}

static void write_blocks(void) {
    enum { DIGESTED = 8 * WORD }; /* enough to tell a block from a later one at the same address */
    printf("done %" PRIu64 " %" PRIu64 " %zu\n", free_resident, in_pools, block_count);
    for (const struct block *block = blocks; block < blocks + block_count; block++) {
        struct row row = {block->start, block->size, block->state == LOST, digest_of(block, DIGESTED)};
        answer(&row, sizeof row);
    }
}

static void *taken(size_t count, size_t size) {
    void *array = zeroed(count + 1, size);
    if (fread(array, size, count, stdin) != count) exit(0);
    return array;
}

static void answer_questions(void) {
    enum { WORDS, KINDS, TREE };
    struct { uint64_t what, count; } question;
    while (fflush(stdout) == 0 && fread(&question, sizeof question, 1, stdin)) {
        if (question.what == WORDS) {
            address *places = taken(question.count, WORD);
            for (size_t k = 0; k < question.count; k++) answer(&(uint64_t){word_at(places[k])}, WORD);
            free(places);
        } else if (question.what == KINDS) {
            find_kinds();
            answer(&(uint64_t){kind_count}, WORD);
            answer(kinds, kind_count * sizeof *kinds);
            answer(kind_of, block_count * sizeof *kind_of);
            for (size_t k = 0; k < block_count; k++) answer(&(uint32_t){digest_of(blocks + k, -1)}, sizeof(uint32_t));
        } else {
            const struct named_root *named = taken(question.count, sizeof *named);
            const uint8_t *forms = taken(kind_count, 1);
            write_tree(named, question.count, forms, taken(block_count, sizeof(struct age)));
        }
    }
}

/* The processor time that a process has used, in nanoseconds. */
static uint64_t time_used_by(int pid) {
    clockid_t clock;
    struct timespec used = {0};
    if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &used);
    return used.tv_sec * 1000000000ull + used.tv_nsec;
}

int main(int count, char **arguments) {
    enum { PID = 1, MEMORY_FD, PAGEMAP_FD, EXPECTED_BYTES, ROOM_BYTES, HARMLESS_BLOCKS, ARGUMENTS };
    if (count != ARGUMENTS) give_up("it was called wrongly");
    long long given[ARGUMENTS];
    for (int k = PID; k < ARGUMENTS; k++) given[k] = atoll(arguments[k]);

    static char output[1 << 16]; /* as much as a pipe holds */
    setvbuf(stdout, output, _IOFBF, sizeof output);
    prepare_copy((struct source){given[PID], given[MEMORY_FD], given[PAGEMAP_FD]}, given[EXPECTED_BYTES], given[ROOM_BYTES]);
    uint64_t time_before = time_used_by(given[PID]);
    say("ready");
    read_input();
    copy_regions();
    say("copied");
    walk_heap();
    find_lost(roots, root_count, given[HARMLESS_BLOCKS]);
    if (time_used_by(given[PID]) > time_before) follow_moved_pointers();
    write_blocks();
    answer_questions();
    return 0;
}
