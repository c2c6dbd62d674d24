package main

// Built with cgo, Pebble takes its blocks from malloc. The GNU C library gives each thread an arena
// of its own, which keeps about as much as the whole cache, outside any limit. One is enough for the
// few goroutines that read the store. It must be set before the runtime starts its threads.

/*
#include <malloc.h>

__attribute__((constructor)) static void useOneArena(void) {
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1);
#endif
}
*/
import "C"
