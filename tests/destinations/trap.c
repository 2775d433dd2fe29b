/* Preloaded into a daemon, this signals it at a chosen Kafka request. The file `trap` in the working folder has the
 * request's API key, 1 to act after the request is sent or 0 for before, and the signal. The file is deleted when it fires. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    ssize_t (*real)(int, const struct msghdr *, int) = dlsym(RTLD_NEXT, "sendmsg");
    int key = -1, is_after = 0, number = 0;
    FILE *file = message->msg_iovlen > 0 && message->msg_iov[0].iov_len >= 6 ? fopen("trap", "r") : NULL;
    if (!file) return real(socket, message, flags);
    const unsigned char *request = message->msg_iov[0].iov_base;
    int fires = fscanf(file, "%d %d %d", &key, &is_after, &number) == 3 && request[4] == 0 && request[5] == key;
    fclose(file);
    fires = fires && unlink("trap") == 0;
    if (fires && !is_after) raise(number);
    ssize_t sent = real(socket, message, flags);
    if (fires && is_after) raise(number);
    return sent;
}
