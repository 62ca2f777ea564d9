/* Points some of a library's functions at wrappers, without adding a name to the process or taking one away.
 *
 * References that the loader has bound already are rewritten. For those that it binds later, as in a library that is
 * opened or in a call of dlsym, the library's own table of symbols is rewritten. The library's calls to itself stay as
 * they were, so that one call of the program's passes one wrapper.
 */
#define _GNU_SOURCE
#include "ledger.h"

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct dl_phdr_info Object;

struct task {
    uintptr_t inside; /* any address in the library */
    const struct rebinding *all;
    Object library;
};

static const Elf64_Phdr *segment_at(const Object *object, uint32_t type, uintptr_t address) {
    for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++)
        if (each->p_type == type && address - object->dlpi_addr - each->p_vaddr < each->p_memsz) return each;
    return NULL;
}

static uintptr_t dynamic_value(const Object *object, int64_t tag) {
    for (const Elf64_Phdr *each = object->dlpi_phdr; each < object->dlpi_phdr + object->dlpi_phnum; each++) {
        if (each->p_type != PT_DYNAMIC) continue;
        for (Elf64_Dyn *entry = (Elf64_Dyn *)(object->dlpi_addr + each->p_vaddr); entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
}

/* The loader has added the base to these addresses only where it could write to them. */
static void *dynamic_table(const Object *object, int64_t tag) {
    uintptr_t address = dynamic_value(object, tag);
    if (!address) return NULL;
    return (void *)(segment_at(object, PT_LOAD, address) ? address : object->dlpi_addr + address);
}

static size_t number_of_symbols(const Object *object) {
    const uint32_t *classic = dynamic_table(object, DT_HASH), *gnu = dynamic_table(object, DT_GNU_HASH);
    if (classic) return classic[1];
    if (!gnu) return 0;
    uint32_t number_of_buckets = gnu[0], first_hashed = gnu[1], last = 0;
    const uint32_t *buckets = gnu + 4 + 2 * gnu[2], *chains = buckets + number_of_buckets;
    for (uint32_t k = 0; k < number_of_buckets; k++)
        if (buckets[k] > last) last = buckets[k];
    if (last < first_hashed) return first_hashed;
    while (!(chains[last - first_hashed] & 1)) last++; /* that bit ends a chain */
    return last + 1;
}

/* The page keeps its protection. Where the system forbids the write, the call goes uncounted. */
static void overwrite(const Object *object, uintptr_t *place, uintptr_t value) {
    uintptr_t size = getpagesize(), page = (uintptr_t)place & -size;
    uint32_t flags = segment_at(object, PT_LOAD, (uintptr_t)place)->p_flags;
    int is_sealed = segment_at(object, PT_GNU_RELRO, page + size - 1) != NULL; /* the loader seals whole pages only */
    int protection = PROT_READ | (flags & PF_X ? PROT_EXEC : 0) | (flags & PF_W && !is_sealed ? PROT_WRITE : 0);
    if (mprotect((void *)page, size, protection | PROT_WRITE)) return;
    *place = value;
    mprotect((void *)page, size, protection);
}

static const struct rebinding *named(const struct rebinding *all, const char *name) {
    for (; all->name; all++)
        if (!strcmp(all->name, name)) return all;
    return NULL;
}

static int rebind_symbols(Object *object, size_t size, void *argument) {
    struct task *task = argument;
    if (!segment_at(object, PT_LOAD, task->inside)) return 0;
    task->library = *object;
    Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB), *end = symbols + number_of_symbols(object);
    const char *names = dynamic_table(object, DT_STRTAB);
    for (Elf64_Sym *symbol = symbols; symbol < end; symbol++) {
        if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
        const struct rebinding *found = named(task->all, names + symbol->st_name);
        if (!found || *found->real) continue;
        *found->real = (void *)(object->dlpi_addr + symbol->st_value);
        overwrite(object, (uintptr_t *)&symbol->st_value, (uintptr_t)found->wrapper - object->dlpi_addr);
    }
    return 1;
}

static void rebind_table(const struct task *task, const Object *object, int64_t table_tag, int64_t size_tag) {
    const Elf64_Rela *table = dynamic_table(object, table_tag);
    const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    int is_the_library = object->dlpi_phdr == task->library.dlpi_phdr;
    for (size_t k = 0; k < dynamic_value(object, size_tag) / sizeof *table; k++) {
        uintptr_t *place = (uintptr_t *)(object->dlpi_addr + table[k].r_offset);
        size_t symbol = ELF64_R_SYM(table[k].r_info);
        if (!symbol || (uintptr_t)place % sizeof *place || !segment_at(&task->library, PT_LOAD, *place)) continue;
        const struct rebinding *found = named(task->all, names + symbols[symbol].st_name);
        if (!found || !*found->real) continue;
        /* The library's own call may not be bound yet, and would then find the wrapper. */
        if (is_the_library) overwrite(object, place, (uintptr_t)*found->real);
        else if (*place == (uintptr_t)*found->real) overwrite(object, place, (uintptr_t)found->wrapper);
    }
}

static int rebind_references(Object *object, size_t size, void *task) {
    rebind_table(task, object, DT_RELA, DT_RELASZ);
    if (dynamic_value(object, DT_PLTREL) == DT_RELA) rebind_table(task, object, DT_JMPREL, DT_PLTRELSZ);
    return 0;
}

void rebind(void *inside, const struct rebinding *all) {
    struct task task = {(uintptr_t)inside, all};
    if (sizeof(void *) != sizeof(Elf64_Addr)) return;
    if (dl_iterate_phdr(rebind_symbols, &task)) dl_iterate_phdr(rebind_references, &task);
}
