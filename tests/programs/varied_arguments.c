/* Makes calls whose arguments are the same in every run, between two calls of getppid. It has a
 * network of its own, so that its ports are free. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/sched.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define FIXED_ADDRESS ((void *)0x10000000)

static int enter_own_network(void)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};

	if (unshare(CLONE_NEWNET))
		return -1;
	return ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback);
}

/* Returns the client's end. */
static int connect_over_tcp(void)
{
	struct sockaddr_in server = {AF_INET, htons(8080), {htonl(INADDR_LOOPBACK)}};
	struct sockaddr_in client = {AF_INET, htons(40000), {htonl(INADDR_LOOPBACK)}};
	socklen_t length = sizeof client;
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int end = socket(AF_INET, SOCK_STREAM, 0);
	int on = 1;

	setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
	bind(listener, (void *)&server, sizeof server);
	listen(listener, 1);
	getsockname(listener, (void *)&server, &length);
	setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
	setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &(long){1}, sizeof(long));
	bind(end, (void *)&client, sizeof client);
	connect(end, (void *)&server, sizeof server);
	accept4(listener, (void *)&client, &length, SOCK_NONBLOCK);
	return end;
}

static void use_other_addresses(void)
{
	struct sockaddr_in6 six = {AF_INET6, htons(53), 0, IN6ADDR_LOOPBACK_INIT};
	struct sockaddr_un path = {AF_UNIX, "no, \"such\" socket"};
	struct sockaddr_un abstract = {AF_UNIX, "\0abstract"};
	int local = socket(AF_UNIX, SOCK_STREAM, 0);

	sendto(socket(AF_INET6, SOCK_DGRAM, 0), "x", 1, MSG_DONTWAIT, (void *)&six, sizeof six);
	connect(local, (void *)&path, sizeof path);
	bind(local, (void *)&abstract, sizeof abstract);
}

static void wait_in_each_way(int fd, int *word)
{
	struct pollfd polled[] = {{fd, POLLIN | POLLOUT}, {fd, POLLIN}};
	struct epoll_event event = {EPOLLOUT | EPOLLET};
	struct timespec brief = {0, 1500}, now;
	int epoll = epoll_create1(0);

	poll(polled, 1, -1);
	poll(polled, 2, 7);
	ppoll(polled, 1, &(struct timespec){2, 5}, NULL);
	ppoll(polled, 1, NULL, NULL);
	syscall(SYS_select, 0, NULL, NULL, NULL, &(struct timeval){0, 20});
	pselect(0, NULL, NULL, NULL, &brief, NULL);
	epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
	epoll_wait(epoll, &event, 1, 300);
	epoll_ctl(epoll, EPOLL_CTL_DEL, fd, &event);
	syscall(SYS_nanosleep, &brief, NULL);
	clock_nanosleep(CLOCK_MONOTONIC, 0, &brief, NULL);
	syscall(SYS_clock_gettime, CLOCK_BOOTTIME, &now);
	syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, 0, &brief);
	syscall(SYS_futex, word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 1, NULL, NULL, -1);
	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 3, NULL);
	syscall(SYS_futex, word, FUTEX_LOCK_PI_PRIVATE, 0, NULL);
}

static void spawn(void)
{
	struct clone_args arguments = {.flags = CLONE_FS, .exit_signal = SIGCHLD};

	signal(SIGCHLD, SIG_IGN);
	if (fork() == 0 || syscall(SYS_clone3, &arguments, sizeof arguments) == 0)
		_exit(0);
}

int main(void)
{
	if (enter_own_network())
		return 1;
	getppid();
	int *memory = mmap(FIXED_ADDRESS, 2 * PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	int file = open("a, b", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	lseek(file, 5, SEEK_END);
	fcntl(file, F_GETFL, 0);
	use_other_addresses();
	wait_in_each_way(connect_over_tcp(), memory);
	madvise(memory, PAGE, MADV_DONTNEED);
	mremap(memory, 2 * PAGE, PAGE, MREMAP_MAYMOVE);
	munmap(memory, PAGE);
	spawn();
	getppid();
	return 0;
}
