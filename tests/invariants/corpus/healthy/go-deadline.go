// An idle pool, whose only way out is the timer of a context's deadline.
package main

import (
	"context"
	"os"
	"time"
)

func main() {
	seconds, _ := time.ParseDuration(os.Args[1] + "s")
	deadline, cancel := context.WithTimeout(context.Background(), seconds)
	defer cancel()
	jobs := make(chan int)
	for i := 0; i < 4; i++ {
		go func() { <-jobs }()
	}
	os.Stdout.WriteString("ready\n")
	<-deadline.Done()
}
