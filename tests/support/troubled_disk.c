/* Preloaded, this makes SQLite's calls on a store's files fail, or kills the process at one of them.
 * The process sets these variables itself: see tests/store/troubled.py. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

long calls;             /* so far */
long first_bad = -1;    /* the number of the first call that fails, from 0 */
long bad_calls;         /* how many fail in a row */
long kills;             /* 1 to kill in place of failing */
long bad_offset = -1;   /* every read of this place in the store's own file fails */

static int fails_on(const char *path, off_t read_at, size_t size) {
    const char *name = strstr(path, "history.sqlite3");
    if (!name || (kills && read_at >= 0)) return 0; /* a read leaves the files as they were */
    long number = calls++;
    int is_bad = first_bad >= 0 && number >= first_bad && number < first_bad + bad_calls;
    if (is_bad && kills) raise(SIGKILL);
    if (read_at >= 0 && read_at <= bad_offset && bad_offset < read_at + (off_t)size)
        is_bad |= !strcmp(name, "history.sqlite3");
    if (is_bad) errno = EIO;
    return is_bad;
}

static int fails(int fd, off_t read_at, size_t size) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && fails_on(path, read_at, size);
}

int rename(const char *old, const char *new) {
    return fails_on(old, -1, 0) ? -1 : renameat(AT_FDCWD, old, AT_FDCWD, new);
}

ssize_t pread64(int fd, void *buffer, size_t size, off64_t at) {
    return fails(fd, at, size) ? -1 : syscall(SYS_pread64, fd, buffer, size, at);
}

ssize_t pwrite64(int fd, const void *buffer, size_t size, off64_t at) {
    return fails(fd, -1, 0) ? -1 : syscall(SYS_pwrite64, fd, buffer, size, at);
}

int ftruncate64(int fd, off64_t size) { return fails(fd, -1, 0) ? -1 : syscall(SYS_ftruncate, fd, size); }

/* A test's files need not outlast a power cut, so a sync that does not fail does nothing. */
int fsync(int fd) { return fails(fd, -1, 0) ? -1 : 0; }

int fdatasync(int fd) { return fsync(fd); }
