package main

import (
	"crypto/tls"
	"fmt"
	"net"
)

// listenOn also returns how a URL of the listener starts. A nil config means plain HTTP.
func listenOn(address string, config *tls.Config) (_ net.Listener, scheme string, _ error) {
	listener, err := net.Listen("tcp", address)
	switch {
	case err != nil:
		return nil, "", hinted{fmt.Errorf("cannot listen: %w", err), "choose another address with --listen"}
	case config != nil:
		return tls.NewListener(listener, config), "https://", nil
	}
	return listener, "http://", nil
}
