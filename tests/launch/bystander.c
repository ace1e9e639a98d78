/* A program that has nothing to do with RDMA. It starts a thread and a child, writes to both streams, and
 * exits with 7. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef OWN_ASAN_DEFAULTS
/* It hides the gate's function of the same name. */
const char *__asan_default_options(void)
{
	return "exitcode=9";
}
#endif

static void *copy(void *text)
{
	return strdup(text);
}

int main(int argc, char **argv)
{
	pthread_t thread;
	void *text;
	pid_t child;
	int status;

	if (pthread_create(&thread, NULL, copy, argc > 1 ? argv[1] : "parent") || pthread_join(thread, &text))
		return 1;
	puts(text);
	free(text);
	fflush(stdout);
	if (argc > 1)
		return 5;
	child = fork();
	if (!child) {
		execl("/proc/self/exe", argv[0], "child", NULL);
		_exit(1);
	}
	waitpid(child, &status, 0);
	fprintf(stderr, "the child gave %d\n", WEXITSTATUS(status));
	return 7;
}
