// Usage: journal PORT [buffered]
// An HTTP server that writes each request's headers to a journal, one line at a time.
package main

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"sync"
)

func main() {
	file, err := os.Create("journal.txt")
	if err != nil {
		log.Fatal(err)
	}
	var journal io.Writer = file
	if len(os.Args) > 2 {
		buffer := bufio.NewWriterSize(file, 1<<16)
		defer buffer.Flush()
		journal = buffer
	}

	var mutex sync.Mutex
	http.HandleFunc("/", func(reply http.ResponseWriter, request *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		fmt.Fprintln(journal, request.Method, request.URL)
		for name, values := range request.Header {
			fmt.Fprintln(journal, name, values)
		}
		fmt.Fprintln(reply, "noted")
	})
	go func() { log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil)) }()

	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	<-interrupts
}
