// A goroutine holds a mutex until a timer's channel fires, and the main one wants it.
// Shows: for mutex `main.state`, which goroutine
package main

import (
	"os"
	"sync"
	"time"
)

var state sync.Mutex

func hold(seconds time.Duration, held chan bool) {
	state.Lock()
	defer state.Unlock()
	held <- true
	select {
	case <-held:
	case <-time.After(seconds):
	}
}

func main() {
	seconds, _ := time.ParseDuration(os.Args[1] + "s")
	held := make(chan bool)
	go hold(seconds, held)
	<-held
	os.Stdout.WriteString("ready\n")
	state.Lock()
}
