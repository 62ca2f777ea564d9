/* jemalloc, tcmalloc and mimalloc bring their own `operator new`, and mimalloc its own strdup. Those pass malloc by, and
 * so the ledger and memray too. This library is preloaded with such an allocator, and leads them through malloc again.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* After a failure the allocator's own is called, which runs the program's handler, or throws. */
#define NEW(name, allocation)                                                                 \
    void *name(size_t size, size_t second, size_t third) {                                    \
        return allocation ?: ((typeof(name) *)dlsym(RTLD_NEXT, #name))(size, second, third); \
    }
#define DELETE(name) \
    void name(void *block) { free(block); }

/* For an object (w and l) or an array (a): plain, without exceptions, aligned, and with the size. */
#define OPERATORS(new, delete)                                                 \
    NEW(_Zn##new##m, malloc(size))                                             \
    NEW(_Zn##new##mRKSt9nothrow_t, malloc(size))                               \
    NEW(_Zn##new##mSt11align_val_t, memalign(second, size))                    \
    NEW(_Zn##new##mSt11align_val_tRKSt9nothrow_t, memalign(second, size))      \
    DELETE(_Zd##delete##Pv)                                                    \
    DELETE(_Zd##delete##PvRKSt9nothrow_t)                                      \
    DELETE(_Zd##delete##PvSt11align_val_t)                                     \
    DELETE(_Zd##delete##PvSt11align_val_tRKSt9nothrow_t)                       \
    DELETE(_Zd##delete##Pvm)                                                   \
    DELETE(_Zd##delete##PvmSt11align_val_t)

OPERATORS(w, l)
OPERATORS(a, a)

char *strndup(const char *text, size_t longest) {
    size_t length = strnlen(text, longest);
    char *copy = malloc(length + 1);
    if (!copy) return NULL;
    copy[length] = 0;
    return memcpy(copy, text, length);
}

char *strdup(const char *text) { return strndup(text, strlen(text)); }

void *reallocarray(void *block, size_t count, size_t size) {
    size_t bytes;
    return realloc(block, __builtin_mul_overflow(count, size, &bytes) ? (size_t)-1 : bytes);
}
