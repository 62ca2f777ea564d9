/* Blocking calls that never end early unless a thread is signalled or stopped. Each kind has a thread, which also
 * allocates. It says "ready", and goes on until its input ends. It then prints each kind, its calls, and the bad ones.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { LARGE = 1 << 20, HALF = LARGE / 2, MESSAGE = 4000 };
static char data[LARGE];
static int file, random_device, poller;

/* Each is given its end of a connection, and says whether the call was whole. */
static int writes(int to) { return write(to, data, LARGE) == LARGE; }
static int writes_directly(int to) { return syscall(SYS_write, to, data, LARGE) == LARGE; }
static int writes_vectors(int to) { return writev(to, (struct iovec[]){{data, HALF}, {data, HALF}}, 2) == LARGE; }
static int sends(int to) { return send(to, data, LARGE, 0) == LARGE; }
static int sends_a_file(int to) { return sendfile(to, file, &(off_t){0}, LARGE) == LARGE; }
static int receives_all(int from) { return recv(from, data, MESSAGE, MSG_WAITALL) == MESSAGE; }
static int gets_random(int _) { return getrandom(data, LARGE, 0) == LARGE; }
static int reads_random(int _) { return read(random_device, data, LARGE) == LARGE; }
static int polls(int _) { return epoll_wait(poller, &(struct epoll_event){0}, 1, 20) == 0; }
static int sleeps(int _) { return usleep(20000) == 0; }

static int sends_a_message(int to) {
    return sendmsg(to, &(struct msghdr){.msg_iov = &(struct iovec){data, LARGE}, .msg_iovlen = 1}, 0) == LARGE;
}

static int receives_a_message(int from) {
    struct msghdr message = {.msg_iov = &(struct iovec){data, MESSAGE}, .msg_iovlen = 1};
    return recvmsg(from, &message, MSG_WAITALL) == MESSAGE;
}

static int awaits_a_signal(int _) {
    return sigtimedwait(&(sigset_t){0}, NULL, &(struct timespec){.tv_nsec = 20000000}) < 0 && errno == EAGAIN;
}

static int times_out(int from) {
    setsockopt(from, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = 20000}, sizeof(struct timeval));
    return recv(from, data, 1, 0) < 0 && errno == EAGAIN;
}

/* The other ends. A quick reader keeps the writer running, and a slow one keeps it asleep. */
static void *drains(void *end) { for (char got[1 << 16];;) read(*(int *)end, got, sizeof got); }
static void *drains_slowly(void *end) { for (char got[1 << 16];; usleep(2000)) read(*(int *)end, got, sizeof got); }
static void *drips(void *end) { for (;; usleep(2000)) write(*(int *)end, data, MESSAGE / 10); }

static struct kind {
    const char *name;
    int (*call)(int);
    void *(*other_end)(void *);
    int is_a_pipe, ends[2], calls, bad;
} kinds[] = {
    {"write", writes, drains, 1},         {"write-asleep", writes, drains_slowly, 1},
    {"syscall", writes_directly, drains}, {"writev", writes_vectors, drains_slowly},
    {"send", sends, drains_slowly},       {"sendmsg", sends_a_message, drains},
    {"sendfile", sends_a_file, drains_slowly}, {"recv", receives_all, drips},
    {"recvmsg", receives_a_message, drips}, {"getrandom", gets_random},
    {"urandom", reads_random},            {"epoll", polls},
    {"usleep", sleeps},                   {"sigtimedwait", awaits_a_signal},
    {"timeout", times_out},
};
enum { KINDS = sizeof kinds / sizeof *kinds };

static void *keeps_calling(void *given) {
    for (struct kind *kind = given;; usleep(10000)) {
        kind->bad += !kind->call(kind->ends[1]);
        kind->calls++;
        free(malloc(100));
    }
}

int main(void) {
    pthread_t thread;
    ftruncate(file = memfd_create("data", 0), LARGE);
    random_device = open("/dev/urandom", O_RDONLY);
    poller = epoll_create1(0);
    for (struct kind *kind = kinds; kind < kinds + KINDS; kind++) {
        kind->is_a_pipe ? pipe(kind->ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, kind->ends);
        if (kind->other_end) pthread_create(&thread, NULL, kind->other_end, kind->ends);
        pthread_create(&thread, NULL, keeps_calling, kind);
    }
    puts("ready");
    fflush(stdout);
    while (getchar() >= 0);
    for (struct kind *kind = kinds; kind < kinds + KINDS; kind++) printf("%s %d %d\n", kind->name, kind->calls, kind->bad);
    fflush(stdout);
    _exit(0);
}
