/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The gate counts and paces what a process posts through libibverbs or UCX's direct transports.
 *
 * It replaces the function pointers through which programs post (context.c, extended.c, ucx.c). On
 * each post it pays the device's token bucket, sleeping if that is empty (throttle.c), calls the
 * provider, and adds the post to a counter (post.h). Both the buckets and the counters are in a
 * region of memory that the process shares with cordon. It has up to two: one from the daemon, and
 * one from a recorder, which is a `cordon record` or `cordon top` (link.c).
 *
 * It also looks at the completions that the program polls (polls.c), times a sample of them (lanes.h),
 * and notes whom the program connects to (notes.c).
 *
 * It starts no thread, and keeps a descriptor only while it awaits an answer. While cordon runs, a
 * post that need not wait makes no system call.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <time.h>

#include "compiler.h"
#include "gate_region.h"
#include "system.h"

#define LIST(...) __VA_ARGS__
#define NO_DEVICE GATE_DEVICES

static inline unsigned int opcode_in(__u64 key)
{
	return (__u8)(key >> GATE_KEY_OPCODE_SHIFT);
}

static inline unsigned int device_in(__u64 key)
{
	return (__u8)(key >> GATE_KEY_DEVICE_SHIFT);
}

#pragma GCC visibility push(hidden)

/* loading.c */

void at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));
/* A launch hook and `cordon run` may each preload a copy. Only the first hooks anything. */
bool is_first_gate(void);

/* originals.c: the provider's own functions, by the address of the context or QP that had them. */

struct original {
	struct original *next;
	const void *object;
};

#define ORIGINAL_BUCKET_BITS 12

static inline void *original_in(struct original **buckets, const void *object)
{
	struct original *entry = pace_load(buckets[scatter((uintptr_t)object, ORIGINAL_BUCKET_BITS)]);

	while (entry && entry->object != object)
		entry = entry->next;
	return entry;
}

/* For an object that has been hooked, and so has an entry. */
static inline void *original_of(struct original **buckets, const void *object)
{
	struct original *entry = pace_load(buckets[scatter((uintptr_t)object, ORIGINAL_BUCKET_BITS)]);

	while (UNLIKELY(entry->object != object))
		entry = entry->next;
	return entry;
}

/*
 * The entry for an address, zeroed if new; NULL without memory. It passes to whatever is next
 * allocated there.
 */
void *original_add(struct original **buckets, const void *object, size_t size);

/*
 * The function that code at `caller` would reach by this name without the gate, or NULL. `version`
 * is needed only where the name has several. `library` begins the name of the file that is tried
 * last.
 */
void *next_function(const void *caller, const char *library, const char *name, const char *version);

#define NEXT(library, function, version)                                                                     \
	((typeof(function) *)next_function(__builtin_return_address(0), library, #function, version))

/* A program may find the gate's function by dlsym where there is no other. */
#define CALL_NEXT(library, function, version, ...)                                                           \
	({                                                                                                   \
		typeof(function) *next = NEXT(library, function, version);                                   \
                                                                                                             \
		next ? next(__VA_ARGS__) : (errno = EOPNOTSUPP, NULL);                                       \
	})

/* context.c, extended.c, polls.c, private_ops.c: the hooks. */

#define MOST_CONTEXT_WORDS 512

struct context {
	struct original original;
	unsigned int device;
	unsigned int implicit_flags; /* IBV_SEND_SIGNALED once any of its QPs has had sq_sig_all */
	int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
	int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
	int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
	struct ibv_qp *(*create_qp_ex)(struct ibv_context *, struct ibv_qp_init_attr_ex *);

	bool sees_queue_pairs; /* the private operations are hooked */
	struct ibv_qp *(*create_qp)(struct ibv_pd *, struct ibv_qp_init_attr *);
	int (*modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
	int (*destroy_qp)(struct ibv_qp *);
	struct ibv_cq_ex *(*create_cq_ex)(struct ibv_context *, struct ibv_cq_init_attr_ex *);
	int (*destroy_cq)(struct ibv_cq *);
	struct ibv_ah *(*create_ah)(struct ibv_pd *, struct ibv_ah_attr *);
};

extern struct original *contexts[1 << ORIGINAL_BUCKET_BITS];

/* What GATE_COMPLETIONS_VARIABLE asks for. */
enum watch {
	WATCH_NOTHING = 1,
	WATCH_FAILURES,
	WATCH_TIMES,
};

enum watch watching(void);

static inline bool times_requests(const struct context *context)
{
	return context->sees_queue_pairs && watching() == WATCH_TIMES;
}

typedef void operations_setter(void *extended, const void *operations);

/* After `set` has been given the provider's `operations`. */
void hook_private_operations(struct context *context, operations_setter *set, void *extended,
			     void *const *operations);
void hook_polls(struct context *context, struct ibv_context *verbs);
struct ibv_cq_ex *hook_extended_cq(struct ibv_context *verbs, struct ibv_cq_ex *cq,
				   const struct ibv_cq_init_attr_ex *attributes);

unsigned int device_of(const struct ibv_context *verbs);
struct ibv_qp *hook_extended(struct ibv_qp *qp, const struct ibv_qp_init_attr_ex *attributes);

/* send_queues.c, notes.c, samples.c: what the other files need of them. lanes.h has the rest. */

#define CACHED_LANES 1024

/* A thread's part in timing requests. */
struct sampler {
	int skips; /* signaled requests before the next sample */
	unsigned int stride_bits;
	const struct ibv_cq *polled; /* while it is in ibv_poll_cq */
	bool is_overtaken;    /* in this poll, another thread may have counted later completions first */
	unsigned int samples; /* since the stride last halved */
	__u64 halved_ns;
	__u64 held_until_ns; /* when the pacer last let it go on */
	__u64 random;
	struct lane *lanes[CACHED_LANES]; /* by the QP's number */
};

static inline bool reads_completions(const struct gate_region *region)
{
	return region && region->features & GATE_FEATURE_COMPLETIONS;
}

static inline bool is_about_completions(__u64 key)
{
	unsigned int opcode = opcode_in(key);

	return opcode >= GATE_OPCODE_FIRST_OF_COMPLETIONS && opcode != GATE_OPCODE_RECEIVE;
}

void start_send_queues(void);
void repeat_notes(int link, struct gate_region *region);
/* Whenever the coarse clock has moved. */
void shorten_stride(struct sampler *sampler, __u64 now_ns);

/* link.c: the regions, one from the daemon and one from a recorder. */

enum {
	DAEMON,
	RECORDER,
	LINKS,
};

/* The region that the process now has from the daemon, or from a recorder. */
struct link {
	struct gate_region *region;
	__u64 generation; /* changes with the region; 0 before the first */
	__u64 cells_taken;
	__s64 clock_offset_ns; /* of a time namespace */
};

extern struct link links[LINKS];
extern __u64 links_generation; /* changes with either link's */
extern __u64 next_check_ns;

/* Returns the device's number, or NO_DEVICE. */
unsigned int open_device(const char *name, size_t length);
void report_unknown_ucx(void);
void check_links(void);
void replace_full_region(int link, __u64 generation);
void wake_daemon(void);

/* devices.c */

/* Under link.c's lock. NO_DEVICE if there are too many. */
unsigned int number_device(const char *name, size_t length);
void name_device(struct gate_region *region, unsigned int device);

/* lifetime.c: all that the process has posted, over the regions of the daemon's link. */

bool takes_lifetime(const struct gate_region *region);
/* Before any thread can see `region`. `is_carried` says that it will get what the last has gained ahead. */
void move_lifetime(struct gate_region *region, bool is_carried);
/* A thread has moved to the new region, so the old one has all of its posts. */
void note_region_left(void);
void update_lifetime(bool is_exiting);
void forget_lifetime(void);

/* threads.c: each thread's own cells and credit. */

#define CELL_INDEX_BITS 16

/* A thread's copy of a link, with an index of the cells that the thread has taken there. */
struct view {
	struct gate_region *region;
	__u64 generation;
	__u16 *cell_index; /* open addressing; holds a cell's number plus one */
};

/* A key that the thread has counted lately, with its cell in each region that there is. */
struct recent {
	__u64 key;
	struct gate_cell *cells[LINKS];
	__u64 padding;
};

#define RECENT_BITS 8

/*
 * A thread's credit on a device. Where no daemon paces, the pacer is one that never grants
 * anything.
 */
struct account {
	struct pacer *pacer;
	struct credit credit;
};

struct thread {
	/* What begin_post compares. */
	__u64 generation;
	const __u64 *lease_ns;
	__u64 last_lease_ns;
	int posts_until_check;

	int leased_link; /* whose lease that is */
	unsigned int posts_in_tick;
	__u64 tick_ns;
	struct recent *last;
	struct view views[LINKS];
	struct account accounts[NO_DEVICE + 1];
	struct recent recent[1 << RECENT_BITS];
	struct thread *next_idle;
	struct thread *next;
	struct sampler sampler;
};

/* Every one that there has been. None is freed. */
extern struct thread *all_threads;

extern __thread struct thread *this_thread;

void start_threads(void);
struct thread *refresh_thread(void);
COLD struct thread *check_thread(void);

/* cells.c */

struct gate_cell *take_cell(int link, struct gate_region *region, __u64 key);
void count_slowly(struct thread *thread, struct recent *recent, __u64 key, __u64 bytes, __u64 messages);
/* Adds what `from` has gained since the last call to `to`, or passes it over if that is NULL. */
void carry_over(int link, struct gate_region *from, struct gate_region *to);

/* throttle.c */

COLD void wait_for_turn(struct thread *thread, unsigned int device, __u64 bytes, __u64 messages);

#pragma GCC visibility pop
