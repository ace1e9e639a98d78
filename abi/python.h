/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* How the BPF programs find CPython's frames, and how they hand them to user space. */
#pragma once

#include "common.h"

/* 3.9 to 3.13. */
#define PYTHON_VERSIONS 5
/* Deeper stacks are cut. An import takes six frames, so this allows for some twenty nested ones. */
#define PYTHON_MOST_FRAMES 128

/*
 * Where a C library keeps the values of a thread's pthread keys, from the thread pointer. glibc has the first
 * 32 in place, each behind a sequence number. musl has a pointer to an array.
 */
#define THREAD_KEYS 32
#define GLIBC_FIRST_KEY 0x318
#define GLIBC_KEY_STRIDE 16
#define MUSL_KEYS 0x80
#define MUSL_KEY_STRIDE 8

/* The offsets that are the same in every version. */
#define PYTHON_OBJECT_TYPE 8
#define PYTHON_OBJECT_LENGTH 16 /* of a str or a bytes */
#define PYTHON_TYPE_SIZE 32	/* tp_basicsize */
#define PYTHON_BYTES_DATA 32
#define PYTHON_STRING_STATE 32

/* The bits of a str's state. */
#define PYTHON_STRING_WIDTH_SHIFT 2
#define PYTHON_STRING_WIDTH_MASK 7
#define PYTHON_STRING_COMPACT 0x20
#define PYTHON_STRING_ASCII 0x40

/* The owner of the frame, with no code of the program's, that marks each entry to the evaluation loop. */
#define PYTHON_OWNED_BY_C_STACK 3

/* The offsets and sizes that differ. One that a version lacks is 0. */
struct python_layout {
	u16 minor;
	/* In PyThreadState. Where there is a cframe, `current_frame` is in that. */
	u16 thread_id;
	u16 cframe;
	u16 current_frame;
	/* In a frame */
	u16 frame_object_bytes; /* until 3.10, a frame is an object */
	u16 frame_bytes;	/* up to the last field that is read */
	u16 previous;
	u16 code;
	u16 instruction;
	u16 is_entry;
	u16 owner;
	/* In a code object */
	u16 code_bytes;
	u16 name;
	u16 file;
	u16 first_line;
	u16 line_table;
	u16 first_traceable;
	/* Where the characters of a str begin */
	u16 ascii_data;
	u16 unicode_data;
};

/* The largest of all versions. */
#define PYTHON_FRAME_BYTES 112
#define PYTHON_CODE_BYTES 200
/* The most that is copied of a name or a path, and of a line table: that of about 1,500 lines. */
#define PYTHON_STRING_BYTES 1024
#define PYTHON_TABLE_BYTES 28672

/* A frame and its code object. The objects of its name, its file and its line table follow, in that order. */
struct python_frame {
	u64 kind;
	u64 thread;
	u16 depth;	/* 0 for the innermost */
	u16 name_bytes; /* each is 0 if the object could not be read */
	u16 file_bytes;
	u16 table_bytes;
	u8 frame[PYTHON_FRAME_BYTES];
	u8 code[PYTHON_CODE_BYTES];
};

/* What a stack sample says of the frames that came before it. */
struct python_walk {
	u16 version; /* the index of their layout */
	u16 frames;
	u32 is_cut;
};
