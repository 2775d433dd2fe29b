// Package server connects the two plugins to NATS.
package server

import (
	"time"

	"github.com/nats-io/nats.go"
)

// Timeout bounds each wait for the server.
const Timeout = 10 * time.Second

// Properties is the part of an options schema that describes Options.
const Properties = `"url": {"type": "string", "default": "nats://127.0.0.1:4222"}, "credentials": {"type": "string"}`

// Options say how to reach the server. The URL may hold a user and a password, or a token.
type Options struct {
	URL         string `json:"url"`
	Credentials string `json:"credentials"`
}

// Connect does not reconnect, since the daemon opens the plugin again and shows the error meanwhile.
func (options Options) Connect() (*nats.Conn, error) {
	settings := []nats.Option{nats.Name("headgate"), nats.NoReconnect(), nats.Timeout(Timeout)}
	if options.Credentials != "" {
		settings = append(settings, nats.UserCredentials(options.Credentials))
	}
	return nats.Connect(options.URL, settings...)
}
