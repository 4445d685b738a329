// Loads from a table at addresses that depend on an integer input. The loads of one table become
// one Gather of whole rows.
#include "expr/ids.h"
#include "lift/region_nodes.h"
#include "lift/table.h"
#include "lift/typed_inputs.h"

typedef struct {
    uint32_t node;
    Tag id;
    IdMap map;
    bool is_int64; // it reads both halves of the id
    size_t column;
} Load;

// The loads of one table, with ids from one input.
typedef struct {
    RegionNodes *nodes;
    Lifter *lifter;
    Load *loads;
    size_t count;
    Columns columns;
    bool has_int64_ids;
} Lookup;

// Returns those that read a table, in the order of their input, stride and address.
static Load *find_loads(RegionNodes *nodes, const Keyed *members, size_t *count) {
    Lifter *lifter = nodes->lifter;
    const Formula *formula = lifter->formula;
    Keyed *order = scratch(lifter, Keyed, *count);
    for (size_t i = 0; i < *count; i++) {
        nodes->states[members[i].item] = unlifted(UNLIFTED_LOOKUP);
        order[i] = (Keyed){formula->nodes.items[members[i].item].b, members[i].item};
    }
    Load *loads = scratch(lifter, Load, *count);
    size_t found = 0;
    FOR_EACH_GROUP (lifter, group, order, *count) {
        IdFunction address =
            ids_function_of_node(formula, formula->nodes.items[group.items[0].item]);
        IdMap map;
        if (!id_map_find(&address.values, &map))
            continue;
        for (const Keyed *node = group.items; node < group.items + group.count; node++) {
            Tag id = formula->nodes.items[node->item].a;
            int64_t limit = ids_limit(formula, id);
            // Negative ids count from another row than the table's end, which no Gather does.
            if (map.counts_from_end && map.above.kind == IDS_INVALID && limit != INT32_MAX &&
                limit > map.rows)
                continue;
            Load *load = &loads[found++];
            *load = (Load){node->item, id, map, address.is_wide, 0};
            // A program that refuses larger ids gives the table's size away.
            if (!map.is_bounded && limit < map.rows) {
                load->map.rows = limit;
                load->map.is_bounded = true;
            }
        }
    }
    for (size_t i = 0; i < found; i++)
        order[i] = (Keyed){loads[i].map.address, (uint32_t)i};
    sort_keyed(lifter, order, found);
    for (size_t i = 0; i < found; i++)
        order[i].key = (uint64_t)tensor_number(lifter->tensors, loads[order[i].item].id) << 32 |
                       (uint64_t)loads[order[i].item].map.stride;
    sort_keyed(lifter, order, found);
    Load *sorted = scratch(lifter, Load, found);
    for (size_t i = 0; i < found; i++)
        sorted[i] = loads[order[i].item];
    *count = found;
    return sorted;
}

static bool pick_alike(const Tensors *tensors, const Load *a, const Load *b) {
    return tensors_share(tensors, a->id, b->id) && a->map.stride == b->map.stride &&
           id_maps_pick_alike(&a->map, &b->map);
}

// Takes the first of `count` loads, and those that are of the same table. Its columns lie within
// one stride, or else it is stored transposed and they are evenly spaced.
static void take_table(Lookup *lookup, size_t count, uint64_t *addresses) {
    Load *loads = lookup->loads;
    Columns *columns = &lookup->columns;
    *columns = (Columns){loads[0].map, 1, addresses, 1};
    addresses[0] = loads[0].map.address;
    for (; lookup->count < count; lookup->count++) {
        Load *load = &loads[lookup->count];
        uint64_t gap = load->map.address - addresses[columns->width - 1];
        bool is_transposed =
            load->map.stride == 4 && (columns->width == 1 || gap == addresses[1] - addresses[0]);
        if (!pick_alike(lookup->lifter->tensors, loads, load) || gap % 4 != 0 ||
            (gap != 0 && !is_transposed &&
             load->map.address - addresses[0] >= (uint64_t)load->map.stride))
            break;
        if (gap != 0)
            addresses[columns->width++] = load->map.address;
        load->column = columns->width - 1;
        lookup->has_int64_ids |= load->is_int64;
        if (!load->map.is_bounded)
            columns->map.rows = min_of(min_of(columns->map.rows, load->map.rows),
                                       gap != 0 && is_transposed ? (int64_t)gap / 4 : INT32_MAX);
    }
}

// The row that the graph picks for this load's id on the sample. Negative if it picks none.
static int64_t sample_row(const Lookup *lookup, const Load *load) {
    return id_map_row(&lookup->columns.map, ids_sample(lookup->lifter->formula, load->id));
}

static bool survey_sample(Lookup *lookup) {
    for (const Load *load = lookup->loads; load < lookup->loads + lookup->count; load++) {
        int64_t row = sample_row(lookup, load);
        if (row < 0)
            return false;
        lookup->columns.least_rows = max_of(lookup->columns.least_rows, row + 1);
    }
    return true;
}

// The program may have changed the table since it read it.
static bool explains_sample(const Lookup *lookup, ValueId table) {
    const Formula *formula = lookup->lifter->formula;
    const float *numbers = graph_value(lookup->lifter->graph, table)->data;
    for (const Load *load = lookup->loads; load < lookup->loads + lookup->count; load++)
        if (bits_of_float(
                numbers[(size_t)sample_row(lookup, load) * lookup->columns.width + load->column]) !=
            formula_bits(formula, formula->nodes.items[load->node].c))
            return false;
    return true;
}

static ValueId find_table(const Lookup *lookup) {
    for (int may_reuse = 1; may_reuse >= 0; may_reuse--) {
        ValueId table = table_read(lookup->lifter, &lookup->columns, may_reuse);
        if (table == NO_VALUE || explains_sample(lookup, table))
            return table;
    }
    return NO_VALUE;
}

static ValueId number_like(Lifter *lifter, ValueId ids, int64_t number) {
    return graph_add_integer(lifter->graph, graph_value(lifter->graph, ids)->type, number);
}

ValueId ids_with_number(Lifter *lifter, Op op, ValueId ids, int64_t number) {
    return lifter_add(lifter, op, NULL, ids, number_like(lifter, ids, number));
}

// Where(ids < bound, if_less, otherwise)
static ValueId choose(Lifter *lifter, ValueId ids, int64_t bound, ValueId if_less,
                      ValueId otherwise) {
    return lifter_add(lifter, OP_WHERE, NULL, ids_with_number(lifter, OP_LESS, ids, bound), if_less,
                      otherwise);
}

// The nodes that take each id to an index of the row that the program picks. There are none if it
// does just what Gather does.
static ValueId pick_rows(Lifter *lifter, const IdMap *map, ValueId ids) {
    IdSide below = map->below;
    IdSide above = map->above;
    int64_t lowest = map->counts_from_end ? -map->rows : 0;
    bool takes_modulo = above.kind == IDS_MODULO || below.kind == IDS_MODULO;
    bool clamps_below = below.kind == IDS_ONE_ROW && below.row == 0;
    bool clamps_above = above.kind == IDS_ONE_ROW && above.row == map->rows - 1;
    ValueId index = clamps_below ? ids_with_number(lifter, OP_MAX, ids, lowest) : ids;
    index = clamps_above ? ids_with_number(lifter, OP_MIN, index, map->rows - 1) : index;
    index = takes_modulo ? ids_with_number(lifter, OP_MOD, index, map->rows) : index;
    if (above.kind == IDS_ONE_ROW && !clamps_above)
        index = choose(lifter, ids, map->rows, index, number_like(lifter, ids, above.row));
    if (below.kind == IDS_ONE_ROW && !clamps_below)
        return choose(lifter, ids, lowest, number_like(lifter, ids, below.row), index);
    if (below.kind != IDS_MODULO || below.row == 0)
        return index;
    // Unsigned code sees a negative id as one that is 2^32 or 2^64 larger. Gather takes an index
    // that is `rows` too low for the same row.
    return choose(lifter, ids, lowest,
                  ids_with_number(lifter, OP_ADD, index, below.row - map->rows), index);
}

static ValueId build_indices(const Lookup *lookup, ValueId ids) {
    Lifter *lifter = lookup->lifter;
    const IdMap *map = &lookup->columns.map;
    // The program may look at only the lower half of each id. That matters unless large ids are
    // invalid anyway, or a modulo drops the upper half too.
    bool drops_upper_half = map->above.kind == IDS_MODULO && map->below.kind == IDS_MODULO &&
                            __builtin_popcountll((uint64_t)map->rows) == 1;
    if (!lookup->has_int64_ids && graph_value(lifter->graph, ids)->type == TYPE_INT64 &&
        !drops_upper_half && (map->above.kind != IDS_INVALID || map->below.kind != IDS_INVALID))
        ids = lifter_node(lifter, OP_CAST, &ids, 1, &(Attributes){.to = TYPE_INT32});
    return pick_rows(lifter, map, ids);
}

// The loads, keyed by their element of the input's ids. NULL if the input cannot be such ids.
static Keyed *order_by_id(const Lookup *lookup) {
    Lifter *lifter = lookup->lifter;
    Tag first_word = tensor_of(lifter->tensors, lookup->loads[0].id)->first;
    bool has_odd_words = false;
    for (const Load *load = lookup->loads; load < lookup->loads + lookup->count; load++)
        has_odd_words |= (load->id - first_word) % 2;
    size_t size = lookup->has_int64_ids ? 8 : has_odd_words ? 4 : 0;
    Tag first = lookup->has_int64_ids && has_odd_words
                    ? TAG_ZERO
                    : typed_inputs_ids(lifter, first_word, &size);
    if (first == TAG_ZERO)
        return NULL;
    Keyed *order = scratch(lifter, Keyed, lookup->count);
    for (size_t i = 0; i < lookup->count; i++)
        order[i] = (Keyed){first + (lookup->loads[i].id - first_word) / (size / 4), (uint32_t)i};
    return order;
}

static void lift_lookup(Lookup *lookup) {
    Lifter *lifter = lookup->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    ValueId table = survey_sample(lookup) ? find_table(lookup) : NO_VALUE;
    Keyed *order = table == NO_VALUE ? NULL : order_by_id(lookup);
    if (!order)
        return;
    Tag *ids = scratch(lifter, Tag, lookup->count);
    size_t id_count = 0;
    FOR_EACH_GROUP (lifter, group, order, lookup->count)
        ids[id_count++] = (Tag)group.items[0].key;
    Shape shape = view_natural_shape(lifter, ids, id_count);
    if (shape.rank == MAX_RANK)
        shape = SHAPE(1, (int64_t)id_count);
    ValueId indices = build_indices(lookup, view_build(lifter, ids, shape, NULL));
    Tag row = lifter_elements(lifter, lifter_add(lifter, OP_GATHER, NULL, table, indices), true);
    for (size_t i = 0; i < lookup->count; i++) {
        const Load *load = &lookup->loads[order[i].item];
        if (i > 0 && order[i].key != order[i - 1].key)
            row += (Tag)lookup->columns.width;
        lookup->nodes->states[load->node] = row + (Tag)load->column;
    }
}

void lookups_lift(RegionNodes *nodes, const Keyed *members, size_t count) {
    Lifter *lifter = nodes->lifter;
    Load *loads = find_loads(nodes, members, &count);
    uint64_t *addresses = scratch(lifter, uint64_t, count);
    for (size_t done = 0; done < count;) {
        Lookup lookup = {.nodes = nodes, .lifter = lifter, .loads = loads + done};
        take_table(&lookup, count - done, addresses);
        lift_lookup(&lookup);
        done += lookup.count;
    }
}
