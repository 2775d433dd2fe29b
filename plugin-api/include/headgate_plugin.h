/* The Headgate plugin ABI. SPDX-License-Identifier: Apache-2.0
 *
 * A plugin is a shared library that exports headgate_plugin_entry and imports nothing from the daemon. This header is
 * all that it needs.
 *
 * Versions   Tables start with their size and only ever grow at the end. The host treats a hook that lies beyond a
 *            table's size, or is NULL, as absent. A plugin states the major version that it was written for and the
 *            least minor version that it needs, and is refused by a host that lacks them. It may use a later service
 *            where HG_HAS says that the host has it. Constants and the layout of hg_bytes, hg_value and hg_change never
 *            change. Each role has a table of its own in hg_plugin, so later ones add nothing to this one.
 * Memory     Whoever allocates frees. The host copies what it is given before the service returns, and keeps no
 *            pointer into the plugin except the instance and the tables. What the host hands out, the hg_call too,
 *            is valid until the hook returns. Text is UTF-8 with a size and no terminator.
 * Threads    An instance is never called concurrently, but may move between threads. Different instances, describe
 *            and check may run at the same time. Use an hg_call only on the thread that received it.
 * Errors     A hook returns HG_OK or, through host->fail, HG_ERROR. All output of a failed call is discarded and its
 *            whole batch goes to `err`, so use host->reject for one bad event. Nothing may unwind or longjmp out of
 *            a hook.
 * Workers    The plugin may run in a process of its own. If that dies, a new instance gets the last saved state and
 *            the same calls again, and what it sends for them is discarded. So let output and state follow from the
 *            calls alone, and expect any effect on the outside to be repeated.
 * Lifetime   The library is never unloaded, and several versions of it may be loaded at once. Keep state in the
 *            instance, not in globals, and leave no thread running after destroy. Build C++ with -fno-gnu-unique,
 *            and avoid initial-exec thread-local storage.
 */
#ifndef HEADGATE_PLUGIN_H
#define HEADGATE_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HG_ABI_MAJOR 1
#define HG_ABI_MINOR 0

/* Whether a table that the other side has filled in reaches as far as a member. */
#define HG_HAS(table, type, member) ((table)->size >= offsetof(type, member) + sizeof((table)->member))

typedef int32_t hg_status;
#define HG_OK 0
#define HG_ERROR 1
/* From timer and end: call again once this output has moved on. The state may be saved in between, and the next call
 * may go to a new instance, so the state must say what is still to be sent. */
#define HG_MORE 2

typedef struct hg_bytes {
    const char *data; /* May be NULL if size is 0. */
    size_t size;
} hg_bytes;

static inline hg_bytes hg_bytes_of(const void *data, size_t size) {
    hg_bytes bytes = {(const char *)data, size};
    return bytes;
}

#define HG_TEXT(literal) hg_bytes_of("" literal, sizeof(literal) - 1)

typedef int32_t hg_kind;
#define HG_MISSING 0      /* There is no such field. In a change: remove the field. */
#define HG_NULL 1
#define HG_BOOL 2         /* integer is 0 or 1. */
#define HG_INT 3          /* integer. Reading accepts a whole float, or a string that spells one. */
#define HG_FLOAT 4        /* number. Reading accepts any number, or a string that spells one. */
#define HG_STRING 5       /* text, with its escapes decoded. */
#define HG_JSON 6         /* text is the JSON of a value of any type. */
#define HG_WRONG_TYPE 7   /* From reading only; text is the value's JSON. */
#define HG_OUT_OF_RANGE 8 /* From reading only: a number that does not fit; text is its JSON. */

typedef struct hg_value {
    hg_kind kind;
    int32_t reserved; /* Zero. */
    int64_t integer;
    double number;
    hg_bytes text;
} hg_value;

/* Handles stay valid for the life of the instance that obtained them. */
typedef uint32_t hg_path;
typedef uint32_t hg_port;
#define HG_OUT 0              /* The port `out`. */
#define HG_NO_ROW UINT32_MAX  /* As a cause: no event. */
#define HG_NEVER INT64_MAX    /* As a time: no timer. */

typedef struct hg_change {
    hg_path path;
    uint32_t reserved; /* Zero. */
    hg_value value;
} hg_change;

#define HG_LOG_ERROR 1
#define HG_LOG_WARN 2
#define HG_LOG_INFO 3
#define HG_LOG_DEBUG 4

/* What process, timer and end are called for. */
typedef struct hg_input {
    size_t size;
    int64_t now;            /* Microseconds since 1970 UTC. Use this, not the system's clock. */
    hg_bytes port;          /* The input port's name; empty for timer. */
    uint32_t rows;          /* 0 for timer and end. */
    uint32_t last;          /* For end: 1 if no other input port is still open. */
    const hg_bytes *events; /* For each row, a valid JSON object, or anything from the `bytes` codec. */
} hg_input;

/* The context of one call from the host. */
typedef struct hg_call hg_call;

/* A service that returns HG_ERROR has recorded its reason, so a hook may simply return that status. */
typedef struct hg_host {
    size_t size;
    uint32_t abi_major;
    uint32_t abi_minor;

    /* In any hook. */

    /* Records why the hook fails, and returns HG_ERROR. */
    hg_status (*fail)(hg_call *call, hg_bytes message);
    void (*log)(hg_call *call, int32_t level, hg_bytes message);
    /* Adds to a counter on the metrics page. A node has up to 64, named with letters, digits, `_` and `-`. */
    hg_status (*count)(hg_call *call, hg_bytes name, uint64_t amount);
    /* Reads an option as `kind`, after variables and the schema's defaults. The empty path is all options. */
    hg_status (*option)(hg_call *call, hg_bytes path, hg_kind kind, hg_value *value);

    /* In describe. */

    /* Gives the manifest, a JSON object:
     *   "name", "version"   Required strings. The name has letters, digits, `_` and `-`.
     *   "role"              "operator", the default.
     *   "requires"          Names of host capabilities. This version has none.
     *   "stateless"         If true, it runs on every worker, and timer, end, save and restore are never called.
     *   "finite_input"      If true, a pipeline in which its input never ends is refused.
     *   "inserts_only"      If true, a pipeline in which its input is a changelog is refused. Set it if the plugin
     *                       holds rows and sends them later with HG_NO_ROW, which loses their kind.
     *   "options"           A JSON Schema for the options. Without one, there are none.
     *   "inputs"            Input port names. Default: ["in"].
     *   "outputs"           Ports besides `out`, or `out` itself: {"NAME": {"label", "kind", "schema"}}.
     * Other keys are ignored. Those that start with `x-` will never be given a meaning. */
    hg_status (*manifest)(hg_call *call, hg_bytes json);

    /* In any hook of an instance. */

    /* Compiles a path such as `user.country`, `tags[1]` or `"odd name"`. With `%` first, as in `%kafka.key`, it
     * names metadata, which can only be read. `%op` is "+I", "-U", "+U" or "-D" for a row of a changelog.
     * The same text gives the same handle; an instance may have 65,536. */
    hg_status (*path)(hg_call *call, hg_bytes text, hg_path *path);
    hg_status (*port)(hg_call *call, hg_bytes name, hg_port *port);
    /* Replaces the instance's one timer. It is not part of the state: timer is called once soon after every create,
     * and can set it again. */
    void (*set_timer)(hg_call *call, int64_t time);

    /* In process, timer and end. A row may be sent any number of times; one that is not sent is dropped. If the host
     * cannot do what is asked, it sends the row to `err` itself and returns HG_ERROR, and the hook may carry on. */

    /* Points *column at one value for each row. Each is `kind`, missing, null, of the wrong type or out of range. */
    hg_status (*read)(hg_call *call, hg_path path, hg_kind kind, const hg_value **column);
    hg_status (*forward)(hg_call *call, hg_port port, uint32_t row);
    /* Sends the row with the changes applied in order. Other fields keep their bytes; new ones go last. */
    hg_status (*edit)(hg_call *call, hg_port port, uint32_t row, const hg_change *changes, size_t count);
    /* Sends a new JSON object, with the metadata of the row that caused it. */
    hg_status (*emit)(hg_call *call, hg_port port, uint32_t cause, hg_bytes json);
    /* Sends bytes that have no fields, as the `bytes` codec does. */
    hg_status (*emit_bytes)(hg_call *call, hg_port port, uint32_t cause, hg_bytes bytes);
    hg_status (*reject)(hg_call *call, uint32_t row, hg_bytes message);

    /* In save. State is a map from byte keys to byte values. */

    /* Call this first. `version` numbers the plugin's own layout. With `whole`, what follows replaces all earlier
     * state; without it, what follows changes the state of the last save. */
    hg_status (*state_begin)(hg_call *call, uint32_t version, int32_t whole);
    hg_status (*state_put)(hg_call *call, hg_bytes key, hg_bytes value);
    hg_status (*state_delete)(hg_call *call, hg_bytes key);

    /* In restore. Gives the next entry and returns 1, or returns 0 after the last. */
    int32_t (*state_next)(hg_call *call, hg_bytes *key, hg_bytes *value);
} hg_host;

/* The hooks of the role "operator". Only create and process are required; save and restore come together. */
typedef struct hg_operator {
    size_t size;
    /* Makes an instance with no state, for options that check has passed. */
    hg_status (*create)(hg_call *call, void **instance);
    void (*destroy)(void *instance);
    /* Takes on new options, which check has passed. It cannot fail. Without this hook, read the options where
     * they are used. */
    void (*configure)(hg_call *call, void *instance);
    hg_status (*process)(hg_call *call, void *instance, const hg_input *input);
    hg_status (*timer)(hg_call *call, void *instance, const hg_input *input);
    /* Nothing more will come on input->port: send what is still held for it. */
    hg_status (*end)(hg_call *call, void *instance, const hg_input *input);
    /* Writes the state. If `whole` is 0, the changes since the last save are enough. */
    hg_status (*save)(hg_call *call, void *instance, int32_t whole);
    /* Reads saved state into a new instance, before any input. Entries come in no promised order. Failing refuses
     * the state, and the old version runs on: do so for a `version` that is newer than yours. It is not called if there
     * are no entries. */
    hg_status (*restore)(hg_call *call, void *instance, uint32_t version);
} hg_operator;

typedef struct hg_plugin {
    size_t size;
    uint32_t abi_major;
    uint32_t abi_minor;
    /* These two may run at any time and in any process, and must give the same answer for the same options. */
    /* Calls host->manifest. It runs first with no options, then with those that have values, so that ports can
     * depend on them. The name, version and options schema must not. */
    hg_status (*describe)(hg_call *call);
    /* Optional. Refuses options for reasons that their schema cannot state. */
    hg_status (*check)(hg_call *call);
    const hg_operator *as_operator;
} hg_plugin;

/* Called once in each process that loads the library. The host table lives as long as the process, and so must the
 * table that is returned. */
#if defined(__GNUC__)
__attribute__((visibility("default")))
#endif
const hg_plugin *headgate_plugin_entry(const hg_host *host);

#ifdef __cplusplus
}
#endif

#endif
