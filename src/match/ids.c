// Ids that pick rows of a table. Compilers clamp or wrap them each in their own way, so an index is
// compared by the row that it picks for every id that is valid in the source.
#include "match/terms.h"

enum { MOST_STEPS = 64 }; // of the search for an id

static double value_of(const Algebra *algebra, Term term, AtomId id, double at);

static double value_of_atom(const Algebra *algebra, AtomId atom, AtomId id, double at) {
    return value_of(algebra, term_of_atom(atom, 1), id, at);
}

static double value_of_list(const Algebra *algebra, const Atom *atom, AtomId id, double at) {
    const Term *operands = algebra->lists.items + atom->operands;
    if (atom->kind == ATOM_SUM) {
        double total = 0;
        for (uint32_t k = 0; k < atom->form && !isnan(total); k++)
            total += operands[k].scale * value_of_atom(algebra, operands[k].atom, id, at);
        return total;
    }
    bool truncates;
    Op op = operator_of(atom, &truncates);
    double first = value_of(algebra, operands[0], id, at);
    if (op == OP_MOD)
        return remainder_of(first, value_of(algebra, operands[1], id, at), truncates);
    if (op == OP_WHERE && !isnan(first))
        return value_of(algebra, operands[first != 0 ? 1 : 2], id, at);
    return NAN;
}

// The term's value where the atom `id` has the value `at`. NAN if it depends on more than that.
static double value_of(const Algebra *algebra, Term term, AtomId id, double at) {
    if (!term.atom)
        return term.shift;
    const Atom *atom = atom_at(algebra, term.atom);
    double value = NAN;
    // An atom is newer than its operands.
    if (term.atom <= id) {
        value = term.atom == id ? at : NAN;
    } else if (atom->kind == ATOM_CURVE) {
        value = curve_value(algebra, atom, value_of_atom(algebra, atom->operands, id, at));
    } else if (atom->kind == ATOM_FUNCTION) {
        const Function *function = &algebra->functions.items[atom->form];
        double operand = value_of(algebra, function_operand(algebra, term.atom), id, at);
        value = isnan(operand) ? NAN : function_value(function->op, operand, function->exponent);
    } else if (atom->kind == ATOM_SUM || atom->kind == ATOM_OPERATOR) {
        value = value_of_list(algebra, atom, id, at);
    }
    return term.scale * value + term.shift;
}

// The atom, or the first below it, that has picked a row before.
static AtomId find_id(const Algebra *algebra, AtomId id, int *steps_left) {
    const Atom *atom = atom_at(algebra, id);
    if (!id || --*steps_left < 0 || map_find(&algebra->id_range_of, id))
        return *steps_left < 0 ? NO_ATOM : id;
    if (atom->kind == ATOM_CURVE || atom->kind == ATOM_FUNCTION)
        return find_id(algebra, atom->operands, steps_left);
    AtomId found = NO_ATOM;
    bool has_list = atom->kind == ATOM_SUM || atom->kind == ATOM_OPERATOR;
    for (uint32_t k = 0; has_list && !found && k < atom->form; k++)
        found = find_id(algebra, algebra->lists.items[atom->operands + k].atom, steps_left);
    return found;
}

static void add_range(Algebra *algebra, AtomId id, IdRange range) {
    MapValue *place = map_insert(&algebra->id_range_of, id);
    if (!place)
        arena_give_up(&algebra->arena);
    place->number = algebra->id_ranges.count;
    algebra_push(algebra, &algebra->id_ranges, range);
}

static bool list_rows(Algebra *algebra, Term index, int64_t rows, RowLookup *lookup) {
    size_t number = map_find(&algebra->id_range_of, lookup->id)->number;
    IdRange range = algebra->id_ranges.items[number];
    algebra_reserve(algebra, &algebra->picked_rows, (size_t)range.count);
    lookup->count = range.count;
    lookup->rows = algebra->picked_rows.items;
    for (int64_t i = 0; i < range.count; i++) {
        double row = value_of(algebra, index, lookup->id, (double)(range.first + i));
        if (isnan(row))
            return false;
        row += row < 0 ? (double)rows : 0;
        algebra->picked_rows.items[i] = row >= 0 && row < (double)rows ? (int32_t)row : -1;
    }
    return true;
}

Term ids_decide(Algebra *algebra, Term test) {
    int steps_left = MOST_STEPS;
    AtomId id = algebra->side == PROGRAM ? find_id(algebra, test.atom, &steps_left) : NO_ATOM;
    if (!id)
        return test;
    IdRange range = algebra->id_ranges.items[map_find(&algebra->id_range_of, id)->number];
    if (range.side != SOURCE)
        return test;
    double outcome = value_of(algebra, test, id, (double)range.first);
    for (int64_t i = 1; i < range.count; i++)
        if (value_of(algebra, test, id, (double)(range.first + i)) != outcome)
            return test;
    return isnan(outcome) ? test : term_of_integer(outcome);
}

RowLookup ids_pick_rows(Algebra *algebra, Term index, int64_t rows) {
    int steps_left = MOST_STEPS;
    RowLookup lookup = {find_id(algebra, index.atom, &steps_left), 0, NULL};
    if (lookup.id && list_rows(algebra, index, rows, &lookup))
        return lookup;
    if (index.scale != 1 || !(fabs(index.shift) < INT32_MAX))
        index = term_factor(algebra, index);
    if (!map_find(&algebra->id_range_of, index.atom))
        add_range(algebra, index.atom, (IdRange){-(int64_t)index.shift, rows, algebra->side});
    lookup.id = index.atom;
    list_rows(algebra, index, rows, &lookup);
    return lookup;
}
