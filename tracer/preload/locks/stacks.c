// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "stacks.h"

#include "cfi.h"
#include "channel.h"
#include "maps.h"

#define RULES (1 << 14)
#define STACK_SLOT_COUNT (2 * CHANNEL_STACKS)
#define RULE_PROBES 8
#define MAX_STACK_BYTES (8 << 20)
/*
 * The last of the table is for stacks cut short, so that a program with very many still gets call
 * sites.
 */
#define DEEP_STACKS (CHANNEL_STACKS * 3 / 4)
#define SHORT_DEPTH 2
#define CHUNK_STACKS 256
/* The key of a rule while it is being written. */
#define CLAIMED 1
/* A rule's key is its return address, with the epoch above the bits that addresses use. */
#define EPOCH_SHIFT 48

/* Both tables only grow and take no lock, so a fork or a signal may come at any point. */
static struct known_rule {
	u64 key;
	struct frame_rule rule;
} *rules;
static struct stack *stack_chunks[CHANNEL_STACKS / CHUNK_STACKS];
static struct stack empty_stack; /* number 0 */
static u16 *stack_slots;
static u32 stack_count;
u32 stack_epoch HOT_DATA;

bool stacks_init(void)
{
	rules = reserve(RULES * sizeof(*rules));
	stack_slots = reserve(STACK_SLOT_COUNT * sizeof(*stack_slots));
	return rules && stack_slots;
}

INLINE struct stack *stack_numbered(u32 number)
{
	return &stack_chunks[number / CHUNK_STACKS][number % CHUNK_STACKS];
}

INLINE u64 epoch_of(u64 key)
{
	return key >> EPOCH_SHIFT;
}

static NOINLINE struct frame_rule learn_rule(u64 return_address, u64 key, u64 home)
{
	struct frame_rule rule = cfi_rule(return_address);

	if (rule.is_in_file)
		maps_expect(return_address);
	for (u64 probe = 0; probe < RULE_PROBES; probe++) {
		struct known_rule *known = &rules[(home + probe) % RULES];
		u64 old = LOAD(known->key);
		bool is_free = !old || (old != CLAIMED && epoch_of(old) != epoch_of(key));

		if (is_free && SWAP_IF(known->key, old, CLAIMED)) {
			known->rule = rule;
			STORE(known->key, key);
			break;
		}
	}
	return rule;
}

INLINE struct frame_rule rule_for(u64 return_address)
{
	u64 key = return_address ^ (u64)stack_epoch << EPOCH_SHIFT;
	u64 home = scatter(return_address, HASH_BITS);

	for (u64 probe = 0; probe < RULE_PROBES; probe++) {
		struct known_rule *known = &rules[(home + probe) % RULES];

		if (LOAD(known->key) == key) {
			struct frame_rule rule = known->rule;

			__atomic_thread_fence(__ATOMIC_ACQUIRE);
			if (LOAD(known->key) == key)
				return rule;
		}
	}
	return learn_rule(return_address, key, home);
}

static void unwind(const struct frame *frame, struct stack *stack)
{
	u64 sp = (u64)(frame + 1), bp = frame->bp;

	for (;;) {
		u64 return_address = *(u64 *)(sp - sizeof(u64));

		if (return_address <= CLAIMED)
			return;
		stack->offsets[stack->depth] = sp - sizeof(u64) - (u64)frame;
		stack->addresses[stack->depth++] = return_address;

		struct frame_rule rule = rule_for(return_address);
		u64 caller_sp = (rule.from_bp ? bp : sp) + rule.size;

		if (stack->depth == STACK_DEPTH || !rule.size || caller_sp <= sp ||
		    caller_sp - (u64)frame > MAX_STACK_BYTES)
			return;
		if (rule.saved_bp)
			bp = *(u64 *)(caller_sp + rule.saved_bp);
		sp = caller_sp;
	}
}

static bool is_same(const struct stack *a, const struct stack *b)
{
	return a->depth == b->depth && a->epoch == b->epoch &&
	       !memcmp(a->addresses, b->addresses, a->depth * sizeof(*a->addresses)) &&
	       !memcmp(a->offsets, b->offsets, a->depth * sizeof(*a->offsets));
}

/* The one stored copy of this stack. NULL if it is new and `limit` are stored already. */
static struct stack *keep(const struct stack *stack, u32 limit)
{
	u64 hash = stack->epoch;

	for (u32 i = 0; i < stack->depth; i++)
		hash = hash * 31 + stack->addresses[i] + stack->offsets[i];
	for (hash = mix(hash, 0);; hash++) {
		u16 *slot = &stack_slots[hash % STACK_SLOT_COUNT];
		u32 number = LOAD(*slot);

		if (number && is_same(stack_numbered(number), stack))
			return stack_numbered(number);
		if (number)
			continue;
		if (LOAD(stack_count) >= limit || (number = ADD(stack_count, 1)) >= limit)
			return NULL;
		if (!reserve_once(&stack_chunks[number / CHUNK_STACKS], CHUNK_STACKS * sizeof(*stack)))
			return NULL;
		*stack_numbered(number) = *stack;
		stack_numbered(number)->number = number;
		SWAP_IF(*slot, 0, number);
		return stack_numbered(number);
	}
}

struct stack *stack_walk(const struct frame *frame)
{
	struct stack walked, *stack;

	walked.depth = walked.reported_in = 0;
	walked.epoch = stack_epoch;
	unwind(frame, &walked);
	stack = keep(&walked, DEEP_STACKS);
	if (!stack) {
		walked.depth = walked.depth < SHORT_DEPTH ? walked.depth : SHORT_DEPTH;
		stack = keep(&walked, CHANNEL_STACKS);
	}
	return stack ?: &empty_stack;
}

struct stack *stack_find(u32 number)
{
	if (!number || number >= CHANNEL_STACKS || !LOAD(stack_chunks[number / CHUNK_STACKS]))
		return NULL;
	return stack_numbered(number)->number == number ? stack_numbered(number) : NULL;
}

u32 stack_report(struct stack *stack)
{
	u32 number = stack->number;

	if (UNLIKELY(stack->reported_in != channel_process())) {
		struct lock_event event = {.kind = LOCK_EVENT_STACK, .value = number};

		maps_report();
		if (channel_write(event, stack->addresses, stack->depth * sizeof(*stack->addresses)))
			stack->reported_in = channel_process();
	}
	return number;
}

void stacks_forget_code(void)
{
	maps_invalidate();
	ADD(stack_epoch, 1);
}
