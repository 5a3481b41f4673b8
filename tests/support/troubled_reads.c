/* Preloaded, this makes a read of a simulated file fail, take its time or kill its reader, as a
 * read of the driver's can. The simulator's Trouble says which, in the file's modification time. */
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { OOPS = 255, MAX_MILLISECONDS = 600000 };

ssize_t read(int fd, void *buffer, size_t size) {
    struct stat file;
    if (!fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_mtim.tv_sec <= OOPS
        && file.st_mtim.tv_nsec <= MAX_MILLISECONDS && lseek(fd, 0, SEEK_CUR) == 0) {
        usleep(file.st_mtim.tv_nsec * 1000);
        if (file.st_mtim.tv_sec == OOPS) raise(SIGKILL);
        if (file.st_mtim.tv_sec) {
            errno = file.st_mtim.tv_sec;
            return -1;
        }
    }
    return syscall(SYS_read, fd, buffer, size);
}
