// Two goroutines take two of C's mutexes in opposite orders, while the main one ticks on.
// Shows: mutex `first`
// Shows: main.cross at
package main

/*
#include <pthread.h>

pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t halfway;

void take_both(int is_reversed)
{
	pthread_mutex_lock(is_reversed ? &second : &first);
	pthread_barrier_wait(&halfway);
	pthread_mutex_lock(is_reversed ? &first : &second);
}
*/
import "C"

import (
	"os"
	"time"
)

func cross(isReversed C.int) {
	C.take_both(isReversed)
}

func main() {
	C.pthread_barrier_init(&C.halfway, nil, 2)
	go cross(0)
	go cross(1)
	os.Stdout.WriteString("ready\n")
	for {
		time.Sleep(50 * time.Millisecond)
	}
}
