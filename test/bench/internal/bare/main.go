// Command bare is the catalog's baseline: a Go handler that does nothing but write answers that it was given.
// It reads them from its standard input, by request URI, prints its address, and ends when the input does.
package main

import (
	"encoding/gob"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
)

func main() {
	var answers map[string][]byte
	if err := gob.NewDecoder(os.Stdin).Decode(&answers); err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	go func() {
		log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, ok := answers[r.RequestURI]
			if !ok {
				http.NotFound(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			_, _ = w.Write(body)
		})))
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}
