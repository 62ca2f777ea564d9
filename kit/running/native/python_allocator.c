/* Has Python take its small objects from malloc, where the ledger counts them.
 *
 * The variable PYTHONMALLOC would do that. But every descendant of a program inherits a variable, and a free-threaded
 * Python refuses to start with this one. So the kit sets a variable of its own, and the ledger gives its value for
 * PYTHONMALLOC only to a Python that can use it.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* `code` is an address in the interpreter, which may be the program itself or a library that it has opened. */
static int is_free_threaded(void *code) {
    Dl_info file;
    void *library = dladdr(code, &file) ? dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    int found = dlsym(library ? library : RTLD_DEFAULT, "_Py_DecRefShared") != NULL;
    if (library) dlclose(library);
    dlerror(); /* or the program would take our failed search for its own */
    return found;
}

/* secure_getenv is the same as the C library's getenv, in any program into which the ledger can be preloaded. */
char *getenv(const char *name) {
    char *value = secure_getenv(name);
    if (value || strcmp(name, "PYTHONMALLOC") || is_free_threaded(__builtin_return_address(0))) return value;
    return secure_getenv("LEAK_OR_CACHE_PYTHONMALLOC");
}
