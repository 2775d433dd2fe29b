/* Counts events: adds the option `step` to a running count, and sets `n` to the count and `version` to TALLY_VERSION.
 *
 *     cc -shared -fPIC -Iplugin-api/include -DTALLY_VERSION=2 plugins/tally/tally.c -o tally.so
 */
#include <stdlib.h>

#include "headgate_plugin.h"

#ifndef TALLY_VERSION
#define TALLY_VERSION 1
#endif
#define QUOTE(token) #token
#define AS_TEXT(macro) QUOTE(macro)

#define STATE_VERSION 1
#define COUNT_BYTES 8

typedef struct tally {
    int64_t count;
    int64_t step;
    hg_path n;
    hg_path version;
} tally;

static const hg_host *host;

static hg_status describe(hg_call *call) {
    return host->manifest(call, HG_TEXT(
        "{\"name\": \"tally\", \"version\": \"" AS_TEXT(TALLY_VERSION) "\", \"role\": \"operator\","
        " \"options\": {\"properties\": {\"step\": {\"type\": \"integer\", \"default\": 1}}}}"));
}

static hg_status check(hg_call *call) {
    hg_value step;
    if (host->option(call, HG_TEXT("step"), HG_INT, &step) != HG_OK) return HG_ERROR;
    return step.kind == HG_INT ? HG_OK : host->fail(call, HG_TEXT("step must fit in 64 bits"));
}

static void configure(hg_call *call, void *instance) {
    hg_value step;
    if (host->option(call, HG_TEXT("step"), HG_INT, &step) == HG_OK) ((tally *)instance)->step = step.integer;
}

static hg_status create(hg_call *call, void **instance) {
    tally *self = calloc(1, sizeof *self);
    if (!self) return host->fail(call, HG_TEXT("out of memory"));
    if (host->path(call, HG_TEXT("n"), &self->n) != HG_OK ||
        host->path(call, HG_TEXT("version"), &self->version) != HG_OK) {
        free(self);
        return HG_ERROR;
    }
    configure(call, self);
    *instance = self;
    return HG_OK;
}

static hg_status process(hg_call *call, void *instance, const hg_input *input) {
    tally *self = instance;
    hg_change changes[] = {
        {.path = self->n, .value = {.kind = HG_INT}},
        {.path = self->version, .value = {.kind = HG_INT, .integer = TALLY_VERSION}},
    };
    for (uint32_t row = 0; row < input->rows; row++) {
        int64_t *count = &changes[0].value.integer;
        if (__builtin_add_overflow(self->count, self->step, count)) {
            host->reject(call, row, HG_TEXT("the count would overflow"));
        } else if (host->edit(call, HG_OUT, row, changes, 2) == HG_OK) {
            self->count = *count;
        }
    }
    return HG_OK;
}

/* The count is written low byte first, so that stored state reads the same on any machine. */
static hg_status save(hg_call *call, void *instance, int32_t whole) {
    unsigned char bytes[COUNT_BYTES];
    for (int at = 0; at < COUNT_BYTES; at++) bytes[at] = (unsigned char)((uint64_t)((tally *)instance)->count >> 8 * at);
    (void)whole; /* With one key, all of the state is no more than its changes. */
    if (host->state_begin(call, STATE_VERSION, 1) != HG_OK) return HG_ERROR;
    return host->state_put(call, HG_TEXT("count"), hg_bytes_of(bytes, sizeof bytes));
}

static hg_status restore(hg_call *call, void *instance, uint32_t version) {
    hg_bytes key, value;
    uint64_t count = 0;
    if (version != STATE_VERSION || !host->state_next(call, &key, &value) || value.size != COUNT_BYTES) {
        return host->fail(call, HG_TEXT("the state is from a version that this one cannot read"));
    }
    for (int at = 0; at < COUNT_BYTES; at++) count |= (uint64_t)(unsigned char)value.data[at] << 8 * at;
    ((tally *)instance)->count = (int64_t)count;
    return HG_OK;
}

static const hg_operator hooks = {
    .size = sizeof hooks,
    .create = create,
    .destroy = free,
    .configure = configure,
    .process = process,
    .save = save,
    .restore = restore,
};

static const hg_plugin plugin = {
    .size = sizeof plugin,
    .abi_major = HG_ABI_MAJOR,
    .abi_minor = HG_ABI_MINOR,
    .describe = describe,
    .check = check,
    .as_operator = &hooks,
};

const hg_plugin *headgate_plugin_entry(const hg_host *given) {
    host = given;
    return &plugin;
}
