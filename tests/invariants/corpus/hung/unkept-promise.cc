/*
 * A promise is to be kept after a latch, which is to open after an atomic changes.
 * Shows: waits for a std::future
 * Shows: waits for std::latch `loaded`
 * Shows: waits for std::atomic `phase`
 */
#include <atomic>
#include <future>
#include <latch>

#include "../corpus.h"

static std::promise<int> answer;
static std::latch loaded(1);
static std::atomic<int> phase;

int main()
{
	start([] {
		phase.wait(0);
		loaded.count_down();
	});
	start([] {
		loaded.wait();
		answer.set_value(1);
	});
	ready();
	phase = answer.get_future().get();
	phase.notify_all();
}
