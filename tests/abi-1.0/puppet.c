#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <headgate_plugin.h>

static const hg_host *host;
static char edition[] = "edition-0001";

typedef struct kept {
    int64_t count;
    int64_t due;
} kept;

typedef struct puppet {
    kept state;
    int64_t step;
    hg_path order, n, edition;
    hg_port side;
} puppet;

static hg_status describe(hg_call *call) {
    return host->manifest(call, HG_TEXT(
        "{\"name\": \"puppet\", \"version\": \"1\", \"outputs\": {\"side\": {\"schema\": {\"id\": \"int\"}}},"
        " \"options\": {\"properties\": {\"step\": {\"type\": \"integer\", \"default\": 1}}}}"));
}

static hg_status check(hg_call *call) {
    hg_value step;
    if (host->option(call, HG_TEXT("step"), HG_INT, &step) != HG_OK) return HG_ERROR;
    return step.integer == 0 ? host->fail(call, HG_TEXT("a step of 0 goes nowhere")) : HG_OK;
}

static void configure(hg_call *call, void *instance) {
    hg_value step;
    if (host->option(call, HG_TEXT("step"), HG_INT, &step) == HG_OK) ((puppet *)instance)->step = step.integer;
}

static hg_status create(hg_call *call, void **instance) {
    puppet made = {.state = {0, HG_NEVER}};
    if (host->path(call, HG_TEXT("do"), &made.order) || host->path(call, HG_TEXT("n"), &made.n) ||
        host->path(call, HG_TEXT("edition"), &made.edition) || host->port(call, HG_TEXT("side"), &made.side)) {
        return HG_ERROR;
    }
    configure(call, &made);
    if (!(*instance = malloc(sizeof made))) return host->fail(call, HG_TEXT("out of memory"));
    memcpy(*instance, &made, sizeof made);
    return HG_OK;
}

static int is(const hg_value *order, const char *word) {
    return order->text.size == strlen(word) && memcmp(order->text.data, word, order->text.size) == 0;
}

static hg_status process(hg_call *call, void *instance, const hg_input *input) {
    puppet *self = instance;
    const hg_value *orders;
    if (host->read(call, self->order, HG_STRING, &orders) != HG_OK) return HG_ERROR;
    for (uint32_t row = 0; row < input->rows; row++) {
        const hg_value *order = &orders[row];
        if (order->kind != HG_STRING) {
            self->state.count += self->step;
            hg_change changes[] = {
                {.path = self->n, .value = {.kind = HG_INT, .integer = self->state.count}},
                {.path = self->edition, .value = {.kind = HG_INT, .integer = atoi(edition + 8)}},
            };
            host->edit(call, HG_OUT, row, changes, 2);
        } else if (is(order, "side")) {
            host->forward(call, self->side, row);
        } else if (is(order, "make")) {
            host->emit(call, HG_OUT, row, HG_TEXT("{\"made\":true}"));
        } else if (is(order, "later")) {
            host->set_timer(call, self->state.due = input->now + 1000000);
        } else if (is(order, "report")) {
            host->count(call, HG_TEXT("reports"), 2);
            host->log(call, HG_LOG_WARN, HG_TEXT("a word from the puppet"));
        } else if (is(order, "print")) {
            puts("printed by the puppet");
            fflush(stdout);
        } else if (is(order, "astray")) {
            host->forward(call, 99, row);
        } else if (is(order, "garble")) {
            host->emit(call, HG_OUT, row, HG_TEXT("{\"cut\":"));
        } else if (is(order, "status")) {
            return 7;
        } else if (is(order, "segfault")) {
            *(volatile int *)(uintptr_t)input->last = 0;
        } else if (is(order, "abort")) {
            abort();
        } else if (is(order, "spin")) {
            for (;;) {}
        } else if (is(order, "hog")) {
            for (;;) *(volatile char *)malloc(1 << 24) = 1;
        } else {
            host->reject(call, row, HG_TEXT("not this one"));
        }
    }
    return HG_OK;
}

static hg_status timer(hg_call *call, void *instance, const hg_input *input) {
    puppet *self = instance;
    if (self->state.due <= input->now) {
        self->state.due = HG_NEVER;
        host->emit(call, HG_OUT, HG_NO_ROW, HG_TEXT("{\"woke\":true}"));
    }
    host->set_timer(call, self->state.due);
    return HG_OK;
}

static hg_status end(hg_call *call, void *instance, const hg_input *input) {
    char json[40];
    int size = snprintf(json, sizeof json, "{\"total\":%lld}", (long long)((puppet *)instance)->state.count);
    return input->last ? host->emit(call, HG_OUT, HG_NO_ROW, hg_bytes_of(json, (size_t)size)) : HG_OK;
}

static hg_status save(hg_call *call, void *instance, int32_t whole) {
    (void)whole;
    if (host->state_begin(call, 1, 1) != HG_OK) return HG_ERROR;
    return host->state_put(call, HG_TEXT("all"), hg_bytes_of(&((puppet *)instance)->state, sizeof(kept)));
}

static hg_status restore(hg_call *call, void *instance, uint32_t version) {
    hg_bytes key, value;
    if (version != 1 || atoi(edition + 8) == 9999 || !host->state_next(call, &key, &value) || value.size != sizeof(kept)) {
        return host->fail(call, HG_TEXT("this edition starts afresh"));
    }
    memcpy(&((puppet *)instance)->state, value.data, value.size);
    return HG_OK;
}

static const hg_operator hooks = {sizeof hooks, create, free, configure, process, timer, end, save, restore};
static const hg_plugin plugin = {sizeof plugin, 1, 0, describe, check, &hooks};

const hg_plugin *headgate_plugin_entry(const hg_host *given) {
    host = given;
    return HG_HAS(host, hg_host, state_next) ? &plugin : NULL;
}
