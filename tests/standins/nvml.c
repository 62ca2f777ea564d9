/* A stand-in for NVIDIA's management library, with two GPUs. STANDIN_NVML chooses how it behaves:
 * own (the default), foreign, no-figure, unsupported, barred or lost. With STANDIN_BARRED set, the other GPU
 * cannot be reached. Built with OLD_DRIVER, it lacks the newest call. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
enum { GRAIN = 2 << 20, CONTEXT = 100 << 20, OTHERS = 500 << 20 };
struct process { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; };
struct memory { unsigned long long total, free, used; };

/* CUDA's device 0 is NVML's device 1, so only its PCI id finds it. */
static int devices[2];
static long long bytes;
static int has_context, looks;

/* The other stand-ins report their device memory here. */
void standin_add(long long change) {
    has_context = 1;
    __atomic_fetch_add(&bytes, change, __ATOMIC_RELAXED);
}

static int mode(const char *name) { return !strcmp(getenv("STANDIN_NVML") ?: "own", name); }
static int lost(void) { return mode("lost") && ++looks > 40; }
static unsigned long long used(void) { return has_context ? CONTEXT + (bytes + GRAIN - 1) / GRAIN * GRAIN : 0; }

int nvmlInitWithFlags(unsigned flags) { return mode("barred") ? NO_PERMISSION : OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "%s", getenv("STANDIN_DRIVER") ?: "0.0"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) {
    *device = devices + index;
    return index == 0 && getenv("STANDIN_BARRED") ? NO_PERMISSION : OK;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, int **device) {
    *device = devices + 1;
    return strcmp(id, "0000:3B:00.0") ? NOT_FOUND : OK;
}

int nvmlDeviceGetName(int *device, char *text, unsigned size) {
    snprintf(text, size, "Stand-in GPU %d (simulated)", (int)(device - devices));
    return OK;
}

int nvmlDeviceGetMemoryInfo(int *device, struct memory *memory) {
    if (lost()) return GPU_IS_LOST;
    memory->total = 64ULL << 30;
    memory->used = device == devices + 1 ? OTHERS + used() : 0;
    memory->free = memory->total - memory->used;
    return OK;
}

#ifdef OLD_DRIVER
int nvmlDeviceGetComputeRunningProcesses_v2(int *device, unsigned *count, struct process *list) {
#else
int nvmlDeviceGetComputeRunningProcesses_v3(int *device, unsigned *count, struct process *list) {
#endif
    if (lost()) return GPU_IS_LOST;
    if (mode("unsupported")) return NOT_SUPPORTED;
    unsigned room = *count;
    *count = device == devices + 1 ? 1 + has_context : 0;
    if (room < *count) return INSUFFICIENT_SIZE;
    if (*count > 0) list[0] = (struct process){1, OTHERS};
    if (*count > 1) list[1] = (struct process){getpid() + 100000 * mode("foreign"), mode("no-figure") ? -1ULL : used()};
    return OK;
}
