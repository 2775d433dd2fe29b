/* Go cannot call a C function pointer, so each service that it uses has a function here. */
#pragma once

#include "headgate_plugin.h"

extern const hg_host *headgate_host;

static inline hg_status hg_fail(hg_call *call, hg_bytes message) { return headgate_host->fail(call, message); }

static inline hg_status hg_retry(hg_call *call, hg_bytes message) {
    return headgate_host->retry(call, HG_NO_ROW, 0, message);
}

static inline hg_status hg_manifest(hg_call *call, hg_bytes json) { return headgate_host->manifest(call, json); }

static inline hg_bytes hg_options(hg_call *call) {
    hg_value value = {0};
    headgate_host->option(call, HG_TEXT(""), HG_JSON, &value);
    return value.text;
}

static inline hg_status hg_record(hg_call *call, hg_bytes bytes) {
    return headgate_host->record(call, HG_TEXT(""), bytes);
}

static inline hg_status hg_set_metadata(hg_call *call, hg_bytes json) { return headgate_host->set_metadata(call, json); }

/* Returns whether there is a next entry. A source's map can always be read. */
static inline int32_t hg_keyed_next(hg_call *call, hg_bytes from, hg_bytes *key, hg_bytes *value) {
    int32_t found = 0;
    headgate_host->keyed_seek(call, from, 1, key, value, &found);
    return found;
}

static inline hg_status hg_keyed_put(hg_call *call, hg_bytes key, hg_bytes value) {
    return headgate_host->keyed_put(call, key, value);
}

static inline hg_status hg_keyed_delete(hg_call *call, hg_bytes key) { return headgate_host->keyed_delete(call, key); }

static inline hg_status hg_refuse(hg_call *call, uint32_t row, int is_retried, hg_bytes message) {
    return is_retried ? headgate_host->retry_row(call, row, message) : headgate_host->reject(call, row, message);
}
