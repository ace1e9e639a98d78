// An idle pool, whose only way out is a signal. The kernel sends it, so the runtime has no timer.
package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	seconds, _ := time.ParseDuration(os.Args[1] + "s")
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGALRM)
	syscall.Syscall(syscall.SYS_ALARM, uintptr(seconds/time.Second), 0, 0)
	go func() {
		<-signals
		os.Exit(0)
	}()
	os.Stdout.WriteString("ready\n")
	select {}
}
