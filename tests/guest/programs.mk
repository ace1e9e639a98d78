programs: $(PROGRAMS)/reduced_calls.bpf.o

BPF_CC = $(or $(CLANG),clang-19) -target bpf -mcpu=v3 $(CFLAGS)
$(PROGRAMS)/reduced_calls.bpf.o: tests/guest/reduced_calls.bpf.c tests/guest/fit-for-5.10 \
		$(shell find abi bpf -type f)
	@mkdir -p $(@D)
	$(BPF_CC) -Iabi -Ibpf/common -Ibpf/syscalls -idirafter /usr/include/$$(uname -m)-linux-gnu \
		-E -o $(@:.o=.i) $<
	tests/guest/fit-for-5.10 $(@:.o=.i)
	$(BPF_CC) -w -c -o $@ $(@:.o=.i)
