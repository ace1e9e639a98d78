// Takes a lock, and then waits for its input to end.
package main

import (
	"io"
	"os"
	"sync"
)

func main() {
	var lock sync.Mutex
	lock.Lock()
	os.Stdout.WriteString("waiting\n")
	io.Copy(io.Discard, os.Stdin)
}
