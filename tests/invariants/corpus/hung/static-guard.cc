/*
 * A static variable's initialiser needs a mutex, whose holder needs the variable.
 * Shows: static variable `table()::size`, which thread
 * Shows: is initialising
 */
#include <mutex>

#include "../corpus.h"

static std::mutex interpreter;

[[gnu::noinline]] static int build()
{
	meet();
	std::lock_guard held(interpreter);
	return getpid();
}

// Each caller has its own copy.
[[gnu::always_inline]] inline int table()
{
	static int size = build();
	return size;
}

int main()
{
	std::lock_guard held(interpreter);

	start_heartbeat();
	start([] { table(); });
	meet();
	ready();
	return table();
}
