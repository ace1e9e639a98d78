FAKE_VERBS := $(addprefix $(PROGRAMS)/fake/,libibverbs.so.1 libmlx5.so.1 libefa.so.1)

programs: $(addprefix $(PROGRAMS)/post_,crowd shapes stream timed) $(FAKE_VERBS)

$(PROGRAMS)/post_%: tests/rdma/post_%.c tests/rdma/loopback.h
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -pthread -rdynamic -o $@ $(filter %.c,$^) >&2
$(PROGRAMS)/post_stream: tests/rdma/misbehave.c tests/rdma/misbehave.h abi/gate_region.h abi/pacer.h
$(PROGRAMS)/post_stream: CFLAGS += -Iabi

$(FAKE_VERBS): tests/rdma/fake_provider.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $< >&2

# The gate of the first release, built as it was then.
programs: $(PROGRAMS)/v1/libcordon-gate.so
$(PROGRAMS)/v1/libcordon-gate.so: tests/fixtures/v1-gate.tar.gz
	@mkdir -p $(@D) && tar -xzf $< -C $(@D)
	cd $(@D)/tracer && $(CC) -shared -fPIC -O2 -D_GNU_SOURCE -fvisibility=hidden \
		-ftls-model=initial-exec \
		-Wl,-z,now,-z,nodelete -I../abi preload/gate/*.c @preload/gate/flags -o ../$(@F) >&2

# A client for each way of opening a device. They are built on glibc 2.17, and so run on every later
# one. Its loader, when run by name, does not relocate a position-independent program properly.
programs: $(addprefix $(PROGRAMS)/open_,linked dlsym dlvsym) \
	$(patsubst %,$(PROGRAMS)/stacks/%/ld.so,2.17 2.28 2.31 2.34 2.36)
$(PROGRAMS)/stacks/%/ld.so: tests/rdma/gather-stack tests/rdma/make-symbolic
	tests/rdma/gather-stack $* $(@D) >&2
$(PROGRAMS)/open_%: tests/rdma/post_shapes.c tests/rdma/loopback.h $(PROGRAMS)/stacks/2.17/ld.so
	root=$$(tests/vm/fetch-glibc 2.17) && $(CC) $(CFLAGS) -D_GNU_SOURCE -DOPEN_$* -no-pie \
		--sysroot=$$root -B $$root/usr/lib64 \
		-L $$root/lib64 -idirafter /usr/include -o $@ $< -ldl \
		-Wl,--as-needed,-rpath-link,$(PROGRAMS)/stacks/2.17 \
		$(PROGRAMS)/stacks/2.17/libibverbs.so.1 >&2

# uct_ops is a library too, once for each fake UCX, as a Python module that brings its own would be.
programs: $(PROGRAMS)/uct_ops $(addprefix $(PROGRAMS)/fake/uct_ops-,known.so longer.so)
$(PROGRAMS)/fake/libuct-longer.so: UCT_LAYOUT := -DLONGER_TABLE
$(addprefix $(PROGRAMS)/fake/libuct-,known.so longer.so): tests/rdma/fake_uct.c \
		tests/rdma/fake_uct.h
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(UCT_LAYOUT) -shared -fPIC -Wl,-Bsymbolic-functions -o $@ $< >&2
$(PROGRAMS)/fake/uct_ops-%.so: tests/rdma/uct_ops.c $(PROGRAMS)/fake/libuct-%.so
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $< -L $(@D) -luct-$* -Wl,-rpath,'$$ORIGIN' >&2
$(PROGRAMS)/uct_ops: tests/rdma/uct_ops.c $(PROGRAMS)/fake/libuct-known.so
	$(CC) $(CFLAGS) -o $@ $< -L $(@D)/fake -luct-known -Wl,-rpath,'$$ORIGIN/fake' >&2

# The gate's own work must not look like a fault to a sanitizer.
programs: $(addprefix $(PROGRAMS)/sanitized_stream-,address thread)
$(PROGRAMS)/sanitized_stream-%: tests/rdma/post_stream.c tests/rdma/misbehave.c \
		tests/rdma/loopback.h
	$(CC) $(CFLAGS) -fsanitize=$* -pthread -Iabi -o $@ $(filter %.c,$^) >&2
