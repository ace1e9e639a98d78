/*
 * A new object is locked, and then the list that it is about to join. Others lock the list first.
 * Expect: lock-order
 * Stacks: visit visit add add
 */
#include <mutex>
#include <string>
#include <thread>
#include <vector>

struct Item {
	std::string name = std::string(100, 'x');
	std::mutex lock;
};

static std::mutex list;
static std::vector<Item *> items;

static void add()
{
	auto *item = new Item;
	std::lock_guard first(item->lock), second(list);

	items.push_back(item);
}

static void visit()
{
	std::lock_guard first(list);

	for (auto *item : items)
		std::lock_guard second(item->lock);
}

int main()
{
	std::thread(add).join();
	std::thread(visit).join();
}
