// goroutines MODE: parks goroutines in various ways. It is also built as a library, for go_host.
package main

import "C"

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"sync"
	"time"
)

type account struct {
	balance int
	sync.Mutex
}

var jobs, results = make(chan int), make(chan int)

// park prints the object that a new goroutine will wait on, after that goroutine's id.
func park(object any, wait func()) {
	printed := make(chan bool, 1)
	go func() {
		var id int
		dump := make([]byte, 64)
		fmt.Sscanf(string(dump[:runtime.Stack(dump, false)]), "goroutine %d", &id)
		fmt.Printf("%d %p\n", id, object)
		printed <- true
		wait()
	}()
	<-printed
}

func everyKind() {
	var mutex sync.Mutex
	var table sync.RWMutex
	var group sync.WaitGroup
	condition := sync.NewCond(new(sync.Mutex))
	mutex.Lock()
	table.RLock()
	group.Add(1)

	park(&mutex, func() { mutex.Lock() })
	park(&table, func() { table.Lock() })
	for table.TryRLock() {
		table.RUnlock()
		runtime.Gosched()
	}
	park(&table, func() { table.Lock() })
	park(&table, func() { table.RLock() })
	park(&group, func() { group.Wait() })
	park(condition, func() { condition.L.Lock(); condition.Wait() })
	park(jobs, func() { <-jobs })
	park(results, func() { results <- 1 })
	park(nil, func() { time.Sleep(time.Hour) })
	park(nil, func() { select {} })
	park(nil, func() {
		select {
		case <-jobs:
		case <-time.After(time.Hour):
		}
	})
	reader, writer, _ := os.Pipe()
	park(nil, func() { reader.Read(make([]byte, 1)); writer.Close() })
	// This starts the collector's own goroutines, and shrinks the stacks.
	runtime.GC()
}

// One side's unlock is open-coded, behind another deferred call. The other's is in a loop, and so
// goes on the goroutine's list.
func crossLocks() {
	var first, second account
	var halfway sync.WaitGroup
	halfway.Add(2)
	go func() {
		defer fmt.Println("unreached")
		first.Lock()
		defer first.Unlock()
		halfway.Done()
		halfway.Wait()
		second.Lock()
	}()
	go func() {
		for _, next := range []*account{&second, &first} {
			next.Lock()
			defer next.Unlock()
			halfway.Done()
			halfway.Wait()
		}
	}()
}

// The last goroutine is at the same place as all the others, and only its channel may differ.
func crowd(size int, last <-chan time.Time) {
	never := make(chan time.Time)
	for i := 1; i <= size; i++ {
		var channel <-chan time.Time = never
		if i == size && last != nil {
			channel = last
		}
		started := make(chan bool, 1)
		go func() { started <- true; <-channel }()
		<-started
	}
}

// Nearly always, every goroutine is parked and only a timer is pending, or nothing is.
func relay() {
	step := func() { jobs <- 1 }
	for i := 0; i < 4; i++ {
		go func() {
			for range jobs {
				time.AfterFunc(50*time.Microsecond, step)
			}
		}()
	}
	step()
}

//export startPool
func startPool() {
	for i := 0; i < 3; i++ {
		go func() { results <- <-jobs }()
	}
}

//export awaitResult
func awaitResult() {
	<-results
}

func main() {
	end := func() { <-make(chan bool) }
	tick := func() {
		for range time.Tick(20 * time.Millisecond) {
		}
	}
	switch os.Args[1] {
	case "kinds":
		everyKind()
	case "cross":
		crossLocks()
		end = tick
	case "lock-and-signal":
		var mutex sync.Mutex
		mutex.Lock()
		go mutex.Lock()
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, os.Interrupt)
		end = func() { <-signals }
	case "crowd", "crowd-and-timer":
		size, _ := strconv.Atoi(os.Args[2])
		var last <-chan time.Time
		if os.Args[1] == "crowd-and-timer" {
			last = time.After(time.Hour)
		}
		crowd(size, last)
	case "relay":
		relay()
	case "pause":
		end = func() { select {} }
	}
	fmt.Println("ready")
	end()
}
