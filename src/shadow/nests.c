#include "shadow/nests.h"

#include "isa/effect.h"

enum { MAX_INSTRUCTIONS = 1 << 20 }; // of one function; loops beyond are not found
// How a NestPlace is packed into a number.
enum { STARTS_TURN = 1, STARTS_BLOCK = 2, NEST_SHIFT = 2 };

typedef struct {
    uint64_t address;
    uint64_t next[2];       // 0 for none
    uint32_t successors[2]; // numbers of those, plus one
    uint32_t lowest;        // the earliest open instruction that it reaches
    uint32_t parent, nest;
    uint8_t visited_successors;
    bool is_open;
} Vertex;

// Tarjan's search for strongly connected components. Vertices are numbered as they are reached.
typedef struct {
    Nests *nests;
    Memory *memory;
    Map numbers;
    LIST(Vertex) vertices;
    LIST(uint32_t) open;
} Search;

static void find_next(Search *search, Vertex *vertex) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    size_t size = memory_read_code(search->memory, vertex->address, bytes, sizeof bytes);
    Effect effect;
    if (!effect_decode_control(bytes, size, vertex->address, &effect))
        return;
    vertex->next[0] = effect_falls_through(&effect) ? effect_end(&effect) : 0;
    vertex->next[1] = effect.control == CONTROL_CALL ? 0 : effect.destination;
}

static bool open_vertex(Search *search, uint64_t address, uint32_t parent) {
    uint32_t number = (uint32_t)search->vertices.count;
    Vertex vertex = {.address = address, .lowest = number, .parent = parent, .is_open = true};
    if (number < MAX_INSTRUCTIONS)
        find_next(search, &vertex);
    return list_push(&search->vertices, vertex) && list_push(&search->open, number);
}

static void close_component(Search *search, uint32_t root) {
    uint32_t nest = *list_last(&search->open) == root ? 0 : ++search->nests->count;
    for (uint32_t member = UINT32_MAX; member != root;) {
        member = search->open.items[--search->open.count];
        search->vertices.items[member].is_open = false;
        search->vertices.items[member].nest = nest;
    }
}

static bool find_components(Search *search, uint64_t entry) {
    MapValue *number = map_insert(&search->numbers, entry);
    if (!number || !open_vertex(search, entry, UINT32_MAX))
        return false;
    number->number = 1;
    for (uint32_t at = 0; at != UINT32_MAX;) {
        Vertex *vertex = &search->vertices.items[at];
        if (vertex->visited_successors == 2) {
            if (vertex->lowest == at)
                close_component(search, at);
            else if (vertex->lowest < search->vertices.items[vertex->parent].lowest)
                search->vertices.items[vertex->parent].lowest = vertex->lowest;
            at = vertex->parent;
            continue;
        }
        int way = vertex->visited_successors++;
        if (vertex->next[way] == 0)
            continue;
        if (!(number = map_insert(&search->numbers, vertex->next[way])))
            return false;
        bool is_new = number->number == 0;
        if (is_new)
            number->number = search->vertices.count + 1;
        uint32_t successor = (vertex->successors[way] = (uint32_t)number->number) - 1;
        if (is_new && !open_vertex(search, vertex->next[way], at))
            return false;
        if (is_new)
            at = successor;
        else if (search->vertices.items[successor].is_open && successor < vertex->lowest)
            vertex->lowest = successor;
    }
    return true;
}

// Functions may share code. The first to claim a place keeps it.
static bool note_place(Search *search, const Vertex *vertex, unsigned flags) {
    MapValue *place = map_insert(&search->nests->places, vertex->address);
    if (place && (place->number == 0 || place->number >> NEST_SHIFT == vertex->nest))
        place->number |= (uint64_t)vertex->nest << NEST_SHIFT | flags;
    return place;
}

static bool note_places(Search *search) {
    FOR_EACH (const Vertex *, from, &search->vertices) {
        for (int way = 0; way < 2; way++) {
            const Vertex *to =
                from->successors[way] ? &search->vertices.items[from->successors[way] - 1] : NULL;
            if (!to || to->nest == 0)
                continue;
            unsigned flags = to->nest != from->nest         ? STARTS_BLOCK
                             : to->address <= from->address ? STARTS_BLOCK | STARTS_TURN
                                                            : 0;
            if (!note_place(search, to, flags))
                return false;
        }
    }
    return true;
}

bool nests_add_function(Nests *nests, Memory *memory, uint64_t entry) {
    Search search = {.nests = nests, .memory = memory};
    bool ok = find_components(&search, entry) && note_places(&search);
    map_free(&search.numbers);
    list_free(&search.vertices);
    list_free(&search.open);
    return ok;
}

NestPlace nests_place(const Nests *nests, uint64_t address) {
    const MapValue *place = map_find(&nests->places, address);
    uint64_t number = place ? place->number : 0;
    return (NestPlace){(uint32_t)(number >> NEST_SHIFT), number & STARTS_TURN,
                       number & STARTS_BLOCK};
}

void nests_free(Nests *nests) {
    map_free(&nests->functions);
    map_free(&nests->places);
}
