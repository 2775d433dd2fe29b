/* Counts the events of each `user` in the host's keyed map, and sends the count 10 seconds of event time after that user's
 * last event. Each event goes on to the port `seen` with new metadata. With WAITS, it waits for the file `up` at the user
 * `late`. The user `soon` gets a timer by the clock. */
#include "common.h"

#ifndef WAITS
#define WAITS false
#endif

static hg_status describe(hg_call *call) {
    return host->manifest(call, MANIFEST("sessions", "\"outputs\": {\"seen\": {}}, \"sends_changelog\": true, "
                                                     "\"max_batch\": 3, \"needs_watermark\": true, \"waits\": " TEXT_OF(WAITS)));
}

static hg_status process(hg_call *call, void *instance, const hg_input *input) {
    (void)instance;
    const hg_value *users = column(call, "user", HG_STRING), *times = column(call, "ts", HG_TIME),
                   *lanes = column(call, "%lane", HG_JSON);
    hg_port seen;
    if (input->rows > 3 || host->port(call, HG_TEXT("seen"), &seen) != HG_OK) abort();
    for (uint32_t row = 0; row < input->rows; row++) {
        hg_bytes user = users[row].text;
        if (is(user, "late") && !exists("up")) return host->retry(call, row, 0, HG_TEXT("the directory is down"));
        if (is(user, "crash")) *(volatile int *)8 = 1;
        while (is(user, "hang") && !exists("up")) nap(10000);
        int64_t count = number_at(call, user) + 1;
        host->keyed_put(call, user, hg_bytes_of(&count, sizeof count));
        if (is(user, "soon")) {
            host->set_keyed_timer(call, user, HG_WALL_CLOCK, input->now + 100000);
        } else {
            host->set_keyed_timer(call, user, HG_EVENT_TIME, times[row].integer + 10000000);
        }
        host->count_with(call, HG_TEXT("events"), &(hg_label){HG_TEXT("user"), user}, 1, 1);
        host->gauge(call, HG_TEXT("last"), NULL, 0, (double)count / 2);
        host->forward(call, seen, row);
        host->set_metadata(call, lanes[row].kind == HG_JSON ? HG_TEXT("{\"had_lane\": true,\n\"lane\": null}")
                                                            : HG_TEXT("{\"had_lane\": false}"));
    }
    return HG_OK;
}

static hg_status keyed_timer(hg_call *call, void *instance, const hg_input *input, const hg_timer *timer) {
    (void)instance;
    if (timer->clock == HG_EVENT_TIME && input->watermark < timer->time) abort();
    hg_member members[] = {
        {HG_TEXT("user"), {.kind = HG_STRING, .text = timer->key}},
        {HG_TEXT("count"), {.kind = HG_INT, .integer = number_at(call, timer->key)}},
    };
    host->emit_members(call, HG_OUT, HG_NO_ROW, members, 2);
    host->set_row_kind(call, HG_TEXT("+U"));
    return host->keyed_delete(call, timer->key);
}

static const hg_operator hooks = {.size = sizeof hooks, .create = create, .process = process, .keyed_timer = keyed_timer};
EXPORT(operator, hooks)
