# Builds version 1.0 for this kind of computer.
PLATFORM_Linux_x86_64 := x86_64-pc-linux-gnu
PLATFORM_Linux_aarch64 := aarch64-unknown-linux-gnu
PLATFORM_Darwin_x86_64 := x86_64-apple-darwin
PLATFORM_Darwin_arm64 := arm64-apple-darwin
PLATFORM := $(PLATFORM_$(shell uname -s)_$(shell uname -m))
CFLAGS ?= -O2

1.0/$(PLATFORM)/heat: heat.c
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ $<
