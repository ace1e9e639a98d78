/*
 * A static variable and a `call_once` take long. A third thread is in the variable's function, though
 * not in its initialiser, and waits for the thread that waits for the variable.
 * Shows: static variable `model(bool)::weights`, which thread
 * Shows: once-flag `connected`, which thread
 */
#include <mutex>
#include <thread>

#include "../corpus.h"

static std::mutex statistics;
static std::once_flag connected;
static int seconds;

[[gnu::noinline]] static int load()
{
	meet();
	return sleep(seconds);
}

[[gnu::noinline]] static int model(bool is_counted)
{
	if (is_counted) {
		std::lock_guard held(statistics);
	}
	static int weights = load();
	return weights;
}

static void connect()
{
	std::call_once(connected, load);
}

int main(int, char **argv)
{
	seconds = atoi(argv[1]);
	std::thread connecting(connect);
	meet();
	std::thread loading(model, false);
	meet();

	statistics.lock();
	std::thread counted(model, true), late(connect);
	ready();
	model(false);
	statistics.unlock();
	for (std::thread *thread : {&connecting, &loading, &counted, &late})
		thread->join();
}
