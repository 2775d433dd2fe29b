#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "headgate_plugin.h"

#ifndef VERSION
#define VERSION 1
#endif
#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)
#define MANIFEST(name, rest) HG_TEXT("{\"name\": \"" name "\", \"version\": \"" TEXT_OF(VERSION) "\", " rest "}")

#define EXPORT(role, hooks)                                                                                        \
    static const hg_plugin plugin = {                                                                              \
        .size = sizeof plugin, .abi_major = 1, .abi_minor = 1, .describe = describe, .as_##role = &hooks,          \
    };                                                                                                             \
    const hg_plugin *headgate_plugin_entry(const hg_host *given) {                                                 \
        host = given;                                                                                              \
        return &plugin;                                                                                            \
    }

static const hg_host *host;

static inline int is(hg_bytes bytes, const char *text) {
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

/* Tests steer a plugin by files in the daemon's working folder. */
static inline int exists(const char *file) { return access(file, F_OK) == 0; }

static inline void nap(long microseconds) { nanosleep(&(struct timespec){0, microseconds * 1000}, NULL); }

static inline int64_t number_at(hg_call *call, hg_bytes key) {
    int64_t number = 0;
    hg_bytes value;
    int32_t found;
    if (host->keyed_get(call, key, &value, &found) != HG_OK) abort();
    if (found) memcpy(&number, value.data, sizeof number);
    return number;
}

static inline const hg_value *column(hg_call *call, const char *name, hg_kind kind) {
    hg_path path;
    const hg_value *values;
    if (host->path(call, hg_bytes_of(name, strlen(name)), &path) != HG_OK) abort();
    if (host->read(call, path, kind, &values) != HG_OK) abort();
    return values;
}

static hg_status create(hg_call *call, void **instance) {
    *instance = NULL;
    return exists("refuse") ? host->fail(call, HG_TEXT("no connection")) : HG_OK;
}
