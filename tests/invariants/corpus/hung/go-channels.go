// Nobody reads the results until the workers are done. The runtime stays silent, since os/signal is in
// use and timers are pending, but nobody listens to either.
// Shows: a receiver on channel `main.results`
// Shows: a `select` on channels
// Shows: condition `main.changed`
// Shows: a value from a nil channel
package main

import (
	"os"
	"os/signal"
	"sync"
	"time"
)

var results = make(chan int)
var quit = make(chan error)
var changed = sync.NewCond(new(sync.Mutex))
var forgotten chan int

func main() {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	defer time.NewTicker(200 * time.Millisecond).Stop()
	stopped := time.NewTimer(time.Hour)
	stopped.Stop()
	time.AfterFunc(time.Hour, func() { close(quit) }).Stop()

	go func() {
		select {
		case <-quit:
		case <-stopped.C:
		}
	}()
	go func() {
		changed.L.Lock()
		changed.Wait()
	}()
	go func() { <-forgotten }()

	var workers sync.WaitGroup
	for i := 0; i < 3; i++ {
		workers.Add(1)
		go func() {
			defer workers.Done()
			results <- 1
		}()
	}
	os.Stdout.WriteString("ready\n")
	workers.Wait()
	<-results
}
