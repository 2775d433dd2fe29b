/* The plugins that the benchmark sets beside built-in nodes: a file source (SOURCE), a file sink (SINK), and otherwise
 * the text codec. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "headgate_plugin.h"

#define BUFFER_SIZE (4 << 20)
#define MANIFEST(rest) HG_TEXT("{\"name\": \"bench\", \"version\": \"1\", \"options\": {\"additionalProperties\": true}, " rest "}")

typedef struct file {
    int descriptor;
    size_t size;
    char bytes[BUFFER_SIZE];
} file;

static const hg_host *host;

static hg_status create(hg_call *call, void **instance) {
    file *self = *instance = calloc(1, sizeof *self);
    hg_value path;
    if (host->option(call, HG_TEXT("path"), HG_STRING, &path) == HG_OK && path.kind == HG_STRING) {
        memcpy(self->bytes, path.text.data, path.text.size);
        self->descriptor = open(self->bytes, O_RDWR | O_APPEND | O_CREAT, 0600);
    }
    return self->descriptor < 0 ? host->fail(call, HG_TEXT("the file cannot be opened")) : HG_OK;
}

#if defined(SOURCE)
static hg_status describe(hg_call *call) { return host->manifest(call, MANIFEST("\"role\": \"source\", \"finite\": true")); }

static hg_status poll(hg_call *call, void *instance, const hg_poll *limits) {
    file *self = instance;
    ssize_t got = read(self->descriptor, self->bytes + self->size, limits->max_bytes);
    if (got <= 0) return got < 0 ? host->fail(call, HG_TEXT("the file cannot be read")) : HG_END;
    char *at = self->bytes, *end = at + self->size + got;
    for (char *newline; (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1) {
        host->record(call, HG_TEXT(""), hg_bytes_of(at, (size_t)(newline - at)));
    }
    memmove(self->bytes, at, self->size = (size_t)(end - at));
    return HG_MORE;
}

static const hg_source hooks = {.size = sizeof hooks, .create = create, .destroy = free, .poll = poll};
#define ROLE as_source
#elif defined(SINK)
static hg_status describe(hg_call *call) { return host->manifest(call, MANIFEST("\"role\": \"sink\"")); }

static hg_status send(hg_call *call, void *instance, const hg_request *request) {
    file *self = instance;
    size_t size = 0;
    for (uint32_t row = 0; row < request->rows; row++) {
        memcpy(self->bytes + size, request->events[row].data, request->events[row].size);
        size += request->events[row].size;
        self->bytes[size++] = '\n';
    }
    return write(self->descriptor, self->bytes, size) == (ssize_t)size ? HG_OK : host->fail(call, HG_TEXT("a write failed"));
}

static const hg_sink hooks = {.size = sizeof hooks, .create = create, .destroy = free, .send = send};
#define ROLE as_sink
#else
static hg_status describe(hg_call *call) { return host->manifest(call, MANIFEST("\"role\": \"codec\", \"framing\": \"lines\"")); }

static hg_status decode(hg_call *call, void *instance, const hg_input *input) {
    (void)instance;
    for (uint32_t row = 0; row < input->rows; row++) {
        hg_member message = {HG_TEXT("message"), {.kind = HG_STRING, .text = input->events[row]}};
        host->emit_members(call, HG_OUT, row, &message, 1);
    }
    return HG_OK;
}

static hg_status encode(hg_call *call, void *instance, const hg_input *input) {
    (void)instance;
    hg_path path;
    const hg_value *messages;
    if (host->path(call, HG_TEXT("message"), &path) || host->read(call, path, HG_STRING, &messages)) return HG_ERROR;
    for (uint32_t row = 0; row < input->rows; row++) host->emit_bytes(call, HG_OUT, row, messages[row].text);
    return HG_OK;
}

static const hg_codec hooks = {.size = sizeof hooks, .create = create, .destroy = free, .decode = decode, .encode = encode};
#define ROLE as_codec
#endif

static const hg_plugin plugin = {.size = sizeof plugin, .abi_major = 1, .abi_minor = 1, .describe = describe, .ROLE = &hooks};

const hg_plugin *headgate_plugin_entry(const hg_host *given) {
    host = given;
    return &plugin;
}
