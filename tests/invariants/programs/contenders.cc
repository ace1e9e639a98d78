/*
 * Usage: contenders MODE
 * Locks that are waited for, and locks on the heap. Some modes print what they measured.
 */
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <string>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "../corpus/corpus.h"

#define NAMED extern "C" __attribute__((noinline))

static const int ROUNDS = 5, HOLD_MS = 20;
static std::atomic<int> rounds_held, rounds_waited;
static std::atomic<long> held_ns;

static long now_ns()
{
	timespec now = after_ms(CLOCK_MONOTONIC, 0);

	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void await_count(const std::atomic<int> &count, int wanted)
{
	while (count < wanted)
		usleep(100);
}

static bool is_in_futex(int tid)
{
	char path[64], call[8] = "";

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", tid);
	FILE *file = fopen(path, "r");

	assert(file && fgets(call, sizeof(call), file));
	fclose(file);
	return !strncmp(call, "202 ", 4);
}

static std::atomic<int> waiter_tid;

/* Under the lock: lets the waiter go, and keeps it waiting. */
static void keep_waiting()
{
	long start_ns = now_ns();

	rounds_held++;
	while (!waiter_tid || !is_in_futex(waiter_tid))
		usleep(100);
	usleep(HOLD_MS * 1000);
	held_ns += now_ns() - start_ns;
}

/* Prints for how long the locks were held from when the waiter was let go. */
static void by_turns(void (*hold)(), void (*wait)())
{
	std::thread waiter([=] {
		waiter_tid = gettid();
		for (int round = 1; round <= ROUNDS; round++) {
			await_count(rounds_held, round);
			wait();
			rounds_waited++;
		}
	});

	for (int round = 1; round <= ROUNDS; round++) {
		hold();
		await_count(rounds_waited, round);
	}
	waiter.join();
	printf("%ld\n", held_ns.load());
}

static std::mutex plain;
static std::shared_mutex shared;
static std::recursive_mutex recursive;
static pthread_mutex_t robust;

NAMED void holds_plain()
{
	std::lock_guard<std::mutex> hold(plain);

	/* Nobody waits yet, so this is not charged. */
	usleep(HOLD_MS * 1000);
	keep_waiting();
}

NAMED void waits_for_plain()
{
	std::lock_guard<std::mutex> hold(plain);
}

NAMED void holds_reading()
{
	std::shared_lock<std::shared_mutex> hold(shared);

	keep_waiting();
}

NAMED void holds_writing()
{
	std::unique_lock<std::shared_mutex> hold(shared);

	keep_waiting();
}

NAMED void waits_to_read()
{
	std::shared_lock<std::shared_mutex> hold(shared);
}

NAMED void waits_to_write()
{
	std::unique_lock<std::shared_mutex> hold(shared);
}

NAMED void holds_recursive()
{
	std::lock_guard<std::recursive_mutex> hold(recursive);

	keep_waiting();
	std::lock_guard<std::recursive_mutex> again(recursive);
}

NAMED void waits_for_recursive()
{
	std::lock_guard<std::recursive_mutex> hold(recursive);
}

NAMED void holds_robust()
{
	OK(pthread_mutex_lock(&robust));
	keep_waiting();
	OK(pthread_mutex_unlock(&robust));
}

NAMED void waits_for_robust()
{
	OK(pthread_mutex_lock(&robust));
	OK(pthread_mutex_unlock(&robust));
}

NAMED void make_robust(pthread_mutex_t *lock)
{
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
	OK(pthread_mutex_init(lock, &attributes));
}

static std::condition_variable condition;
static bool has_come;

/* The hold ends in a condition wait. */
NAMED void holds_until_wait()
{
	std::unique_lock<std::mutex> hold(plain);

	keep_waiting();
	condition.wait(hold, [] { return has_come; });
	has_come = false;
}

NAMED void waits_then_signals()
{
	plain.lock();
	has_come = true;
	plain.unlock();
	condition.notify_one();
}

static pthread_mutex_t *accounts[ROUNDS];

NAMED void mutex_init(pthread_mutex_t *lock)
{
	OK(pthread_mutex_init(lock, NULL));
}

NAMED pthread_mutex_t *open_account()
{
	pthread_mutex_t *lock = new pthread_mutex_t;

	mutex_init(lock);
	return lock;
}

NAMED void holds_account()
{
	pthread_mutex_t *lock = accounts[rounds_waited];

	OK(pthread_mutex_lock(lock));
	keep_waiting();
	OK(pthread_mutex_unlock(lock));
}

NAMED void waits_for_account()
{
	pthread_mutex_t *lock = accounts[rounds_waited];

	OK(pthread_mutex_lock(lock));
	OK(pthread_mutex_unlock(lock));
}

static void heap()
{
	for (volatile int i = 0; i < ROUNDS; i++)
		accounts[i] = open_account();
	by_turns(holds_account, waits_for_account);
}

NAMED void fill_cache(std::mutex *lock)
{
	std::lock_guard<std::mutex> hold(*lock);
}

static void heap_orders()
{
	pthread_mutex_t *account = open_account();
	std::mutex *cache = new std::mutex;

	fill_cache(cache);
	std::thread([=] { nest(account, cache->native_handle()); }).join();
	std::thread([=] { nest(cache->native_handle(), account); }).join();
}

/* A robust mutex has no room for the library's notes. */
static void robust_orders()
{
	pthread_mutex_t *account = open_account(), *journal = new pthread_mutex_t;

	make_robust(journal);
	std::thread([=] { nest(account, journal); }).join();
	std::thread([=] { nest(journal, account); }).join();
}

static void heap_hang()
{
	pthread_mutex_t *account = open_account();

	OK(pthread_mutex_lock(account));
	std::thread([=] { pthread_mutex_lock(account); }).join();
}

/* Timed waits for work, on a condition that lies just before its mutex, as Python's does. */
static void idle()
{
	static struct {
		long interval_us = 5000;
		void *owner = &plain;
		int is_busy = 0;
		long jobs = 0;
		pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
		MUTEX(mutex);
	} pool;

	OK(pthread_mutex_lock(&pool.mutex));
	for (int round = 0; round < ROUNDS; round++) {
		timespec deadline = after_ms(CLOCK_REALTIME, 5);

		pthread_cond_timedwait(&pool.condition, &pool.mutex, &deadline);
	}
	OK(pthread_mutex_unlock(&pool.mutex));
}

int main(int count, char **arguments)
{
	assert(count == 2);
	std::string mode = arguments[1];

	make_robust(&robust);
	if (mode == "plain")
		by_turns(holds_plain, waits_for_plain);
	else if (mode == "reading")
		by_turns(holds_reading, waits_to_write);
	else if (mode == "writing")
		by_turns(holds_writing, waits_to_read);
	else if (mode == "recursive")
		by_turns(holds_recursive, waits_for_recursive);
	else if (mode == "robust")
		by_turns(holds_robust, waits_for_robust);
	else if (mode == "until_wait")
		by_turns(holds_until_wait, waits_then_signals);
	else if (mode == "heap")
		heap();
	else if (mode == "heap_orders")
		heap_orders();
	else if (mode == "robust_orders")
		robust_orders();
	else if (mode == "heap_hang")
		heap_hang();
	else if (mode == "idle")
		idle();
	else
		return 2;
}
