// One sweep lists what steers the code. A function then starts where the file says so, where a call
// leads, or where the code before has ended and none of its jumps reaches.
#include "isa/functions.h"

#include "isa/walk.h"
#include "support/bits.h"

typedef enum {
    EVENT_GAP_ENDS, // the first instruction after one that does not go on, and any padding
    EVENT_ARITHMETIC,
    EVENT_BRANCH,
    EVENT_JUMP,
    EVENT_TABLE_JUMP,
    EVENT_CALL,
    EVENT_FIRST_ARGUMENT,
    EVENT_POINTER,
} EventKind;

typedef struct {
    uint64_t address, target;
    EventKind kind;
} Event;

typedef struct {
    uint64_t address;
    uint64_t size; // 0 if it is not known
} Start;

typedef LIST(Start) Starts;

typedef struct {
    const Layout *layout;
    Starts starts; // certain ones
    Starts pointers;
    LIST(Event) events; // by address
} Finder;

static bool is_code(const Layout *layout, uint64_t address) {
    const Extent *extent = layout_extent_at(layout, address);
    return extent && extent->is_code;
}

static bool add_start(Finder *finder, uint64_t address, uint64_t size) {
    return !is_code(finder->layout, address) || list_push(&finder->starts, (Start){address, size});
}

// The table in .eh_frame_hdr, in the one encoding that linkers write.
static bool add_unwind_table(Finder *finder, uint64_t table) {
    static const uint8_t ENCODINGS[] = {1, 0x1b, 0x03, 0x3b};
    struct {
        uint8_t encodings[4];
        uint32_t frames, count;
    } header;
    if (!layout_copy(finder->layout, table, &header, sizeof header) ||
        memcmp(header.encodings, ENCODINGS, sizeof ENCODINGS) != 0)
        return true;
    int32_t entry[2];
    for (uint64_t i = 0; i < header.count; i++) {
        if (!layout_copy(finder->layout, table + sizeof header + 8 * i, entry, sizeof entry))
            break;
        uint64_t begin = table + (uint64_t)entry[0];
        uint64_t field = table + (uint64_t)entry[1] + 8;
        int32_t range[2];
        bool has_size = layout_copy(finder->layout, field, range, sizeof range) &&
                        field + (uint64_t)range[0] == begin;
        if (!add_start(finder, begin, has_size ? (uint32_t)range[1] : 0))
            return false;
    }
    return true;
}

static bool add_stated_starts(Finder *finder) {
    const Layout *layout = finder->layout;
    const ElfImage *image = layout->image;
    GElf_Ehdr header;
    GElf_Phdr segment;
    bool ok = !gelf_getehdr(image->elf, &header) || add_start(finder, header.e_entry, 0);
    for (size_t i = 0; ok && i < layout->extents.count; i++)
        ok = add_start(finder, layout->extents.items[i].address, 0);
    for (size_t i = 0; ok && i < image->symbols.count; i++) {
        const Symbol *symbol = &image->symbols.items[i];
        if (symbol->is_function && symbol->is_defined)
            ok = add_start(finder, layout_symbol_address(layout, symbol), symbol->size);
    }
    for (int i = 0; ok && gelf_getphdr(image->elf, i, &segment); i++)
        ok = segment.p_type != PT_GNU_EH_FRAME || add_unwind_table(finder, segment.p_vaddr);
    return ok;
}

static int by_address(const void *first, const void *second) {
    return ORDER_OF(((const Start *)first)->address, ((const Start *)second)->address);
}

static void sort_starts(Starts *starts) {
    list_sort(starts, by_address);
    size_t kept = 0;
    for (size_t i = 0; i < starts->count; i++) {
        Start start = starts->items[i];
        if (kept == 0 || starts->items[kept - 1].address != start.address)
            starts->items[kept++] = start;
        else if (start.size > starts->items[kept - 1].size)
            starts->items[kept - 1] = start;
    }
    starts->count = kept;
}

static bool is_among(const Starts *starts, uint64_t address) {
    return starts->count > 0 && bsearch(&(Start){.address = address}, starts->items, starts->count,
                                        sizeof(Start), by_address);
}

static bool add_event(Finder *finder, const Walk *walk, EventKind kind, uint64_t target) {
    return list_push(&finder->events, (Event){walk->effect.address, target, kind});
}

static bool leaves_frame(const Effect *effect) {
    return effect->op == EFFECT_POP || effect->op == EFFECT_LEAVE ||
           (effect->op == EFFECT_ADD &&
            operand_is_register(&effect->operands[0], OPERAND_GENERAL, STACK_POINTER));
}

static bool note_pointer(Finder *finder, const Walk *walk) {
    const Effect *effect = &walk->effect;
    uint64_t value;
    // Where code can move, a plain number is no address.
    if (!walk_result(walk, &value) || value == effect->address || !is_code(finder->layout, value) ||
        !(effect->addressing.is_relative || finder->layout->has_fixed_addresses))
        return true;
    bool is_argument = effect->operands[0].number == FIRST_ARGUMENT;
    return add_event(finder, walk, is_argument ? EVENT_FIRST_ARGUMENT : EVENT_POINTER, value) &&
           list_push(&finder->pointers, (Start){value, 0});
}

static bool note_instruction(Finder *finder, const Walk *walk, bool has_left_frame) {
    const Effect *effect = &walk->effect;
    uint64_t target = 0;
    switch (effect->control) {
    case CONTROL_CALL:
        return !walk_target(walk, &target) || add_event(finder, walk, EVENT_CALL, target);
    case CONTROL_BRANCH:
        return !walk_target(walk, &target) || add_event(finder, walk, EVENT_BRANCH, target);
    case CONTROL_JUMP:
        if (walk_target(walk, &target))
            return add_event(finder, walk, has_left_frame ? EVENT_CALL : EVENT_JUMP, target);
        return has_left_frame || effect->addressing.is_relative ||
               add_event(finder, walk, EVENT_TABLE_JUMP, 0);
    default:
        if (!effect_computes_floats(effect) || effect->type != TYPE_FLOAT32)
            return note_pointer(finder, walk);
        return list_last(&finder->events)->kind == EVENT_ARITHMETIC ||
               add_event(finder, walk, EVENT_ARITHMETIC, 0);
    }
}

static bool sweep(Finder *finder, const Extent *extent, uint64_t begin, uint64_t end) {
    bool is_in_gap = true;
    bool has_left_frame = false;
    for (Walk walk = walk_start(extent, begin, end); walk_step(&walk);) {
        if (walk.effect.op == EFFECT_PADDING || walk.effect.op == EFFECT_CLEAR_UPPER)
            continue;
        if ((is_in_gap && !add_event(finder, &walk, EVENT_GAP_ENDS, 0)) ||
            !note_instruction(finder, &walk, has_left_frame))
            return false;
        has_left_frame = leaves_frame(&walk.effect);
        is_in_gap = !effect_falls_through(&walk.effect);
    }
    return true;
}

// Where the stretch ends that begins at the start with this number.
static uint64_t limit_of(const Finder *finder, size_t index, const Extent **extent) {
    const Starts *starts = &finder->starts;
    *extent = layout_extent_at(finder->layout, starts->items[index].address);
    uint64_t end = (*extent)->address + (*extent)->size;
    return index + 1 < starts->count && starts->items[index + 1].address < end
               ? starts->items[index + 1].address
               : end;
}

// A call into a function of a stated size does not split it.
static bool add_called(Finder *finder) {
    AUTO_FREE Starts called = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < finder->events.count; i++)
        ok = finder->events.items[i].kind != EVENT_CALL ||
             list_push(&called, (Start){finder->events.items[i].target, 0});
    sort_starts(&called);
    for (size_t i = 0, stated = finder->starts.count, at = 0; ok && i < called.count; i++) {
        uint64_t address = called.items[i].address;
        while (at + 1 < stated && finder->starts.items[at + 1].address <= address)
            at++;
        ok = stated == 0 ||
             address - finder->starts.items[at].address < finder->starts.items[at].size ||
             add_start(finder, address, 0);
    }
    sort_starts(&finder->starts);
    return ok;
}

// Cuts the stretch after a certain start into functions. `next` is the first event not yet used.
static bool cut_stretch(const Finder *finder, size_t index, size_t *next, Functions *functions) {
    Start start = finder->starts.items[index];
    Function function = {.begin = start.address};
    function.end = limit_of(finder, index, &function.extent);
    uint64_t reach = start.address + (start.size ? start.size - 1 : 0);
    bool has_table = false;
    for (; *next < finder->events.count; ++*next) {
        Event event = finder->events.items[*next];
        if (event.address >= function.end)
            break;
        if (event.kind == EVENT_GAP_ENDS && event.address > reach &&
            (!has_table || start.size || is_among(&finder->pointers, event.address))) {
            Function ended = function;
            ended.end = event.address;
            if (!list_push(&functions->list, ended))
                return false;
            function = (Function){event.address, function.end, .extent = function.extent};
            has_table = false;
            start.size = 0;
        }
        if ((event.kind == EVENT_BRANCH || event.kind == EVENT_JUMP) &&
            event.target < function.end && event.target > reach)
            reach = event.target;
        has_table |= event.kind == EVENT_TABLE_JUMP;
        function.branches += event.kind == EVENT_BRANCH;
        function.has_arithmetic |= event.kind == EVENT_ARITHMETIC;
    }
    return list_push(&functions->list, function);
}

static int against_function(const void *address, const void *item) {
    const Function *function = item;
    uint64_t at = *(const uint64_t *)address;
    return at < function->begin ? -1 : at >= function->end;
}

// The one that holds this address, or NULL.
static const Function *function_at(const Functions *functions, uint64_t address) {
    return functions->list.count == 0
               ? NULL
               : bsearch(&address, functions->list.items, functions->list.count, sizeof(Function),
                         against_function);
}

static bool add_references(const Finder *finder, Functions *functions) {
    FOR_EACH (const Event *, event, &finder->events) {
        const Function *to = event->target ? function_at(functions, event->target) : NULL;
        if (!to || to->begin != event->target)
            continue;
        const Function *from = function_at(functions, event->address);
        ReferenceKind kind = event->kind == EVENT_FIRST_ARGUMENT ? REFERENCE_FIRST_ARGUMENT
                             : event->kind == EVENT_POINTER      ? REFERENCE_POINTER
                                                                 : REFERENCE_CALL;
        if (from && from != to &&
            !list_push(&functions->references,
                       (Reference){(size_t)(from - functions->list.items),
                                   (size_t)(to - functions->list.items), kind}))
            return false;
    }
    return true;
}

bool functions_find(const Layout *layout, Functions *functions, Error *error) {
    Finder finder = {.layout = layout};
    *functions = (Functions){0};
    bool ok = add_stated_starts(&finder);
    sort_starts(&finder.starts);
    for (size_t i = 0; ok && i < finder.starts.count; i++) {
        const Extent *extent;
        uint64_t end = limit_of(&finder, i, &extent);
        ok = sweep(&finder, extent, finder.starts.items[i].address, end);
    }
    sort_starts(&finder.pointers);
    ok = ok && add_called(&finder);
    for (size_t i = 0, next = 0; ok && i < finder.starts.count; i++)
        ok = cut_stretch(&finder, i, &next, functions);
    ok = ok && add_references(&finder, functions);
    list_free(&finder.starts);
    list_free(&finder.pointers);
    list_free(&finder.events);
    return ok || error_no_memory(error);
}

void functions_free(Functions *functions) {
    list_free(&functions->list);
    list_free(&functions->references);
}
