/* Makes the same calls from two functions, three times as many from one as from the other. */
#include <fcntl.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#define FEW_WRITES 2000
#define SHORT_SLEEP_NS 40000000

static int null_fd;

/* The padding gives each its own stack pointer, by which the sampler tells call paths apart. */
static __attribute__((noipa)) int write_often(void)
{
	volatile char padding[64] = {0};
	int failures = 0;

	for (int done = 0; done < 3 * FEW_WRITES; done++)
		failures += write(null_fd, "x", 1) != 1;
	return failures + padding[0];
}

static __attribute__((noipa)) int write_seldom(void)
{
	volatile char padding[256] = {0};
	int failures = 0;

	for (int done = 0; done < FEW_WRITES; done++)
		failures += write(null_fd, "x", 1) != 1;
	return failures + padding[0];
}

static __attribute__((noipa)) void *sleep_briefly(void *result)
{
	struct timespec length = {.tv_nsec = SHORT_SLEEP_NS};

	return nanosleep(&length, NULL) ? NULL : result;
}

static __attribute__((noipa)) int sleep_long(void)
{
	struct timespec length = {.tv_nsec = 3 * SHORT_SLEEP_NS};

	return nanosleep(&length, NULL) != 0;
}

int main(void)
{
	pthread_t thread;

	null_fd = open("/dev/null", O_WRONLY);
	if (pthread_create(&thread, NULL, sleep_briefly, NULL))
		return 1;

	int failures = write_often() + write_seldom() + sleep_long();

	pthread_join(thread, NULL);
	return failures + (access("/no/such/file", F_OK) == 0);
}
