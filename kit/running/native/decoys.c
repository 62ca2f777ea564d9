/* Tells large blocks from decoys.
 *
 * Malloc gives a large block a mapping of its own, and keeps no list of those, only their total. So each is known by
 * its header alone, at the start of a page. Other data can look like one: a decoy. Python's small objects sometimes
 * make one, and a JVM has several. The true blocks are the candidates that add up to malloc's total.
 */
#include "census.h"

#include <stdlib.h>

enum { USUAL_SMALLEST = 128 << 10 }; /* malloc maps nothing smaller unless it is told to, or realloc shrinks a block */
enum { ROUND_SIZE = 1 << 16 };       /* the number 2 before other small numbers reads as a multiple of this */
enum { MOST_SUMS = 1 << 28 };        /* that are worked out in the search, which then takes about a second */

static address end_of(const struct candidate *candidate) { return candidate->start + candidate->size; }

/* As a rule there is no decoy but in the data of a true block. */
static uint64_t sum_of_outermost(struct candidate *all, size_t count, uint64_t total) {
    uint64_t sum = 0;
    address covered = 0;
    for (struct candidate *candidate = all; candidate < all + count; candidate++) {
        candidate->is_decoy = candidate->start < covered || candidate->size > total;
        if (candidate->is_decoy) continue;
        sum += candidate->size;
        covered = end_of(candidate);
    }
    return sum;
}

bool outermost_are_all(struct candidate *all, size_t count, uint64_t at_most, uint32_t by_malloc) {
    uint64_t sum = sum_of_outermost(all, count, at_most);
    for (size_t k = 0; k < count; k++) by_malloc -= !all[k].is_decoy;
    return sum <= at_most && by_malloc == 0;
}

/* A true block starts and ends where a mapping did, though the kernel may since have merged it with a neighbour. */
static bool meets_an_edge(const struct candidate *all, size_t count, size_t k) {
    address start = all[k].start, end = end_of(all + k);
    if (region_holding(start)->start == start || region_holding(end - 1)->end == end) return true;
    if (k > 0 && end_of(all + k - 1) == start) return true;
    return k + 1 < count && all[k + 1].start == end;
}

static int by_start(const void *wanted, const void *candidate) {
    address a = *(const address *)wanted, b = ((const struct candidate *)candidate)->start;
    return (a > b) - (a < b);
}

static void look_for_holders(address page, struct candidate *all, size_t count) {
    const uint64_t *words = words_at(page);
    for (size_t k = 0; words && k < page_size / WORD; k++) {
        address start = words[k] - HEADER;
        if (start & (page_size - 1)) continue;
        struct candidate *candidate = bsearch(&start, all, count, sizeof *all, by_start);
        if (candidate) candidate->is_held = true;
    }
}

/* A decoy can have the size and the place of a true block. But malloc never returned its address, so nobody has that. */
static void find_held(struct candidate *all, size_t count) {
    for (const struct region *region = regions; region < regions + region_count; region++) {
        if (!region->tables) continue;
        for (address page = region->start; page < region->end; page = past_holes(page + page_size))
            look_for_holders(page, all, count);
    }
}

struct suspect {
    struct candidate *candidate;
    int signs; /* of being a decoy */
};

static int likeliest_first(const void *one, const void *other) {
    const struct suspect *a = one, *b = other;
    if (a->candidate->is_held != b->candidate->is_held) return a->candidate->is_held - b->candidate->is_held;
    if (a->signs != b->signs) return b->signs - a->signs;
    return (a->candidate->size > b->candidate->size) - (a->candidate->size < b->candidate->size);
}

/* Marks suspects whose pages add up to `excess` as decoys, going no further down the list than it must. */
static bool mark_decoys(const struct suspect *suspects, size_t count, uint64_t excess) {
    if (!count || excess > MOST_SUMS / count) return false;
    uint32_t *reached_by = zeroed(excess + 1, sizeof *reached_by); /* for each sum, 1 + the suspect that made it */
    for (size_t k = 0; k < count && !reached_by[excess]; k++) {
        uint64_t pages = suspects[k].candidate->size / page_size;
        for (uint64_t sum = excess; sum >= pages; sum--)
            if (!reached_by[sum] && (sum == pages || reached_by[sum - pages])) reached_by[sum] = k + 1;
    }
    while (reached_by[excess]) {
        struct candidate *decoy = suspects[reached_by[excess] - 1].candidate;
        decoy->is_decoy = true;
        excess -= decoy->size / page_size;
    }
    free(reached_by);
    return excess == 0;
}

/* A candidate with no sign of being a decoy is never left out. If only that would make the total agree, a thread is
 * inside malloc, and the census is better tried again. */
bool find_decoys(struct candidate *all, size_t count, uint64_t total) {
    if (sum_of_outermost(all, count, total) == total) return true;
    if (!count) return false;

    find_held(all, count);
    struct suspect *suspects = zeroed(count, sizeof *suspects);
    size_t suspect_count = 0;
    uint64_t pages = 0;
    for (size_t k = 0; k < count; k++) {
        struct candidate *candidate = all + k;
        if (candidate->size > total) continue;
        int signs = candidate->is_decoy; /* it starts inside another */
        signs += k + 1 < count && all[k + 1].start < end_of(candidate); /* or another starts inside it */
        signs += candidate->size < USUAL_SMALLEST;
        signs += candidate->size % ROUND_SIZE == 0;
        signs += !meets_an_edge(all, count, k);
        if (signs) suspects[suspect_count++] = (struct suspect){candidate, signs};
        candidate->is_decoy = false;
        pages += candidate->size / page_size;
    }
    qsort(suspects, suspect_count, sizeof *suspects, likeliest_first);
    bool adds_up = pages > total / page_size && mark_decoys(suspects, suspect_count, pages - total / page_size);
    free(suspects);
    return adds_up;
}
