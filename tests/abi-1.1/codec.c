/* A record is the field `message`. Some records make it fail. */
#include "common.h"

#ifndef FRAMING
#define FRAMING lines
#endif

static hg_status describe(hg_call *call) {
    return host->manifest(call, MANIFEST("plain", "\"role\": \"codec\", \"framing\": \"" TEXT_OF(FRAMING) "\""));
}

static hg_status decode(hg_call *call, void *instance, const hg_input *input) {
    (void)instance;
    for (uint32_t row = 0; row < input->rows; row++) {
        hg_bytes record = input->events[row];
        hg_member members[] = {
            {HG_TEXT("message"), {.kind = HG_STRING, .text = record}},
            {HG_TEXT("absent"), {.kind = HG_MISSING}},
            {HG_TEXT("version"), {.kind = HG_INT, .integer = VERSION}},
        };
        if (is(record, "crash")) abort();
        if (is(record, "fail")) return host->fail(call, HG_TEXT("the call has failed"));
        if (is(record, "reject")) host->reject(call, row, HG_TEXT("that is no record"));
        for (int count = is(record, "twice") ? 2 : !is(record, "reject"); count > 0; count--) {
            host->emit_members(call, HG_OUT, row, members, 3);
        }
    }
    return HG_OK;
}

static hg_status encode(hg_call *call, void *instance, const hg_input *input) {
    (void)instance;
    const hg_value *messages = column(call, "message", HG_STRING);
    for (uint32_t row = 0; row < input->rows; row++) {
        if (messages[row].kind == HG_STRING) host->emit_bytes(call, HG_OUT, row, messages[row].text);
    }
    return HG_OK;
}

static const hg_codec hooks = {.size = sizeof hooks, .create = create, .decode = decode, .encode = encode};
EXPORT(codec, hooks)
