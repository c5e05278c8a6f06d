/* Preloaded into a master, so that each of its syncs takes 10 ms longer and nothing else does. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int file) {
    static atomic_flag has_told = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&has_told)) {
        fputs("syncs are slowed\n", stderr);
    }
    struct timespec rest = {.tv_nsec = 10 * 1000 * 1000};
    while (nanosleep(&rest, &rest) != 0 && errno == EINTR) {
    }
    return (int)syscall(call, file);
}

int fsync(int file) { return slowly(SYS_fsync, file); }

int fdatasync(int file) { return slowly(SYS_fdatasync, file); }
