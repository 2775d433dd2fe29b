/* Preloaded into the daemon, this makes every sync wait for as long as the file `pause-sync` exists. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
  while (access("pause-sync", F_OK) == 0) {
    close(open("paused-sync", O_CREAT | O_WRONLY, 0600));
    usleep(10000);
  }
  return (int)syscall(SYS_fsync, file);
}

int fdatasync(int file) { return fsync(file); }
