/*
 * A pool's destructor joins its workers under the lock of its queue.
 * Expect: hang
 * Stacks: ~Pool ~Pool work
 */
#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

struct Pool {
	std::mutex queue;
	std::vector<std::thread> workers;
	std::atomic<size_t> idle{0};

	void work()
	{
		for (int job = 0; job < 100; job++)
			std::lock_guard held(queue);
		idle++;
	}

	~Pool()
	{
		std::lock_guard held(queue);

		for (auto &worker : workers)
			worker.join();
	}
};

int main()
{
	auto pool = std::make_unique<Pool>();

	for (int i = 0; i < 4; i++)
		pool->workers.emplace_back(&Pool::work, pool.get());
	while (pool->idle < pool->workers.size())
		std::this_thread::yield();
}
