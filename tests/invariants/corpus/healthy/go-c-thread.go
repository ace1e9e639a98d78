// Every goroutine waits, and a thread of C's will call Go to end that.
package main

/*
#include <pthread.h>
#include <unistd.h>

void finish(void);

static void *finish_later(void *seconds)
{
	for (unsigned left = (long)seconds; left;)
		left = sleep(left);
	finish();
	return NULL;
}

static void start(long seconds)
{
	pthread_t thread;

	pthread_create(&thread, NULL, finish_later, (void *)seconds);
}
*/
import "C"

import (
	"os"
	"time"
)

var done = make(chan bool)

//export finish
func finish() {
	close(done)
}

func main() {
	seconds, _ := time.ParseDuration(os.Args[1] + "s")
	C.start(C.long(seconds / time.Second))
	os.Stdout.WriteString("ready\n")
	<-done
}
