// Package headgate lets a Go program be a source or a sink plugin, through the C header alone.
package headgate

// #cgo CFLAGS: -I${SRCDIR}/../../../plugin-api/include
// #include "bridge.h"
import "C"

import (
	"errors"
	"fmt"
	"iter"
	"runtime/cgo"
	"time"
	"unsafe"
)

// Plugin describes the library's one plugin. Open returns a Source or a Sink, as the manifest's role says.
type Plugin struct {
	Manifest string
	Open     func(options []byte) (Closer, error)
}

// Closer is an open source or sink.
type Closer interface{ Close() }

// Source has the hooks of hg_source. Poll returns whether older input is still waiting.
type Source interface {
	Poll(call Call, wait time.Duration) (bool, error)
	Committed(call Call) error
}

// Sink has the hook of hg_sink. The events are valid only until Send returns.
type Sink interface {
	Send(call Call, key string, events [][]byte, timeout time.Duration) error
}

// Retry wraps an error after which the hook is to be called again. Any other error closes the source or sink.
type Retry struct{ Err error }

func (retry Retry) Error() string { return retry.Err.Error() }

// Call is one call from the host. Use it only in the hook's own goroutine.
type Call struct{ raw *C.hg_call }

var (
	plugin Plugin
	// The host has recorded its own reason.
	errRefused = errors.New("the host has refused a service")
)

// Register must be called from an init function, since a library's main never runs.
func Register(own Plugin) { plugin = own }

func lend(bytes []byte) C.hg_bytes {
	return C.hg_bytes{data: (*C.char)(unsafe.Pointer(unsafe.SliceData(bytes))), size: C.size_t(len(bytes))}
}

func borrow(bytes C.hg_bytes) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(bytes.data)), bytes.size)
}

func checked(status C.hg_status) error {
	if status != C.HG_OK {
		return errRefused
	}
	return nil
}

// Record gives one record, with a JSON object as its metadata.
func (call Call) Record(record, metadata []byte) error {
	if err := checked(C.hg_record(call.raw, lend(record))); err != nil {
		return err
	}
	return checked(C.hg_set_metadata(call.raw, lend(metadata)))
}

// Entries yields the entries of the keyed map whose keys come after this one. They are valid until the hook returns.
func (call Call) Entries(after []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for from := lend(after); ; {
			var key, value C.hg_bytes
			if C.hg_keyed_next(call.raw, from, &key, &value) == 0 || !yield(borrow(key), borrow(value)) {
				return
			}
			from = key
		}
	}
}

// Put writes to the keyed map.
func (call Call) Put(key, value []byte) error {
	return checked(C.hg_keyed_put(call.raw, lend(key), lend(value)))
}

// Delete removes a key from the keyed map.
func (call Call) Delete(key []byte) error { return checked(C.hg_keyed_delete(call.raw, lend(key))) }

// Reject sends one event of a request to err.
func (call Call) Reject(row int, why error) {
	C.hg_refuse(call.raw, C.uint32_t(row), 0, lend([]byte(why.Error())))
}

// RetryRow has one event of a request sent again.
func (call Call) RetryRow(row int, why error) {
	C.hg_refuse(call.raw, C.uint32_t(row), 1, lend([]byte(why.Error())))
}

// serve turns a hook's error into a status. A panic must not reach the host.
func serve(call *C.hg_call, hook func() (C.hg_status, error)) (status C.hg_status) {
	defer func() {
		if cause := recover(); cause != nil {
			status = C.hg_fail(call, lend(fmt.Append(nil, "the plugin panicked: ", cause)))
		}
	}()
	status, err := hook()
	switch {
	case err == nil:
		return status
	case errors.Is(err, errRefused):
		return C.HG_ERROR
	case errors.As(err, &Retry{}):
		return C.hg_retry(call, lend([]byte(err.Error())))
	default:
		return C.hg_fail(call, lend([]byte(err.Error())))
	}
}

//export goDescribe
func goDescribe(call *C.hg_call) C.hg_status {
	return C.hg_manifest(call, lend([]byte(plugin.Manifest)))
}

//export goCreate
func goCreate(call *C.hg_call, handle *C.uintptr_t) C.hg_status {
	return serve(call, func() (C.hg_status, error) {
		opened, err := plugin.Open(borrow(C.hg_options(call)))
		if err == nil {
			*handle = C.uintptr_t(cgo.NewHandle(opened))
		}
		return C.HG_OK, err
	})
}

//export goDestroy
func goDestroy(handle C.uintptr_t) {
	cgo.Handle(handle).Value().(Closer).Close()
	cgo.Handle(handle).Delete()
}

//export goPoll
func goPoll(call *C.hg_call, handle C.uintptr_t, wait C.int64_t) C.hg_status {
	return serve(call, func() (C.hg_status, error) {
		isBehind, err := cgo.Handle(handle).Value().(Source).Poll(Call{call}, time.Duration(wait)*time.Microsecond)
		if isBehind {
			return C.HG_MORE, err
		}
		return C.HG_OK, err
	})
}

//export goCommitted
func goCommitted(call *C.hg_call, handle C.uintptr_t) C.hg_status {
	return serve(call, func() (C.hg_status, error) {
		return C.HG_OK, cgo.Handle(handle).Value().(Source).Committed(Call{call})
	})
}

//export goSend
func goSend(call *C.hg_call, handle C.uintptr_t, request *C.hg_request) C.hg_status {
	return serve(call, func() (C.hg_status, error) {
		events := make([][]byte, request.rows)
		for row, event := range unsafe.Slice(request.events, request.rows) {
			events[row] = borrow(event)
		}
		timeout := time.Duration(request.timeout) * time.Microsecond
		return C.HG_OK, cgo.Handle(handle).Value().(Sink).Send(Call{call}, string(borrow(request.key)), events, timeout)
	})
}
