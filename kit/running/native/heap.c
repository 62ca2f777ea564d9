/* Finds every block of glibc's malloc, for 64-bit glibc 2.27 to 2.43. A later one is tried.
 *
 * A block that is missed would make all that it points to look lost. So each total is checked against malloc's own,
 * and the chunks must tile each heap exactly. If anything is off, the census gives no figure.
 */
#include "census.h"

#include <stdlib.h>

struct block *blocks;
struct segment *segments;
size_t block_count, segment_count;
address main_arena, main_arena_end;
uint64_t free_resident, in_pools;

/* The second word of a chunk's header is its size. The block also has the use of the first word of the next chunk. */
enum { SIZE = WORD, ALIGNMENT = 16, SMALLEST_CHUNK = 32 };
enum { PREVIOUS_IN_USE = 1, IS_MAPPED = 2, FLAGS = 7 };
/* Offsets in an arena's malloc_state. From glibc 2.43 it has no fast bins, and all that follows them lies earlier. */
enum { FAST_BINS = 16, FAST_BIN_COUNT = 10, TOP = 96, NEXT_ARENA = 2160, SYSTEM_MEMORY = 2184, ARENA_SIZE = 2200 };
enum { WITHOUT_FAST_BINS = 88 };
static unsigned earlier_by;
/* Offsets in the header of a heap. Every arena but the main one is a chain of heaps, each at a multiple of its span. */
enum { HEAP_ARENA = 0, HEAP_PREVIOUS = 8, HEAP_SIZE = 16, LARGEST_HEAP_HEADER = 48 };
enum { HEAP_SPAN = 64 << 20, SPAN_IN_HUGE_PAGES = 8 << 20 }; /* the second is for glibc.malloc.hugetlb=2 */
/* How far from sbrk_base, in malloc's parameters, lie its count and total of mapped chunks, and a thread's bins. */
enum { MAPPED_COUNT_BEFORE = 40, MAPPED_BYTES_BEFORE = 16, BIN_COUNT_AFTER = 8 };
enum { THREAD_BINS = 64, WITH_LARGE_BINS = 76, MANGLING_SHIFT = 12 };
/* More than any process has, so that a chain that loops is cut. */
enum { MOST_ARENAS = 1 << 14, MOST_HEAPS = 1 << 16 };
enum { ROOM_FOR_A_BLOCK = 192 }; /* here, and in the kit as it compares two censuses */
enum { STRIDE = 256 }; /* of the index from addresses to blocks: at most eight of them */
static const address HIGHEST_ADDRESS = 1ull << 56;

static const char NOT_TILED[] = "its heap did not add up, as when a thread is inside malloc, or glibc is too new";

static uint64_t chunk_size(address chunk) { return word_at(chunk + SIZE) & ~(uint64_t)FLAGS; }

static address aligned(address place) { return (place + ALIGNMENT - 1) & ~(address)(ALIGNMENT - 1); }

static void add_segment(struct segment segment) {
    if (segment.first_chunk >= segment.end || segment.end > HIGHEST_ADDRESS) give_up(NOT_TILED);
    segments = with_room(segments, segment_count, sizeof *segments);
    segments[segment_count++] = segment;
}

/* --- The arenas */

static uint64_t field(address arena, unsigned offset) { return word_at(arena + offset - earlier_by); }

static bool is_on_a_ring(address arena) {
    address next = arena;
    for (int k = 0; k < MOST_ARENAS; k++) {
        next = field(next, NEXT_ARENA);
        if (next == arena) return true;
        if (!next) return false;
    }
    return false;
}

/* The main arena has no symbol. It is known by its top chunk, which ends at a page, and by the ring of all arenas. */
static bool is_main_arena(address arena) {
    address top = field(arena, TOP), end = top + chunk_size(top);
    uint64_t system_memory = field(arena, SYSTEM_MEMORY);
    if (end <= top || end % page_size || system_memory < end - top || system_memory > end) return false;
    return is_on_a_ring(arena);
}

static address search_libc(bool (*is_wanted)(address)) {
    for (struct region *region = regions; region < regions + region_count; region++) {
        if (!region->is_libc) continue;
        for (address place = region->start; place < region->end; place += WORD)
            if (is_wanted(place)) return place;
    }
    return 0;
}

static void add_heaps(address arena) {
    uint64_t header = arena % SPAN_IN_HUGE_PAGES, total = 0;
    if (header > LARGEST_HEAP_HEADER) give_up(NOT_TILED);
    address top = field(arena, TOP), last = top - top % HEAP_SPAN;
    if (word_at(last + HEAP_ARENA) != arena || last + word_at(last + HEAP_SIZE) <= top)
        last = top - top % SPAN_IN_HUGE_PAGES;
    for (address heap = last; heap; heap = word_at(heap + HEAP_PREVIOUS)) {
        uint64_t size = word_at(heap + HEAP_SIZE);
        if (word_at(heap + HEAP_ARENA) != arena || size > HEAP_SPAN || segment_count > MOST_HEAPS) give_up(NOT_TILED);
        address first = heap + header;
        if (first == arena) first = aligned(arena + ARENA_SIZE - earlier_by);
        add_segment((struct segment){.start = heap, .end = heap + size, .first_chunk = first, .top = top});
        total += size;
        top = 0;
    }
    if (total != field(arena, SYSTEM_MEMORY)) give_up(NOT_TILED);
}

static void find_arenas(void) {
    main_arena = search_libc(is_main_arena);
    if (!main_arena) {
        earlier_by = WITHOUT_FAST_BINS;
        main_arena = search_libc(is_main_arena);
    }
    if (!main_arena) give_up("it has no heap of glibc's malloc, as under another allocator");
    main_arena_end = main_arena + ARENA_SIZE - earlier_by;
    address top = field(main_arena, TOP), end = top + chunk_size(top);
    address start = end - field(main_arena, SYSTEM_MEMORY);
    add_segment((struct segment){.start = start, .end = end, .first_chunk = aligned(start), .top = top});
    for (address arena = field(main_arena, NEXT_ARENA); arena != main_arena; arena = field(arena, NEXT_ARENA))
        add_heaps(arena);
}

/* --- Large blocks, each in a mapping of its own */

static int by_start(const void *one, const void *other) {
    address a = ((const struct segment *)one)->start, b = ((const struct segment *)other)->start;
    return (a > b) - (a < b);
}

static struct segment *segment_holding(address place) {
    size_t low = 0, high = segment_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (segments[middle].end <= place) low = middle + 1;
        else high = middle;
    }
    return low < segment_count && segments[low].start <= place ? segments + low : NULL;
}

static struct candidate *candidates;
static size_t candidate_count;
static address main_heap_start;

/* From glibc 2.43 the size field leaves a header out. */
static uint64_t mapped_size(address page) { return chunk_size(page) + (earlier_by ? HEADER : 0); }

static bool looks_like_a_header(address page) {
    const uint64_t *words = words_at(page);
    if (!words || words[0] > !!earlier_by || (words[1] & FLAGS) != IS_MAPPED) return false; /* 1 marks huge pages */
    uint64_t size = mapped_size(page);
    return size && size % page_size == 0 && size < HIGHEST_ADDRESS && region_holding(page + size - 1);
}

/* The kernel merges neighbouring mappings and splits others, so the start of every page is looked at. */
static void find_candidates(void) {
    for (struct region *region = regions; region < regions + region_count; region++) {
        if (!region->tables || region->is_shared) continue;
        for (address page = region->start; page < region->end; page = past_holes(page + page_size)) {
            if (!looks_like_a_header(page) || segment_holding(page)) continue;
            candidates = with_room(candidates, candidate_count, sizeof *candidates);
            candidates[candidate_count++] = (struct candidate){.start = page, .size = mapped_size(page)};
        }
    }
}

/* Malloc's parameters have no symbol either. They are known by sbrk_base, and by the figures on each side of it. */
static bool has_the_total(address place) {
    if (word_at(place) != main_heap_start) return false;
    uint64_t total = word_at(place - MAPPED_BYTES_BEFORE), bins = word_at(place + BIN_COUNT_AFTER);
    if (total % (earlier_by ? HEADER : page_size) || bins == 0 || bins > THREAD_BINS) return false;
    /* In glibc 2.43, each realloc of a mapped chunk leaves the total a header too high, for good. */
    uint32_t count = word_at(place - MAPPED_COUNT_BEFORE) >> 32;
    if (earlier_by && outermost_are_all(candidates, candidate_count, total, count)) return true;
    return find_decoys(candidates, candidate_count, total - total % page_size);
}

static void find_mapped_chunks(void) {
    main_heap_start = segments[0].start;
    qsort(segments, segment_count, sizeof *segments, by_start);
    find_candidates();
    if (!search_libc(has_the_total)) give_up(NOT_TILED);
    for (const struct candidate *chunk = candidates; chunk < candidates + candidate_count; chunk++) {
        if (chunk->is_decoy) continue;
        address start = chunk->start, end = start + chunk->size;
        add_segment((struct segment){.start = start, .end = end, .first_chunk = start, .is_mapping = true});
    }
    qsort(segments, segment_count, sizeof *segments, by_start);
}

/* --- Python's pools, which lie outside malloc's segments */

static void find_pools(void) {
    size_t of_malloc = segment_count, count = 0;
    for (struct region *region = regions; region < regions + region_count; region++) {
        if (!region->tables || region->is_shared || region->is_file) continue;
        for (address page = region->start; page < region->end; page = past_holes(page + SMALLER_POOL)) {
            struct pool pool;
            segment_count = of_malloc; /* only those are in order */
            if (segment_holding(page) || !read_pool(page, &pool)) continue;
            segment_count += count++;
            add_segment((struct segment){.start = page, .end = pool.end, .first_chunk = page, .is_pool = true});
            page = pool.end - SMALLER_POOL;
        }
    }
    segment_count = of_malloc + count;
    qsort(segments, segment_count, sizeof *segments, by_start);
}

/* --- The chunks of a segment */

static void add_block(address start, uint64_t size) {
    take_room(ROOM_FOR_A_BLOCK);
    blocks = with_room(blocks, block_count, sizeof *blocks);
    blocks[block_count++] = (struct block){start, size, LOST};
}

static void walk_chunks(const struct segment *heap) {
    /* A heap without the top chunk ends in a bare header, after a chunk that is only there to mark the end. */
    address last = heap->top ? heap->top : heap->end - HEADER, chunk = heap->first_chunk;
    if (last < chunk || last >= heap->end) give_up(NOT_TILED);
    while (chunk != last) {
        uint64_t size = chunk_size(chunk);
        if (size % ALIGNMENT || size > last - chunk) give_up(NOT_TILED);
        address next = chunk + size;
        if (next == last && !heap->top) return;
        if (size < SMALLEST_CHUNK) give_up(NOT_TILED);
        if (word_at(next + SIZE) & PREVIOUS_IN_USE) add_block(chunk + HEADER, size - WORD);
        else if (word_at(next) == size) free_resident += resident_between(chunk, next);
        else give_up(NOT_TILED); /* a free chunk's size stands at both of its ends */
        chunk = next;
    }
    if (chunk + chunk_size(chunk) != heap->end) give_up(NOT_TILED);
    free_resident += resident_between(chunk, heap->end);
}

static void walk_pool(const struct segment *segment) {
    struct pool pool;
    read_pool(segment->start, &pool);
    for (uint32_t k = 0; k < pool.count; k++) {
        if (!pool.is_free[k]) add_block(pool.first + k * pool.size, pool.size);
        *(pool.is_free[k] ? &free_resident : &in_pools) += pool.size;
    }
}

static void index_blocks(struct segment *heap) {
    size_t strides = (heap->end - heap->start) / STRIDE + 1, before = 0;
    const struct block *own = blocks + heap->first_block;
    free(heap->blocks_before);
    heap->blocks_before = zeroed(strides, sizeof *heap->blocks_before);
    for (size_t k = 0; k < strides; k++) {
        while (before < heap->block_count && own[before].start + own[before].size <= heap->start + k * STRIDE)
            before++;
        heap->blocks_before[k] = before;
    }
}

static void walk_segment(struct segment *segment) {
    if (segment > segments && segment->start < segment[-1].end) give_up(NOT_TILED);
    if (segment->start < regions[0].start || segment->end > regions[region_count - 1].end) give_up(NOT_TILED);
    segment->first_block = block_count;
    if (segment->is_mapping) add_block(segment->start + HEADER, segment->end - segment->start - HEADER);
    else if (segment->is_pool) walk_pool(segment);
    else walk_chunks(segment);
    segment->block_count = block_count - segment->first_block;
    if (!segment->is_mapping) index_blocks(segment);
}

struct block *block_holding(address place) {
    static const struct segment *latest; /* most pointers lead into the same heap as the one before */
    if (place < segments[0].start || place >= segments[segment_count - 1].end) return NULL;
    bool is_near = latest && latest->start <= place && place < latest->end;
    const struct segment *segment = is_near ? latest : segment_holding(place);
    if (!segment || !segment->block_count) return NULL;
    latest = segment;
    struct block *block = blocks + segment->first_block, *end = block + segment->block_count;
    if (!segment->is_mapping) block += segment->blocks_before[(place - segment->start) / STRIDE];
    while (block < end && block->start + block->size <= place) block++;
    return block < end && block->start <= place ? block : NULL;
}

/* --- Freed chunks that look in use: those in the fast bins, and in each thread's cache */

static struct block *listed_block(address start, int bin) {
    struct block *block = block_holding(start);
    uint64_t size = SMALLEST_CHUNK + (uint64_t)bin * ALIGNMENT - WORD;
    return block && block->start == start && block->size == size && block->state != FREE ? block : NULL;
}

/* Links are mangled from glibc 2.32, and in some distributions' builds of older ones. So a link is taken as it stands
 * if that ends the list or leads to another block of the bin. `header` is how far before a block its links point. */
static address link_at(address place, int bin, int header) {
    address link = word_at(place);
    if (!link || listed_block(link + header, bin)) return link;
    return link ^ place >> MANGLING_SHIFT;
}

static void set_free(struct block *block) {
    block->state = FREE;
    free_resident += block->size + WORD;
}

static void free_fast_bins(address arena) {
    for (int bin = 0; bin < FAST_BIN_COUNT && !earlier_by; bin++) {
        address chunk = word_at(arena + FAST_BINS + bin * WORD);
        for (; chunk; chunk = link_at(chunk + HEADER, bin, HEADER)) {
            struct block *block = listed_block(chunk + HEADER, bin);
            if (!block) give_up(NOT_TILED);
            set_free(block);
        }
    }
}

static bool is_list_of(address start, int bin, unsigned count) {
    for (; count; count--, start = link_at(start, bin, 0))
        if (!listed_block(start, bin)) return false;
    return start == 0;
}

/* Malloc hands out a little more where the rest would be too small for a chunk. */
static bool was_asked_for(const struct block *block, uint64_t size) { return block->size - size < SMALLEST_CHUNK; }

/* A thread's cache is a block with a count for each bin, and then a list for each. Any block of its size is tried: other
 * data does not lead to just so many blocks of just that size. The counts have one byte or two, by the release. */
static void free_thread_cache(const struct block *cache, unsigned count_bytes) {
    if (!was_asked_for(cache, THREAD_BINS * (count_bytes + WORD) + WORD)) return;
    for (int bin = 0; bin < THREAD_BINS; bin++) {
        unsigned offset = bin * count_bytes;
        uint64_t counts = word_at(cache->start + offset - offset % WORD);
        unsigned count = counts >> offset % WORD * 8 & ((1u << count_bytes * 8) - 1);
        address start = word_at(cache->start + THREAD_BINS * count_bytes + bin * WORD);
        if (!is_list_of(start, bin, count)) continue;
        for (; count; count--, start = link_at(start, bin, 0)) set_free(block_holding(start));
    }
}

/* From glibc 2.42 the counts are of the room that is left. There, a list is known by the mangled null that ends it. */
static void free_later_thread_cache(const struct block *cache) {
    enum { COUNTS = WITH_LARGE_BINS * 2, LONGEST = 1 << 16 };
    if (!was_asked_for(cache, COUNTS + WITH_LARGE_BINS * WORD)) return;
    for (int bin = 0; bin < THREAD_BINS; bin++) {
        address first = word_at(cache->start + COUNTS + bin * WORD), next = first;
        unsigned count = 0;
        for (; count < LONGEST && listed_block(next, bin); count++) next = word_at(next) ^ next >> MANGLING_SHIFT;
        for (; count && !next; count--, first = word_at(first) ^ first >> MANGLING_SHIFT) set_free(block_holding(first));
    }
}

static void drop_free_blocks(void) {
    size_t kept = 0;
    for (struct segment *segment = segments; segment < segments + segment_count; segment++) {
        size_t first = kept;
        for (size_t k = segment->first_block; k < segment->first_block + segment->block_count; k++)
            if (blocks[k].state != FREE) blocks[kept++] = blocks[k];
        bool has_changed = kept - first != segment->block_count;
        segment->first_block = first;
        segment->block_count = kept - first;
        if (has_changed) index_blocks(segment);
    }
    block_count = kept;
}

void walk_heap(void) {
    find_arenas();
    find_mapped_chunks();
    find_pools();
    for (size_t k = 0; k < segment_count; k++) walk_segment(segments + k);
    address arena = main_arena;
    do {
        free_fast_bins(arena);
        arena = field(arena, NEXT_ARENA);
    } while (arena != main_arena);
    for (size_t k = 0; k < block_count; k++) {
        free_thread_cache(blocks + k, 1);
        free_thread_cache(blocks + k, 2);
        free_later_thread_cache(blocks + k);
    }
    drop_free_blocks();
}
