/* Appends events to the file `out.jsonl`, with one write for each request. A marker is a line of its own.
 * An event's field `do` makes it fail in some way. */
#include <fcntl.h>

#include "common.h"

static hg_status describe(hg_call *call) {
    return host->manifest(call, MANIFEST("lines", "\"role\": \"sink\", \"reads_metadata\": true, \"takes_changelog\": true"));
}

static hg_status send(hg_call *call, void *instance, const hg_request *request) {
    (void)instance;
    if (exists("busy")) return host->retry(call, HG_NO_ROW, 20000, HG_TEXT("the table is locked"));
    const hg_value *orders = column(call, "do", HG_STRING), *files = column(call, "%file", HG_JSON),
                   *kinds = column(call, "%op", HG_JSON);
    char *text;
    size_t size;
    FILE *lines = open_memstream(&text, &size);
    hg_status status = HG_OK;
    int has_rejected = 0;
    for (uint32_t row = 0; row < request->rows && status == HG_OK; row++) {
        hg_bytes order = orders[row].kind == HG_STRING ? orders[row].text : HG_TEXT(""), event = request->events[row];
        if (is(order, "crash")) abort();
        if (is(order, "reject")) {
            has_rejected = host->reject(call, row, HG_TEXT("no such customer")) == HG_OK;
        } else if (is(order, "spoil")) {
            status = host->split(call, 0, HG_TEXT("some row is bad"));
        } else if (is(order, "drop")) {
            host->dropped(call, 1, HG_TEXT("one row was too old"));
        } else if (is(order, "later") && !exists("up")) {
            host->retry_row(call, row, HG_TEXT("its shard is down"));
        } else if (is(order, "stall") && !exists("up")) {
            status = host->retry(call, row, 20000, HG_TEXT("the quota is used up"));
        } else {
            fprintf(lines, "%.*s,\"version\":%d,\"key\":\"%.*s\",\"has_file\":%d,\"op\":%.*s}\n", (int)event.size - 1,
                    event.data, VERSION, (int)request->key.size, request->key.data, files[row].kind == HG_JSON,
                    kinds[row].kind == HG_JSON ? (int)kinds[row].text.size : 4,
                    kinds[row].kind == HG_JSON ? kinds[row].text.data : "null");
        }
    }
    if (request->marker.size) fprintf(lines, "{\"marker\":\"%.*s\"}\n", (int)request->marker.size, request->marker.data);
    fclose(lines);
    if (status != HG_SPLIT && !(request->marker.size && has_rejected)) {
        int file = open("out.jsonl", O_WRONLY | O_APPEND | O_CREAT, 0600);
        if (write(file, text, size) != (ssize_t)size) abort();
        close(file);
        if (unlink("lose-answer") == 0) status = host->fail(call, HG_TEXT("the answer was lost"));
    }
    free(text);
    return status;
}

static hg_status recover(hg_call *call, void *instance, hg_bytes sink_id) {
    (void)instance, (void)sink_id;
    char line[4096], marker[256] = "";
    FILE *file = fopen("out.jsonl", "r");
    while (file && fgets(line, sizeof line, file)) sscanf(line, "{\"marker\":\"%255[^\"]", marker);
    if (file) fclose(file);
    return *marker ? host->set_marker(call, hg_bytes_of(marker, strlen(marker))) : HG_OK;
}

static const hg_sink hooks = {.size = sizeof hooks, .create = create, .send = send, .recover = recover};
EXPORT(sink, hooks)
