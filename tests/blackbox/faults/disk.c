/* Preloaded into the daemon, this models the disk under the folder $MODELLED_DISK for power_cut.py.
 *
 * A sync keeps a copy of the file's content, or of the folder's names, in $MODELLED_DISK.synced. While the file
 * $MODELLED_DISK.full exists, a write that would make a file longer fails. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PATH(name, ...)  \
    char name[PATH_MAX]; \
    snprintf(name, sizeof name, __VA_ARGS__)

static const char *disk(void) { return getenv("MODELLED_DISK"); }

static int is_on_disk(int file) {
    PATH(link, "/proc/self/fd/%d", file);
    char target[PATH_MAX] = "";
    size_t length = strlen(disk());
    return readlink(link, target, sizeof target - 1) > 0 && strncmp(target, disk(), length) == 0 &&
           (target[length] == '/' || target[length] == 0);
}

/* A file's id is its inode, which a hard link keeps from being used again. A folder's id also has its time of birth. */
int identify(int file, char id[64]) {
    struct statx about;
    if (statx(file, "", AT_EMPTY_PATH, STATX_INO | STATX_TYPE | STATX_BTIME, &about) != 0) abort();
    if (S_ISDIR(about.stx_mode)) {
        sprintf(id, "d%llu-%lld.%u", about.stx_ino, about.stx_btime.tv_sec, about.stx_btime.tv_nsec);
        return 1;
    }
    sprintf(id, "f%llu", about.stx_ino);
    PATH(source, "/proc/self/fd/%d", file);
    PATH(pin, "%s.synced/%s.link", disk(), id);
    linkat(AT_FDCWD, source, AT_FDCWD, pin, AT_SYMLINK_FOLLOW);
    return 0;
}

static void list(int folder, int copy) {
    DIR *entries = fdopendir(dup(folder));
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        int file = openat(folder, entry->d_name, O_PATH | O_CLOEXEC);
        if (file < 0) continue;
        char id[64];
        identify(file, id);
        dprintf(copy, "%s %s\n", id, entry->d_name);
        close(file);
    }
    closedir(entries);
}

int fsync(int file) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    if (!is_on_disk(file)) return 0;
    pthread_mutex_lock(&turn);
    char id[64];
    int is_folder = identify(file, id);
    PATH(source, "/proc/self/fd/%d", file);
    PATH(unfinished, "%s.synced/unfinished-%d", disk(), getpid());
    PATH(finished, "%s.synced/%s", disk(), id);
    int content = open(source, O_RDONLY | O_CLOEXEC), copy = open(unfinished, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (content < 0 || copy < 0) abort();
    if (is_folder) list(content, copy);
    while (!is_folder && sendfile(copy, content, NULL, 1 << 30) > 0) continue;
    close(content);
    close(copy);
    if (rename(unfinished, finished) != 0) abort();
    pthread_mutex_unlock(&turn);
    return 0;
}

int fdatasync(int file) { return fsync(file); }

/* How many of the bytes fit. A full disk still has the rest of the file's last block. A negative offset means the file's own. */
static size_t room(int file, off_t offset, size_t size) {
    PATH(full, "%s.full", disk());
    struct stat about;
    if (access(full, F_OK) != 0 || !is_on_disk(file) || fstat(file, &about) != 0) return size;
    if (offset < 0) offset = fcntl(file, F_GETFL) & O_APPEND ? about.st_size : lseek(file, 0, SEEK_CUR);
    off_t left = (about.st_size + 4095) / 4096 * 4096 - offset;
    return left <= 0 ? 0 : (size_t)left < size ? (size_t)left : size;
}

ssize_t write(int file, const void *bytes, size_t size) {
    size_t fitting = room(file, -1, size);
    if (fitting == 0 && size > 0) return errno = ENOSPC, -1;
    return syscall(SYS_write, file, bytes, fitting);
}

ssize_t pwrite64(int file, const void *bytes, size_t size, off_t offset) {
    size_t fitting = room(file, offset, size);
    if (fitting == 0 && size > 0) return errno = ENOSPC, -1;
    return syscall(SYS_pwrite64, file, bytes, fitting, offset);
}
