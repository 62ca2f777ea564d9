/* The pools in which CPython keeps its small objects, outside malloc.
 *
 * A pool holds blocks of one size. It is known by its header, whose figures must agree with each other and with its list
 * of free blocks. One that a thread is just changing fails that test, and then counts as any other memory: as a root.
 */
#include "census.h"

enum { IN_USE = 0, FREE_LIST = 8, SIZE_CLASS = 32, OFFSETS = 40, POOL_HEADER = 48 }; /* offsets in the header */
enum { SIZE_STEP = 16, SIZE_CLASSES = 32, LARGER_POOL = 16 << 10 };                  /* from Python 3.10 */

bool read_pool(address start, struct pool *pool) {
    uint64_t class = word_at(start + SIZE_CLASS) >> 32, offsets = word_at(start + OFFSETS);
    uint64_t size = (class + 1) * SIZE_STEP, span = (offsets >> 32) + size, used = (uint32_t)offsets - POOL_HEADER;
    if (class >= SIZE_CLASSES || (span != SMALLER_POOL && span != LARGER_POOL) || start % span) return false;
    if (used > span - POOL_HEADER || used % size) return false;
    *pool = (struct pool){.first = start + POOL_HEADER, .end = start + span, .size = size, .count = used / size};

    uint32_t in_use = pool->count;
    for (address block = word_at(start + FREE_LIST); block; block = word_at(block), in_use--) {
        uint64_t offset = block - pool->first;
        if (offset >= used || offset % size || pool->is_free[offset / size]) return false;
        pool->is_free[offset / size] = true;
    }
    return in_use == (uint32_t)word_at(start + IN_USE) && region_holding(pool->end - 1) == region_holding(start);
}
