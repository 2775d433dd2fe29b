// The plugin nats_in reads a JetStream stream through a durable consumer, and acknowledges each message once it is safe.
//
// Each poll that gets messages adds an entry to the keyed map. Its key is a number that grows, and its value lists the
// subjects that acknowledge those messages. So a later instance can acknowledge what an earlier one has read.
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"headgate-nats/headgate"
	"headgate-nats/server"
)

const messagesAtOnce = 500

type options struct {
	server.Options
	Stream         string  `json:"stream"`
	Subject        string  `json:"subject"`
	Consumer       string  `json:"consumer"`
	AckWaitSeconds float64 `json:"ack_wait_seconds"`
	MaxAckPending  int     `json:"max_ack_pending"`
}

type source struct {
	connection *nats.Conn
	consumer   jetstream.Consumer
	// The last key that has been acknowledged.
	acknowledged []byte
}

func init() {
	headgate.Register(headgate.Plugin{Open: open, Manifest: `{
		"name": "nats_in", "version": "1.0.0", "role": "source",
		"options": {"required": ["stream"], "properties": {` + server.Properties + `,
			"stream": {"type": "string"},
			"subject": {"type": "string"},
			"consumer": {"type": "string", "default": "headgate"},
			"ack_wait_seconds": {"type": "number", "exclusiveMinimum": 0, "default": 30},
			"max_ack_pending": {"type": "integer", "minimum": 1, "maximum": 50000, "default": 20000}
		}}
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
	consumer, err := openConsumer(connection, given)
	if err != nil {
		connection.Close()
		return nil, err
	}
	return &source{connection: connection, consumer: consumer}, nil
}

func openConsumer(connection *nats.Conn, given options) (jetstream.Consumer, error) {
	streams, err := jetstream.New(connection)
	if err != nil {
		return nil, err
	}
	limit, cancel := context.WithTimeout(context.Background(), server.Timeout)
	defer cancel()
	return streams.CreateOrUpdateConsumer(limit, given.Stream, jetstream.ConsumerConfig{
		Durable:       given.Consumer,
		FilterSubject: given.Subject,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       time.Duration(given.AckWaitSeconds * float64(time.Second)),
		MaxAckPending: given.MaxAckPending,
	})
}

func (own *source) Close() { own.connection.Close() }

func (own *source) Poll(call headgate.Call, wait time.Duration) (bool, error) {
	batch, err := own.consumer.Fetch(messagesAtOnce, jetstream.FetchMaxWait(wait))
	if err != nil {
		return false, err
	}
	var subjects []byte
	isBehind := false
	for message := range batch.Messages() {
		about, err := message.Metadata()
		if err != nil {
			return false, err
		}
		metadata, err := json.Marshal(map[string]any{"nats": map[string]any{
			"subject": message.Subject(), "sequence": about.Sequence.Stream, "headers": message.Headers(),
		}})
		if err != nil {
			return false, err
		}
		if err := call.Record(message.Data(), metadata); err != nil {
			return false, err
		}
		subjects = append(append(subjects, message.Reply()...), ' ')
		isBehind = about.NumPending > 0
	}
	if len(subjects) == 0 {
		return false, batch.Error()
	}
	return isBehind, own.remember(call, subjects)
}

// remember adds an entry, and removes those that have been acknowledged. The map is never left empty, so that the keys
// go on growing.
func (own *source) remember(call headgate.Call, subjects []byte) error {
	var last uint64
	for key := range call.Entries(nil) {
		last = binary.BigEndian.Uint64(key)
		if bytes.Compare(key, own.acknowledged) <= 0 {
			if err := call.Delete(key); err != nil {
				return err
			}
		}
	}
	return call.Put(binary.BigEndian.AppendUint64(nil, last+1), subjects)
}

func (own *source) Committed(call headgate.Call) error {
	last := own.acknowledged
	for key, subjects := range call.Entries(own.acknowledged) {
		for subject := range bytes.FieldsSeq(subjects) {
			if err := own.connection.Publish(string(subject), []byte("+ACK")); err != nil {
				return err
			}
		}
		last = bytes.Clone(key)
	}
	if err := own.connection.FlushTimeout(server.Timeout); err != nil {
		return err
	}
	own.acknowledged = last
	return nil
}
