/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * The steps that copy from behind an argument. Each returns UNREAD if the memory could not be read, which may
 * only mean that its page is not resident yet, and otherwise 0.
 */
#pragma once

#include "gathering.h"

#define UNREAD 1
/* The strings of an environment are counted in groups, which keeps both loops short for the verifier. */
#define STRINGS_PER_GROUP 64
#define IOVEC_BYTES 16

/* The start of a `struct msghdr` on x86-64, and room for the rest. */
struct message_header {
	u64 name;
	u32 name_bytes;
	u64 vectors;
	u64 vector_count;
	u64 rest[3];
};

/* `header` says how many bytes to copy. */
static __always_inline int copy_item(struct gathering *gathering, struct item header, u64 address)
{
	struct item *item = next_item(gathering);
	u64 size = header.size;

	barrier_var(size);
	if (!item || size > MOST_STRING_BYTES)
		return 0;
	if (size && bpf_probe_read_user(contents(item), size, (void *)address))
		return UNREAD;
	finish_item(gathering, item, header);
	return 0;
}

__noinline int copy_bytes(struct gathering *gathering, u32 position, u64 size, u32 most_bytes)
{
	if (!gathering)
		return 0;

	struct item header = {.kind = ITEM_POINTEE, .size = size, .subject = position};

	if (size > most_bytes) {
		header.size = most_bytes;
		header.flags = ITEM_CUT;
	}
	return copy_item(gathering, header, argument_at(gathering, position));
}

__noinline int copy_string(struct gathering *gathering, u32 position, u64 most_bytes)
{
	struct item *item = gathering ? next_item(gathering) : NULL;

	if (!item || most_bytes > MOST_STRING_BYTES)
		return 0;

	/* One byte more than is kept shows whether there was more, and another is for the NUL. */
	long length = bpf_probe_read_user_str(contents(item), most_bytes + 2,
					      (void *)argument_at(gathering, position));

	if (length <= 0)
		return UNREAD;

	struct item header = {.kind = ITEM_POINTEE, .size = length - 1, .subject = position};

	if (header.size > most_bytes) {
		header.size = most_bytes;
		header.flags = ITEM_CUT;
	}
	finish_item(gathering, item, header);
	return 0;
}

/* How far a loop over an array of strings has come. */
enum array_progress {
	ARRAY_GOES_ON,
	ARRAY_UNREAD,
	ARRAY_ENDED,
	ARRAY_CUT,
};

static __always_inline enum array_progress read_pointer(const struct gathering *gathering, u64 array,
							u32 index, u64 *pointer)
{
	long error;

	*pointer = 0;
	if (gathering->pointer_bytes == sizeof(u32))
		error = bpf_probe_read_user(pointer, sizeof(u32), (u32 *)array + index);
	else
		error = bpf_probe_read_user(pointer, sizeof(u64), (u64 *)array + index);
	if (error)
		return ARRAY_UNREAD;
	return *pointer ? ARRAY_GOES_ON : ARRAY_ENDED;
}

/* Returns an `enum array_progress`. */
__noinline int append_string(struct gathering *gathering, u64 array, u32 index)
{
	struct item *item = gathering ? next_item(gathering) : NULL;
	u64 string;

	if (!item)
		return ARRAY_CUT;

	enum array_progress progress = read_pointer(gathering, array, index, &string);
	u64 size = gathering->item_size;

	barrier_var(size);
	if (progress != ARRAY_GOES_ON)
		return progress;
	if (index == MOST_STRINGS || size >= MOST_STRINGS_BYTES)
		return ARRAY_CUT;

	long length = bpf_probe_read_user_str(contents(item) + size, MOST_STRING_BYTES + 1, (void *)string);

	if (length <= 0)
		return ARRAY_UNREAD;
	/* A string that fills the room may go on, and so loses its NUL. */
	if (length > MOST_STRING_BYTES) {
		gathering->item_size = size + MOST_STRING_BYTES;
		return ARRAY_CUT;
	}
	gathering->item_size = size + length;
	return ARRAY_GOES_ON;
}

/* Where a string cannot be read, those before it are kept, as a pointee that is cut. */
__noinline int copy_strings(struct gathering *gathering, u32 position)
{
	int progress = ARRAY_GOES_ON;

	if (!gathering)
		return 0;
	gathering->item_size = 0;

	u64 array = argument_at(gathering, position);

	for (u32 index = 0; index <= MOST_STRINGS && progress == ARRAY_GOES_ON; index++)
		progress = append_string(gathering, array, index);

	struct item *item = next_item(gathering);
	struct item header = {.kind = ITEM_POINTEE, .size = gathering->item_size, .subject = position};

	if (progress != ARRAY_ENDED)
		header.flags = ITEM_CUT;
	if (header.size > MOST_STRINGS_BYTES) {
		header.size = MOST_STRINGS_BYTES;
		header.flags = ITEM_CUT;
	}
	if (item && (header.size || progress != ARRAY_UNREAD))
		finish_item(gathering, item, header);
	return progress == ARRAY_UNREAD ? UNREAD : 0;
}

/* Counts on in `item_size`. Returns an `enum array_progress`. */
__noinline int count_group(struct gathering *gathering, u64 array)
{
	u64 string;

	if (!gathering)
		return ARRAY_CUT;
	for (int i = 0; i < STRINGS_PER_GROUP; i++) {
		enum array_progress progress = read_pointer(gathering, array, gathering->item_size, &string);

		if (progress != ARRAY_GOES_ON)
			return progress;
		gathering->item_size++;
	}
	return ARRAY_GOES_ON;
}

static __always_inline void add_count(struct gathering *gathering, u32 position, u32 count, u8 flags)
{
	struct item *item = next_item(gathering);

	if (!item)
		return;
	*(u32 *)contents(item) = count;
	finish_item(gathering, item, (struct item){ITEM_POINTEE, flags, sizeof(count), position});
}

/* Reads only the pointers, and never the strings. */
__noinline int count_strings(struct gathering *gathering, u32 position)
{
	int progress = ARRAY_GOES_ON;

	if (!gathering)
		return 0;
	gathering->item_size = 0;

	u64 array = argument_at(gathering, position);

	for (int i = 0; i < MOST_COUNTED_STRINGS / STRINGS_PER_GROUP && progress == ARRAY_GOES_ON; i++)
		progress = count_group(gathering, array);
	if (progress == ARRAY_UNREAD)
		return UNREAD;
	add_count(gathering, position, gathering->item_size, progress == ARRAY_ENDED ? 0 : ITEM_CUT);
	return 0;
}

/* Copies the header, the address and the lengths of the buffers, but neither data nor control messages. */
__noinline int copy_message(struct gathering *gathering, u32 position, bool needs_address)
{
	struct message_header message;

	if (!gathering)
		return 0;

	u64 address = argument_at(gathering, position);

	if (bpf_probe_read_user(&message, sizeof(message), (void *)address))
		return UNREAD;
	if (needs_address && !message.name)
		return 0;

	struct item whole = {.kind = ITEM_POINTEE, .size = sizeof(message), .subject = position};
	struct item name = {.kind = ITEM_MESSAGE_NAME, .subject = position};
	struct item vectors = {.kind = ITEM_MESSAGE_VECTORS, .subject = position};

	if (message.name_bytes > MOST_MESSAGE_NAME_BYTES)
		message.name_bytes = MOST_MESSAGE_NAME_BYTES;
	if (message.name)
		name.size = message.name_bytes;
	if (message.vector_count > MOST_MESSAGE_VECTORS) {
		message.vector_count = MOST_MESSAGE_VECTORS;
		vectors.flags = ITEM_CUT;
	}
	vectors.size = message.vector_count * IOVEC_BYTES;
	if (copy_item(gathering, whole, address) || copy_item(gathering, name, message.name))
		return UNREAD;
	return copy_item(gathering, vectors, message.vectors);
}
