/* Follows every pointer from the roots, which the kit gave, and from all memory outside malloc's segments.
 *
 * Whatever could be a pointer is taken for one, even into the middle of a block. So it errs towards calling too few
 * blocks lost.
 */
#include "census.h"

static size_t *pending, pending_count; /* blocks that were reached, and have not been looked into */

static void reach(struct block *block) {
    if (!block || block->state != LOST) return;
    block->state = REACHED;
    pending[pending_count++] = block - blocks;
}

void visit(address start, address end, visitor *look) {
    while ((start = past_holes(start)) + WORD <= end) {
        address next = (start | (page_size - 1)) + 1;
        if (next > end) next = end;
        const uint64_t *words = words_at(start);
        if (words) look(start, words, (next - start) / WORD);
        start = next;
    }
}

/* The main arena's lists lead to free chunks, whose headers overlap the blocks before them. */
static void visit_root(address start, address end, visitor *look) {
    if (start <= main_arena && main_arena < end) {
        visit(start, main_arena, look);
        start = main_arena_end;
    }
    visit(start, end, look);
}

void visit_roots(visitor *look) {
    const struct segment *segment = segments, *last = segments + segment_count;
    for (const struct region *region = regions; region < regions + region_count; region++) {
        if (!region->tables) continue;
        address start = region->start;
        while (start < region->end) {
            while (segment < last && segment->end <= start) segment++;
            bool meets_segment = segment < last && segment->start < region->end;
            if (!meets_segment) {
                visit_root(start, region->end, look);
                break;
            }
            visit_root(start, segment->start, look);
            start = segment->end;
        }
    }
}

static void visit_pending(visitor *look) {
    while (pending_count) {
        const struct block *block = blocks + pending[--pending_count];
        visit(block->start, block->start + block->size, look);
    }
}

/* --- Pointers, and Python's integers, which keep 30 bits of a number in each half of a word */

enum { DIGIT_BITS = 30, ADDRESS_BITS = 48 };
static const uint64_t DIGIT = (1ull << DIGIT_BITS) - 1, ADDRESS = (1ull << ADDRESS_BITS) - 1;

uint64_t two_digits(uint64_t word) { return (word & DIGIT) | (word >> 32) << DIGIT_BITS; }

/* The word before the digits gives their count: as it is up to Python 3.11, and times 8 from then on. */
static bool counts_one_digit(uint64_t word) { return word == 1 || word == 8; }

static void look_for_pointers(address place, const uint64_t *words, size_t count) {
    uint64_t before = 0;
    for (size_t k = 0; k < count; before = words[k++]) {
        uint64_t word = words[k];
        if (counts_one_digit(before)) reach(block_holding(word & DIGIT));
        if (!word || word >> (ADDRESS_BITS + 2)) continue;
        reach(block_holding(word));
        if (word >> 32 && !(word & 3ull << DIGIT_BITS)) reach(block_holding(two_digits(word)));
    }
}

/* --- Disguised pointers. There are many forms to try, so only the very start of a block counts. */

enum { FILTER_BITS = 1 << 24 };
enum { LARGEST_TABLE = 4 << 20 }; /* a larger block holds weights or other bulk data, and is not searched again */
enum { SMALLEST_DISGUISE = 1 << 12 }; /* most words are small numbers, and no address is so low, even shifted */
enum { ZONE_SHIFT = 32, ZONES = 1 << 12 };
static bool has_lost[ZONES]; /* by the upper bits of an address. Few have any, so this turns most numbers away */
static uint8_t *may_be_lost; /* a bit for each start of a lost block, shared with many other addresses */

static size_t filter_bit(address start) { return (start >> 4) % FILTER_BITS; }

static inline void try_start(address start) {
    if (!has_lost[(start >> ZONE_SHIFT) % ZONES] || start % 16) return;
    size_t bit = filter_bit(start);
    if (!(may_be_lost[bit / 8] >> bit % 8 & 1)) return;
    struct block *block = block_holding(start);
    if (block && block->start == start) reach(block);
}

/* Most numbers of a model's weights have upper bits that rule most forms out. */
static inline void try_forms(uint64_t number) {
    static const int shifts[] = {1, 2, 3, 4, 8, 12};
    try_start(number & ADDRESS & ~15ull); /* tagged at either end */
    try_start(number >> 16);
    if (~number <= ADDRESS) {
        try_start(~number);
        try_start(-number);
    }
    if (number >> 12 > ADDRESS) return;
#pragma GCC unroll 8
    for (size_t k = 0; k < sizeof shifts / sizeof *shifts; k++) {
        try_start(number >> shifts[k]);
        if (shifts[k] <= 4) try_start(number << shifts[k]);
    }
}

static bool has_a_zero_byte(uint64_t word) { return (word - 0x0101010101010101) & ~word & 0x8080808080808080; }

/* As `counts_one_digit`, for an integer of either sign with up to three digits. */
static bool counts_digits(uint64_t word) { return word + 3 < 32; }

static void look_for_disguises(address place, const uint64_t *words, size_t count) {
    uint64_t before = 0;
    for (size_t k = 0; k < count; before = words[k++]) {
        uint64_t word = words[k], next = k + 1 < count ? words[k + 1] : 0;
        if (word == next) continue;
        if (has_a_zero_byte(next)) /* as the end of a packed address is */
            for (int bits = 8; bits < 64; bits += 8) try_start(word >> bits | next << (64 - bits));
        if (word < SMALLEST_DISGUISE) continue;
        try_forms(word);
        if (!counts_digits(before) || word & (3ull << 62 | 3ull << DIGIT_BITS)) continue;
        try_forms(two_digits(word));
        if (next & DIGIT) try_forms(two_digits(word) | next << 2 * DIGIT_BITS);
    }
}

static void look_for_both(address place, const uint64_t *words, size_t count) {
    look_for_pointers(place, words, count);
    look_for_disguises(place, words, count);
}

static size_t count_lost(void) {
    size_t count = 0;
    for (size_t k = 0; k < block_count; k++) count += blocks[k].state == LOST;
    return count;
}

static void find_disguised(void) {
    may_be_lost = zeroed(FILTER_BITS / 8, 1);
    for (size_t k = 0; k < block_count; k++) {
        size_t bit = filter_bit(blocks[k].start);
        if (blocks[k].state == LOST) {
            may_be_lost[bit / 8] |= 1 << bit % 8;
            has_lost[(blocks[k].start >> ZONE_SHIFT) % ZONES] = true;
        }
    }
    visit_roots(look_for_disguises);
    for (const struct block *block = blocks; block < blocks + block_count; block++)
        if (block->state == REACHED && block->size <= LARGEST_TABLE)
            visit(block->start, block->start + block->size, look_for_disguises);
    visit_pending(look_for_both);
}

/* Healthy processes have a few blocks that look lost. While there are no more than `harmless`, the slow search for
 * disguised pointers is spared. */
void find_lost(const uint64_t *roots, size_t root_count, size_t harmless) {
    pending = zeroed(block_count + 1, sizeof *pending);
    look_for_pointers(0, roots, root_count);
    visit_roots(look_for_pointers);
    visit_pending(look_for_pointers);
    if (count_lost() > harmless) find_disguised();
}

/* --- Pointers that were on the move */

static void reach_by_changed_word(uint64_t word) {
    struct block *block = block_holding(word);
    /* A block's last word is where the next chunk starts. malloc's own lists lead there, once that chunk is free. */
    if (block && word < block->start + block->size - WORD) reach(block);
}

/* A thread that ran during the copy may have moved a pointer from a page that had not been copied yet to one that had.
 * Nothing can come to point to a block that is really lost, so another look clears the others. That look can miss a
 * pointer too, so they go on until one clears no block. */
void follow_moved_pointers(void) {
    enum { MOST_LOOKS = 16 };
    size_t lost = count_lost(), before = SIZE_MAX;
    for (int look = 0; look < MOST_LOOKS && lost && lost < before; look++) {
        visit_changed_words(reach_by_changed_word);
        visit_pending(look_for_pointers);
        before = lost;
        lost = count_lost();
    }
}
