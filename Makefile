KERNEL ?= 6.12
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
PROGRAMS := $(TARGET_DIR)/programs
CFLAGS := -O2 -g -Wall -Werror

export PATH := $(HOME)/.cargo/bin:$(PATH):/usr/sbin
MAKEFLAGS += --no-print-directory
# CMD reaches the guest as typed, with no expansion by make.
unexport CMD

.DEFAULT_GOAL := build
.PHONY: build deps programs demo test test-all lint bench vm soak fuzz picture sample seven-phases clean

# Only `make vm`'s command writes to stdout, so that its output can be piped.
build:
	@scripts/install-deps build >&2
	@cargo build --release --locked >&2

deps:
	@scripts/install-deps build vm test >&2

# Each job's own test programs, added to `programs`.
include $(wildcard tests/*/programs.mk)
include userspace/compound/install.mk

programs: $(patsubst tests/programs/%.c,$(PROGRAMS)/%,$(wildcard tests/programs/*.c))

$(PROGRAMS)/i386: CFLAGS += -m32 -static -nostdlib -fno-pic -fno-stack-protector
$(PROGRAMS)/%: tests/programs/%.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -pthread -o $@ $< $(LDLIBS) >&2

demo: build
	@scripts/install-deps vm demo >&2
	@examples/demo

test: deps programs
	tests/run

test-all: deps programs
	CORDON_EVERY_PYTHON=1 tests/run host 5.10 6.1 6.12 newest

lint: deps
	scripts/lint

bench: deps build programs
	@scripts/install-deps bench >&2
	@cargo build --release --locked --examples >&2
	tests/bench/run $(ONLY)

vm: export GUEST_COMMAND := $(value CMD)
vm: build
	@scripts/install-deps vm >&2
	@tests/vm/run $(KERNEL) "$$GUEST_COMMAND"

soak: build programs
	tests/soak/run $(MINUTES)

fuzz:
	tests/fuzz/run $(SECONDS) $(ONLY)

picture: build
	@scripts/install-deps pictures >&2
	/usr/bin/python3 scripts/picture.py docs/monitor.png 120x24 'Space { ] ] ]' \
		$(TARGET_DIR)/release/cordon top --replay examples/node.cordon

# Its programs are built apart, so that the recording has no path of this checkout.
SAMPLE := $(TARGET_DIR)/sample
sample: deps build
	$(MAKE) PROGRAMS=$(SAMPLE) CC='cc -ffile-prefix-map=$(CURDIR)=.' $(addprefix $(SAMPLE)/,bank post_stream small-writes-slow)
	install -s $(TARGET_DIR)/release/cordon $(SAMPLE)
	tests/vm/run $(KERNEL) 'examples/record-node $(SAMPLE)' >$(TARGET_DIR)/node.cordon
	mv $(TARGET_DIR)/node.cordon examples

seven-phases: build
	@scripts/install-deps vm pictures >&2
	tests/vm/run $(KERNEL) examples/seven-phases.py >$(TARGET_DIR)/seven-phases.csv
	/usr/bin/python3 examples/plot-phases.py docs/seven-phases.png <$(TARGET_DIR)/seven-phases.csv

include packaging/install.mk

clean:
	rm -rf $(TARGET_DIR)
