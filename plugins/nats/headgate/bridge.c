/* The tables of hooks. The manifest's role says which of them the host uses. An instance is a handle of Go's runtime. */
#include "bridge.h"

#include "_cgo_export.h"

const hg_host *headgate_host;

static hg_status create(hg_call *call, void **instance) {
    uintptr_t handle = 0;
    hg_status status = goCreate(call, &handle);
    *instance = (void *)handle;
    return status;
}

static void destroy(void *instance) { goDestroy((uintptr_t)instance); }

static hg_status poll(hg_call *call, void *instance, const hg_poll *limits) {
    return goPoll(call, (uintptr_t)instance, limits->wait);
}

static hg_status committed(hg_call *call, void *instance) { return goCommitted(call, (uintptr_t)instance); }

static hg_status send(hg_call *call, void *instance, const hg_request *request) {
    return goSend(call, (uintptr_t)instance, (hg_request *)request);
}

static const hg_source source = {
    .size = sizeof source, .create = create, .destroy = destroy, .poll = poll, .committed = committed,
};

static const hg_sink sink = {.size = sizeof sink, .create = create, .destroy = destroy, .send = send};

static const hg_plugin plugin = {
    .size = sizeof plugin, .abi_major = 1, .abi_minor = 1, .describe = goDescribe, .as_source = &source, .as_sink = &sink,
};

const hg_plugin *headgate_plugin_entry(const hg_host *given) {
    headgate_host = given;
    return &plugin;
}
