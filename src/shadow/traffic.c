#include "shadow/traffic.h"

#include "shadow/core/scheduler.h"
#include "shadow/core/watching.h"
#include "support/bits.h"

enum {
    LEAST_BYTES = 16,    // of a flow, at first
    LEAST_FILLING = 256, // of one that has no source
    MAX_FLOWS = 1 << 16, // from which on the smaller ones go
    MAX_TRICKLE_READS = 8,
    MAX_STRIDE = 1 << 16,
    MAX_SPARSENESS = 64, // of a stretch that is a buffer, and not some scattered objects
    NEAR_ACCESSES = 64,  // so many may lie between the load of a number and its store
};

// The accesses of one instruction.
struct OpenStretch {
    Stretch stretch;
    const Instruction *instruction;
    bool is_write;
};

// One call of a function, whose stretches are those from `first_open` on.
struct Activation {
    uint64_t function, return_slot;
    uint64_t resumed_at, resumed_hits;
    size_t first_open;
};

static OpenStretch *open_stretch(Machine *machine, uint64_t address, uint64_t size, bool is_write) {
    Traffic *traffic = machine->traffic;
    const Activation *activation = list_last(&traffic->activations);
    uint64_t number = ++traffic->accesses;
    Stretch stretch = {address,
                       address + size,
                       size,
                       number,
                       number,
                       traffic->time,
                       traffic->time,
                       activation->function,
                       activation->resumed_at,
                       activation->resumed_hits};
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a list with room has items
    if (list_push(&traffic->open, (OpenStretch){stretch, NULL, is_write}))
        return list_last(&traffic->open);
    machine->formula.exhausted = true;
    return NULL;
}

void traffic_note_access(Machine *machine, Instruction *instruction) {
    Traffic *traffic = machine->traffic;
    uint64_t address = effective_address(&machine->cpu, instruction);
    uint64_t size = instruction->access_size;
    size_t number = instruction->open_stretch;
    OpenStretch *open = number < traffic->open.count ? &traffic->open.items[number] : NULL;
    if (open && open->instruction == instruction &&
        number >= list_last(&traffic->activations)->first_open &&
        address + MAX_STRIDE >= open->stretch.begin && address <= open->stretch.end + MAX_STRIDE) {
        Stretch *stretch = &open->stretch;
        stretch->begin = address < stretch->begin ? address : stretch->begin;
        stretch->end = address + size > stretch->end ? address + size : stretch->end;
        stretch->bytes += size;
        stretch->last = ++traffic->accesses;
        stretch->last_time = traffic->time;
    } else if ((open = open_stretch(machine, address, size, instruction->access_writes))) {
        open->instruction = instruction;
        instruction->open_stretch = (uint32_t)(traffic->open.count - 1);
    }
}

void traffic_note_copy(Machine *machine, uint64_t to, uint64_t from, uint64_t size) {
    open_stretch(machine, from, size, false);
    open_stretch(machine, to, size, true);
}

static uint64_t volume_of(const Stretch *stretch) {
    return stretch->bytes < stretch_size(stretch) ? stretch->bytes : stretch_size(stretch);
}

static bool are_near_in_time(const Stretch *a, const Stretch *b) {
    return a->first <= b->last + NEAR_ACCESSES && b->first <= a->last + NEAR_ACCESSES;
}

// A page's words count up from its name until they are stored to.
static bool was_written(const Machine *machine, uint64_t address) {
    const Page *page = memory_known_page(&machine->memory, address);
    size_t index = address % PAGE_BYTES / 4;
    return page && (page->was_replaced ||
                    (page->tags && page->tags[index] != page->first_name + (Tag)index));
}

static bool is_worth_keeping(const Machine *machine, const OpenStretch *open) {
    const Stretch *stretch = &open->stretch;
    return stretch_size(stretch) <= MAX_SPARSENESS * stretch->bytes &&
           (open->is_write ||
            (was_written(machine, stretch->begin) && was_written(machine, stretch->end - 1)));
}

static int by_kind_and_address(const void *first, const void *second) {
    const OpenStretch *a = first;
    const OpenStretch *b = second;
    return a->is_write != b->is_write ? ORDER_OF(a->is_write, b->is_write)
                                      : ORDER_OF(a->stretch.begin, b->stretch.begin);
}

void stretch_join(Stretch *whole, const Stretch *part) {
    if (part->first < whole->first) {
        whole->first = part->first;
        whole->first_time = part->first_time;
        whole->resumed_at = part->resumed_at;
        whole->resumed_hits = part->resumed_hits;
    }
    if (part->last > whole->last) {
        whole->last = part->last;
        whole->last_time = part->last_time;
    }
    whole->begin = part->begin < whole->begin ? part->begin : whole->begin;
    whole->end = part->end > whole->end ? part->end : whole->end;
    whole->bytes += part->bytes;
}

// A loop has several instructions for one buffer if it is unrolled, or has a remainder. Returns how
// many stretches are left, with the reads first.
static size_t join_stretches(const Machine *machine, OpenStretch *open, size_t count) {
    enum { MAX_INTERLEAVED = 8 }; // loops over one buffer at different times
    size_t kept = 0, joined = 0;
    for (size_t i = 0; i < count; i++)
        if (is_worth_keeping(machine, &open[i]))
            open[kept++] = open[i];
    array_sort(open, kept, sizeof *open, by_kind_and_address);
    for (size_t i = 0; i < kept; i++) {
        OpenStretch *whole = NULL;
        for (size_t k = joined; !whole && k-- > 0 && k + MAX_INTERLEAVED >= joined;)
            if (open[k].is_write == open[i].is_write &&
                open[i].stretch.begin <= open[k].stretch.end &&
                are_near_in_time(&open[k].stretch, &open[i].stretch))
                whole = &open[k];
        if (whole)
            stretch_join(&whole->stretch, &open[i].stretch);
        else
            open[joined++] = open[i];
    }
    return joined;
}

static bool may_feed(const Stretch *read, const Stretch *written) {
    return read->first < written->last && are_near_in_time(read, written);
}

// Bytes that become doubles have an eighth of their volume.
static void find_sources(Flow *flow, const OpenStretch *reads, size_t count) {
    uint64_t largest = volume_of(&flow->written) / 6;
    for (size_t i = 0; i < count; i++)
        if (may_feed(&reads[i].stretch, &flow->written) && volume_of(&reads[i].stretch) > largest)
            largest = volume_of(&reads[i].stretch);
    for (size_t i = 0; i < count && flow->source_count < MAX_FLOW_SOURCES; i++)
        if (may_feed(&reads[i].stretch, &flow->written) &&
            2 * volume_of(&reads[i].stretch) >= largest && volume_of(&reads[i].stretch) > 8)
            flow->sources[flow->source_count++] = reads[i].stretch;
}

static void add_flow(Machine *machine, const Flow *flow) {
    Traffic *traffic = machine->traffic;
    while (traffic->flows.count == MAX_FLOWS) {
        size_t kept = 0;
        traffic->least_bytes *= 2;
        FOR_EACH (const Flow *, old, &traffic->flows)
            if (volume_of(&old->written) >= traffic->least_bytes)
                traffic->flows.items[kept++] = *old;
        traffic->flows.count = kept;
    }
    machine->formula.exhausted |= !list_push(&traffic->flows, *flow);
}

static void end_trickle(Machine *machine, Trickle *trickle) {
    Flow flow = {trickle->written, .file = NO_FILE};
    if (stretch_size(&flow.written) >= LEAST_FILLING) {
        find_sources(&flow, trickle->reads, trickle->read_count);
        // The first call's reads have not been kept.
        for (int i = 0; i < flow.source_count; i++) {
            flow.sources[i].first = flow.written.first - 1;
            flow.sources[i].first_time = flow.written.first_time;
        }
        add_flow(machine, &flow);
    }
    free(trickle->reads);
    *trickle = (Trickle){0};
}

static void add_trickle_read(Trickle *trickle, const OpenStretch *read) {
    size_t i = 0;
    while (i < trickle->read_count && trickle->reads[i].instruction != read->instruction)
        i++;
    if (i < trickle->read_count)
        stretch_join(&trickle->reads[i].stretch, &read->stretch);
    else if (i < MAX_TRICKLE_READS)
        trickle->reads[trickle->read_count++] = *read;
}

// A buffer may be filled by a call for each pixel or number.
static void add_to_trickle(Machine *machine, const Stretch *write, const OpenStretch *reads,
                           size_t count) {
    Trickle *trickles = machine->traffic->trickles;
    Trickle *before = &trickles[hash_mix(write->begin, 0) % TRICKLES];
    Trickle trickle = {.written = *write};
    if (before->written.end == write->begin && before->written.function == write->function) {
        trickle = *before;
        *before = (Trickle){0};
        stretch_join(&trickle.written, write);
        if (!trickle.reads && !(trickle.reads = array_new(OpenStretch, MAX_TRICKLE_READS)))
            machine->formula.exhausted = true;
        for (size_t i = 0; trickle.reads && i < count; i++)
            add_trickle_read(&trickle, &reads[i]);
    }
    Trickle *slot = &trickles[hash_mix(write->end, 0) % TRICKLES];
    end_trickle(machine, slot);
    *slot = trickle;
}

// Returns whether the stretches have given a flow.
static bool make_flows(Machine *machine, OpenStretch *open, size_t count) {
    uint64_t least = machine->traffic->least_bytes, written = 0;
    for (size_t i = 0; i < count; i++)
        written += open[i].is_write ? volume_of(&open[i].stretch) : 0;
    count = written > 0 ? join_stretches(machine, open, count) : 0;
    size_t reads = 0;
    while (reads < count && !open[reads].is_write)
        reads++;
    bool has_flow = false;
    for (size_t i = reads; i < count; i++) {
        Flow flow = {open[i].stretch, .file = NO_FILE};
        uint64_t volume = volume_of(&flow.written);
        if (4 * flow.written.bytes < stretch_size(&flow.written))
            continue;
        if (volume >= least)
            find_sources(&flow, open, reads);
        if (flow.source_count > 0 || volume >= LEAST_FILLING)
            add_flow(machine, &flow);
        else
            add_to_trickle(machine, &flow.written, open, reads);
        has_flow |= flow.source_count > 0;
    }
    return has_flow;
}

static void end_stretches(Machine *machine) {
    Traffic *traffic = machine->traffic;
    for (size_t i = traffic->activations.count; i-- > 0;) {
        Activation *activation = &traffic->activations.items[i];
        make_flows(machine, traffic->open.items + activation->first_open,
                   traffic->open.count - activation->first_open);
        traffic->open.count = activation->first_open;
        activation->first_open = 0;
    }
}

// What a caller reads after a call that has filled a buffer may be other numbers at the same
// addresses, as with a decoder's rows. So its stretches end there too.
void traffic_note_jump(Machine *machine, const Block *block, bool is_call) {
    Traffic *traffic = machine->traffic;
    uint64_t stack = machine->cpu.general[STACK_POINTER];
    bool has_flow = false;
    do {
        Activation *activation = list_last(&traffic->activations);
        if (is_call && activation->return_slot > stack)
            break;
        has_flow |= make_flows(machine, traffic->open.items + activation->first_open,
                               traffic->open.count - activation->first_open);
        traffic->open.count = activation->first_open;
        // We have not seen the calls of the outer functions.
        if (traffic->activations.count == 1) {
            *activation = (Activation){block->address, .return_slot = UINT64_MAX};
            break;
        }
        traffic->activations.count--;
    } while (list_last(&traffic->activations)->return_slot < stack);
    if (has_flow)
        end_stretches(machine);
    if (is_call &&
        !list_push(&traffic->activations,
                   (Activation){block->address, stack, .first_open = traffic->open.count}))
        machine->formula.exhausted = true;
    list_last(&traffic->activations)->resumed_at = block->address;
    list_last(&traffic->activations)->resumed_hits = block->total_hits;
}

void traffic_settle(Machine *machine) {
    end_stretches(machine);
    for (size_t i = 0; i < TRICKLES; i++)
        end_trickle(machine, &machine->traffic->trickles[i]);
}

void machine_watch_traffic(Machine *machine, Traffic *traffic) {
    traffic->least_bytes = LEAST_BYTES;
    if (list_push(&traffic->activations, (Activation){.return_slot = UINT64_MAX}))
        machine->traffic = traffic;
    else
        machine->formula.exhausted = true;
}

void traffic_note_read(Machine *machine, MemoryRange range, int file, uint64_t offset) {
    Traffic *traffic = machine->traffic;
    uint64_t number = ++traffic->accesses;
    add_flow(machine, &(Flow){{range.address, range.address + range.size, range.size, number,
                               number, traffic->time, .last_time = traffic->time},
                              file,
                              offset,
                              .is_from_kernel = true});
    for (uint64_t at = range.address; at < range.address + range.size;
         at += PAGE_BYTES - at % PAGE_BYTES)
        GUARDED(machine, memory_note_replaced(&machine->memory, at));
}

void traffic_free(Traffic *traffic) {
    for (size_t i = 0; i < TRICKLES; i++)
        free(traffic->trickles[i].reads);
    list_free(&traffic->flows);
    list_free(&traffic->open);
    list_free(&traffic->activations);
}
