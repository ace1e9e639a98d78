/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Spares most repeated orders a look in the order cache, which in a program with many locks is a
 * miss in the processor's cache.
 *
 * Such locks are mostly used alike: each of a hash table's bucket locks is held over the same few
 * others. So a mutex keeps a digest in a spare word. It is the sum of a hash for each reported order
 * in which the mutex was the one asked for, or the digested hold. That hash covers the rest of the
 * order, and not the mutex, so mutexes with the same orders have the same digest.
 *
 * When the order cache has an order, the digest must include it. The thread then notes the pair of
 * the digest and the rest of the order, in a small table. From then on, that one note answers for
 * every mutex with this digest.
 *
 * The digested hold is the one likeliest to be of one mutex among many: the outermost, or the last that a
 * trylock took, as when a list's lock is held to find an item. A held lock may have been
 * freed, so its digest is read as it is taken, and what must be added is saved as it is released.
 */
#pragma once

#include "common.h"

#define KNOWN_PAIR_SETS 64

/* One thread's. */
struct order_digests {
	u64 known_pairs[KNOWN_PAIR_SETS][2];
	u64 of_hold; /* that of the hold with HOLD_DIGESTED, with `unsaved` added */
	u64 unsaved;
	/* A hold ended with no release, so some digest lacks one of this thread's orders. */
	bool are_unsound;
};

/* The word holds the digest plus this, so that a copy of a mutex does not inherit its orders. */
INLINE u64 digest_salt(const void *lock)
{
	return (u64)lock * GOLDEN_RATIO;
}

INLINE u64 read_digest(const void *lock, const u64 *word)
{
	return LOAD(*word) - digest_salt(lock);
}

INLINE void begin_digested_hold(struct order_digests *digests, const void *lock, const u64 *word)
{
	if (UNLIKELY(digests->unsaved)) {
		digests->are_unsound = true;
		digests->unsaved = 0;
	}
	digests->of_hold = read_digest(lock, word);
}

INLINE bool is_known_pair(const struct order_digests *digests, u64 digest, u64 rest)
{
	u64 pair = mix(digest, rest) | 1;
	const u64 *set = digests->known_pairs[scatter(pair, __builtin_ctz(KNOWN_PAIR_SETS))];

	return set[0] == pair || set[1] == pair;
}

static inline void add_known_pair(struct order_digests *digests, u64 digest, u64 rest)
{
	u64 pair = mix(digest, rest) | 1;
	u64 *set = digests->known_pairs[scatter(pair, __builtin_ctz(KNOWN_PAIR_SETS))];

	set[1] = set[0];
	set[0] = pair;
}
