// Notes which stretch of memory each loop of the lead thread fills, and from which other. Unlike
// tags, this goes through integer code of any kind, such as a decoder's. It is only a hint, though:
// it knows where a loop has read, and not what it has made of that.
#pragma once

#include "shadow/origins.h"

// The addresses from the lowest to the highest that one loop has read, or written.
typedef struct {
    uint64_t begin, end;
    uint64_t bytes;                 // of all its accesses
    uint64_t first, last;           // of those, by their number among all accesses
    uint32_t first_time, last_time; // the same on the caller's clock
    uint64_t function;              // that has made them
    // Where the thread had last entered that function or come back to it, and for the how-manieth
    // time.
    uint64_t resumed_at, resumed_hits;
} Stretch;

enum { MAX_FLOW_SOURCES = 4, TRICKLES = 256 };

// The sources are the largest of what has been written since the interpreter took over.
typedef struct {
    Stretch written;
    // For a system call, which has no sources: the caller's number of the file, and where it has
    // read.
    int file;
    uint64_t offset;
    bool is_from_kernel;
    int source_count;
    Stretch sources[MAX_FLOW_SOURCES];
} Flow;

typedef struct OpenStretch OpenStretch;
typedef struct Activation Activation;

// Small stores side by side, by many calls of one function.
typedef struct {
    Stretch written;
    OpenStretch *reads; // of those calls; NULL until there is a second
    size_t read_count;
} Trickle;

// Zeroed, it is ready.
typedef struct Traffic {
    uint32_t time;    // the caller's to set
    LIST(Flow) flows; // a long run keeps only the larger ones

    uint64_t accesses, least_bytes;
    Trickle trickles[TRICKLES]; // by a hash of their end
    LIST(OpenStretch) open;
    LIST(Activation) activations;
} Traffic;

void machine_watch_traffic(Machine *machine, Traffic *traffic);
// A system call has filled the range.
void traffic_note_read(Machine *machine, MemoryRange range, int file, uint64_t offset);
// Makes flows of what the functions that are still running have done.
void traffic_settle(Machine *machine);
void traffic_free(Traffic *traffic);

void stretch_join(Stretch *whole, const Stretch *part);

static inline uint64_t stretch_size(const Stretch *stretch) {
    return stretch->end - stretch->begin;
}
