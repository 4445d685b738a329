#include "graph/rules/maxima.h"

#include "graph/kernels/indexing.h"
#include "graph/rules/elements.h"
#include "graph/rules/match.h"
#include "support/map.h"

typedef struct {
    const Graph *graph;
    Map members;     // pairs of a maximum and an element that has gone into it
    int64_t budget;  // of those, as maxima of maxima can have very many
    uint32_t number; // of the maximum at hand, from 1
    Map numbers;     // by maximum
    Map elements;    // a number for each member
} Search;

static uint64_t key_of(Element element) {
    return (uint64_t)element.value << 40 | (uint64_t)element.index;
}

static uint64_t number_in(Search *search, Map *map, Element element) {
    MapValue *entry = map_insert(map, key_of(element));
    search->budget = entry ? search->budget : 0;
    return !entry ? 0 : entry->number ? entry->number : (entry->number = map->count);
}

static void add_members(Search *search, Element element, int depth);

static void add_window(Search *search, const Node *pool, int64_t index, int depth) {
    const Window *window = &pool->attributes.window;
    const Shape *in = match_input_shape(search->graph, pool, 0);
    const Shape *out = graph_shape(search->graph, pool->output);
    int64_t at[MAX_RANK], tap[MAX_RANK], taps = 1;
    split_index(index, out->dims, out->rank, at);
    for (int axis = 0; axis < window->rank; axis++)
        taps *= window->kernel[axis];
    for (int64_t i = 0; i < taps; i++) {
        split_index(i, window->kernel, window->rank, tap);
        int64_t offset = window_offset(window, in->dims + 2, tap, at + 2);
        Element member = {index / shape_area(out) * shape_area(in) + offset, match_input(pool, 0)};
        if (offset >= 0)
            add_members(search, elements_origin(search->graph, member), depth + 1);
    }
}

static void add_members(Search *search, Element element, int depth) {
    enum { MAX_DEPTH = 1024 };
    const Graph *graph = search->graph;
    const Node *node = graph_producer(graph, element.value);
    uint64_t pair = (uint64_t)search->number << 32 | number_in(search, &search->elements, element);
    if (--search->budget < 0 || !map_insert(&search->members, pair) || !node || depth == MAX_DEPTH)
        return;
    for (size_t slot = 0; node->op == OP_MAX && slot < 2; slot++)
        add_members(search, elements_operand(graph, element, slot), depth + 1);
    if (node->op == OP_MAX_POOL)
        add_window(search, node, element.index, depth);
    Span span;
    if (node->op != OP_REDUCE_MAX ||
        !match_span(match_input_shape(graph, node, 0), node->attributes.axes, &span))
        return;
    int64_t first =
        element.index / span.inner * span.length * span.inner + element.index % span.inner;
    for (int64_t i = 0; i < span.length; i++)
        add_members(search,
                    elements_origin(graph, (Element){first + i * span.inner, match_input(node, 0)}),
                    depth + 1);
}

static bool is_member(Search *search, Element element, Element maximum) {
    size_t known = search->numbers.count;
    search->number = (uint32_t)number_in(search, &search->numbers, maximum);
    if (search->numbers.count > known)
        add_members(search, maximum, 0);
    uint64_t pair = (uint64_t)search->number << 32 | number_in(search, &search->elements, element);
    return search->budget > 0 && map_find(&search->members, pair);
}

static bool is_shifted(Search *search, Element element) {
    const Graph *graph = search->graph;
    const Node *node = graph_producer(graph, element.value);
    if (!node || (node->op != OP_SUB && node->op != OP_ADD))
        return false;
    Element sides[] = {elements_operand(graph, element, 0), elements_operand(graph, element, 1)};
    if (node->op == OP_SUB)
        return is_member(search, sides[0], sides[1]);
    for (int i = 0; i < 2; i++)
        if (match_op(graph, sides[i].value, OP_NEG) &&
            is_member(search, sides[!i], elements_operand(graph, sides[i], 0)))
            return true;
    return false;
}

bool maxima_are_subtracted(const Graph *graph, ValueId id) {
    enum { MEMBERS_PER_ELEMENT = 16, SPARE_MEMBERS = 1 << 20 };
    int64_t size = graph_size(graph, id);
    Search search = {graph, .budget = MEMBERS_PER_ELEMENT * size + SPARE_MEMBERS};
    bool holds = true;
    for (int64_t i = 0; holds && i < size; i++)
        holds = is_shifted(&search, elements_origin(graph, (Element){i, id}));
    map_free(&search.members);
    map_free(&search.numbers);
    map_free(&search.elements);
    return holds;
}
