/* A copy of the resident pages that can hold a pointer. It stays in this process, and goes when the census ends.
 *
 * A thread that neither allocates nor frees runs on while the copy is made. It may unmap pages, and move pointers.
 */
#define _GNU_SOURCE
#include "census.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

struct region *regions;
size_t region_count, page_size;

static struct source source;
static char *copy;
static size_t copied_pages, room_left, empty_tables;
static int page_shift;

/* Bits of an entry of /proc/PID/pagemap. */
static const uint64_t PRESENT = 1ull << 63, SWAPPED = 1ull << 62, OF_A_FILE = 1ull << 61, EXCLUSIVE = 1ull << 56;
static const uint64_t GUARD = 1ull << 58; /* below each stack from glibc 2.42 on. It shows as swapped, and cannot be read. */
enum { TABLE_PAGES = 1 << 15, BYTES_AT_ONCE = 1 << 20 };
/* Reading the entries of this many tables takes about a tenth of a second, and they span 64 GiB. */
enum { MOST_EMPTY_TABLES = 512 };

/* From Linux 6.7, the page map can be asked for its next page in use. Older headers lack the declarations. */
struct scan {
    uint64_t size, flags, start, end, walk_end, found, room, most_pages, inverted, all_of, any_of, reported;
};
enum { IS_PRESENT = 1 << 3, IS_SWAPPED = 1 << 4 };
#ifndef SCAN_REQUEST
#define SCAN_REQUEST _IOWR('f', 16, struct scan)
#endif

void take_room(size_t bytes) {
    if (bytes > room_left) give_up("there is too little free memory for a copy of it");
    room_left -= bytes;
}

/* Touching the pages now keeps their faults out of the time for which the other process is paused. */
void prepare_copy(struct source of, size_t expected, size_t room) {
    source = of;
    page_size = sysconf(_SC_PAGESIZE);
    page_shift = __builtin_ctzll(page_size);
    room_left = room;
    if (expected > room) take_room(expected);
    copy = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy == MAP_FAILED) give_up("there was no memory for a copy");
    madvise(copy, room, MADV_DONTDUMP); /* it is the user's data */
    madvise(copy, room, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < expected; offset += page_size) copy[offset] = 1;
}

/* An unchanged page of a file holds no pointer into the heap. */
static bool can_hold_pointers(const struct region *region, uint64_t entry) {
    if (!(entry & (PRESENT | SWAPPED)) || entry & GUARD) return false;
    return region->is_shared || !(entry & OF_A_FILE);
}

static void read_page_map(uint64_t *entries, address start, size_t count) {
    ssize_t wanted = count * sizeof *entries;
    if (pread(source.pagemap_file, entries, wanted, (start >> page_shift) * sizeof *entries) != wanted)
        give_up("its page map could not be read");
}

/* A page that has been unmapped meanwhile counts as zeros. Returns its size. */
static size_t read_unmapped_page(char *to, address from) {
    uint64_t entry;
    read_page_map(&entry, from, 1);
    if (entry & (PRESENT | SWAPPED) && pread(source.memory_file, to, page_size, from) > 0) return page_size; /* it is back */
    read_page_map(&entry, from, 1);
    if (entry & (PRESENT | SWAPPED)) give_up("a part of its memory could not be read");
    memset(to, 0, page_size);
    return page_size;
}

/* The process runs on while it is copied, and may have forked since its page map was read. */
static bool is_still_exclusive(address page) {
    uint64_t entry;
    read_page_map(&entry, page, 1);
    return entry & EXCLUSIVE;
}

/* process_vm_readv is the quicker way. But it pins the pages, for which the kernel gives the process its own copy of
 * any that it shares since a fork. The file leaves those shared, and also works for a process that is no descendant. */
static void read_remote(char *to, address from, size_t size, bool is_exclusive) {
    while (size) {
        size_t part = size < BYTES_AT_ONCE ? size : BYTES_AT_ONCE;
        struct iovec local = {to, part}, remote = {(void *)from, part};
        ssize_t done = is_exclusive && is_still_exclusive(from) ? process_vm_readv(source.pid, &local, 1, &remote, 1, 0) : 0;
        if (done <= 0) done = pread(source.memory_file, to, size, from);
        if (done <= 0) done = read_unmapped_page(to, from);
        to += done;
        from += done;
        size -= done;
    }
}

static size_t pages_in(const struct region *region) { return (region->end - region->start) >> page_shift; }

/* What to do with neighbouring pages that can hold pointers. They all lie in one table. */
typedef void page_reader(struct region *region, size_t first, size_t count, bool is_exclusive);

static void copy_pages(struct region *region, size_t first, size_t count, bool is_exclusive) {
    take_room(count * page_size);
    char *to = copy + copied_pages * page_size;
    read_remote(to, region->start + first * page_size, count * page_size, is_exclusive);
    size_t pages = pages_in(region), table = first / TABLE_PAGES;
    if (!region->tables) region->tables = zeroed(pages / TABLE_PAGES + 1, sizeof *region->tables);
    if (pages > TABLE_PAGES) pages = TABLE_PAGES;
    if (!region->tables[table]) region->tables[table] = zeroed(pages, sizeof **region->tables);
    for (size_t k = 0; k < count; k++) region->tables[table][first % TABLE_PAGES + k] = ++copied_pages;
}

/* Whether any of its pages is in use. */
static bool read_table(struct region *region, size_t base, page_reader *read_pages) {
    static uint64_t entries[TABLE_PAGES];
    size_t left = pages_in(region) - base, count = left < TABLE_PAGES ? left : TABLE_PAGES;
    read_page_map(entries, region->start + base * page_size, count);
    bool is_in_use = false;
    for (size_t k = 0; k < count;) {
        size_t first = k++;
        is_in_use |= (entries[first] & (PRESENT | SWAPPED)) != 0;
        if (!can_hold_pointers(region, entries[first])) continue;
        uint64_t exclusive = entries[first] & EXCLUSIVE;
        while (k < count && can_hold_pointers(region, entries[k]) && (entries[k] & EXCLUSIVE) == exclusive) k++;
        read_pages(region, base + first, k - first, exclusive);
    }
    return is_in_use;
}

/* After a table with no page in use: the first page of the next that may have one. So the pause follows the memory that
 * is resident, and not the address space. */
static size_t past_empty_tables(const struct region *region, size_t base) {
    struct { uint64_t start, end, kinds; } found;
    struct scan scan = {.size = sizeof scan, .start = region->start + base * page_size, .end = region->end,
                        .found = (uintptr_t)&found, .room = 1, .most_pages = 1, .any_of = IS_PRESENT | IS_SWAPPED};
    int count = ioctl(source.pagemap_file, SCAN_REQUEST, &scan);
    if (count == 0) return pages_in(region);
    if (count > 0) return (found.start - region->start) / page_size / TABLE_PAGES * TABLE_PAGES;
    if (++empty_tables > MOST_EMPTY_TABLES)
        give_up("it reserves so much address space that a pause would be long, before Linux 6.7");
    return base;
}

static void read_regions(page_reader *read_pages) {
    empty_tables = 0;
    for (struct region *region = regions; region < regions + region_count; region++) {
        for (size_t base = 0; base < pages_in(region);) {
            bool is_in_use = read_table(region, base, read_pages);
            base += TABLE_PAGES;
            if (!is_in_use && base < pages_in(region)) base = past_empty_tables(region, base);
        }
    }
}

void copy_regions(void) { read_regions(copy_pages); }

static void (*on_change)(uint64_t word);

static void compare_pages(struct region *region, size_t first, size_t count, bool is_exclusive) {
    static uint64_t now[1 << 15];
    size_t words_in_a_page = page_size / WORD, pages_at_once = sizeof now / page_size;
    for (size_t k = 0; k < count; k++) {
        address page = region->start + (first + k) * page_size;
        size_t to_read = count - k < pages_at_once ? count - k : pages_at_once;
        if (k % pages_at_once == 0) read_remote((char *)now, page, to_read * page_size, is_exclusive);
        const uint64_t *is = now + k % pages_at_once * words_in_a_page, *was = words_at(page);
        if (was && !memcmp(is, was, page_size)) continue;
        for (size_t w = 0; w < words_in_a_page; w++)
            if (is[w] != (was ? was[w] : 0)) on_change(is[w]);
    }
}

void visit_changed_words(void (*look)(uint64_t word)) {
    on_change = look;
    read_regions(compare_pages);
}

const struct region *region_holding(address place) {
    static const struct region *latest; /* most reads are near the one before */
    if (latest && latest->start <= place && place < latest->end) return latest;
    size_t low = 0, high = region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle].end <= place) low = middle + 1;
        else high = middle;
    }
    if (low == region_count || place < regions[low].start) return NULL;
    return latest = regions + low;
}

static const uint32_t *table_of(const struct region *region, size_t page) {
    return region->tables ? region->tables[page / TABLE_PAGES] : NULL;
}

address past_holes(address place) {
    const struct region *region = region_holding(place);
    if (!region) return place;
    size_t page = (place - region->start) >> page_shift;
    if (table_of(region, page)) return place;
    page -= page % TABLE_PAGES;
    while (page < pages_in(region) && !table_of(region, page)) page += TABLE_PAGES;
    return page < pages_in(region) ? region->start + page * page_size : region->end;
}

const uint64_t *words_at(address place) {
    const struct region *region = region_holding(place);
    if (!region || place % WORD) return NULL;
    size_t page = (place - region->start) >> page_shift;
    const uint32_t *table = table_of(region, page);
    size_t slot = table ? table[page % TABLE_PAGES] : 0;
    if (!slot) return NULL;
    return (const uint64_t *)(copy + (slot - 1) * page_size + (place & (page_size - 1)));
}

uint64_t word_at(address place) {
    const uint64_t *words = words_at(place);
    return words ? *words : 0;
}

uint64_t resident_between(address start, address end) {
    uint64_t total = 0;
    while (start < end) {
        address next = (start | (page_size - 1)) + 1;
        if (next > end) next = end;
        if (words_at(start)) total += next - start;
        start = next;
    }
    return total;
}
