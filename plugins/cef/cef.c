/* A codec for the Common Event Format, as firewalls and other security devices write it:
 *
 *   CEF:0|Vendor|Product|1.0|100|Port scan|7|src=10.0.0.1 msg=many ports
 *
 * Build it with: cc -O2 -shared -fPIC -I plugin-api/include plugins/cef/cef.c -o cef.so
 */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "headgate_plugin.h"

#define HEADER_FIELDS 7
#define MAX_FIELDS 1024

/* The names are those of VRL's parse_cef. */
static const char *const HEADER[HEADER_FIELDS] = {
    "cefVersion", "deviceVendor", "deviceProduct", "deviceVersion", "deviceEventClassId", "name", "severity",
};

typedef struct codec {
    /* A record's values without their escapes, or a record that is being written. */
    char *text;
    size_t size, capacity;
    hg_member members[MAX_FIELDS];
} codec;

static const hg_host *host;

static int equals(hg_bytes bytes, const char *text) {
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

static int header_place(hg_bytes name) {
    for (int place = 0; place < HEADER_FIELDS; place++) {
        if (equals(name, HEADER[place])) return place;
    }
    return -1;
}

static int is_key_letter(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9') ||
           (letter && strchr("_.-[]", letter));
}

/* Empties the text and makes room, so that no pointer into it moves while a record is handled. */
static int reset_text(codec *self, size_t capacity) {
    self->size = 0;
    if (capacity <= self->capacity) return 1;
    char *text = realloc(self->text, capacity);
    if (!text) return 0;
    self->text = text;
    self->capacity = capacity;
    return 1;
}

/* A backslash before any other letter is itself, as in a Windows path. */
static hg_value unescaped(codec *self, const char *at, const char *end, int is_header) {
    size_t start = self->size;
    while (at < end) {
        char letter = *at++;
        if (letter == '\\' && at < end) {
            if (*at == '\\' || *at == (is_header ? '|' : '=')) {
                letter = *at++;
            } else if (!is_header && (*at == 'n' || *at == 'r')) {
                letter = *at++ == 'n' ? '\n' : '\r';
            }
        }
        self->text[self->size++] = letter;
    }
    return (hg_value){.kind = HG_STRING, .text = hg_bytes_of(self->text + start, self->size - start)};
}

/* The `=` after a key that starts at `at`, or NULL. */
static const char *end_of_key(const char *at, const char *end) {
    const char *start = at;
    while (at < end && is_key_letter(*at)) at++;
    return at > start && at < end && *at == '=' ? at : NULL;
}

/* Fills the members, and returns why it cannot, or NULL. */
static const char *parse(codec *self, hg_bytes record, size_t *count) {
    /* A syslog header may come first. */
    const char *at = record.size ? memmem(record.data, record.size, "CEF:", 4) : NULL;
    if (!at) return "the record has no `CEF:`";
    const char *end = record.data + record.size;
    at += 4;
    for (*count = 0; *count < HEADER_FIELDS; ++*count) {
        const char *start = at;
        while (at < end && *at != '|') at += *at == '\\' && at + 1 < end ? 2 : 1;
        /* Some devices leave out the last `|` when there is no extension. */
        if (at == end && *count < HEADER_FIELDS - 1) return "the CEF header has fewer than 7 fields";
        const char *name = HEADER[*count];
        self->members[*count] = (hg_member){hg_bytes_of(name, strlen(name)), unescaped(self, start, at, 1)};
        at += at < end;
    }
    while (at < end && *at == ' ') at++;
    while (at < end) {
        const char *sign = end_of_key(at, end);
        if (!sign) return "the CEF extension does not start with `key=`";
        hg_bytes key = hg_bytes_of(at, (size_t)(sign - at));
        if (header_place(key) >= 0) return "a key of the CEF extension has the name of a header field";
        if (*count == MAX_FIELDS) return "the record has more than 1,024 fields";
        /* A value may hold spaces, so it ends only before the next key. */
        const char *last;
        at = sign + 1;
        while (at < end && !(*at == ' ' && end_of_key(at + 1, end))) at++;
        for (last = at; at == end && last > sign + 1 && last[-1] == ' ';) last--;
        self->members[(*count)++] = (hg_member){key, unescaped(self, sign + 1, last, 0)};
        at += at < end;
    }
    return NULL;
}

static hg_status decode(hg_call *call, void *instance, const hg_input *input) {
    codec *self = instance;
    for (uint32_t row = 0; row < input->rows; row++) {
        size_t count;
        if (!reset_text(self, input->events[row].size + 1)) return host->fail(call, HG_TEXT("out of memory"));
        const char *why = parse(self, input->events[row], &count);
        if (why) {
            host->reject(call, row, hg_bytes_of(why, strlen(why)));
        } else {
            host->emit_members(call, HG_OUT, row, self->members, count);
        }
    }
    return HG_OK;
}

static void append(codec *self, hg_bytes text) {
    memcpy(self->text + self->size, text.data, text.size);
    self->size += text.size;
}

static void append_escaped(codec *self, hg_bytes text, char separator) {
    for (size_t at = 0; at < text.size; at++) {
        char letter = text.data[at];
        if (letter == '\\' || letter == separator || letter == '\n' || letter == '\r') self->text[self->size++] = '\\';
        self->text[self->size++] = letter == '\n' ? 'n' : letter == '\r' ? 'r' : letter;
    }
}

/* Fills the text, and returns why it cannot, or NULL. A value that is no string is written as its JSON. */
static const char *format(codec *self, const hg_member *members, size_t count) {
    hg_bytes header[HEADER_FIELDS] = {HG_TEXT("0")};
    for (size_t index = 0; index < count; index++) {
        int place = header_place(members[index].name);
        if (place >= 0 && members[index].value.kind != HG_NULL) header[place] = members[index].value.text;
    }
    append(self, HG_TEXT("CEF:"));
    for (int place = 0; place < HEADER_FIELDS; place++) {
        hg_bytes text = header[place];
        if (text.size && (memchr(text.data, '\n', text.size) || memchr(text.data, '\r', text.size))) {
            return "a field of the CEF header holds a line break";
        }
        append_escaped(self, text, '|');
        append(self, HG_TEXT("|"));
    }
    size_t header_size = self->size;
    for (const hg_member *member = members; member < members + count; member++) {
        if (header_place(member->name) >= 0 || member->value.kind == HG_NULL) continue;
        size_t letters = 0;
        while (letters < member->name.size && is_key_letter(member->name.data[letters])) letters++;
        if (letters == 0 || letters < member->name.size) return "a CEF key has only letters, digits and `_.-[]`";
        if (self->size > header_size) append(self, HG_TEXT(" "));
        append(self, member->name);
        append(self, HG_TEXT("="));
        append_escaped(self, member->value.text, '=');
    }
    return NULL;
}

static hg_status encode(hg_call *call, void *instance, const hg_input *input) {
    codec *self = instance;
    for (uint32_t row = 0; row < input->rows; row++) {
        const hg_member *members;
        size_t count;
        if (host->read_members(call, row, &members, &count) != HG_OK) return HG_ERROR;
        /* No field takes more than twice its JSON. */
        if (!reset_text(self, 2 * input->events[row].size + 32)) return host->fail(call, HG_TEXT("out of memory"));
        const char *why = count ? format(self, members, count) : "the event has no fields";
        if (why) {
            host->reject(call, row, hg_bytes_of(why, strlen(why)));
        } else {
            host->emit_bytes(call, HG_OUT, row, hg_bytes_of(self->text, self->size));
        }
    }
    return HG_OK;
}

static hg_status describe(hg_call *call) {
    return host->manifest(call, HG_TEXT(
        "{\"name\": \"cef\", \"version\": \"1.0.0\", \"role\": \"codec\", \"framing\": \"lines\"}"));
}

static hg_status create(hg_call *call, void **instance) {
    *instance = calloc(1, sizeof(codec));
    return *instance ? HG_OK : host->fail(call, HG_TEXT("out of memory"));
}

static void destroy(void *instance) {
    free(((codec *)instance)->text);
    free(instance);
}

static const hg_codec hooks = {
    .size = sizeof hooks, .create = create, .destroy = destroy, .decode = decode, .encode = encode,
};

static const hg_plugin plugin = {
    .size = sizeof plugin, .abi_major = 1, .abi_minor = 1, .describe = describe, .as_codec = &hooks,
};

const hg_plugin *headgate_plugin_entry(const hg_host *given) {
    host = given;
    return &plugin;
}
