/* Gives each block one parent: the block before it on the cheapest path from a root.
 *
 * Where a block has a dominator, that path goes through it. But a stale word, a weak reference or a binding's table of
 * its instances leaves most blocks with none. So each pointer has a toll, which is lowest for those that look most like
 * an owner's.
 */
#include "census.h"
#include <stdlib.h>

/* The tolls. */
enum { OBJECT = 1, LAST_WORD = 3, NATIVE = 4, INTO_THE_MIDDLE = 8, TO_ITS_TYPE = 30 };
/* These may be stale, so even a very long path is better. A library's data may point to an object that it only borrowed. */
enum { GLOBAL_TO_OBJECT = 360, ON_A_STACK = 400, DOUBTFUL = 600, WEAK = 1000 };
enum { NEVER = 255, AS_INTEGER = 254, AS_LIST = 253, AS_DEQUE = 252, AS_DATA = 251, AS_WEAK = 250 }; /* for a kind */
enum { BUCKETS = 4096, LONGEST_PREFIX = 64 }; /* which may come before an instance's values, or align an array */
/* Offsets in Python's objects and types, which are the same from 3.9 to 3.14. */
enum { LENGTH = 16, FIRST_DIGIT = 24, BASIC_SIZE = 32, ITEM_SIZE = 40, TYPE_FLAGS = 168, INLINE_VALUES = 1 << 2 };
enum { LIST_ITEMS = 24, LEFT_BLOCK = 24, LEFT_INDEX = 40, DEQUE_ITEMS = 64 };
static const uint32_t NONE = UINT32_MAX;

static const uint8_t *tolls;
static const struct age *ages;
static uint32_t *parents, *distances;
static struct { uint32_t *blocks; size_t count; } buckets[BUCKETS]; /* of those to look into, by their distance */
static size_t waiting;
static struct top { uint64_t block; address place; } *tops;
static size_t top_count;
/* What is being looked into: a block, or else a root. */
static uint32_t from, distance, unheld_top = NONE;
static bool is_pythons; /* it is an object of Python's, or the table of one */
static bool only_objects, is_global;
static address slack;   /* where its last word lies, unless that is known to be in use */

static void offer(uint32_t to, uint32_t cost, address place) {
    if (cost > distances[to]) return;
    if (from == NONE && (cost < distances[to] || parents[to] == NONE)) { /* of several words, one may have a name */
        tops = with_room(tops, top_count, sizeof *tops);
        tops[top_count++] = (struct top){to, place};
    }
    if (cost == distances[to]) return;
    parents[to] = from;
    distances[to] = cost;
    size_t k = cost % BUCKETS;
    buckets[k].blocks = with_room(buckets[k].blocks, buckets[k].count, sizeof(uint32_t));
    buckets[k].blocks[buckets[k].count++] = to;
    waiting++;
}

static void follow(address place, uint64_t word) {
    const struct block *block = block_holding(word);
    if (!block) return;
    uint32_t to = block - blocks, toll = 0;
    uint64_t offset = word - block->start;
    const struct kind *kind = kinds + kind_of[to], *source = from == NONE ? kinds : kinds + kind_of[from];
    if (kind->role == PYTHON && (offset & ~3ull) != kind->offset) return; /* such as a link of the collector's */
    if (kind->role != PYTHON && only_objects) return;
    if (offset && offset + WORD >= block->size) return;                  /* malloc's own, to the next chunk */
    if (kind->role == PYTHON) toll = is_pythons && place != slack ? OBJECT : DOUBTFUL;
    else if (source->role == PYTHON && offset <= LONGEST_PREFIX) toll = place != slack ? OBJECT : DOUBTFUL;
    else toll = (offset ? INTO_THE_MIDDLE : NATIVE) + (place == slack ? LAST_WORD : 0);
    if (is_global && kind->role == PYTHON) toll += GLOBAL_TO_OBJECT;

    if (from != NONE && ages[from].unchanged > ages[to].in_place) return; /* the word is older than the block */
    if (source->role == PYTHON && place == blocks[from].start + source->offset + WORD) toll += TO_ITS_TYPE;
    /* Of what nothing holds, a part may have been taken for a top before the whole was met. */
    if (unheld_top != NONE && to != unheld_top && parents[to] == NONE && distances[to] == 0) parents[to] = from;
    offer(to, distance + toll, place);
}

static void follow_all(address place, const uint64_t *words, size_t count) {
    for (size_t k = 0; k < count; k++)
        if (words[k] >> 16 && !(words[k] >> 48)) follow(place + k * WORD, words[k]);
}

static address object_in(uint32_t block) { return blocks[block].start + kinds[kind_of[block]].offset; }

/* As far as `end`, if that lies in the block. What is left over may hold any stale word. */
static void look_through(uint32_t block, address start, address end) {
    address last = blocks[block].start + blocks[block].size;
    from = block;
    slack = end > start && end <= last ? 0 : last - WORD;
    visit(start, slack ? last : end, follow_all);
}

/* Each of its blocks hangs from the deque itself, and only a part of the first and the last is in use. */
static void look_into_deque(uint32_t deque) {
    address object = object_in(deque), place = word_at(object + LEFT_BLOCK);
    uint64_t first = word_at(object + LEFT_INDEX) % DEQUE_ITEMS, left = word_at(object + LENGTH);
    for (size_t k = 0; left && k < block_count; k++, first = 0) {
        const struct block *block = block_holding(place);
        if (!block || block->start != place || distances[block - blocks] <= distance) return;
        uint64_t count = left < DEQUE_ITEMS - first ? left : DEQUE_ITEMS - first;
        parents[block - blocks] = deque;
        distances[block - blocks] = distance;
        look_through(block - blocks, place + (1 + first) * WORD, place + (1 + first + count) * WORD);
        left -= count;
        place = word_at(place + (1 + DEQUE_ITEMS) * WORD);
    }
}

static void look_into_object(uint32_t block) {
    address object = object_in(block), type = kinds[kind_of[block]].word;
    uint64_t size = word_at(type + BASIC_SIZE) + word_at(type + ITEM_SIZE) * word_at(object + LENGTH);
    visit(blocks[block].start, object - HEADER, follow_all); /* what comes before the collector's links */
    look_through(block, object, word_at(type + TYPE_FLAGS) & INLINE_VALUES ? 0 : object + size);
}

static void look_into(uint32_t block, uint32_t reached_at) {
    address start = blocks[block].start;
    uint32_t parent = parents[block] == NONE ? block : parents[block];
    uint8_t toll = tolls[kind_of[block]], of_parent = tolls[kind_of[parent]];
    from = block;
    distance = reached_at + (toll < AS_WEAK ? toll : toll == AS_WEAK ? WEAK : 0);
    is_pythons = kinds[kind_of[block]].role == PYTHON;
    if (is_pythons) {
        slack = 0;
        if (toll == AS_INTEGER) follow(start, two_digits(word_at(start + FIRST_DIGIT))); /* it may be an address */
        if (toll == AS_DEQUE) look_into_deque(block);
        if (toll != AS_INTEGER && toll != NEVER) look_into_object(block);
        return;
    }
    is_pythons = kinds[kind_of[parent]].role == PYTHON && of_parent != AS_DATA && of_parent != AS_INTEGER;
    if (of_parent == AS_DATA) distance += DOUBTFUL;
    bool is_of_a_list = of_parent == AS_LIST && word_at(object_in(parent) + LIST_ITEMS) == start;
    uint64_t length = is_of_a_list ? word_at(object_in(parent) + LENGTH) : 0;
    bool is_spare = (is_of_a_list && !length) || (of_parent == AS_DEQUE && blocks[block].size > DEQUE_ITEMS * WORD);
    if (!is_spare) look_through(block, start, start + length * WORD);
}

/* Returns a distance beyond all so far. */
static uint32_t search(uint32_t at) {
    for (; waiting; at++)
        for (size_t k = at % BUCKETS; buckets[k].count; waiting--) {
            uint32_t block = buckets[k].blocks[--buckets[k].count];
            if (distances[block] == at) look_into(block, at);
        }
    from = NONE;
    slack = 0;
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

void write_tree(const struct named_root *roots, size_t root_count, const uint8_t *of_kinds,
                const struct age *of_blocks) {
    tolls = of_kinds;
    ages = of_blocks;
    parents = zeroed(block_count + 1, sizeof *parents);
    distances = zeroed(block_count + 1, sizeof *distances);
    for (size_t k = 0; k < block_count; k++) parents[k] = distances[k] = NONE;

    from = NONE;
    is_pythons = true;
    for (const struct named_root *root = roots; root < roots + root_count; root++) {
        const struct block *block = block_holding(root->start);
        distance = (uint8_t)root->toll + 1;
        is_global = root->start != root->end;
        if (is_global) visit(root->start, root->end, follow_all);
        else if (block) offer(block - blocks, distance, root->start);
    }
    /* Stacks are full of stale words. Apart from Python's local variables, they get only what nothing else leads to. */
    distance = ON_A_STACK;
    is_global = false;
    only_objects = true;
    visit_roots(follow_all);
    only_objects = false;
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
