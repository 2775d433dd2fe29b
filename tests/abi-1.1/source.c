/* Gives numbered events up to the option `last`, and appends the number that is safe to the file `safe`. */
#include "common.h"

static hg_status describe(hg_call *call) {
    return host->manifest(call, MANIFEST("numbers", "\"role\": \"source\", \"options\": {\"properties\": {"
                                                    "\"last\": {\"type\": \"integer\", \"default\": -1}}}"));
}

static hg_status poll(hg_call *call, void *instance, const hg_poll *limits) {
    (void)instance, (void)limits;
    hg_value last;
    host->option(call, HG_TEXT("last"), HG_INT, &last);
    nap(2000);
    while (exists("hang")) nap(10000);
    int64_t next = number_at(call, HG_TEXT("next"));
    for (int64_t end = next + 5; next < end && next != last.integer; next++) {
        char text[64];
        host->record(call, HG_TEXT(""), hg_bytes_of(text, (size_t)sprintf(text, "{\"id\":%" PRId64 ",\"version\":%d}", next, VERSION)));
        host->set_metadata(call, hg_bytes_of(text, (size_t)sprintf(text, "{\"double\":%" PRId64 "}", 2 * next)));
    }
    host->keyed_put(call, HG_TEXT("next"), hg_bytes_of(&next, sizeof next));
    if (exists("busy")) return host->retry(call, HG_NO_ROW, 20000, HG_TEXT("the server is busy"));
    if (exists("fail")) return host->fail(call, HG_TEXT("the connection broke"));
    return next == last.integer ? HG_END : HG_OK;
}

static hg_status committed(hg_call *call, void *instance) {
    (void)instance;
    if (host->keyed_put(call, HG_TEXT("next"), HG_TEXT("")) != HG_ERROR) abort();
    FILE *file = fopen("safe", "a");
    fprintf(file, "{\"next\":%" PRId64 "}\n", number_at(call, HG_TEXT("next")));
    fclose(file);
    return HG_OK;
}

static const hg_source hooks = {.size = sizeof hooks, .create = create, .poll = poll, .committed = committed};
EXPORT(source, hooks)
