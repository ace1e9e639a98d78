/* Scenarios for what a listing shows of a call. The first argument names one. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* Prints what /proc says of a descriptor, and then uses it in a call that nothing else makes. */
static int show(int fd)
{
	char link[64], target[PATH_MAX] = "";

	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	if (readlink(link, target, sizeof target - 1) > 0)
		dprintf(STDOUT_FILENO, "%s\n", target);
	flock(fd, 0);
	return fd;
}

static void make_descriptors(void)
{
	int pair[2];

	mkdir("folder", 0700);
	if (symlink("folder", "shortcut") || pipe(pair))
		return;
	show(pair[1]);
	close(show(open("shortcut/file", O_CREAT | O_WRONLY, 0640)));
	close(show(open("/", O_PATH)));
	close(show(open("/dev/null", O_RDONLY)));
	close(show(open("/proc/self/ns/net", O_RDONLY)));
	close(show(socket(AF_UNIX, SOCK_STREAM, 0)));
	close(show(eventfd(0, 0)));
	close(show(epoll_create1(0)));
	close(show(memfd_create("notes", 0)));
	close(show(syscall(SYS_pidfd_open, getpid(), 0)));
	close(show(fcntl(pair[0], F_DUPFD, 300)));
	show(STDOUT_FILENO);
}

static void *replace(void *fd)
{
	dup2(eventfd(0, 0), *(int *)fd);
	return NULL;
}

/* None of these changes is a call on the descriptor by the thread that uses it. */
static void change_names(void)
{
	int fd = show(open("folder/file", O_RDONLY));
	pthread_t other;

	rename("folder", "moved");
	show(fd);
	unlink("moved/file");
	show(fd);
	pthread_create(&other, NULL, replace, &fd);
	pthread_join(other, NULL);
	show(fd);
}

/* Each "secret" lies next to something that is copied. */
static void pass_secrets(void)
{
	struct sockaddr_un named = {AF_UNIX, "named\0secret"}, peer = {AF_UNIX, "secret"};
	struct iovec data = {(char[]){"secret"}, 6};
	struct msghdr sent = {&named, sizeof named, &data, 1}, received = {&peer, sizeof peer, &data, 1};
	int fd = socket(AF_UNIX, SOCK_DGRAM, 0);

	if (bind(fd, (struct sockaddr *)&named, sizeof named))
		return;
	sendmsg(fd, &sent, 0);
	recvmsg(fd, &received, MSG_DONTWAIT);
	strcpy(peer.sun_path, "secret");
	getsockname(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer.sun_family});
	execve("missing", (char *[]){"one", "", "three", NULL}, (char *[]){"A=secret", "B=secret", NULL});
}

/* The file's page is not resident until the kernel itself reads the argument. */
static void exec_with_untouched_page(const char *program)
{
	int fd = memfd_create("argument", 0);

	if (write(fd, "untouched", sizeof "untouched") < 0)
		return;
	execv(program, (char *[]){"first", mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0), "last", NULL});
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "exec")) {
		exec_with_untouched_page(argv[2]);
		return 1;
	}
	if (argc == 2 && !strcmp(argv[1], "secrets")) {
		pass_secrets();
		return 0;
	}
	make_descriptors();
	if (argc == 2 && !strcmp(argv[1], "changes"))
		change_names();
	return 0;
}
