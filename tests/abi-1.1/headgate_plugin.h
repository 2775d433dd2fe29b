/* The Headgate plugin ABI. SPDX-License-Identifier: Apache-2.0
 *
 * A plugin is a shared library that exports headgate_plugin_entry and imports nothing from the daemon. This header is
 * all that it needs.
 *
 * Roles      A plugin is an operator, a source, a sink or a codec. Its manifest names the role, and hg_plugin points to
 *            that role's table of hooks. One library has one role.
 * Versions   Structs that start with their size only ever grow at the end. The host treats a hook that lies beyond a
 *            table's size, or is NULL, as absent. A plugin states the major version that it was written for and the
 *            least minor version that it needs, and is refused by a host that lacks them. It may use a later member
 *            where HG_HAS says that the host has it. Constants, and structs that have no size, never change. What is
 *            marked "Since 1.1" needs abi_minor 1, or HG_HAS.
 * Memory     Whoever allocates frees. The host copies what it is given before the service returns, and keeps no
 *            pointer into the plugin except the instance and the tables. What the host hands out, the hg_call too,
 *            is valid until the hook returns. Text is UTF-8 with a size and no terminator.
 * Threads    An instance is never called concurrently, but may move between threads. Different instances, describe
 *            and check may run at the same time. Use an hg_call only on the thread that received it.
 * Errors     A hook returns HG_OK or, through host->fail, HG_ERROR. All output of a failed call is discarded. Each
 *            role's table says what follows. Use host->reject for one bad event. A service that is called from a hook
 *            that it is not meant for returns HG_ERROR. Nothing may unwind or longjmp out of a hook.
 * Workers    The plugin may run in a process of its own. If an operator's process dies, a new instance gets the last
 *            saved state and the same calls again, and what it sends for them is discarded. So let output and state
 *            follow from the calls alone, and expect any effect on the outside to be repeated. In every role the
 *            process may end at any moment, without destroy.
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
#define HG_ABI_MINOR 1

/* Whether a table that the other side has filled in reaches as far as a member. */
#define HG_HAS(table, type, member) ((table)->size >= offsetof(type, member) + sizeof((table)->member))

typedef int32_t hg_status;
#define HG_OK 0
#define HG_ERROR 1
/* From timer and end: call again once this output has moved on. The state may be saved in between, and the next call
 * may go to a new instance, so the state must say what is still to be sent. */
#define HG_MORE 2
/* Since 1.1. Return these only as host->retry and host->split give them. */
#define HG_RETRY 3
#define HG_SPLIT 4
/* Since 1.1. From poll: the input has ended. */
#define HG_END 5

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
/* Since 1.1. integer is microseconds since 1970 UTC. Reading accepts RFC 3339 text, or a number of milliseconds since
 * 1970. Writing gives RFC 3339 text. */
#define HG_TIME 9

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

/* Since 1.1. A field of an event. The name is a key, not a path. With HG_MISSING, a new event lacks the field. */
typedef struct hg_member {
    hg_bytes name;
    hg_value value;
} hg_member;

/* Since 1.1. A label of a metric. */
typedef struct hg_label {
    hg_bytes name;
    hg_bytes value;
} hg_label;

/* Since 1.1. What a keyed timer goes by. */
#define HG_WALL_CLOCK 0 /* input->now */
#define HG_EVENT_TIME 1 /* input->watermark */
#define HG_NO_WATERMARK INT64_MIN

#define HG_LOG_ERROR 1
#define HG_LOG_WARN 2
#define HG_LOG_INFO 3
#define HG_LOG_DEBUG 4

/* What process, timer, keyed_timer, end, decode and encode are called for. */
typedef struct hg_input {
    size_t size;
    int64_t now;            /* Microseconds since 1970 UTC. Use this, not the system's clock. */
    hg_bytes port;          /* The input port's name; empty for the timers and for a codec. */
    uint32_t rows;          /* 0 for the timers and end. */
    uint32_t last;          /* For end: 1 if no other input port is still open. */
    const hg_bytes *events; /* For each row, a valid JSON object, or anything from the `bytes` codec. */
    /* Since 1.1. The event time that all input has reached before these rows, by the node's `watermark` option. It never
     * goes back. It is HG_NO_WATERMARK until it is known, and HG_NEVER once all input has ended. */
    int64_t watermark;
} hg_input;

/* Since 1.1. A keyed timer that is due. It has been removed, even if the hook then fails, and may be set again. */
typedef struct hg_timer {
    size_t size;
    hg_bytes key;
    int64_t time;  /* The time that it was set for. */
    int32_t clock; /* HG_WALL_CLOCK or HG_EVENT_TIME. */
    int32_t reserved;
} hg_timer;

/* Since 1.1. What poll is called with. */
typedef struct hg_poll {
    size_t size;
    int64_t now;
    int64_t wait;       /* Block for at most this many microseconds, so that committed and a stop get their turn. */
    uint64_t max_bytes; /* Return soon after giving this much. A poll that gives over 256 MiB fails. */
} hg_poll;

/* Since 1.1. What send is called with. */
typedef struct hg_request {
    size_t size;
    int64_t now;
    uint32_t rows;          /* Never 0, except with a marker. */
    uint32_t reserved;
    const hg_bytes *events; /* As in hg_input. */
    hg_bytes key;           /* What the node's `key` template gives for all these events. Empty without one. */
    hg_bytes marker;        /* Empty, except with `delivery: exactly_once`: see hg_sink. */
    int64_t timeout;        /* Return within this many microseconds. It is the node's `timeout`. */
} hg_request;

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
     *   "role"              "operator", the default. Since 1.1 also "source", "sink" or "codec".
     *   "requires"          Names of host capabilities. This version has none.
     *   "options"           A JSON Schema for the options. Without one, there are none.
     * For an operator:
     *   "stateless"         If true, it runs on every worker, and timer, end, save and restore are never called.
     *   "finite_input"      If true, a pipeline in which its input never ends is refused.
     *   "inserts_only"      Since 1.1. If true, a pipeline in which its input is a changelog is refused. Set it if the
     *                       plugin holds rows and sends them later with HG_NO_ROW, which loses their kind.
     *   "inputs"            Input port names. Default: ["in"].
     *   "outputs"           Ports besides `out`, or `out` itself: {"NAME": {"label", "kind", "schema"}}.
     *   "waits"             Since 1.1. If true, its hooks may block and may use host->retry. It always runs in a worker.
     *   "sends_changelog"   Since 1.1. If true, it may use host->set_row_kind.
     *   "needs_watermark"   Since 1.1. If true, a node that lacks the option `watermark` is refused.
     * For an operator or a codec:
     *   "max_batch"         Since 1.1. The most rows in one call.
     * For a source:
     *   "finite"            If true, its input always ends, so queries that need the whole input can read it.
     * For a sink:
     *   "takes_changelog"   If true, it reads `%op`. Otherwise a changelog's rows come with the field `@op`.
     *   "reads_metadata"    If true, it can read metadata besides `%op`, which costs time for each event.
     * For a codec:
     *   "framing"           Required. How records are found in a stream of bytes: "lines", which are text and may end in
     *                       CR LF; "length", four bytes with the highest first, before each; or "message", for one
     *                       record in each file, request or connection. A Kafka message or a datagram is one record.
     * Other keys are ignored. Those that start with `x-` will never be given a meaning. */
    hg_status (*manifest)(hg_call *call, hg_bytes json);

    /* In any hook of an instance. */

    /* Compiles a path such as `user.country`, `tags[1]` or `"odd name"`. With `%` first, as in `%kafka.key`, it
     * names metadata, which edit cannot change and a codec does not see. `%op` is "+I", "-U", "+U" or "-D" for a row
     * of a changelog.
     * The same text gives the same handle; an instance may have 65,536. */
    hg_status (*path)(hg_call *call, hg_bytes text, hg_path *path);
    hg_status (*port)(hg_call *call, hg_bytes name, hg_port *port);
    /* Replaces the instance's one timer. It is not part of the state: timer is called once soon after every create,
     * and can set it again. */
    void (*set_timer)(hg_call *call, int64_t time);

    /* In the hooks that get an hg_input; read and reject also in send. A row may be sent any number of times; one
     * that is not sent is dropped. If the host cannot do what is asked, it sends the row to `err` itself and returns
     * HG_ERROR, and the hook may carry on. */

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

    /* All the services below are since 1.1. */

    /* In any hook of an instance. */

    /* A node has up to 64 counters and 64 gauges, and 1,000 series of them in all. A series has up to 8 labels. A label's
     * name has letters, digits and `_`, with a letter first. The names pipeline, operator, node, counter, gauge, le and
     * quantile are taken. A label's value is text of up to 256 bytes. */
    hg_status (*count_with)(hg_call *call, hg_bytes name, const hg_label *labels, size_t count, uint64_t amount);
    hg_status (*gauge)(hg_call *call, hg_bytes name, const hg_label *labels, size_t count, double value);

    /* Asks to be called again later, and returns HG_RETRY for the hook to return. The node's status shows the message
     * meanwhile. `after` is the least wait in microseconds, up to an hour; with 0 the host backs off by itself.
     *   process   The rows before `row` are done, and the others come again. Change no state for those. What was sent
     *             for them is discarded, but what was sent with HG_NO_ROW goes on.
     *   send      The rows before `row` are stored unless they were rejected, and the others come again.
     *   timer, keyed_timer and end   What was sent goes on, and the same call comes again. Pass HG_NO_ROW.
     *   poll and committed           See hg_source. Pass HG_NO_ROW.
     * HG_NO_ROW counts as row 0. An operator needs "waits" in its manifest. */
    hg_status (*retry)(hg_call *call, uint32_t row, int64_t after, hg_bytes message);

    /* In the hooks that get an hg_input; read_members also in send. */

    /* Points *members at a row's fields, in their order. A string is HG_STRING, null is HG_NULL, and any other value is
     * HG_JSON. Bytes have no fields. */
    hg_status (*read_members)(hg_call *call, uint32_t row, const hg_member **members, size_t *count);
    /* Like emit, but the host writes the object, which is quicker and needs no JSON writer. */
    hg_status (*emit_members)(hg_call *call, hg_port port, uint32_t cause, const hg_member *members, size_t count);
    /* Changes the metadata of the event that this call has just sent, or of the record that poll has just given. Each
     * member of the JSON object replaces the member of that name, and null removes it. Call it once for an event. The
     * name `op` is refused. */
    hg_status (*set_metadata)(hg_call *call, hg_bytes json);
    /* Makes the event that this call has just sent a row of a changelog: "+I", "-U", "+U" or "-D". */
    hg_status (*set_row_kind)(hg_call *call, hg_bytes kind);

    /* In the hooks of a source, and in those of a stateful operator after create. A source changes it only in poll.
     *
     * The host keeps a sorted map from byte keys to byte values for the instance, and stores what has changed with each
     * checkpoint. It is apart from the state of save and restore, and an operator may use both. It passes to every later
     * version of the plugin as it is, so put a layout number in it. It holds up to 1 GiB for an operator and 16 MiB for a
     * source. An operator's changes stay even if the hook then fails, as its own state does. */

    /* Sets *found to 1 and gives the value, or sets it to 0. */
    hg_status (*keyed_get)(hg_call *call, hg_bytes key, hg_bytes *value, int32_t *found);
    /* The same for the first entry whose key is at least `from`, if `after` is 0, or greater than it, if `after` is 1. */
    hg_status (*keyed_seek)(hg_call *call, hg_bytes from, int32_t after, hg_bytes *key, hg_bytes *value, int32_t *found);
    hg_status (*keyed_put)(hg_call *call, hg_bytes key, hg_bytes value);
    hg_status (*keyed_delete)(hg_call *call, hg_bytes key);
    /* For an operator that has the hook keyed_timer. Replaces the key's timer on that clock; HG_NEVER removes it. Timers
     * are stored with the map, and fire in the order of their times. Those by event time all fire before the last end.
     * The watermark is then HG_NEVER and a new one is refused, so send at once what you would wait with. */
    hg_status (*set_keyed_timer)(hg_call *call, hg_bytes key, int32_t clock, int64_t time);

    /* In poll. */

    /* Gives one record, which the node's `codec` decodes as it would a Kafka message. Records of one partition keep their
     * order. A source with no partitions passes the empty name. */
    hg_status (*record)(hg_call *call, hg_bytes partition, hg_bytes bytes);
    /* Names all partitions that the source now reads, up to 10,000, so that windows wait for each of them. Like the
     * records, the names count only if the poll succeeds. */
    hg_status (*partitions)(hg_call *call, const hg_bytes *names, size_t count);

    /* In send. */

    /* This row has failed for now, and comes again. The hook carries on. For a node that has a `key`, or a sink that takes a
     * changelog, the rows after it come again too, so that the last write of each is in order. */
    hg_status (*retry_row)(hg_call *call, uint32_t row, hg_bytes message);
    /* The destination has stored nothing, because of some row that it does not name. Returns HG_SPLIT for the hook to
     * return. The rows come again in halves, and one that fails alone goes to `err`. `too_large` is 0, or 1 to have later
     * requests made smaller too. */
    hg_status (*split)(hg_call *call, int32_t too_large, hg_bytes message);
    /* The destination has refused this many rows for good without naming them, and has stored the others. */
    hg_status (*dropped)(hg_call *call, uint64_t rows, hg_bytes message);

    /* In recover. */

    hg_status (*set_marker)(hg_call *call, hg_bytes marker);
} hg_host;

/* The hooks of the role "operator". Only create and process are required; save and restore come together. If
 * process fails, its whole batch goes to `err`. */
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
    /* Since 1.1. Called once for each keyed timer that is due. */
    hg_status (*keyed_timer)(hg_call *call, void *instance, const hg_input *input, const hg_timer *timer);
} hg_operator;

/* Since 1.1. The hooks of the role "source". Only create and poll are required.
 *
 * A source keeps how far it has read in the host's keyed map. What one poll changes there is stored together with that
 * poll's records. Only for a poll that gives records of several partitions may some be stored before the map is, and so
 * come twice after a crash. A swap, a change of options, a restart and a failed hook all end the instance. The next one is
 * created with the map as the last good poll left it, or after a crash as the last checkpoint has it. So a source that
 * uses the map must be able to read again from any such state.
 *
 * For a source that never writes to the map, the host delivers the records of each good poll even at a stop. After a read
 * that cannot be repeated, return those records first, and fail in the next poll. A worker that is still in a poll one
 * second after a stop is killed. */
typedef struct hg_source {
    size_t size;
    /* May connect, and can read the map. If it fails, the host shows why and tries again. */
    hg_status (*create)(hg_call *call, void **instance);
    void (*destroy)(void *instance);
    /* Gives records, and returns:
     *   HG_OK     It has given all that there is for now. The first of these says that the source has caught up.
     *   HG_MORE   Older input is still waiting.
     *   HG_END    The input has ended. committed still follows.
     *   HG_RETRY  The host discards this call's records and its changes to the map, and keeps the instance.
     * While the pipeline is full, poll is not called, for however long that lasts. */
    hg_status (*poll)(hg_call *call, void *instance, const hg_poll *poll);
    /* In this hook the map reads as some earlier poll left it, and the records up to that poll are safe. Acknowledge only
     * what this map names: later records may not be safe. That poll may have been an earlier instance's, so a new instance
     * hears of its first map too. Some maps are skipped, and one may come twice. After HG_RETRY the hook is called again.
     * It is not called for a source that has never written to the map. */
    hg_status (*committed)(hg_call *call, void *instance);
} hg_source;

/* Since 1.1. The hooks of the role "sink". Only create and send are required.
 *
 * The host gathers events into requests, and makes one instance for each request that is in flight. A sink has no state
 * that lasts: what it has not answered for goes to the next instance. */
typedef struct hg_sink {
    size_t size;
    /* May connect. If it fails, the host shows why and tries again. */
    hg_status (*create)(hg_call *call, void **instance);
    void (*destroy)(void *instance);
    /* HG_OK says that the destination has stored every row, except those given to reject and retry_row. After HG_ERROR
     * the instance is destroyed, and all rows come again after a wait. If a request crashes a fresh worker too, it is split.
     * At most 8 rows in a row go to `err` for that, and then the host waits for another version.
     *
     * A marker covers all rows. Store them and the marker in one transaction, and only if the stored marker is still the one
     * that this instance has last read or written; if it is not, return HG_ERROR. After any reject, retry_row, retry or
     * split, store nothing. The rows that were not rejected then come again. A crash is always retried. */
    hg_status (*send)(hg_call *call, void *instance, const hg_request *request);
    /* Lets users choose `delivery: exactly_once`. It is then called once after create. End or fence any transaction that an
     * earlier instance with this `sink_id` has left open, and give that id's last marker to host->set_marker, if it has
     * one. The id and the markers are ASCII text of up to 128 bytes. */
    hg_status (*recover)(hg_call *call, void *instance, hg_bytes sink_id);
} hg_sink;

/* Since 1.1. The hooks of the role "codec". It needs create, and one or both of decode and encode.
 *
 * Any instance may get any rows, so each row must be understood alone. If a call fails, its rows come again one by one. */
typedef struct hg_codec {
    size_t size;
    hg_status (*create)(hg_call *call, void **instance);
    void (*destroy)(void *instance);
    /* Each row is a record, without its framing. Send any number of events for it to HG_OUT, with it as their cause. */
    hg_status (*decode)(hg_call *call, void *instance, const hg_input *input);
    /* Each row is an event. Give its one record, without framing, to emit_bytes on HG_OUT, with the row as the cause. */
    hg_status (*encode)(hg_call *call, void *instance, const hg_input *input);
} hg_codec;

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
    /* Since 1.1. */
    const hg_source *as_source;
    const hg_sink *as_sink;
    const hg_codec *as_codec;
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
