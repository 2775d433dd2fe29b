// The plugin nats_out publishes events to JetStream. An event counts as stored once its stream has acknowledged it.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"headgate-nats/headgate"
	"headgate-nats/server"
)

// JetStream's code for a message that is larger than its stream allows.
const tooLargeForStream = 10054

type options struct {
	server.Options
	Subject string `json:"subject"`
}

type sink struct {
	connection *nats.Conn
	streams    jetstream.JetStream
	subject    string
}

func init() {
	headgate.Register(headgate.Plugin{Open: open, Manifest: `{
		"name": "nats_out", "version": "1.0.0", "role": "sink",
		"options": {"required": ["subject"], "properties": {` + server.Properties + `, "subject": {"type": "string"}}}
	}`})
}

func main() {}

func open(text []byte) (headgate.Closer, error) {
	var given options
	if err := json.Unmarshal(text, &given); err != nil {
		return nil, err
	}
	connection, err := given.Connect()
	if err != nil {
		return nil, err
	}
	streams, err := jetstream.New(connection, jetstream.WithPublishAsyncMaxPending(1<<20))
	if err != nil {
		connection.Close()
		return nil, err
	}
	return &sink{connection, streams, given.Subject}, nil
}

func (own *sink) Close() { own.connection.Close() }

// Send adds the node's key to the subject as one more token.
func (own *sink) Send(call headgate.Call, key string, events [][]byte, timeout time.Duration) error {
	subject := own.subject
	if strings.ContainsFunc(key, func(letter rune) bool { return letter <= ' ' || strings.ContainsRune(".*>", letter) }) || len(key) > 256 {
		for row := range events {
			call.Reject(row, errors.New("the key cannot be a token of a subject: it is too long, or holds a space, `.`, `*` or `>`"))
		}
		return nil
	} else if key != "" {
		subject += "." + key
	}
	answers := make([]jetstream.PubAckFuture, len(events))
	for row, event := range events {
		// The library may keep the message after this call has returned.
		answer, err := own.streams.PublishAsync(subject, bytes.Clone(event))
		if errors.Is(err, nats.ErrMaxPayload) {
			call.Reject(row, err)
		} else if err != nil {
			return err
		}
		answers[row] = answer
	}
	deadline := time.After(timeout / 2)
	for row, answer := range answers {
		if answer == nil {
			continue
		}
		select {
		case <-answer.Ok():
		case err := <-answer.Err():
			if refusal := new(jetstream.APIError); errors.As(err, &refusal) && refusal.ErrorCode == tooLargeForStream {
				call.Reject(row, err)
			} else {
				call.RetryRow(row, fmt.Errorf("%s: %w", subject, err))
			}
		case <-deadline:
			return errors.New("JetStream has not acknowledged the events in time")
		}
	}
	return nil
}
