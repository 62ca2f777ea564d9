/* The census: which blocks of another process's glibc heap are live, which are free, and which nothing points to.
 *
 * It works on a copy of memory that may be damaged or half written. So an address from that process is only ever a
 * number here: it is read through `word_at`, and every list that it leads along has a bound.
 */
#ifndef CENSUS_H
#define CENSUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t address;
static const uint64_t SCATTER = 0x9E3779B97F4A7C15; /* 2^64 over the golden ratio */
enum { WORD = 8 };
enum { HEADER = 2 * WORD }; /* a chunk of malloc's is this, and then the block */

/* memory.c: the copy */

struct region {
    address start, end;
    bool is_shared;  /* and writable, so its pages count although they belong to a file */
    bool is_libc;    /* the C library's data, where malloc keeps its own */
    bool is_file;
    /* For each page: 1 + its place in the copy, or 0. A stretch with no page in the copy has no table. */
    uint32_t **tables;
};

extern struct region *regions; /* in order of address */
extern size_t region_count, page_size;

/* The process that is copied, and its open /proc/PID/mem and /proc/PID/pagemap. */
struct source {
    int pid, memory_file, pagemap_file;
};

void prepare_copy(struct source of, size_t expected, size_t room);
void take_room(size_t bytes);
void copy_regions(void);
void visit_changed_words(void (*look)(uint64_t word)); /* reads the process again, and gives what differs from the copy */
const struct region *region_holding(address place);
const uint64_t *words_at(address place); /* the rest of its page, or NULL if that was not copied */
uint64_t word_at(address place);         /* 0 where nothing was copied, as in a page that was never touched */
address past_holes(address place);       /* the place, or else a later one, with nothing copied between them */
uint64_t resident_between(address start, address end);

/* heap.c: the blocks */

enum state { LOST, REACHED, FREE };

struct block {
    address start; /* what malloc returned */
    uint64_t size; /* usable */
    enum state state;
};

/* Memory that malloc cuts into chunks: one heap of an arena, or the mapping of one large block. Or a pool. */
struct segment {
    address start, end, first_chunk;
    address top; /* the free chunk at an arena's end, if it is in here */
    bool is_mapping, is_pool;
    size_t first_block, block_count;
    uint32_t *blocks_before; /* for each stride of its addresses, how many of its blocks end before that */
};

extern struct block *blocks; /* in order of address */
extern struct segment *segments;
extern size_t block_count, segment_count;
extern address main_arena, main_arena_end;
extern uint64_t free_resident, in_pools;

void walk_heap(void);
struct block *block_holding(address place);

/* decoys.c: which pages start a large block */

struct candidate {
    address start; /* of a page that begins as the header of a large block does */
    uint64_t size; /* in bytes, a multiple of a page */
    bool is_decoy;
    bool is_held; /* something points to where its data would start */
};

/* Whether the others add up to malloc's `total`. The candidates are in order of address. */
bool find_decoys(struct candidate *all, size_t count, uint64_t total);
/* For a total that may be too high: whether those that start inside no other are as many as malloc counts. */
bool outermost_are_all(struct candidate *all, size_t count, uint64_t at_most, uint32_t by_malloc);

/* pools.c: Python's own blocks */

enum { SMALLER_POOL = 4 << 10 };

struct pool {
    address first, end;
    uint32_t size, count; /* of the blocks that have ever been handed out */
    bool is_free[1024];
};

bool read_pool(address start, struct pool *pool); /* whether there is one */

/* reach.c: what points to them */

typedef void visitor(address place, const uint64_t *words, size_t count);

void visit(address start, address end, visitor *look);
void visit_roots(visitor *look);
uint64_t two_digits(uint64_t word);
void find_lost(const uint64_t *roots, size_t root_count, size_t harmless);
void follow_moved_pointers(void);

/* kinds.c: what they are */

enum { MOST_KINDS = 1 << 16 };
enum role { PYTHON = 1, CPP, CPP_INSIDE };

struct kind {
    address word; /* the type, or the table of virtual functions */
    uint32_t role;
    uint32_t offset; /* of a Python object in its block */
};

extern struct kind kinds[];
extern size_t kind_count;
extern uint16_t *kind_of; /* for each block */

void find_kinds(void);

/* tree.c: what holds them */

/* A library's data. If it has no length, it is one block. */
struct named_root {
    address start, end;
    uint64_t depth; /* at which it joins the search */
};

/* For how many censuses a block has been as it is, and for how many any block has started where it does. */
struct age {
    uint8_t unchanged, in_place;
    bool is_wanted; /* all references to it are, and not just the first */
};

void write_tree(const struct named_root *roots, size_t root_count, const uint8_t *forms, const struct age *ages);

/* census.c */

void answer(const void *bytes, size_t size);
_Noreturn void give_up(const char *why);
void *zeroed(size_t count, size_t size);
void *with_room(void *array, size_t count, size_t size); /* for one more */

#endif
