/* What each block is: a Python object by its type, or a C++ object by its table of virtual functions. */
#include "census.h"

struct kind kinds[MOST_KINDS]; /* the first stands for none */
size_t kind_count = 1;
uint16_t *kind_of;

/* These offsets and flags are the same in Python 3.9 to 3.14. */
enum { TYPE = 8, TYPE_FLAGS = 168, DEEPEST_METATYPE = 4 };
static const uint64_t IS_COLLECTED = 1 << 14, HAS_PREHEADER = 1 << 3 | 1 << 4, MAKES_TYPES = 1u << 31;
enum { SEARCHED = 10 * WORD }; /* for a C++ object that lies inside the node of a list or a map */

/* A type's type makes types, and leads to the one type that is its own. */
static bool is_type(address type) {
    for (int k = 0; k < DEEPEST_METATYPE; k++) {
        address metatype = word_at(type + TYPE);
        if (!(word_at(metatype + TYPE_FLAGS) & MAKES_TYPES)) return false;
        if (metatype == type) return true;
        type = metatype;
    }
    return false;
}

static unsigned offset_of_objects(address type) {
    uint64_t flags = word_at(type + TYPE_FLAGS);
    return (flags & IS_COLLECTED ? HEADER : 0) + (flags & HAS_PREHEADER ? HEADER : 0);
}

/* Only the kit can read a class's name, and so be sure. A page that was not copied may hold any table. */
static bool may_be_virtual_table(address table) {
    const struct region *region = table % WORD ? NULL : region_holding(table);
    if (!region || !region->is_file || word_at(table - HEADER)) return false;
    return words_at(table) ? region_holding(word_at(table - WORD)) != NULL : region->start < 1ull << 32;
}

/* Its place in `kinds`, or 0. */
static uint16_t numbered(address word, enum role role) {
    static uint16_t table[2 * MOST_KINDS];
    size_t slot = (word * SCATTER >> 32) % (2 * MOST_KINDS);
    for (; table[slot]; slot = (slot + 1) % (2 * MOST_KINDS))
        if (kinds[table[slot]].word == word && kinds[table[slot]].role == role) return table[slot];
    if (kind_count == MOST_KINDS || !(role == PYTHON ? is_type(word) : may_be_virtual_table(word))) return 0;
    kinds[kind_count] = (struct kind){word, role, role == PYTHON ? offset_of_objects(word) : 0};
    return table[slot] = kind_count++;
}

static uint16_t identify(const struct block *block) {
    for (unsigned offset = 0; offset <= 2 * HEADER && offset + HEADER <= block->size; offset += HEADER) {
        uint64_t references = word_at(block->start + offset);
        if (!(uint32_t)references || (uint16_t)(references >> 32)) continue;
        uint16_t kind = numbered(word_at(block->start + offset + TYPE), PYTHON);
        if (kind && kinds[kind].offset == offset) return kind;
    }
    for (unsigned offset = 0; offset < SEARCHED && offset + 2 * WORD <= block->size; offset += WORD) {
        uint16_t kind = numbered(word_at(block->start + offset), offset ? CPP_INSIDE : CPP);
        if (kind) return kind;
    }
    return 0;
}

void find_kinds(void) {
    kind_of = zeroed(block_count + 1, sizeof *kind_of);
    for (size_t k = 0; k < block_count; k++) kind_of[k] = identify(blocks + k);
}
