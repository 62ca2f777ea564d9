/* Counts the calls that an allocator offers beside malloc's family, such as jemalloc's sdallocx.
 *
 * A program may take a block from malloc and give it back through one of these, or the other way round. The ledger must
 * not export their names, since programs find out which allocator they have by whether such a name exists. So as the
 * program starts, those names that its allocator really defines are pointed at the wrappers here.
 */
#define _GNU_SOURCE
#include "ledger.h"

#include <stdbool.h>

/* Each takes at most six integers or pointers, and so one signature passes the arguments of any of them on. */
#define PARAMETERS void *a, void *b, void *c, void *d, void *e, void *f
#define CALL(name) real_##name(a, b, c, d, e, f)
#define WRAPPER(name)                        \
    static void *(*real_##name)(PARAMETERS); \
    static void *wrap_##name(PARAMETERS)

#define ALLOCATES(name) \
    WRAPPER(name) { return count_allocation(CALL(name)); }

#define FREES_FIRST(name)  \
    WRAPPER(name) {        \
        count_free(a);     \
        return CALL(name); \
    }

/* If it fails, the old block is still there. One that is resized to nothing may have been freed instead. */
#define MOVES(name, block, survives_failure)                     \
    WRAPPER(name) {                                              \
        count_free(block);                                       \
        void *moved = CALL(name);                                \
        if (!moved && survives_failure) count_allocation(block); \
        return count_allocation(moved);                          \
    }
#define MOVES_FIRST(name) MOVES(name, a, b)
#define MOVES_SECOND(name) MOVES(name, b, true)
#define MOVES_OR_FREES_FIRST(name) MOVES(name, a, false)
#define MOVES_OR_FREES_SECOND(name) MOVES(name, b, false)

#define RESIZES_IN_PLACE(name)   \
    WRAPPER(name) {              \
        count_free(a);           \
        void *size = CALL(name); \
        count_allocation(a);     \
        return size;             \
    }

/* These return a status, and store the block where their first argument points. */
#define STORES(name)                                                   \
    WRAPPER(name) {                                                    \
        void *status = CALL(name);                                     \
        if ((int)(intptr_t)status == 0) count_allocation(*(void **)a); \
        return status;                                                 \
    }
#define MOVES_STORED(name)                    \
    WRAPPER(name) {                           \
        if (a) count_free(*(void **)a);       \
        void *status = CALL(name);            \
        if (a) count_allocation(*(void **)a); \
        return status;                        \
    }

#define ALLOCATES_UNLESS_GIVEN(name, buffer) \
    WRAPPER(name) { return buffer ? CALL(name) : count_allocation(CALL(name)); }
#define FILLS_SECOND(name) ALLOCATES_UNLESS_GIVEN(name, b)
#define FILLS_THIRD(name) ALLOCATES_UNLESS_GIVEN(name, c)

typedef bool Visitor(void *heap, void *area, void *block, size_t size, void *argument);
__attribute__((weak)) bool mi_is_in_heap_region(void *), mi_heap_visit_blocks(void *, bool, Visitor *, void *);

#define FREES_IF_ITS_OWN(name)                      \
    WRAPPER(name) {                                 \
        if (mi_is_in_heap_region(a)) count_free(a); \
        return CALL(name);                          \
    }

static bool count_as_freed(void *heap, void *area, void *block, size_t size, void *argument) {
    count_free(block);
    return true;
}

#define FREES_A_HEAP(name)                                          \
    WRAPPER(name) {                                                 \
        if (a) mi_heap_visit_blocks(a, true, count_as_freed, NULL); \
        return CALL(name);                                          \
    }

#define STANDARD(X)                                                                                           \
    X(FREES_FIRST, free_sized) X(FREES_FIRST, free_aligned_sized) X(FREES_FIRST, cfree) X(FREES_FIRST, vfree) \
    X(ALLOCATES, __libc_malloc) X(ALLOCATES, __libc_calloc) X(ALLOCATES, __libc_memalign)                     \
    X(ALLOCATES, __libc_valloc) X(ALLOCATES, __libc_pvalloc) X(STORES, __posix_memalign)                      \
    X(MOVES_FIRST, __libc_realloc) X(FREES_FIRST, __libc_free) X(FREES_FIRST, __libc_cfree)                   \
    X(MOVES_OR_FREES_FIRST, reallocf) X(MOVES_STORED, reallocarr)

#define JEMALLOC(X)                                                            \
    X(ALLOCATES, mallocx) X(MOVES_FIRST, rallocx) X(RESIZES_IN_PLACE, xallocx) \
    X(FREES_FIRST, dallocx) X(FREES_FIRST, sdallocx)

#define TC_OPERATORS(X, new, delete)                                                            \
    X(ALLOCATES, new) X(ALLOCATES, new##_nothrow) X(ALLOCATES, new##_aligned)                   \
    X(ALLOCATES, new##_aligned_nothrow) X(FREES_FIRST, delete) X(FREES_FIRST, delete##_nothrow) \
    X(FREES_FIRST, delete##_aligned) X(FREES_FIRST, delete##_aligned_nothrow)                   \
    X(FREES_FIRST, delete##_sized) X(FREES_FIRST, delete##_sized_aligned)

#define TCMALLOC(X)                                                                                         \
    X(ALLOCATES, tc_malloc) X(ALLOCATES, tc_malloc_skip_new_handler) X(ALLOCATES, tc_calloc)                \
    X(ALLOCATES, tc_memalign) X(ALLOCATES, tc_valloc) X(ALLOCATES, tc_pvalloc) X(STORES, tc_posix_memalign) \
    X(MOVES_FIRST, tc_realloc) X(FREES_FIRST, tc_free) X(FREES_FIRST, tc_cfree)                             \
    X(FREES_FIRST, tc_free_sized) X(FREES_FIRST, tc_free_aligned_sized)                                     \
    TC_OPERATORS(X, tc_new, tc_delete) TC_OPERATORS(X, tc_newarray, tc_deletearray)

/* mimalloc has most calls twice, the second time with a heap as the first argument. */
#define MI_ALIGNED(X, kind, name) X(kind, name) X(kind, name##_aligned) X(kind, name##_aligned_at)
#define MI_FAMILY(X, mi, moves)                                                                  \
    MI_ALIGNED(X, ALLOCATES, mi##malloc) MI_ALIGNED(X, ALLOCATES, mi##zalloc)                    \
    MI_ALIGNED(X, ALLOCATES, mi##calloc) MI_ALIGNED(X, moves, mi##realloc)                       \
    MI_ALIGNED(X, moves, mi##rezalloc) MI_ALIGNED(X, moves, mi##recalloc) X(moves, mi##reallocn) \
    X(ALLOCATES, mi##mallocn) X(ALLOCATES, mi##malloc_small) X(ALLOCATES, mi##zalloc_small)      \
    X(ALLOCATES, mi##strdup) X(ALLOCATES, mi##strndup)

#define MIMALLOC(X)                                                                                           \
    MI_FAMILY(X, mi_, MOVES_FIRST) MI_FAMILY(X, mi_heap_, MOVES_SECOND)                                       \
    X(MOVES_OR_FREES_FIRST, mi_reallocf) X(MOVES_OR_FREES_SECOND, mi_heap_reallocf)                           \
    X(FILLS_SECOND, mi_realpath) X(FILLS_THIRD, mi_heap_realpath)                                             \
    X(ALLOCATES, mi_memalign) X(ALLOCATES, mi_aligned_alloc) X(ALLOCATES, mi_valloc) X(ALLOCATES, mi_pvalloc) \
    X(ALLOCATES, mi_wcsdup) X(ALLOCATES, mi_mbsdup) X(STORES, mi_posix_memalign) X(STORES, mi_dupenv_s)       \
    X(ALLOCATES, mi_new) X(ALLOCATES, mi_new_n) X(ALLOCATES, mi_new_nothrow) X(ALLOCATES, mi_new_aligned)     \
    X(ALLOCATES, mi_new_aligned_nothrow) X(ALLOCATES, mi_heap_alloc_new) X(ALLOCATES, mi_heap_alloc_new_n)    \
    X(MOVES_FIRST, mi_new_realloc) X(MOVES_FIRST, mi_new_reallocn) X(MOVES_FIRST, mi_reallocarray)            \
    X(MOVES_FIRST, mi_aligned_recalloc) X(MOVES_FIRST, mi_aligned_offset_recalloc)                            \
    X(MOVES_STORED, mi_reallocarr) X(FREES_FIRST, mi_free) X(FREES_FIRST, mi_free_size)                       \
    X(FREES_FIRST, mi_free_aligned) X(FREES_FIRST, mi_free_size_aligned)                                      \
    X(FREES_IF_ITS_OWN, mi_cfree) X(FREES_A_HEAP, mi_heap_destroy)

#define ALL(X) STANDARD(X) JEMALLOC(X) TCMALLOC(X) MIMALLOC(X)
#define DEFINE(kind, name) kind(name)
#define LIST(kind, name) {#name, wrap_##name, (void **)&real_##name},

ALL(DEFINE)

void count_entry_points(void *allocator) {
    static const struct rebinding all[] = {ALL(LIST){NULL}};
    rebind(allocator, all);
}
