// The main goroutine waits for a command before it reads the command's output, which fills the pipe.
// Shows: goroutine 1) waits for the end of process
// Shows: waits for room in pipe:[
// Shows: main.main at
package main

import (
	"os"
	"os/exec"
)

func main() {
	command := exec.Command("head", "-c", "1000000", "/dev/zero")
	output, _ := command.StdoutPipe()
	defer output.Close()
	command.Start()
	os.Stdout.WriteString("ready\n")
	command.Wait()
}
