corpus-files = $(wildcard $(addprefix tests/invariants/corpus/*/*.,$(1)))
CORPUS := $(basename $(call corpus-files,c cc rs go)) \
	$(patsubst %.java,%.class,$(call corpus-files,java))
CHECKED := $(addprefix $(PROGRAMS)/,bank gobjects pool hazards hazards-static channel_hazards \
	abandoning alike_locks confined contenders crowd framed named_semaphore handovers lock_loops lock_orders \
	own_allocator plugin.so locking_allocator.so)
CHECKED += $(PROGRAMS)/JavaWaits.class $(PROGRAMS)/java_native.so

programs: $(CORPUS:tests/invariants/%=$(PROGRAMS)/%) $(CHECKED)

# A tail call would take its caller off the stacks that the tests read.
define build-checked
	@mkdir -p $(@D)
	$(1) $(CFLAGS) -fno-optimize-sibling-calls -Iinclude -Iabi -pthread -o $@ $< $(2) >&2
endef

$(PROGRAMS)/corpus/%: tests/invariants/corpus/%.c tests/invariants/corpus/corpus.h
	$(call build-checked,$(CC) -D_GNU_SOURCE)

$(PROGRAMS)/corpus/%: tests/invariants/corpus/%.cc tests/invariants/corpus/corpus.h
	$(call build-checked,$(CXX) -std=c++20)

$(PROGRAMS)/corpus/hung/openmp-% $(PROGRAMS)/corpus/healthy/openmp-%: CFLAGS += -fopenmp

$(PROGRAMS)/corpus/%: tests/invariants/corpus/%.rs
	@mkdir -p $(@D)
	$(RUSTC) -o $@ $< >&2

$(PROGRAMS)/corpus/%: tests/invariants/corpus/%.go
	@mkdir -p $(@D)
	go build -buildvcs=false -o $@ $< >&2

$(PROGRAMS)/corpus/%.class: tests/invariants/corpus/%.java
	javac -Xlint -Werror -d $(@D) $< >&2

$(PROGRAMS)/%.class: tests/invariants/programs/%.java
	javac -Xlint -Werror -d $(@D) $< >&2

$(PROGRAMS)/%: tests/invariants/programs/%.c tests/invariants/corpus/corpus.h
	$(call build-checked,$(CC) -D_GNU_SOURCE)

$(PROGRAMS)/%: tests/invariants/programs/%.cc tests/invariants/corpus/corpus.h
	$(call build-checked,$(CXX) -std=c++17)

$(PROGRAMS)/%.so: tests/invariants/programs/%.c tests/invariants/corpus/corpus.h
	$(call build-checked,$(CC) -D_GNU_SOURCE -shared -fPIC)

programs: $(PROGRAMS)/python_extension.so

$(PROGRAMS)/hazards-static: tests/invariants/programs/hazards.c tests/invariants/corpus/corpus.h
	$(call build-checked,$(CC) -D_GNU_SOURCE -DSTATIC -static)

$(PROGRAMS)/confined: tests/invariants/programs/confined.c tests/invariants/corpus/corpus.h
	$(call build-checked,$(CC) -D_GNU_SOURCE,-lseccomp)

programs: $(addprefix $(PROGRAMS)/,stalls busy_locks go_locks rust_locks rust_locks-static rust_locks.so)

STRIPPED_RUST = $(RUSTC) -C strip=symbols -o $@ $<

$(PROGRAMS)/rust_locks: tests/invariants/programs/rust_locks.rs
	@mkdir -p $(@D)
	$(STRIPPED_RUST) >&2

$(PROGRAMS)/rust_locks-static: tests/invariants/programs/rust_locks.rs
	@mkdir -p $(@D)
	$(STRIPPED_RUST) -C target-feature=+crt-static >&2

$(PROGRAMS)/rust_locks.so: tests/invariants/programs/rust_locks.rs
	@mkdir -p $(@D)
	$(STRIPPED_RUST) --crate-type cdylib >&2

$(PROGRAMS)/go_locks: tests/invariants/programs/go_locks.go
	@mkdir -p $(@D)
	go build -buildvcs=false -o $@ $< >&2

$(PROGRAMS)/channel_hazards: abi/lock_channel.h
$(PROGRAMS)/framed: CFLAGS += -O0

$(PROGRAMS)/gobjects: examples/invariants/gobjects.c
	$(call build-checked,$(CC),$$(pkg-config --cflags --libs gobject-2.0))

$(PROGRAMS)/%: examples/invariants/%.c include/cordon_event.h
	$(call build-checked,$(CC))

GO_CHECKED := $(addprefix $(PROGRAMS)/,goroutines goroutines-stripped goroutines.so)
programs: $(GO_CHECKED) $(PROGRAMS)/go_host
$(PROGRAMS)/goroutines-stripped: GO_FLAGS := -buildmode=pie -ldflags='-s -w'
$(PROGRAMS)/goroutines.so: GO_FLAGS := -buildmode=c-shared
$(GO_CHECKED): tests/invariants/programs/goroutines.go
	@mkdir -p $(@D)
	go build -buildvcs=false $(GO_FLAGS) -o $@ $< >&2

$(PROGRAMS)/corpus/hung/constructor-joins: | $(PROGRAMS)/joining_plugin.so

# Hung programs of the corpus, on other C and C++ libraries or built in other ways.
FLAVOURED := $(addprefix $(PROGRAMS)/flavoured/, \
	$(addprefix glibc-2.28/,mutex-types inheriting-mutexes second-read nobody-signals) \
	$(addprefix static/,mutex-types crossed-onces static-guard) \
	$(addprefix stripped/,join-holding static-guard) \
	$(addsuffix /static-guard,unoptimised pic libcxxabi) musl/nobody-signals)

programs: $(FLAVOURED) $(PROGRAMS)/killed_owner $(PROGRAMS)/timer_posts

$(PROGRAMS)/flavoured/glibc-2.28/%: FLAVOUR = --sysroot=$$root -B $$root/usr/lib64 -L $$root/lib64 \
	-Wl,--dynamic-linker=$$root/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath=$$root/lib64
$(PROGRAMS)/flavoured/static/%: FLAVOUR = -static
$(PROGRAMS)/flavoured/stripped/%: FLAVOUR = -static -s
$(PROGRAMS)/flavoured/unoptimised/%: FLAVOUR = -O0 -g0
$(PROGRAMS)/flavoured/pic/%: FLAVOUR = -fPIC -Wl,--no-relax -s
$(PROGRAMS)/flavoured/libcxxabi/%: FLAVOUR = -lc++abi
$(PROGRAMS)/flavoured/musl/%: CC = musl-gcc
$(FLAVOURED): $(wildcard tests/invariants/corpus/hung/*.c*) tests/invariants/corpus/corpus.h
	@mkdir -p $(@D)
	root=$$(tests/vm/fetch-glibc 2.28) && \
		$(if $(filter %/$(@F).cc,$^),$(CXX) -std=c++20,$(CC) -D_GNU_SOURCE) $(CFLAGS) -pthread -o $@ \
		$(filter %/$(@F).c %/$(@F).cc,$^) $(FLAVOUR) >&2
