/* Finds the references that hold each block: the first one, which gives it a parent and a name, and any others.
 *
 * Any word that looks like a pointer may be one, but few are an owner's. So each has a doubt, and a doubtful one counts
 * only for a block that no surer one leads to. Among those of one doubt the search goes breadth first.
 * kit/running/heap/dominance.py then works out which blocks a holder alone keeps alive.
 */
#include "census.h"
#include <stdlib.h>

enum doubt {
    SURE,       /* from a Python object, or from its table */
    NATIVE,     /* from other native code or data to the start of a block. A binding also lists what it only lends. */
    BORROWED,   /* into the middle of a block, out of a capsule, to a type, or from a library's data to an object */
    IN_A_FRAME, /* from a Python function that is running */
    IN_A_RING,  /* from a deque that has a maxlen, which will let go by itself */
    DOUBTFUL,   /* from native code or plain data to a Python object, or in a word that may not be in use */
    WEAK,       /* from a table of weak references, or from one of those to its key or its callback */
    ON_A_STACK, /* from any other word on a stack, which may be stale */
    TO_A_PART,  /* from a library's data into the middle of a block, as a cursor points and an owner seldom does */
    UNHELD,     /* no root leads there */
    DOUBTS
};
/* How to read a Python object, as snapshot.py says for each kind. */
enum { AS_OBJECT, AS_LEAF, AS_INTEGER, AS_LIST, AS_DEQUE, AS_DATA, AS_WEAK, AS_WEAK_TABLE, AS_CAPSULE, AS_FRAME, AS_CODE };
enum { MOST_CHUNKS = 64 };    /* of one thread's frames */
enum { LONGEST_PREFIX = 64 }; /* which may come before an instance's values, or align an array */
/* Offsets in Python's objects and types, which are the same from 3.9 to 3.14. */
enum { LENGTH = 16, FIRST_DIGIT = 24, BASIC_SIZE = 32, ITEM_SIZE = 40, TYPE_FLAGS = 168, INLINE_VALUES = 1 << 2 };
enum { AFTER_THE_REFERENT = 24 }; /* of a weak reference, which holds nothing by that */
enum { LIST_ITEMS = 24, LEFT_BLOCK = 24, LEFT_INDEX = 40, MAXLEN = 64, DEQUE_ITEMS = 64 };
static const uint32_t NONE = UINT32_MAX;

/* If it is from NONE, it is a root's. Among the `others`, a place of 0 marks one that will let go by itself. */
struct reference {
    uint32_t from, to;
    address place; /* of the word */
};
struct references {
    struct reference *all;
    size_t count;
};

static const struct named_root *named;
static size_t named_count;
static const uint8_t *forms;
static const struct age *ages;
static uint32_t *parents, *queue;
static uint8_t *doubts; /* for each block, the least with which it has been met. Once it is reached, that is final. */
static uint8_t *prefixes; /* for each table of a Python object, the bytes before it in its block, which may be stale */
static bool *is_reached;
static size_t queued, taken;
static struct references put_off[DOUBTS], of_roots, others;
static struct chunk { address start, end_of_use, limit; } *chunks; /* of Python's frames */
static size_t chunk_count;
static enum doubt level; /* of the references that count by now */

/* What is being looked into: a block, or else a root. */
static uint32_t from, top = NONE;
static enum doubt least; /* of any reference in it */
static bool is_pythons;  /* it is an object of Python's, or the table of one */
static bool is_global, is_stack;
static address slack; /* where its last word lies, unless that is known to be in use */

static void add(struct references *list, struct reference one) {
    list->all = with_room(list->all, list->count, sizeof one);
    list->all[list->count++] = one;
}

static void reach(struct reference by) {
    is_reached[by.to] = true;
    parents[by.to] = by.from;
    doubts[by.to] = level;
    queue[queued++] = by.to;
    if (by.from == NONE) add(&of_roots, by);
    else if (kinds[kind_of[by.from]].role == PYTHON && kinds[kind_of[by.to]].role != PYTHON) {
        uint64_t offset = word_at(by.place) + 1 - blocks[by.to].start; /* Python 3.12 tags the pointer by taking 1 */
        if (offset <= LONGEST_PREFIX && kinds[kind_of[by.to]].role != CPP) prefixes[by.to] = offset & ~(WORD - 1);
    }
}

static bool is_a_guess(enum doubt doubt) { return doubt == IN_A_FRAME || doubt >= ON_A_STACK; }

/* A further reference to a block. Most are of no interest, and there are millions. */
static void meet_again(struct reference by, enum doubt doubt) {
    bool is_top = parents[by.to] == NONE, is_a_variable = by.from != NONE && forms[kind_of[by.from]] == AS_FRAME;
    if (by.from == NONE) {
        if (is_top || ages[by.to].is_wanted || doubt == IN_A_FRAME) add(&of_roots, by);
    } else if (is_top && by.to != top && doubt <= NATIVE && doubts[by.to] == level && is_a_guess(level)) {
        parents[by.to] = by.from; /* a part had been taken for a top before the whole was met */
    } else if ((ages[by.to].is_wanted || is_a_variable) && by.from != parents[by.to] && by.from != by.to) {
        if (level == UNHELD) return;
        bool holds = doubt <= NATIVE && level != IN_A_RING && level != WEAK;
        if (holds || doubt == IN_A_RING) add(&others, (struct reference){by.from, by.to, holds ? by.place : 0});
    }
}

static void offer(struct reference by, enum doubt doubt) {
    if (is_reached[by.to]) {
        meet_again(by, doubt);
    } else if (doubt <= level && !is_stack) {
        reach(by);
    } else if (doubt < doubts[by.to] || is_stack || ages[by.to].is_wanted) {
        if (doubt < doubts[by.to]) doubts[by.to] = doubt;
        add(put_off + doubt, by);
    }
}

static enum doubt doubt_of(address place, const struct kind *target, uint64_t offset) {
    const struct kind *source = from == NONE ? kinds : kinds + kind_of[from];
    if (target->role != PYTHON) {
        if (forms[source - kinds] == AS_CODE) return DOUBTS; /* up to 3.10, it keeps a frame that has returned */
        if (forms[source - kinds] == AS_FRAME) return DOUBTS; /* it has only objects, and stale words after those */
        if (is_global && offset) return TO_A_PART;
        bool is_its_table = source->role == PYTHON && offset <= LONGEST_PREFIX;
        if (is_its_table) return place == slack ? DOUBTFUL : SURE;
        if (is_pythons && place == slack) return DOUBTFUL;
        return offset ? BORROWED : is_pythons && !is_global ? SURE : NATIVE;
    }
    if (is_global) return BORROWED;
    if (source->role == PYTHON && place == blocks[from].start + source->offset + WORD) return BORROWED;
    return is_pythons && place != slack ? SURE : DOUBTFUL;
}

/* From Python 3.11 a thread's frames lie in a chunk of their own, and its state has the chunk, the top and the limit in
 * a row. The frames above the top have returned, and their variables may point to anything. */
static void note_if_a_chunk_of_frames(address place, address chunk) {
    if (chunk % page_size) return;
    address end_of_use = word_at(place + WORD), limit = word_at(place + 2 * WORD);
    if (end_of_use <= chunk || end_of_use > limit || word_at(chunk + WORD) != limit - chunk) return;
    chunks = with_room(chunks, chunk_count, sizeof *chunks);
    chunks[chunk_count++] = (struct chunk){chunk, end_of_use, limit};
    for (int k = 0; k < MOST_CHUNKS && (chunk = word_at(chunk)); k++) { /* the earlier ones of a deep stack */
        chunks = with_room(chunks, chunk_count, sizeof *chunks);
        limit = chunk + word_at(chunk + WORD);
        chunks[chunk_count++] = (struct chunk){chunk, limit, limit};
    }
}

/* The main thread's state is among the roots, and may come after its chunk there. */
static void note_chunks_of_frames(address place, const uint64_t *words, size_t count) {
    for (size_t k = 0; k < count; k++)
        if (words[k] >> 16 && !(words[k] >> 48)) note_if_a_chunk_of_frames(place + k * WORD, words[k]);
}

/* Of a word on a stack. Before Python 3.11 a frame is an object, and the stack points to that. */
static enum doubt doubt_on_a_stack(address place, uint32_t to) {
    for (const struct chunk *chunk = chunks; chunk < chunks + chunk_count; chunk++)
        if (chunk->start <= place && place < chunk->limit) return place < chunk->end_of_use ? IN_A_FRAME : DOUBTS;
    for (size_t k = 0; k < named_count; k++)
        if (named[k].start <= place && place < named[k].end) return DOUBTS; /* it has been followed as a global */
    return forms[kind_of[to]] == AS_FRAME ? IN_A_FRAME : ON_A_STACK;
}

static void follow(address place, uint64_t word) {
    const struct block *block = block_holding(word);
    if (!block) note_if_a_chunk_of_frames(place, word);
    if (!block) return;
    uint32_t to = block - blocks;
    uint64_t offset = word - block->start;
    const struct kind *kind = kinds + kind_of[to];
    if (kind->role == PYTHON && (offset & ~3ull) != kind->offset) return; /* such as a link of the collector's */
    if (offset && offset + WORD >= block->size) return;                   /* malloc's own, to the next chunk */
    if (from != NONE && ages[from].unchanged > ages[to].in_place) return; /* the word is older than the block */
    enum doubt doubt = is_stack ? doubt_on_a_stack(place, to) : doubt_of(place, kind, offset);
    if (doubt == DOUBTS) return;
    offer((struct reference){from, to, place}, doubt > least ? doubt : least);
}

static void follow_all(address place, const uint64_t *words, size_t count) {
    for (size_t k = 0; k < count; k++)
        if (words[k] >> 16 && !(words[k] >> 48)) follow(place + k * WORD, words[k]);
}

/* --- Looking into a block */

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
    least = (int64_t)word_at(object + MAXLEN) < 0 ? SURE : IN_A_RING;
    for (size_t k = 0; left && k < block_count; k++, first = 0) {
        const struct block *block = block_holding(place);
        if (!block || block->start != place || is_reached[block - blocks]) break;
        uint64_t count = left < DEQUE_ITEMS - first ? left : DEQUE_ITEMS - first;
        is_reached[block - blocks] = true;
        parents[block - blocks] = deque;
        look_through(block - blocks, place + (1 + first) * WORD, place + (1 + first + count) * WORD);
        left -= count;
        place = word_at(place + (1 + DEQUE_ITEMS) * WORD);
    }
    least = SURE;
}

static void look_into_object(uint32_t block) {
    address object = object_in(block), type = kinds[kind_of[block]].word;
    uint64_t size = word_at(type + BASIC_SIZE) + word_at(type + ITEM_SIZE) * word_at(object + LENGTH);
    from = block;
    slack = 0;
    visit(blocks[block].start, object - HEADER, follow_all); /* what comes before the collector's links */
    address start = forms[kind_of[block]] == AS_WEAK ? object + AFTER_THE_REFERENT : object;
    look_through(block, start, word_at(type + TYPE_FLAGS) & INLINE_VALUES ? 0 : object + size);
}

static void look_into(uint32_t block) {
    address start = blocks[block].start;
    uint32_t parent = parents[block] == NONE ? block : parents[block];
    uint8_t form = forms[kind_of[block]], of_parent = forms[kind_of[parent]];
    from = block;
    least = form == AS_WEAK || form == AS_WEAK_TABLE ? WEAK : form == AS_CAPSULE ? BORROWED : SURE;
    if (form == AS_CODE) least = DOUBTFUL; /* it holds only constants, and its instructions remember other objects */
    is_pythons = kinds[kind_of[block]].role == PYTHON;
    if (is_pythons) {
        slack = 0;
        if (form == AS_INTEGER) follow(start, two_digits(word_at(start + FIRST_DIGIT))); /* it may be an address */
        if (form == AS_DEQUE) look_into_deque(block);
        if (form != AS_INTEGER && form != AS_LEAF) look_into_object(block);
        return;
    }
    is_pythons = kinds[kind_of[parent]].role == PYTHON && of_parent != AS_DATA && of_parent != AS_INTEGER;
    if (of_parent == AS_DATA) least = DOUBTFUL;
    bool is_of_a_list = of_parent == AS_LIST && word_at(object_in(parent) + LIST_ITEMS) == start;
    uint64_t length = is_of_a_list ? word_at(object_in(parent) + LENGTH) : 0;
    bool is_spare = (is_of_a_list && !length) || (of_parent == AS_DEQUE && blocks[block].size > DEQUE_ITEMS * WORD);
    if (!is_spare) look_through(block, start + prefixes[block], start + length * WORD);
}

/* --- The search */

static void search_up_to(size_t end) {
    is_global = is_stack = false;
    while (taken < queued && taken < end) look_into(queue[taken++]);
}

static void start_on_a_root(bool of_a_library) {
    from = NONE;
    slack = 0;
    least = SURE;
    is_global = of_a_library;
    is_pythons = false;
    is_stack = !of_a_library;
}

/* Each joins the search at its own depth, so that a block gets its name from the user's code if it can. */
static void search_from_the_named(void) {
    for (uint64_t depth = 0, deepest = 0; depth <= deepest; depth++) {
        for (const struct named_root *root = named; root < named + named_count; root++) {
            if (root->depth > deepest) deepest = (uint8_t)root->depth;
            if (root->depth != depth) continue;
            const struct block *block = block_holding(root->start);
            start_on_a_root(true);
            if (root->start != root->end) visit(root->start, root->end, follow_all);
            else if (block) offer((struct reference){NONE, block - blocks, root->start}, SURE);
        }
        search_up_to(queued);
    }
    search_up_to(SIZE_MAX);
}

/* A stale word may lead to a part of what another leads to. So guesses are followed one at a time, each to its end. */
static void search_from_those_put_off(void) {
    for (size_t k = 0; k < put_off[level].count; k++) {
        struct reference by = put_off[level].all[k];
        if (is_reached[by.to]) meet_again(by, level);
        else reach(by);
        top = by.to;
        if (is_a_guess(level)) search_up_to(SIZE_MAX);
    }
    search_up_to(SIZE_MAX);
    free(put_off[level].all);
}

static void search_the_unheld(void) {
    for (top = 0; top < block_count; top++) {
        if (is_reached[top]) continue;
        reach((struct reference){NONE, top, 0});
        of_roots.count--;
        search_up_to(SIZE_MAX);
    }
}

/* From the leaves up. The queue is no longer needed, and counts the children that are still to be added. */
static void write_sums(void) {
    uint64_t *sums = zeroed(block_count + 1, sizeof *sums);
    uint32_t *left = queue;
    for (size_t k = 0; k < block_count; k++) left[k] = 0;
    for (size_t k = 0; k < block_count; k++)
        if (parents[k] != NONE) left[parents[k]]++;
    for (size_t k = 0; k < block_count; k++)
        for (uint32_t block = k; block != NONE && left[block] == 0; block = parents[block]) {
            left[block] = NONE;
            sums[block] += blocks[block].size;
            if (parents[block] == NONE) break;
            sums[parents[block]] += sums[block];
            left[parents[block]]--;
        }
    for (size_t k = 0; k < block_count; k++) answer(&(float){sums[k]}, sizeof(float));
    free(sums);
}

static void write_references(const struct references *list) {
    answer(&(uint64_t){list->count}, WORD);
    answer(list->all, list->count * sizeof *list->all);
}

void write_tree(const struct named_root *roots, size_t root_count, const uint8_t *of_kinds,
                const struct age *of_blocks) {
    named = roots;
    named_count = root_count;
    forms = of_kinds;
    ages = of_blocks;
    parents = zeroed(block_count + 1, sizeof *parents);
    queue = zeroed(block_count + 1, sizeof *queue);
    doubts = zeroed(block_count + 1, sizeof *doubts);
    prefixes = zeroed(block_count + 1, sizeof *prefixes);
    is_reached = zeroed(block_count + 1, sizeof *is_reached);
    for (size_t k = 0; k < block_count; k++) doubts[k] = DOUBTS;

    search_from_the_named();
    for (level = NATIVE; level < UNHELD; level++) {
        if (level == IN_A_FRAME) {
            visit_roots(note_chunks_of_frames);
            start_on_a_root(false);
            visit_roots(follow_all);
        }
        search_from_those_put_off();
    }
    search_the_unheld();
    free(doubts); /* to make room for the sums */
    free(prefixes);
    free(is_reached);

    write_references(&of_roots);
    write_references(&others);
    answer(parents, block_count * sizeof *parents);
    write_sums();
}
