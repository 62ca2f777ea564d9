/* The Python frames of the calling thread, from inside malloc.
 *
 * Python's own ways to get them allocate, need its lock, or write to a descriptor. So they are read where each release
 * keeps them. Every pointer is followed through the kernel, so a wrong one ends the list and cannot end the program.
 */
#define _GNU_SOURCE
#include "ledger.h"

#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

/* These are null unless the program is Python. None of them allocates or needs the lock. */
#define PYTHON __attribute__((weak))
PYTHON extern char PyCode_Type;
PYTHON const char *Py_GetVersion(void);
PYTHON void *PyGILState_GetThisThreadState(void);
PYTHON int Py_IsInitialized(void), PyCode_Addr2Line(void *, int);
PYTHON ssize_t PyUnicode_GetLength(void *);
PYTHON uint32_t PyUnicode_ReadChar(void *, ssize_t);

enum { OLDEST = 8, NEWEST = 14, MOST_FRAMES = 100, NONE = -1 };
enum { TYPE = 8, LENGTH = 16, CODE_UNIT = 2 }; /* offsets in any object, and the bytes of an instruction */

/* Offsets, from each release's headers. */
static const struct layout {
    int frame, within;          /* in the thread's state; in 3.11 and 3.12 that leads to a record which has the frame */
    int caller, code, position; /* in a frame */
    int file, name;             /* in a code object */
    int instructions;           /* likewise, where `position` is a pointer to one of them; */
    int unit;                   /* otherwise it is a count of so many bytes */
} layouts[] = {
    [8] = {24, NONE, 24, 32, 104, 104, 112, NONE, 1},
    [9] = {24, NONE, 24, 32, 104, 104, 112, NONE, 1},
    [10] = {24, NONE, 24, 32, 96, 104, 112, NONE, CODE_UNIT},
    [11] = {56, 8, 48, 32, 56, 112, 120, 184},
    [12] = {56, 0, 8, 0, 56, 112, 120, 192},
    [13] = {72, NONE, 8, 0, 56, 112, 120, 200},
    [14] = {72, NONE, 8, 0, 56, 112, 120, 208},
};
static const struct layout *layout;

void prepare_python_frames(void) {
    int minor;
    if (!Py_GetVersion || !PyGILState_GetThisThreadState || sscanf(Py_GetVersion(), "3.%d", &minor) != 1) return;
    if (OLDEST <= minor && minor <= NEWEST) layout = layouts + minor;
}

/* 0 if nothing is there. */
static uintptr_t word_at(pid_t self, uintptr_t place) {
    uintptr_t word;
    struct iovec local = {&word, sizeof word}, remote = {(void *)place, sizeof word};
    return process_vm_readv(self, &local, 1, &remote, 1, 0) == sizeof word ? word : 0;
}

static int line_of(pid_t self, uintptr_t frame, uintptr_t code) {
    uintptr_t position = word_at(self, frame + layout->position);
    if (layout->instructions == NONE) return PyCode_Addr2Line((void *)code, (int)position * layout->unit);
    uintptr_t offset = position - (code + layout->instructions);
    int has_begun = offset < CODE_UNIT * *(uintptr_t *)(code + LENGTH);
    return PyCode_Addr2Line((void *)code, has_begun ? (int)offset : -1);
}

/* In ASCII, with Python's own escapes. It gives the end of what it wrote. */
static char *write_text(char *to, const char *end, uintptr_t place) {
    void *text = *(void **)place;
    ssize_t length = PyUnicode_GetLength(text);
    for (ssize_t k = 0; k < length && to < end; k++) {
        uint32_t letter = PyUnicode_ReadChar(text, k);
        if (' ' <= letter && letter <= '~' && letter != '\\') *to++ = letter;
        else to += sprintf(to, "\\U%08x", letter);
    }
    return to;
}

/* A line of "FILE\tNAME\tLINE" for each frame that fits. */
void write_python_frames(char *text, size_t room) {
    enum { SPARE = 32 }; /* for a last escape, the tabs and the number */
    const char *end = text + room - SPARE;
    *text = 0;
    if (!layout || !Py_IsInitialized()) return;
    pid_t self = getpid();
    uintptr_t frame = word_at(self, (uintptr_t)PyGILState_GetThisThreadState() + layout->frame);
    if (layout->within != NONE) frame = word_at(self, frame + layout->within);

    for (int k = 0; frame && k < MOST_FRAMES; k++, frame = word_at(self, frame + layout->caller)) {
        uintptr_t code = word_at(self, frame + layout->code) & ~(uintptr_t)3; /* 3.14 tags it */
        if (word_at(self, code + TYPE) != (uintptr_t)&PyCode_Type) continue;  /* a frame of the interpreter's own */
        char *to = write_text(text, end, code + layout->file);
        *to++ = '\t';
        to = write_text(to, end, code + layout->name);
        if (to >= end) break;
        text = to + sprintf(to, "\t%d\n", line_of(self, frame, code));
    }
    *text = 0;
}
