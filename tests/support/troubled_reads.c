/* Preloaded, this makes a read of a simulated file fail, take its time or kill its reader, as a
 * read of the driver's can. The simulator's Trouble says which, in the file's modification time. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { OOPS = 255, MAX_MILLISECONDS = 600000 };

/* Returns the error number that the read is to fail with, or 0. */
static int meet_trouble(int fd) {
    struct stat file;
    if (fstat(fd, &file) || !S_ISREG(file.st_mode) || file.st_mtim.tv_sec > OOPS
        || file.st_mtim.tv_nsec > MAX_MILLISECONDS || lseek(fd, 0, SEEK_CUR) != 0)
        return 0;
    usleep(file.st_mtim.tv_nsec * 1000);
    if (file.st_mtim.tv_sec == OOPS) raise(SIGKILL);
    return file.st_mtim.tv_sec;
}

ssize_t read(int fd, void *buffer, size_t size) {
    int error = meet_trouble(fd);
    if (!error) return syscall(SYS_read, fd, buffer, size);
    errno = error;
    return -1;
}

ssize_t pread64(int fd, void *buffer, size_t size, off64_t offset) {
    int error = meet_trouble(fd);
    if (!error) return syscall(SYS_pread64, fd, buffer, size, offset);
    errno = error;
    return -1;
}

/* libamd_smi reads the metrics table so, and the C library's own call of read is not ours. */
size_t fread(void *buffer, size_t size, size_t count, FILE *stream) {
    int error = meet_trouble(fileno(stream));
    if (!error) return (fread_unlocked)(buffer, size, count, stream);
    errno = error;
    return 0;
}
