/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The pacer, which the gate, the module and the daemon all compile.
 *
 * Each sender has a token bucket for bytes and one for messages, kept in virtual-time form, as in the generic
 * cell rate algorithm (GCRA). Nothing refills such a bucket. The daemon's grant gives a rate, from which
 * anybody can work out how many tokens the sender has earned in all by now. The bucket's position counts the
 * tokens that are gone, so what the bucket holds is the difference between the two.
 *
 * To post, a thread takes a ticket: it adds the post's cost to the position, and sleeps until that many
 * tokens have been earned. So threads go in turn with no lock, and a new rate applies at once to those that
 * are already waiting. A thread also takes a little credit ahead, from which it pays for its next posts
 * without touching shared memory. Sums wrap, and are compared by their difference.
 */
#pragma once

#include <linux/types.h>

enum pace_unit {
	PACE_BYTES,
	PACE_MESSAGES,
	PACE_UNITS,
};

/* A byte costs one token and a message this many, so that slow message rates keep their precision. */
#define PACE_MESSAGE_COST 65536
/* Rates are tokens per nanosecond, with this many bits after the point. */
#define PACE_RATE_SHIFT 32
/* A thread takes this much time's worth of credit ahead. */
#define PACE_CHUNK_NS 100000
/* A sleeper looks again this soon at first, since its rate may rise. Its naps then grow with its wait. */
#define PACE_FIRST_NAP_NS 1000000
#define PACE_NAP_GROWTH_DIVISOR 4
#define PACE_LONGEST_NAP_NS 20000000
#define PACE_NO_VERSION (~0ULL)
/* More tokens than anybody can spend: the credit of a thread that is under no limit. */
#define PACE_PLENTY (1LL << 60)

/* The terms of one bucket. */
struct allowance {
	__u64 base; /* the tokens earned in all by since_ns */
	__u64 rate; /* 0 is no limit */
	__u64 fallback_rate;
	__u64 burst; /* the most tokens that an idle sender keeps */
};

/* All that the daemon allows a sender, until its next grant. */
struct grant {
	__u64 since_ns;
	__u64 expires_ns; /* the daemon is then taken for dead: a pause ends, and the fallback rates apply */
	__u64 paused;
	__u64 send_delay_ns;
	__u64 wake_daemon; /* it ticks slowly, and wants to be woken by a sender that has to wait */
	struct allowance units[PACE_UNITS];
};

struct bucket {
	__u64 position; /* `spent`, plus the tokens that overflowed while the sender was idle */
	__u64 spent;
};

struct pacer {
	/* The daemon fills the grant that is not in use and then counts up, so its death tears nothing. */
	__u64 version;
	struct grant grants[2];
	/* The grants up to this version have a delay that follows congestion. It ends when they expire. */
	__u64 auto_delay_version;
	__u64 fallback_delay_ns;
	__u64 separator[3];
	/* Written by the sender. */
	struct bucket buckets[PACE_UNITS];
	__u64 throttled_ns;
	__u64 woke_version;
	__u64 padding[2];
};

/* Tokens that one thread has taken ahead, good under one version of the grant. It starts with none. */
struct credit {
	__u64 version; /* or PACE_NO_VERSION */
	__s64 units[PACE_UNITS];
};

/* One post's place in the queue. */
struct ticket {
	__u64 due[PACE_UNITS]; /* it may go once this many tokens have been earned */
	__u64 taken_ns;
	__u64 not_before_ns; /* the end of its send delay */
};

#define pace_load(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

/* Copies the grant that is in force, and returns its version. */
static inline __u64 pace_read_grant(const struct pacer *pacer, struct grant *grant)
{
	__u64 version;

	do {
		version = pace_load(pacer->version);
		*grant = pacer->grants[version & 1];
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
	} while (version != pace_load(pacer->version));
	return version;
}

/* The tokens that a rate gives in so long. */
static inline __u64 pace_accrual(__u64 rate, __u64 nanoseconds)
{
	unsigned __int128 tokens = (unsigned __int128)rate * nanoseconds >> PACE_RATE_SHIFT;

	return tokens < PACE_PLENTY ? tokens : PACE_PLENTY;
}

/* The tokens earned in all: at the grant's rate until it expires, and at its fallback rate after that. */
static inline __u64 pace_earned(const struct grant *grant, int unit, __u64 now_ns)
{
	const struct allowance *allowance = &grant->units[unit];
	__u64 valid_until_ns = now_ns < grant->expires_ns ? now_ns : grant->expires_ns;
	__u64 earned = allowance->base + pace_accrual(allowance->fallback_rate, now_ns - valid_until_ns);

	if (valid_until_ns > grant->since_ns)
		earned += pace_accrual(allowance->rate, valid_until_ns - grant->since_ns);
	return earned;
}

/* Pays for a post from the thread's credit, if that is enough. Otherwise the caller takes a ticket. */
static inline int pace_from_credit(const struct pacer *pacer, struct credit *credit, __u64 bytes,
				   __u64 messages)
{
	__s64 bytes_left = credit->units[PACE_BYTES] - bytes;
	__s64 messages_left = credit->units[PACE_MESSAGES] - messages * PACE_MESSAGE_COST;

	if ((bytes_left | messages_left) < 0 || credit->version != pace_load(pacer->version))
		return 0;
	credit->units[PACE_BYTES] = bytes_left;
	credit->units[PACE_MESSAGES] = messages_left;
	return 1;
}

/* For what was paid for and then refused by the provider. */
static inline void pace_refund(struct credit *credit, __u64 bytes, __u64 messages)
{
	credit->units[PACE_BYTES] += bytes;
	credit->units[PACE_MESSAGES] += messages * PACE_MESSAGE_COST;
}

/*
 * Takes from the bucket what a negative credit lacks, and up to a chunk more if the bucket holds it. Returns
 * how many tokens must have been earned before the post may go.
 */
static inline __u64 pace_draw(struct bucket *bucket, const struct allowance *allowance, __u64 earned,
			      __s64 *credit)
{
	const __u64 position_if_full = earned - allowance->burst;
	const __s64 chunk = pace_accrual(allowance->rate, PACE_CHUNK_NS);
	__u64 position = pace_load(bucket->position);
	__u64 from, amount;

	do {
		from = (__s64)(position_if_full - position) > 0 ? position_if_full : position;

		__s64 ahead = earned - from + *credit;

		if (ahead < 0)
			ahead = 0;
		else if (ahead > chunk)
			ahead = chunk;
		amount = ahead - *credit;
	} while (!__atomic_compare_exchange_n(&bucket->position, &position, from + amount, 1,
					      __ATOMIC_RELAXED, __ATOMIC_RELAXED));
	__atomic_fetch_add(&bucket->spent, amount, __ATOMIC_RELEASE);
	*credit += amount;
	return from + amount;
}

static inline struct ticket pace_take_ticket(struct pacer *pacer, struct credit *credit, __u64 bytes,
					     __u64 messages, __u64 now_ns)
{
	const __u64 costs[PACE_UNITS] = {bytes, messages * PACE_MESSAGE_COST};
	struct grant grant;
	__u64 version = pace_read_grant(pacer, &grant);

	if (grant.send_delay_ns && now_ns >= grant.expires_ns &&
	    version <= pace_load(pacer->auto_delay_version))
		grant.send_delay_ns = pace_load(pacer->fallback_delay_ns);

	struct ticket ticket = {.taken_ns = now_ns, .not_before_ns = now_ns + messages * grant.send_delay_ns};

	for (int unit = 0; unit < PACE_UNITS; unit++) {
		struct bucket *bucket = &pacer->buckets[unit];
		__s64 *left = &credit->units[unit];
		__u64 earned = pace_earned(&grant, unit, now_ns);

		if (!grant.units[unit].rate)
			*left = PACE_PLENTY;
		else if (*left > PACE_PLENTY / 2)
			*left = 0; /* a limit has come since the credit was taken */
		*left -= costs[unit];
		if (*left < 0)
			ticket.due[unit] = pace_draw(bucket, &grant.units[unit], earned, left);
		else
			ticket.due[unit] = pace_load(bucket->position) - PACE_PLENTY; /* long ago */
	}
	/* Under a pause or a send delay, every post must come here. */
	credit->version = grant.paused || grant.send_delay_ns ? PACE_NO_VERSION : version;
	return ticket;
}

static inline __u64 pace_time_to_accrue(__u64 tokens, __u64 rate)
{
	/* The kernel has no 128-bit division. */
	for (; tokens >> (63 - PACE_RATE_SHIFT); tokens >>= 1)
		rate >>= 1;
	return rate ? (tokens << PACE_RATE_SHIFT) / rate + 1 : PACE_LONGEST_NAP_NS;
}

/* How long to sleep before asking again; 0 once the post may go. The caller waits out the send delay. */
static inline __u64 pace_nap_ns(const struct pacer *pacer, const struct ticket *ticket, __u64 now_ns)
{
	__u64 longest_ns = PACE_FIRST_NAP_NS + (now_ns - ticket->taken_ns) / PACE_NAP_GROWTH_DIVISOR;
	__u64 nap_ns = 0;
	struct grant grant;

	if (longest_ns > PACE_LONGEST_NAP_NS)
		longest_ns = PACE_LONGEST_NAP_NS;
	pace_read_grant(pacer, &grant);
	if (grant.paused && now_ns < grant.expires_ns)
		return longest_ns;
	for (int unit = 0; unit < PACE_UNITS; unit++) {
		const struct allowance *allowance = &grant.units[unit];
		__s64 short_by = ticket->due[unit] - pace_earned(&grant, unit, now_ns);

		if (allowance->rate && short_by > 0) {
			__u64 rate = now_ns < grant.expires_ns ? allowance->rate : allowance->fallback_rate;
			__u64 needed_ns = pace_time_to_accrue(short_by, rate);

			nap_ns = needed_ns > nap_ns ? needed_ns : nap_ns;
		}
	}
	return nap_ns < longest_ns ? nap_ns : longest_ns;
}

/* Whether a thread that is about to sleep should wake the daemon. True at most once for each grant. */
static inline int pace_should_wake(struct pacer *pacer)
{
	__u64 version = pace_load(pacer->version);

	return pacer->grants[version & 1].wake_daemon &&
	       __atomic_exchange_n(&pacer->woke_version, version, __ATOMIC_RELAXED) != version;
}

static inline void pace_note_sleep(struct pacer *pacer, __u64 nanoseconds)
{
	__atomic_fetch_add(&pacer->throttled_ns, nanoseconds, __ATOMIC_RELAXED);
}
