/* A plugin that misbehaves on request. With no flag it passes events on, and at the end of input emits 1,000 more. */
#include <stdlib.h>
#include <unistd.h>

#include "headgate_plugin.h"

#ifndef MINOR
#define MINOR HG_ABI_MINOR
#endif
#ifdef NO_ENTRY
#define headgate_plugin_entry something_else
#endif

static const hg_host *host;

static hg_status describe(hg_call *call) {
    return host->manifest(call, HG_TEXT("{\"name\": \"tally\", \"version\": \"awkward\"}"));
}

static hg_status create(hg_call *call, void **instance) {
    int *left = *instance = malloc(sizeof *left);
    if (!left) return host->fail(call, HG_TEXT("out of memory"));
    *left = 1000;
    return HG_OK;
}

static hg_status process(hg_call *call, void *instance, const hg_input *input) {
    (void)instance;
#ifdef HANGS
    for (;;) pause();
#endif
    for (uint32_t row = 0; row < input->rows; row++) host->forward(call, HG_OUT, row);
#ifdef FAILS
    return host->fail(call, HG_TEXT("it went wrong"));
#endif
    return host->count(call, HG_TEXT("rows"), input->rows);
}

static hg_status end(hg_call *call, void *instance, const hg_input *input) {
    (void)input;
    host->emit(call, HG_OUT, HG_NO_ROW, HG_TEXT("{\"flushed\":true}"));
    return --*(int *)instance > 0 ? HG_MORE : HG_OK;
}

static hg_status save(hg_call *call, void *instance, int32_t whole) {
    (void)instance, (void)whole;
    return host->state_begin(call, 0, 1);
}

static hg_status restore(hg_call *call, void *instance, uint32_t version) {
    (void)instance, (void)version;
    return host->fail(call, HG_TEXT("that state is too new for me"));
}

static const hg_operator hooks = {
    .size = sizeof hooks, .create = create, .destroy = free, .process = process, .end = end, .save = save, .restore = restore,
};
static const hg_plugin plugin = {
    .size = sizeof plugin, .abi_major = HG_ABI_MAJOR, .abi_minor = MINOR, .describe = describe, .as_operator = &hooks,
};

const hg_plugin *headgate_plugin_entry(const hg_host *given) {
#ifdef CRASHES
    abort();
#endif
    host = given;
    return &plugin;
}
