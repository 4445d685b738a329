#include "target/transfer.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "support/bits.h"

typedef struct {
    long number;
    bool is_read, is_vectored, has_offset;
} TransferCall;

static const TransferCall CALLS[] = {
    {SYS_read, true, false, false},   {SYS_pread64, true, false, true},
    {SYS_readv, true, true, false},   {SYS_preadv, true, true, true},
    {SYS_write, false, false, false}, {SYS_pwrite64, false, false, true},
    {SYS_writev, false, true, false}, {SYS_pwritev, false, true, true},
    {SYS_preadv2, true, true, true},  {SYS_pwritev2, false, true, true},
};

static const TransferCall *find_call(const Syscall *call) {
    for (size_t i = 0; i < COUNT_OF(CALLS); i++)
        if (CALLS[i].number == call->number)
            return &CALLS[i];
    return NULL;
}

int transfer_source(const Syscall *call) {
    const TransferCall *kind = find_call(call);
    if (call->number == SYS_mmap)
        return call->arguments[3] & MAP_ANONYMOUS ? -1 : (int)call->arguments[4];
    bool reads =
        (kind && kind->is_read) || call->number == SYS_splice || call->number == SYS_sendfile;
    return reads ? (int)call->arguments[call->number == SYS_sendfile] : -1;
}

bool transfer_identify(TargetThread *thread, int fd, Transfer *transfer) {
    OpenFile file;
    if (!target_file(thread, fd, &file))
        return false;
    *transfer = (Transfer){.fd = fd,
                           .file = file.id,
                           .is_regular = file.is_regular,
                           .is_device = file.is_device,
                           .file_size = file.size};
    return true;
}

static void list_pieces(TargetThread *thread, const Syscall *call, Transfer *transfer) {
    int count = (int)min_of((int64_t)call->arguments[2], MAX_TRANSFER_PIECES);
    if (!target_read(thread, call->arguments[1], transfer->pieces, count * sizeof(MemoryRange)))
        return;
    uint64_t left = (uint64_t)call->result;
    for (int i = 0; left > 0 && i < count; i++) {
        MemoryRange piece = transfer->pieces[i];
        MemoryRange *last = transfer->pieces + max_of(transfer->piece_count - 1, 0);
        piece.size = piece.size < left ? piece.size : left;
        left -= piece.size;
        // Neighbours may share a word.
        if (i > 0 && last->address + last->size == piece.address && transfer->is_read)
            last->size += piece.size;
        else
            transfer->pieces[transfer->piece_count++] = piece;
    }
}

static bool describe_mapping(TargetThread *thread, const Syscall *call, Transfer *transfer) {
    if (!transfer_identify(thread, transfer_source(call), transfer) ||
        call->arguments[5] >= transfer->file_size)
        return false;
    transfer->is_read = transfer->is_mapping = true;
    transfer->offset = call->arguments[5];
    transfer->pieces[transfer->piece_count++] =
        (MemoryRange){(uint64_t)call->result,
                      (uint64_t)min_of((int64_t)call->arguments[1],
                                       (int64_t)(transfer->file_size - transfer->offset))};
    return true;
}

bool transfer_describe(TargetThread *thread, const Syscall *call, Transfer *transfer) {
    if (call->result <= 0)
        return false;
    if (call->number == SYS_mmap)
        return describe_mapping(thread, call, transfer);
    const TransferCall *kind = find_call(call);
    if (!kind || !transfer_identify(thread, (int)call->arguments[0], transfer))
        return false;
    transfer->is_read = kind->is_read;
    // To preadv2 and pwritev2, an offset of -1 means the file's position.
    if (kind->has_offset && (int64_t)call->arguments[3] != -1)
        transfer->offset = call->arguments[3];
    else if (transfer->is_regular)
        transfer->offset = target_file_position(thread, transfer->fd) - (uint64_t)call->result;
    transfer->requested = kind->is_vectored ? 0 : call->arguments[2];
    if (kind->is_vectored)
        list_pieces(thread, call, transfer);
    else
        transfer->pieces[transfer->piece_count++] =
            (MemoryRange){call->arguments[1], (uint64_t)call->result};
    return true;
}

bool transfer_describe_empty(TargetThread *thread, const Syscall *call, Transfer *transfer) {
    bool opens = call->result >= 0 && (call->number == SYS_open || call->number == SYS_openat);
    bool finds_end = call->result == 0 && find_call(call) && find_call(call)->is_read;
    if ((!opens && !finds_end) ||
        !transfer_identify(thread, opens ? (int)call->result : transfer_source(call), transfer))
        return false;
    transfer->is_read = true;
    transfer->is_at_end = finds_end;
    return true;
}

bool transfer_fills_stream_buffer(const Transfer *transfer) {
    enum { STDIO_BUFFER = 4096, FILEBUF_BUFFER = 8191 };
    return transfer->requested == STDIO_BUFFER || transfer->requested == FILEBUF_BUFFER;
}
