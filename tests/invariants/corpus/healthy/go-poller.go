// The main goroutine waits for one that reads a descriptor through the poller, as a server's do.
package main

import (
	"os"
	"syscall"
	"time"
	"unsafe"
)

func main() {
	seconds, _ := time.ParseDuration(os.Args[1] + "s")
	// The kernel keeps this timer, so the runtime has none.
	fd, _, _ := syscall.Syscall(syscall.SYS_TIMERFD_CREATE, 0, syscall.O_NONBLOCK, 0)
	times := [2]syscall.Timespec{1: syscall.NsecToTimespec(int64(seconds))}
	syscall.Syscall6(syscall.SYS_TIMERFD_SETTIME, fd, 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)

	done := make(chan bool)
	go func() {
		os.NewFile(fd, "timer").Read(make([]byte, 8))
		done <- true
	}()
	os.Stdout.WriteString("ready\n")
	<-done
}
