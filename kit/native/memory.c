/* A copy of the resident pages that can hold a pointer. It stays in this process, and goes when the census ends. */
#define _GNU_SOURCE
#include "census.h"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

struct region *regions;
size_t region_count, page_size;

static char *copy;
static size_t copied_pages, most_pages;
static int page_shift;

/* Bits of an entry of /proc/PID/pagemap. */
static const uint64_t PRESENT = 1ull << 63, SWAPPED = 1ull << 62, OF_A_FILE = 1ull << 61, EXCLUSIVE = 1ull << 56;
enum { ENTRIES_AT_ONCE = 1 << 15 };

/* Touching the pages now keeps their faults out of the time for which the other process is paused. */
void prepare_copy(size_t expected, size_t cap) {
    page_size = sysconf(_SC_PAGESIZE);
    page_shift = __builtin_ctzll(page_size);
    most_pages = cap / page_size;
    copy = mmap(NULL, cap, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (copy == MAP_FAILED) give_up("there was no memory for a copy");
    madvise(copy, cap, MADV_DONTDUMP); /* it is the user's data */
    madvise(copy, cap, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < expected && offset < cap; offset += page_size) copy[offset] = 1;
}

/* An unchanged page of a file holds no pointer into the heap. */
static bool can_hold_pointers(const struct region *region, uint64_t entry) {
    if (!(entry & (PRESENT | SWAPPED))) return false;
    return region->is_shared || !(entry & OF_A_FILE);
}

/* process_vm_readv is the quicker way. But it pins the pages, for which the kernel gives the process its own copy of
 * any that it shares since a fork. The file leaves those shared, and also works for a process that is no descendant. */
static void read_remote(int pid, int memory_file, char *to, address from, size_t size, bool is_exclusive) {
    while (size) {
        struct iovec local = {to, size}, remote = {(void *)from, size};
        ssize_t done = is_exclusive ? process_vm_readv(pid, &local, 1, &remote, 1, 0) : 0;
        if (done <= 0) done = pread(memory_file, to, size, from);
        if (done <= 0) give_up("a part of its memory could not be read");
        to += done;
        from += done;
        size -= done;
    }
}

static void copy_pages(int pid, int memory_file, struct region *region, size_t first, size_t count, bool is_exclusive) {
    if (count > most_pages - copied_pages) give_up("a copy of its memory would pass the memory cap");
    char *to = copy + copied_pages * page_size;
    read_remote(pid, memory_file, to, region->start + first * page_size, count * page_size, is_exclusive);
    if (!region->slots) region->slots = zeroed((region->end - region->start) / page_size, sizeof *region->slots);
    for (size_t k = 0; k < count; k++) region->slots[first + k] = ++copied_pages;
}

static void copy_region(int pid, int memory_file, int pagemap_file, struct region *region) {
    static uint64_t entries[ENTRIES_AT_ONCE];
    size_t pages = (region->end - region->start) / page_size;
    for (size_t base = 0; base < pages; base += ENTRIES_AT_ONCE) {
        size_t count = pages - base < ENTRIES_AT_ONCE ? pages - base : ENTRIES_AT_ONCE;
        off_t offset = (region->start / page_size + base) * sizeof *entries;
        ssize_t wanted = count * sizeof *entries;
        if (pread(pagemap_file, entries, wanted, offset) != wanted) give_up("its page map could not be read");
        for (size_t k = 0; k < count;) {
            size_t first = k++;
            if (!can_hold_pointers(region, entries[first])) continue;
            uint64_t exclusive = entries[first] & EXCLUSIVE;
            while (k < count && can_hold_pointers(region, entries[k]) && (entries[k] & EXCLUSIVE) == exclusive) k++;
            copy_pages(pid, memory_file, region, base + first, k - first, exclusive);
        }
    }
}

void copy_regions(int pid, int memory_file, int pagemap_file) {
    for (size_t k = 0; k < region_count; k++) copy_region(pid, memory_file, pagemap_file, regions + k);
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

const uint64_t *words_at(address place) {
    const struct region *region = region_holding(place);
    if (!region || !region->slots || place % WORD) return NULL;
    size_t slot = region->slots[(place - region->start) >> page_shift];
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
