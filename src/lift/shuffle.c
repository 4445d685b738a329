// Channel shuffles of several tensors. An operand may show only a part of one, and take slabs from
// earlier ones, many blocks deep. So each shuffle is built whole, and kept for later operands.
#include "lift/slabs.h"

// ShuffleNets have up to 8 groups. A table of more segments is left to view.c.
enum { MAX_GROUPS = 8, MAX_SEGMENTS = 8 };

// Neighbouring slabs of a tensor or of an earlier shuffle.
typedef struct {
    ValueId value;
    Tag first;      // of the tensor
    int64_t length; // of the value, in slabs
    int64_t start, count;
    const Shuffle *shuffle;
} Run;

// Part of the table, whose slabs come from the runs in turn.
typedef struct {
    int groups;
    int64_t count;
    Run runs[MAX_GROUPS];
} Segment;

// Whether each slab is a whole one of its tensor, so that its first element names it.
static bool has_whole_slabs(const Lifter *lifter, const Slabs *slabs) {
    for (int64_t slab = 0; slab < slabs->count; slab++) {
        Tag first = *slab_row(slabs, 0, slab);
        const Tensor *tensor = tag_is_dynamic(first) ? tensor_of(lifter->tensors, first) : NULL;
        if (!tensor || tensor->size % (slabs->outer * slabs->inner) != 0 ||
            (first - tensor->first) % slabs->inner != 0 ||
            first - tensor->first >= tensor->size / slabs->outer)
            return false;
        for (int64_t outer = 0; outer < slabs->outer; outer++)
            for (int64_t i = 0; i < slabs->inner; i++)
                if (slab_row(slabs, outer, slab)[i] !=
                    first + outer * (tensor->size / slabs->outer) + i)
                    return false;
    }
    return true;
}

static Tag run_slab(const Slabs *slabs, const Run *run, int64_t index) {
    return run->shuffle ? run->shuffle->slabs[index] : run->first + (Tag)(index * slabs->inner);
}

static void extend(const Slabs *slabs, int64_t begin, int step, Run *run) {
    while (run->start + run->count < run->length && begin + run->count * step < slabs->count &&
           run_slab(slabs, run, run->start + run->count) ==
               *slab_row(slabs, 0, begin + run->count * step))
        run->count++;
}

// The longest run among the slabs from `begin` on, `step` apart.
static Run find_run(const Lifter *lifter, const Slabs *slabs, int64_t begin, int step) {
    Tag first = *slab_row(slabs, 0, begin);
    const Tensor *tensor = tensor_of(lifter->tensors, first);
    Run best = {tensor->value, tensor->first, tensor->size / (slabs->outer * slabs->inner),
                .start = (first - tensor->first) / slabs->inner};
    extend(slabs, begin, step, &best);
    for (size_t i = lifter->tensors->shuffles.count; i-- > 0;) {
        const Shuffle *shuffle = lifter->tensors->shuffles.items[i];
        if (shuffle->outer != slabs->outer || shuffle->inner != slabs->inner)
            continue;
        Run run = {shuffle->value, .length = shuffle->count, .shuffle = shuffle};
        while (run.start < run.length && shuffle->slabs[run.start] != first)
            run.start++;
        extend(slabs, begin, step, &run);
        if (run.count > best.count)
            best = run;
    }
    return best;
}

// A tensor that is shuffled with itself is left to slice.c.
static Segment find_segment(const Lifter *lifter, const Slabs *slabs, int64_t begin) {
    Segment best = {0};
    for (int groups = 1; groups <= MAX_GROUPS && begin + groups <= slabs->count; groups++) {
        Segment segment = {.groups = groups, .count = slabs->count - begin};
        for (int k = 0; k < groups; k++) {
            segment.runs[k] = find_run(lifter, slabs, begin + k, groups);
            segment.count = min_of(segment.count, k + groups * segment.runs[k].count);
            for (int earlier = 0; earlier < k; earlier++)
                if (segment.runs[earlier].value == segment.runs[k].value)
                    segment.count = 0;
        }
        if (segment.count > best.count && (groups == 1 || segment.count >= 2L * groups))
            best = segment;
    }
    return best;
}

// Widens the runs to `length` slabs each, if the segment is then the part of their shuffle that
// begins at slab `offset`.
static bool widen(const Segment *segment, int64_t length, int64_t offset, Run *whole) {
    for (int k = 0; k < segment->groups; k++) {
        Run run = segment->runs[k];
        run.start -= (offset + k) / segment->groups;
        run.count = length;
        if (run.start < 0 || run.start % length != 0 || run.start + length > run.length)
            return false;
        whole[(offset + k) % segment->groups] = run;
    }
    return offset + segment->count <= length * segment->groups;
}

// Finds the shuffle in which one of the tensors is whole. Returns where the segment lies in it.
static int64_t complete(const Segment *segment, Run *whole) {
    for (int k = 0; k < segment->groups; k++) {
        const Run *anchor = &segment->runs[k];
        for (int group = 0; group < segment->groups && !anchor->shuffle; group++) {
            int64_t offset = anchor->start * segment->groups + group - k;
            if (offset >= 0 && widen(segment, anchor->length, offset, whole))
                return offset;
        }
    }
    return -1;
}

static ValueId take_run(Lifter *lifter, const Slabs *slabs, const Run *run) {
    Shape shape = slabs->shape;
    shape.dims[slabs->axis] = run->length;
    ValueId value = lifter_reshape(lifter, run->value, shape);
    Attributes attributes = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        attributes.slice.step[axis] = 1;
        attributes.slice.count[axis] = axis == slabs->axis ? run->count : shape.dims[axis];
    }
    attributes.slice.start[slabs->axis] = run->start;
    return run->count == run->length ? value
                                     : lifter_node(lifter, OP_SLICE, &value, 1, &attributes);
}

static void remember(Lifter *lifter, const Slabs *slabs, const Run *runs, int groups,
                     ValueId value) {
    int64_t count = groups * runs[0].count;
    Shuffle *shuffle = malloc(sizeof *shuffle + (size_t)count * sizeof(Tag));
    if (!shuffle || !list_push(&lifter->tensors->shuffles, shuffle)) {
        free(shuffle);
        arena_give_up(&lifter->arena);
    }
    *shuffle = (Shuffle){value, slabs->outer, count, slabs->inner};
    for (int64_t i = 0; i < count; i++)
        shuffle->slabs[i] = run_slab(slabs, &runs[i % groups], runs[i % groups].start + i / groups);
}

// Concat, Reshape, Transpose and Reshape, as frameworks write it.
static ValueId add_shuffle(Lifter *lifter, const Slabs *slabs, const Run *runs, int groups) {
    ValueId parts[MAX_GROUPS];
    for (int k = 0; k < groups; k++)
        parts[k] = take_run(lifter, slabs, &runs[k]);
    int axis = slabs->axis;
    Attributes attributes = {.axis = axis};
    ValueId value = lifter_node(lifter, OP_CONCAT, parts, (size_t)groups, &attributes);
    Shape joined = lifter_shape(lifter, value);
    Shape grouped = joined;
    shape_split_axis(&grouped, axis, runs[0].count);
    for (int i = 0; i < grouped.rank; i++)
        attributes.perm[i] = i + (i == axis) - (i == axis + 1);
    value = lifter_add(lifter, OP_TRANSPOSE, &attributes, lifter_reshape(lifter, value, grouped));
    value = lifter_reshape(lifter, value, joined);
    remember(lifter, slabs, runs, groups, value);
    return value;
}

// A shuffle that cannot be completed ends with its last whole turn.
static void trim(Segment *segment) {
    Run whole[MAX_GROUPS];
    if (segment->groups > 1 && complete(segment, whole) < 0)
        segment->count -= segment->count % segment->groups;
}

static ValueId build_segment(Lifter *lifter, const Slabs *slabs, const Segment *segment) {
    if (segment->groups == 1)
        return take_run(lifter, slabs, segment->runs);
    Run whole[MAX_GROUPS] = {0};
    int64_t offset = complete(segment, whole);
    for (int k = 0; offset < 0 && k < segment->groups; k++) {
        whole[k] = segment->runs[k];
        whole[k].count = segment->count / segment->groups;
    }
    Run part = {add_shuffle(lifter, slabs, whole, segment->groups),
                .length = segment->groups * whole[0].count, .start = max_of(offset, 0),
                .count = segment->count};
    return take_run(lifter, slabs, &part);
}

ValueId shuffle_build(Lifter *lifter, const Slabs *slabs) {
    if (slabs->shape.rank == MAX_RANK || !has_whole_slabs(lifter, slabs))
        return NO_VALUE;
    Segment segments[MAX_SEGMENTS];
    size_t count = 0;
    bool is_shuffled = false;
    for (int64_t begin = 0; begin < slabs->count; begin += segments[count++].count) {
        if (count == MAX_SEGMENTS)
            return NO_VALUE;
        segments[count] = find_segment(lifter, slabs, begin);
        trim(&segments[count]);
        is_shuffled |= segments[count].groups > 1 || segments[count].runs[0].shuffle;
    }
    if (!is_shuffled)
        return NO_VALUE;
    ValueId parts[MAX_SEGMENTS];
    for (size_t i = 0; i < count; i++)
        parts[i] = build_segment(lifter, slabs, &segments[i]);
    return count == 1
               ? parts[0]
               : lifter_node(lifter, OP_CONCAT, parts, count, &(Attributes){.axis = slabs->axis});
}
