/* Loaded into a node with LD_PRELOAD, so that tests can cut its power and switch its safeguards off.
 *
 * It acts on the log, its state and the store's floor. Before a write, the bytes that were there go to undo-FILE, and a
 * sync removes that file. After a kill, a test puts those bytes back, and so loses all that was not synced.
 *
 * Files in the node's working folder are switches: with `no-sync` a sync does nothing, with `stall` it waits, and with
 * `no-lease` the clock that the lease goes by stands still.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int is_on(const char *name) { return access(name, F_OK) == 0; }

/* Whether `fd` is one of those files. Its path is put into `path`. */
static int is_watched(int fd, char *path) {
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = 0;
    const char *name = strrchr(path, '/');
    return name && (strstr(path, "/data/cluster/") ? strstr(name, ".log") || !strcmp(name, "/state")
                                                    : strstr(path, "/data/messages/floor") && !strcmp(name, "/floor"));
}

static void undo_path(const char *path, char *undo) { snprintf(undo, PATH_MAX, "undo-%s", strrchr(path, '/') + 1); }

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) {
    char path[PATH_MAX], undo[PATH_MAX];
    if (is_watched(fd, path)) {
        uint64_t *record = calloc(1, 16 + count);
        record[0] = offset, record[1] = count;
        int source = open(path, O_RDONLY);
        (void)!pread(source, record + 2, count, offset);
        undo_path(path, undo);
        int target = open(undo, O_WRONLY | O_CREAT | O_APPEND, 0600);
        (void)!write(target, record, 16 + count);
        close(source), close(target), free(record);
    }
    return syscall(SYS_pwrite64, fd, bytes, count, offset);
}

int fdatasync(int fd) {
    char path[PATH_MAX], undo[PATH_MAX];
    if (!is_watched(fd, path)) return syscall(SYS_fdatasync, fd);
    while (is_on("stall")) usleep(10000);
    if (is_on("no-sync")) return 0;
    /* Wide enough for a kill to fall between an early answer and the sync. */
    usleep(5000);
    undo_path(path, undo);
    unlink(undo);
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    static struct timespec last;
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    if (clock != CLOCK_BOOTTIME) return real(clock, now);
    if (is_on("no-lease")) return *now = last, 0;
    return real(clock, now), last = *now, 0;
}
