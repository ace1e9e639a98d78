/*
 * Each of two one-time initialisers needs the other.
 * Shows: once-flag `logging`, which thread
 * Shows: once-flag `settings`, which thread
 */
#include "../corpus.h"

static pthread_once_t logging = PTHREAD_ONCE_INIT, settings = PTHREAD_ONCE_INIT;

static void read_settings(void);

static void open_log(void)
{
	meet();
	OK(pthread_once(&settings, read_settings));
}

static void read_settings(void)
{
	meet();
	OK(pthread_once(&logging, open_log));
}

static void log_something(void)
{
	OK(pthread_once(&logging, open_log));
}

int main(void)
{
	start_heartbeat();
	start(log_something);
	ready();
	OK(pthread_once(&settings, read_settings));
}
