#include "target/ptrace/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/bits.h"
#include "target/ptrace/tracer.h"

// Out of the way of the program's own descriptors, and within the usual limit.
enum { HIGH_DESCRIPTOR = 1023 };

// One byte with one descriptor.
typedef struct {
    struct msghdr header;
    struct iovec piece;
    _Alignas(struct cmsghdr) char envelope[CMSG_SPACE(sizeof(int))];
    char byte;
} Message;

bool channel_open(Channel *channel, Error *error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_set(error, ERROR_RESOURCE, "cannot open a file: %s", strerror(errno));
    shutdown(ends[0], SHUT_RD);
    *channel = (Channel){true, ends[0], ends[1], (int)min_of(HIGH_DESCRIPTOR, getdtablesize() - 1)};
    return true;
}

// `address` is where the message will lie when it is used.
static void prepare(Message *message, uint64_t address) {
    char *base = (char *)address; // NOLINT(performance-no-int-to-ptr)
    memset(message, 0, sizeof *message);
    message->piece = (struct iovec){base + offsetof(Message, byte), 1};
    message->header.msg_iov = (void *)(base + offsetof(Message, piece));
    message->header.msg_iovlen = 1;
    message->header.msg_control = base + offsetof(Message, envelope);
    message->header.msg_controllen = sizeof message->envelope;
}

int64_t channel_hand_over(const Channel *channel, TargetThread *thread, int fd,
                          bool closes_on_exec) {
    Message message;
    struct cmsghdr *envelope = (struct cmsghdr *)message.envelope;
    prepare(&message, (uint64_t)&message);
    *envelope = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(envelope), &fd, sizeof fd);
    if (sendmsg(channel->ours, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) != 1)
        return -errno;

    KernelRegisters registers = tracer_registers(thread);
    uint64_t address = (KERNEL_SP(&registers) - RED_ZONE_BYTES - sizeof message) / 8 * 8;
    int64_t result = -EFAULT;
    prepare(&message, address);
    if (tracer_swap(thread, address, &message, sizeof message)) {
        result = INJECT(thread, SYS_recvmsg, channel->number, address,
                        MSG_DONTWAIT | (closes_on_exec ? MSG_CMSG_CLOEXEC : 0));
        tracer_swap(thread, address, &message, sizeof message);
    }
    if (result < 0) { // the next call must not find this message
        recv(channel->theirs, &message.byte, 1, MSG_DONTWAIT);
        return result;
    }
    memcpy(&fd, CMSG_DATA(envelope), sizeof fd);
    return envelope->cmsg_type == SCM_RIGHTS ? fd : -EMFILE;
}

void channel_close(Channel *channel) {
    if (channel->is_open) {
        close(channel->ours);
        close(channel->theirs);
    }
    channel->is_open = false;
}
