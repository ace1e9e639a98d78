PATTERNS := $(basename $(notdir $(wildcard examples/patterns/*.c)))

programs: $(foreach version,slow fixed,$(PATTERNS:%=$(PROGRAMS)/%-$(version)))

define build-example
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -DVERSION=$(1) -o $@ $< >&2
endef

$(PROGRAMS)/%-slow: examples/patterns/%.c $(wildcard examples/patterns/*.h)
	$(call build-example,slow)

$(PROGRAMS)/%-fixed: examples/patterns/%.c $(wildcard examples/patterns/*.h)
	$(call build-example,fixed)
