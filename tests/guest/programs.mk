programs: $(PROGRAMS)/reduced_calls.bpf.o

$(PROGRAMS)/reduced_calls.bpf.o: tests/guest/reduced_calls.bpf.c $(shell find bpf -type f)
	@mkdir -p $(@D)
	$(or $(CLANG),clang-19) -target bpf -mcpu=v3 $(CFLAGS) -Ibpf -Ibpf/include \
		-idirafter /usr/include/$$(uname -m)-linux-gnu -c -o $@ $< >&2
