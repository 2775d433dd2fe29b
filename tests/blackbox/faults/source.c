/* Gives one numbered event for each byte of the file `plugin-events`. */
#include <sys/stat.h>

#include "common.h"

static hg_status describe(hg_call *call) { return host->manifest(call, MANIFEST("counted", "\"role\": \"source\"")); }

static hg_status poll(hg_call *call, void *instance, const hg_poll *limits) {
    (void)instance, (void)limits;
    nap(20000);
    struct stat about;
    int64_t next = number_at(call, HG_TEXT("next"));
    if (stat("plugin-events", &about) != 0 || next == about.st_size) return HG_OK;
    for (; next < about.st_size; next++) {
        char text[64];
        host->record(call, HG_TEXT(""), hg_bytes_of(text, (size_t)sprintf(text, "{\"message\":\"@plugin:%" PRId64 ";\"}", next)));
    }
    return host->keyed_put(call, HG_TEXT("next"), hg_bytes_of(&next, sizeof next));
}

static const hg_source hooks = {.size = sizeof hooks, .create = create, .poll = poll};
EXPORT(source, hooks)
