/* Finds owners in a program: notes where a sample of the blocks of some sizes were allocated, until they are freed. */
#define _GNU_SOURCE
#include "ledger.h"

#include <errno.h>
#include <execinfo.h>
#include <time.h>

struct tracing tracing;

static const uint64_t SCATTER = 0x9E3779B97F4A7C15; /* odd, so the kit can undo the multiplication */
/* One allocation in `period` is sampled. It doubles or halves so that sampling takes a tenth to a twentieth of the time. */
enum { LEAST_REST = 10, LONGEST_PERIOD = 1 << 16, SAMPLES_IN_A_ROUND = 32 };

static uint64_t period = 1, round_began, round_cost, round_samples;
static int is_sampling; /* one thread at a time */
static PER_THREAD uint64_t dice;

/* The first call loads a library, which must not happen inside malloc. */
void prepare_tracing(void) {
    void *frame;
    backtrace(&frame, 1);
    prepare_python_frames();
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static size_t place_of(uint64_t key) { return (key >> 32) % SAMPLES; }

/* At random, since a fixed period could beat against the program's own. */
static int is_chosen(void) {
    dice = dice * 6364136223846793005ull + 1442695040888963407ull;
    return (dice >> 33) % period == 0;
}

static void keep_pace(uint64_t began) {
    uint64_t now = nanoseconds();
    round_cost += now - began;
    if (++round_samples < SAMPLES_IN_A_ROUND) return;
    if (now - round_began < LEAST_REST * round_cost && period < LONGEST_PERIOD) period *= 2;
    else if (now - round_began > 2 * LEAST_REST * round_cost && period > 1) period /= 2;
    round_began = now;
    round_cost = round_samples = 0;
}

void trace_allocation(void *block, size_t size) {
    size_t class = size / SIZE_STEP < SIZE_CLASSES ? size / SIZE_STEP : SIZE_CLASSES - 1;
    if (tracing.mode != TRACING || !tracing.is_traced[class] || is_the_kits || !is_chosen()) return;
    uint64_t key = (uintptr_t)block * SCATTER;
    struct sample *sample = tracing.samples + place_of(key);
    if (tracing.keys[place_of(key)] || __atomic_exchange_n(&is_sampling, 1, __ATOMIC_ACQUIRE)) return;

    int error = errno;
    uint64_t began = nanoseconds();
    is_the_kits = 1;
    int count = backtrace((void **)sample->frames, FRAMES);
    if (count < FRAMES) sample->frames[count] = 0;
    write_python_frames(sample->python, sizeof sample->python);
    is_the_kits = 0;
    tracing.samples_touched += !sample->size;
    sample->size = size;
    sample->weight = period;
    __atomic_store_n(tracing.keys + place_of(key), key, __ATOMIC_RELEASE);
    keep_pace(began);
    errno = error;
    __atomic_store_n(&is_sampling, 0, __ATOMIC_RELEASE);
}

void trace_free(void *block) {
    uint64_t key = (uintptr_t)block * SCATTER;
    if (tracing.keys[place_of(key)] == key) tracing.keys[place_of(key)] = 0;
}
