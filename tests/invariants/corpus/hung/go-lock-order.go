// Two goroutines take two mutexes in opposite orders. The runtime stays silent, since cgo is linked.
// Shows: waits for mutex `main.savings`, which goroutine
// Shows: waits for mutex `main.current`, which goroutine
// Shows: for wait-group `main.done`
// Shows: main.transfer at
package main

import "C"

import (
	"os"
	"sync"
)

var savings, current sync.Mutex
var halfway, done sync.WaitGroup

func transfer(from, to *sync.Mutex) {
	defer done.Done()
	from.Lock()
	defer from.Unlock()
	halfway.Done()
	halfway.Wait()
	to.Lock()
	defer to.Unlock()
}

func main() {
	halfway.Add(2)
	done.Add(2)
	go transfer(&savings, &current)
	go transfer(&current, &savings)
	os.Stdout.WriteString("ready\n")
	done.Wait()
}
