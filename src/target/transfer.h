// The bytes that a system call moved between a file and the program's memory.
#pragma once

#include "support/memory_range.h"
#include "target/target.h"

enum { MAX_TRANSFER_PIECES = 16 };

typedef struct {
    bool is_read, is_mapping; // a mapping of a file counts as a read
    bool is_at_end;
    int fd;
    FileId file;
    bool is_regular, is_device;
    uint64_t offset, file_size; // of a regular file
    uint64_t requested;         // bytes, by a plain read or write
    int piece_count;
    MemoryRange pieces[MAX_TRANSFER_PIECES];
} Transfer;

// The descriptor from which the call would read, or -1.
int transfer_source(const Syscall *call);
// Needs a thread that has just returned from the call. False if the call moved nothing.
bool transfer_describe(TargetThread *thread, const Syscall *call, Transfer *transfer);
// For a call that has opened a file, or a read that has found a file's end: a read of no bytes.
bool transfer_describe_empty(TargetThread *thread, const Syscall *call, Transfer *transfer);
// A transfer of no bytes, which says what the descriptor is open for.
bool transfer_identify(TargetThread *thread, int fd, Transfer *transfer);
// Whether it asked for as much as the C and C++ libraries do for the buffer of a stream.
bool transfer_fills_stream_buffer(const Transfer *transfer);
