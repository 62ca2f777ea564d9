/* Gives each block one parent: the block before it on the cheapest path from a root.
 *
 * Where a block has a dominator, that path goes through it. But a stale word, a weak reference or a binding's table of
 * its instances leaves most blocks with none. So each pointer has a toll, which is lowest for those that look most like
 * an owner's.
 */
#include "census.h"
#include <stdlib.h>

enum { OBJECT = 1, NATIVE = 4, INTO_THE_MIDDLE = 8, LAST_WORD = 3, TO_ITS_TYPE = 30 }; /* tolls */
enum { NEVER = 255, AS_INTEGER = 254 };                                                /* as the toll of a kind */
enum { IS_NEW = 1, IS_UNCHANGED = 2 };                                                 /* since the census before */
enum { BUCKETS = 512, FIRST_DIGIT = 24 };
static const uint32_t NONE = UINT32_MAX;

static const uint8_t *tolls, *marks;
static uint32_t *parents, *distances;
static struct { uint32_t *blocks; size_t count; } buckets[BUCKETS]; /* of those to look into, by their distance */
static size_t waiting;
static struct top { uint64_t block; address place; } *tops;
static size_t top_count;
/* What is being looked into: a block, or else a root. */
static uint32_t from, distance, unheld_top = NONE;

static void offer(uint32_t to, uint32_t cost, address place) {
    if (cost >= distances[to]) return;
    parents[to] = from;
    distances[to] = cost;
    size_t k = cost % BUCKETS;
    buckets[k].blocks = with_room(buckets[k].blocks, buckets[k].count, sizeof(uint32_t));
    buckets[k].blocks[buckets[k].count++] = to;
    waiting++;
    if (from != NONE) return;
    tops = with_room(tops, top_count, sizeof *tops);
    tops[top_count++] = (struct top){to, place};
}

static void follow(address place, uint64_t word) {
    const struct block *block = block_holding(word);
    if (!block) return;
    uint32_t to = block - blocks, toll = 0;
    uint64_t offset = word - block->start;
    const struct kind *kind = kinds + kind_of[to], *source = from == NONE ? kinds : kinds + kind_of[from];
    if (kind->role == PYTHON && (offset & ~3ull) != kind->offset) return; /* such as a link of the collector's */
    if (offset && offset + WORD >= block->size) return;                  /* malloc's own, to the next chunk */
    if (kind->role == PYTHON || source->role == PYTHON) toll = OBJECT;
    else toll = offset ? INTO_THE_MIDDLE : NATIVE;

    if (from != NONE) {
        if (marks[from] & IS_UNCHANGED && marks[to] & IS_NEW) return; /* the word is older than the block */
        if (place + WORD >= blocks[from].start + blocks[from].size) toll += LAST_WORD;
        if (source->role == PYTHON && place == blocks[from].start + source->offset + WORD) toll += TO_ITS_TYPE;
    }
    /* Of what nothing holds, a part may have been taken for a top before the whole was met. */
    if (unheld_top != NONE && to != unheld_top && parents[to] == NONE && distances[to] == 0) parents[to] = from;
    offer(to, distance + toll, place);
}

static void follow_all(address place, const uint64_t *words, size_t count) {
    for (size_t k = 0; k < count; k++)
        if (words[k] >> 16 && !(words[k] >> 48)) follow(place + k * WORD, words[k]);
}

static void look_into(uint32_t block, uint32_t reached_at) {
    address start = blocks[block].start;
    uint8_t toll = tolls[kind_of[block]];
    from = block;
    distance = reached_at + (toll == AS_INTEGER ? INTO_THE_MIDDLE : toll);
    if (toll == AS_INTEGER) follow(start, two_digits(word_at(start + FIRST_DIGIT))); /* which may be an address */
    else if (toll != NEVER) visit(start, start + blocks[block].size, follow_all);
}

/* Returns a distance beyond all so far. */
static uint32_t search(uint32_t at) {
    for (; waiting; at++)
        for (size_t k = at % BUCKETS; buckets[k].count; waiting--) {
            uint32_t block = buckets[k].blocks[--buckets[k].count];
            if (distances[block] == at) look_into(block, at);
        }
    from = NONE;
    return at;
}

/* From the leaves up. The distances are no longer needed, and count the children that are still to be added. */
static void write_retained(void) {
    uint64_t *retained = zeroed(block_count + 1, sizeof *retained);
    uint32_t *left = distances;
    for (size_t k = 0; k < block_count; k++) left[k] = 0;
    for (size_t k = 0; k < block_count; k++)
        if (parents[k] != NONE) left[parents[k]]++;
    for (size_t k = 0; k < block_count; k++)
        for (uint32_t block = k; block != NONE && left[block] == 0; block = parents[block]) {
            left[block] = NONE;
            retained[block] += blocks[block].size;
            if (parents[block] == NONE) break;
            retained[parents[block]] += retained[block];
            left[parents[block]]--;
        }
    for (size_t k = 0; k < block_count; k++) answer(&(float){retained[k]}, sizeof(float));
    free(retained);
}

void write_tree(const struct named_root *roots, size_t root_count, const uint8_t *of_kinds, const uint8_t *of_blocks) {
    tolls = of_kinds;
    marks = of_blocks;
    parents = zeroed(block_count + 1, sizeof *parents);
    distances = zeroed(block_count + 1, sizeof *distances);
    for (size_t k = 0; k < block_count; k++) parents[k] = distances[k] = NONE;

    from = NONE;
    for (const struct named_root *root = roots; root < roots + root_count; root++) {
        const struct block *block = block_holding(root->start);
        distance = (uint8_t)root->toll + 1;
        if (root->start != root->end) visit(root->start, root->end, follow_all);
        else if (block) offer(block - blocks, distance, root->start);
    }
    /* Stacks are full of stale words, so they get only what no root with a name leads to. */
    distance = search(0);
    visit_roots(follow_all);
    uint32_t beyond = search(distance);
    for (unheld_top = 0; unheld_top < block_count; unheld_top++) {
        if (distances[unheld_top] != NONE) continue;
        distances[unheld_top] = 0;
        look_into(unheld_top, beyond);
        beyond = search(beyond);
    }

    answer(&(uint64_t){top_count}, WORD);
    answer(tops, top_count * sizeof *tops);
    answer(parents, block_count * sizeof *parents);
    write_retained();
}
