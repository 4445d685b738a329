// Gives a program the same addresses in every launch where the kernel will not. Docker, for one,
// refuses personality(ADDR_NO_RANDOMIZE). Before the program's first instruction only its arguments
// and two registers refer to any address, so all that the kernel has placed can still be moved.
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>

#include "target/ptrace/tracer.h"

// All lie outside the ranges that Linux chooses from, and differ in their low 32 bits, by which the
// replays tell pages apart. The heap follows the executable.
static const uint64_t STACK_END = 0x4000fffff000, EXECUTABLE = 0x500055400000;
static const uint64_t VDSO = 0x6e00f7600000, LOADER = 0x6e00f7800000;
// mmap takes the highest free place below a random bound. Once this range is filled, the bound
// makes no difference.
static const uint64_t FILLER_BEGIN = 0x6e00f7c00000, FILLER_END = 0x7ffffffff000;
// An executable below this was linked for its address, and stays.
static const uint64_t LOWEST_RANDOM_ADDRESS = 1ULL << 40;

// Linux leaves a random gap of up to 8 KB, and a few small items, below the strings of the stack.
enum { MAX_GAP_BYTES = 12 << 10, MAX_MOVES = 32 };

typedef struct {
    uint64_t begin, end, distance;
} Move;

typedef struct {
    Move moves[MAX_MOVES];
    size_t count;
    uint64_t executable_begin, executable_end, stack_end; // before the moves
} Layout;

static uint64_t moved(const Layout *layout, uint64_t address) {
    for (size_t i = 0; i < layout->count; i++)
        if (layout->moves[i].begin <= address && address < layout->moves[i].end)
            return address + layout->moves[i].distance;
    return address;
}

// The pieces of one file, its zeroed data after them, and the vDSO with its data move together.
static void plan_moves(const TargetThread *thread, Layout *layout) {
    char executable[PATH_MAX];
    target_image(thread, executable);
    Mappings *maps = mappings_open(thread);
    uint64_t place = 0, distance = 0;
    for (Mapping mapping; layout->count < MAX_MOVES && mappings_next_any(maps, &mapping) &&
                          mapping.end <= FILLER_END;) {
        bool is_stack = strcmp(mapping.path, "[stack]") == 0;
        uint64_t next = !mapping.path[0]         ? place
                        : is_stack               ? STACK_END - (mapping.end - mapping.begin)
                        : mapping.path[0] == '[' ? VDSO
                        : strcmp(mapping.path, executable) == 0 ? EXECUTABLE
                                                                : LOADER;
        if (next != place)
            distance = mapping.begin < LOWEST_RANDOM_ADDRESS ? 0 : next - mapping.begin;
        if (next != place && next == EXECUTABLE)
            layout->executable_begin = mapping.begin;
        place = next;
        layout->executable_end = place == EXECUTABLE ? mapping.end : layout->executable_end;
        layout->stack_end = is_stack ? mapping.end : layout->stack_end;
        layout->moves[layout->count++] = (Move){mapping.begin, mapping.end, distance};
    }
    mappings_close(maps);
}

static void make_moves(TargetThread *thread, Layout *layout) {
    for (Move *move = layout->moves; move < layout->moves + layout->count; move++) {
        uint64_t size = move->end - move->begin;
        if (move->distance &&
            INJECT(thread, SYS_mremap, move->begin, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                   move->begin + move->distance) < 0)
            move->distance = 0;
        if (thread->syscall_address - move->begin < size)
            thread->syscall_address += move->distance;
    }
    INJECT(thread, SYS_mmap, FILLER_BEGIN, FILLER_END - FILLER_BEGIN, PROT_NONE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, UINT64_MAX, 0);
}

// `words` are the stack's first contents: the number of arguments, the pointers to them and to the
// environment, each list with a final NULL, and the auxiliary vector. Writes them at a fixed
// distance from the strings, tells the kernel where things now are, and returns the new stack
// pointer.
static uint64_t rebuild_stack(TargetThread *thread, const Layout *layout, uint64_t *words) {
    size_t environment = words[0] + 2, auxiliary = environment;
    while (words[auxiliary++] != 0)
        continue;
    size_t count = auxiliary;
    uint64_t strings_end = 0;
    for (; words[count] != AT_NULL; count += 2)
        strings_end = words[count] == AT_EXECFN ? moved(layout, words[count + 1]) : strings_end;
    count += 2;
    for (size_t i = 0; i < count; i++)
        words[i] = moved(layout, words[i]);
    uint64_t stack = (words[1] - MAX_GAP_BYTES - 8 * count) / 16 * 16;
    uint64_t heap = moved(layout, layout->executable_end - 1) + 1;
    uint64_t arguments_end = words[environment] ? words[environment] : strings_end;
    struct prctl_mm_map places = {
        .start_code = moved(layout, layout->executable_begin),
        .end_code = heap,
        .start_data = heap,
        .end_data = heap,
        .start_brk = heap,
        .brk = heap,
        .start_stack = stack,
        .arg_start = words[1],
        .arg_end = arguments_end,
        .env_start = arguments_end,
        .env_end = strings_end,
        .auxv = (__u64 *)(stack + 8 * auxiliary), // NOLINT(performance-no-int-to-ptr)
        .auxv_size = (uint32_t)(8 * (count - auxiliary)),
        .exe_fd = UINT32_MAX};
    tracer_swap(thread, stack, words, 8 * count);
    tracer_swap(thread, stack - sizeof places, &places, sizeof places);
    INJECT(thread, SYS_prctl, PR_SET_MM, PR_SET_MM_MAP, stack - sizeof places, sizeof places);
    return stack;
}

void tracer_fix_layout(TargetThread *thread) {
    if (tracer_scan(tracer_path(thread, "personality", -1), "%lx") & ADDR_NO_RANDOMIZE)
        return;
    Layout layout = {0};
    plan_moves(thread, &layout);
    KernelRegisters registers = tracer_registers(thread);
    size_t size = layout.stack_end - KERNEL_SP(&registers);
    uint64_t *words = layout.stack_end > LOWEST_RANDOM_ADDRESS ? malloc(size) : NULL;
    uint32_t code = SYSCALL_INSTRUCTION;
    thread->syscall_address = KERNEL_PC(&registers);
    if (words && target_read(thread, KERNEL_SP(&registers), words, size) &&
        tracer_swap(thread, thread->syscall_address, &code, SYSCALL_LENGTH)) {
        make_moves(thread, &layout);
        KERNEL_SP(&registers) = rebuild_stack(thread, &layout, words);
        KERNEL_PC(&registers) = thread->syscall_address;
        tracer_swap(thread, thread->syscall_address, &code, SYSCALL_LENGTH);
        tracer_set_registers(thread, &registers);
    }
    free(words);
}
