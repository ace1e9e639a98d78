// A goroutine reads a lock twice, and a writer queues in between.
// Shows: rwlock `main.table` (to read), which goroutine
// Shows: is queued to write
// Shows: rwlock `main.table` (to write), which goroutine 1 seems to hold for reading
package main

import (
	"os"
	"os/signal"
	"sync"
	"time"
)

var table sync.RWMutex

func main() {
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	table.RLock()
	defer table.RUnlock()
	go func() {
		table.Lock()
		defer table.Unlock()
	}()
	for table.TryRLock() {
		table.RUnlock()
		time.Sleep(time.Millisecond)
	}
	os.Stdout.WriteString("ready\n")
	table.RLock()
}
