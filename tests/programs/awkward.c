/* Programs that are fine by themselves, and that a measurement could easily break. The first argument names one. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void lose_for(int milliseconds) {
    for (int k = 0; k < milliseconds / 4; k++, usleep(4000)) memset(malloc(3000), 1, 3000);
}

static int entries_of(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static int looks_at_itself(const char *name) {
    lose_for(2500);
    printf("%s has %d threads and %d descriptors\n", name, entries_of("/proc/self/task"), entries_of("/proc/self/fd"));
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "SigBlk", 6) || !strncmp(line, "SigIgn", 6) || !strncmp(line, "SigCgt", 6)) fputs(line, stdout);
    return 0;
}

static int waits(void) {
    struct epoll_event event;
    printf("epoll gave %d\n", epoll_wait(epoll_create1(0), &event, 1, 700));
    sigset_t none;
    sigemptyset(&none);
    sigtimedwait(&none, NULL, &(struct timespec){.tv_nsec = 700000000});
    perror("sigtimedwait");
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = 700000}, sizeof(struct timeval));
    recv(ends[0], &event, 1, 0);
    perror("recv");
    return 0;
}

static int writes_to_a_slow_reader(void) {
    static char block[1 << 20];
    int ends[2];
    pipe(ends);
    if (!fork()) {
        close(ends[1]);
        while (read(ends[0], block, 1 << 14) > 0) usleep(20000);
        return 0;
    }
    printf("wrote %zd\n", write(ends[1], block, sizeof block));
    close(ends[1]);
    return wait(NULL) < 0;
}

static void *finishes_the_work(void *unused) {
    lose_for(2500);
    puts("finished");
    return NULL;
}

static int keeps_state_in_epoll(int also_loses) {
    int poll = epoll_create1(0);
    for (int k = 0; k < 800; k++, usleep(20000)) {
        struct epoll_event event = {EPOLLIN, {.ptr = calloc(1, 2000)}};
        epoll_ctl(poll, EPOLL_CTL_ADD, eventfd(0, 0), &event);
        if (also_loses) lose_for(4);
    }
    return 0;
}

int main(int count, char **arguments) {
    const char *way = arguments[1];
    if (!strcmp(way, "looks at itself")) return looks_at_itself(arguments[0]);
    if (!strcmp(way, "waits")) return waits();
    if (!strcmp(way, "writes to a slow reader")) return writes_to_a_slow_reader();
    if (!strncmp(way, "keeps state in epoll", 20)) return keeps_state_in_epoll(way[20]);
    if (!strcmp(way, "ends its main thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, finishes_the_work, NULL);
        pthread_exit(NULL);
    }
    if (!strncmp(way, "becomes a daemon", 16)) {
        daemon(1, 1);
        lose_for(2500);
        if (way[16]) abort();
        return fclose(fopen("daemon.done", "w"));
    }
    if (!strcmp(way, "reserves")) { /* a block that only the far end of a tebibyte points to, and one that is lost */
        size_t length = 1ull << 40;
        char *space = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        *(void **)(space + length - 4096) = malloc(5000);
        for (int k = 0; k < 9; k++) malloc(7000);
        puts("ready");
        fflush(stdout);
        return getchar() < 0;
    }
    return 2;
}
