/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Copies CPython's frames as a stack is sampled.
 *
 * This needs no word from user space, which may not run until a short script has gone. CPython keeps each
 * thread's state under a pthread key, whether or not the thread holds the GIL. So the state is the value of a
 * key that names this very thread, and leads to a code object. The sizes of the types on the way tell the
 * versions apart. User space then checks that guess against the interpreter's binary.
 *
 * Each sample copies the names and line tables afresh. A cache would go wrong, since a freed code object's
 * address is soon another's, as are the addresses of its strings.
 *
 * The functions that are not static are so that the verifier checks each once, and not at every call.
 *
 * call_sites.h includes this after `sample_backlog_bytes`.
 */
#pragma once

#include "arch.h"

/* How many frames, from the innermost, tell one place in a Python program from another. */
#define PYTHON_PLACE_FRAMES 3
#define GOLDEN_RATIO_64 0x9e3779b97f4a7c15ull
#define NO_VERSION PYTHON_VERSIONS

const volatile struct python_layout python_layouts[PYTHON_VERSIONS] = {};

/* Where a record is put together, since its size is not known beforehand. */
struct python_scratch {
	u64 is_taken; /* a kernel may preempt one program, and run another */
	struct python_frame header;
	u8 objects[2 * PYTHON_STRING_BYTES + PYTHON_TABLE_BYTES];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct python_scratch);
} cordon_python SEC(".maps");

/* 0 if it cannot be read. */
static __always_inline u64 user_word(u64 address)
{
	u64 word;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}

static __always_inline u64 at_most(u64 value, u64 limit)
{
	barrier_var(value);
	if (value > limit)
		value = limit;
	barrier_var(value);
	return value;
}

/* The word at an offset in a copy of a structure. */
#define WORD_AT(copy, offset)                                                                                \
	(((u64 *)(copy))[at_most((offset) / sizeof(u64), sizeof(copy) / sizeof(u64) - 1)])

static __always_inline const volatile struct python_layout *layout_of(u64 version)
{
	return &python_layouts[at_most(version, PYTHON_VERSIONS - 1)];
}

static __always_inline u64 innermost_frame(u64 state, const volatile struct python_layout *layout)
{
	u64 holder = layout->cframe ? user_word(state + layout->cframe) : state;

	return user_word(holder + layout->current_frame);
}

static __always_inline u64 type_bytes(u64 object)
{
	return user_word(user_word(object + PYTHON_OBJECT_TYPE) + PYTHON_TYPE_SIZE);
}

/* Whether `state` is this thread's, in that version, and is running some code. */
__noinline int is_python_state(u64 state, u64 thread_pointer, u64 version)
{
	const volatile struct python_layout *layout = layout_of(version);

	if (user_word(state + layout->thread_id) != thread_pointer)
		return false;

	u64 frame = innermost_frame(state, layout);

	if (layout->frame_object_bytes && type_bytes(frame) != layout->frame_object_bytes)
		return false;
	if (layout->owner && (u8)user_word(frame + layout->owner) == PYTHON_OWNED_BY_C_STACK)
		frame = user_word(frame + layout->previous);
	return type_bytes(user_word(frame + layout->code)) == layout->code_bytes;
}

__noinline int python_version_of(u64 state, u64 thread_pointer)
{
	for (int version = 0; state && version < PYTHON_VERSIONS; version++) {
		if (is_python_state(state, thread_pointer, version))
			return version;
	}
	return NO_VERSION;
}

/* Searches the values of a thread's keys. Returns 0 if none is a state. */
__noinline u64 python_state_among(u64 first_key, u64 stride, u64 thread_pointer)
{
	for (int key = 0; first_key && key < THREAD_KEYS; key++) {
		u64 value = user_word(first_key + key * stride);

		if (python_version_of(value, thread_pointer) != NO_VERSION)
			return value;
	}
	return 0;
}

static __always_inline void find_python_state(struct thread *thread, u64 thread_pointer)
{
	u64 state = python_state_among(thread_pointer + GLIBC_FIRST_KEY, GLIBC_KEY_STRIDE, thread_pointer);

	if (!state)
		state = python_state_among(user_word(thread_pointer + MUSL_KEYS), MUSL_KEY_STRIDE,
					   thread_pointer);
	thread->python_state = state;
	thread->python_version = python_version_of(state, thread_pointer);
}

/* A hash of the instructions that the innermost frames are at. */
__noinline u64 python_place(u64 state, u64 version)
{
	const volatile struct python_layout *layout = layout_of(version);
	u64 frame = innermost_frame(state, layout), place = 0;
	u64 copy[PYTHON_FRAME_BYTES / sizeof(u64)] = {};

	for (int depth = 0; frame && depth < PYTHON_PLACE_FRAMES; depth++) {
		bpf_probe_read_user(copy, at_most(layout->frame_bytes, sizeof(copy)), (void *)frame);
		place = (place + WORD_AT(copy, layout->code)) * GOLDEN_RATIO_64;
		place = (place + WORD_AT(copy, layout->instruction)) * GOLDEN_RATIO_64;
		frame = WORD_AT(copy, layout->previous);
	}
	return place;
}

/* The size of a str with its characters, or 0 if they lie apart from it. */
static __always_inline u64 python_string_bytes(u64 string, u64 version)
{
	const volatile struct python_layout *layout = layout_of(version);
	u64 state = user_word(string + PYTHON_STRING_STATE);
	u64 width = state >> PYTHON_STRING_WIDTH_SHIFT & PYTHON_STRING_WIDTH_MASK;
	u64 data = state & PYTHON_STRING_ASCII ? layout->ascii_data : layout->unicode_data;

	return state & PYTHON_STRING_COMPACT ? data + width * user_word(string + PYTHON_OBJECT_LENGTH) : 0;
}

/* Returns how many bytes it copied. */
static __always_inline u64 copy_object(u8 *to, u64 object, u64 bytes, u64 limit)
{
	bytes = at_most(bytes, limit);
	return bpf_probe_read_user(to, bytes, (void *)object) ? 0 : bytes;
}

/* Copies what the code object in the header points to. Returns the size of it all. */
static __always_inline u64 copy_code_objects(struct python_scratch *scratch, u64 version)
{
	const volatile struct python_layout *layout = layout_of(version);
	struct python_frame *header = &scratch->header;
	u64 name = WORD_AT(header->code, layout->name);
	u64 bytes = python_string_bytes(name, version);

	header->name_bytes = copy_object(scratch->objects, name, bytes, PYTHON_STRING_BYTES);

	u64 file = WORD_AT(header->code, layout->file);

	bytes = python_string_bytes(file, version);
	header->file_bytes = copy_object(scratch->objects + at_most(header->name_bytes, PYTHON_STRING_BYTES),
					 file, bytes, PYTHON_STRING_BYTES);

	u64 table = WORD_AT(header->code, layout->line_table);
	u64 used = header->name_bytes + header->file_bytes;

	bytes = PYTHON_BYTES_DATA + user_word(table + PYTHON_OBJECT_LENGTH);
	header->table_bytes = copy_object(scratch->objects + at_most(used, 2 * PYTHON_STRING_BYTES), table,
					  bytes, PYTHON_TABLE_BYTES);
	return used + header->table_bytes;
}

static __always_inline struct python_scratch *python_scratch(void)
{
	u32 key = 0;

	return bpf_map_lookup_elem(&cordon_python, &key);
}

/* Writes one frame to the ring buffer. Returns the address of its caller's, or -1 on a failure. */
__noinline s64 copy_python_frame(u64 frame, u64 version, u64 depth)
{
	const volatile struct python_layout *layout = layout_of(version);
	struct python_scratch *scratch = python_scratch();

	if (!scratch)
		return -1;

	struct python_frame *header = &scratch->header;

	if (!copy_object(header->frame, frame, layout->frame_bytes, sizeof(header->frame)))
		return -1;
	/* A failed read leaves zeroes, and so a frame with no name. */
	copy_object(header->code, WORD_AT(header->frame, layout->code), layout->code_bytes,
		    sizeof(header->code));
	header->kind = RECORD_PYTHON_FRAME;
	header->depth = depth;
	header->name_bytes = header->file_bytes = header->table_bytes = 0;

	u8 owner = header->frame[at_most(layout->owner, sizeof(header->frame) - 1)];
	bool has_code = !layout->owner || owner != PYTHON_OWNED_BY_C_STACK;
	u64 objects_bytes = has_code ? copy_code_objects(scratch, version) : 0;
	u64 backlog = bpf_ringbuf_query(&cordon_batches, BPF_RB_AVAIL_DATA);
	u64 wake = wake_flag(backlog, sizeof(*header) + objects_bytes);

	if (backlog + objects_bytes > sample_backlog_bytes ||
	    bpf_ringbuf_output(&cordon_batches, header,
			       sizeof(*header) + at_most(objects_bytes, sizeof(scratch->objects)), wake))
		return -1;
	return WORD_AT(header->frame, layout->previous);
}

/* Returns how many frames it wrote, negated if there were more. */
__noinline int copy_python_chain(u64 state, u64 version)
{
	s64 frame = innermost_frame(state, layout_of(version));

	for (int depth = 0; depth < PYTHON_MOST_FRAMES; depth++) {
		frame = copy_python_frame(frame, version, depth);
		if (frame < 0)
			return -depth;
		if (!frame)
			return depth + 1;
	}
	return -PYTHON_MOST_FRAMES;
}

/* Writes the current thread's frames to the ring buffer, if it has any. */
static __always_inline struct python_walk copy_python_frames(struct thread *thread, u64 thread_pointer)
{
	struct python_scratch *scratch = python_scratch();

	find_python_state(thread, thread_pointer);
	if (!thread->python_state || !scratch || __sync_lock_test_and_set(&scratch->is_taken, true))
		return (struct python_walk){};
	scratch->header.thread = thread->header.thread;

	int frames = copy_python_chain(thread->python_state, thread->python_version);

	WRITE_ONCE(scratch->is_taken, false);
	return (struct python_walk){thread->python_version, frames < 0 ? -frames : frames, frames < 0};
}
