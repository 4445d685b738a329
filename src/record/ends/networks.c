// Tells several networks in one run from one network with several branches. Both fall apart into
// groups of layers that share no result. But between networks, the program leaves the function
// that calls the layers.
#include <limits.h>

#include "record/recorder.h"
#include "support/bits.h"

typedef struct {
    size_t contractions;
    bool is_deep; // one of them works on another's results
    size_t reach; // the last layer that uses a contraction's result from here
} RegionFacts;

// Layers that share results. Depths are those of the call stack.
typedef struct {
    Network network;
    int depth;        // the least from its first contraction to its last
    int depth_before; // the least since the group before
    bool is_deep;
} Group;

static void gather_facts(const Recording *recording, bool *follows, RegionFacts *facts) {
    const Graph *graph = &recording->graph;
    FOR_EACH (const Node *, node, &graph->nodes) {
        follows[node->output] = is_contraction(recording, node);
        facts[node->region].contractions += follows[node->output];
        FOR_EACH (const ValueId *, operand, &node->inputs) {
            facts[node->region].is_deep |= follows[*operand] && is_contraction(recording, node);
            follows[node->output] |= follows[*operand];
            if (follows[*operand] && recording->regions.items[node->region].is_layer)
                facts[region_of(graph, *operand)].reach = (size_t)node->region;
        }
    }
}

// Follows first operands back from a contraction of the region.
static const DataFile *input_of(const Recorder *recorder, size_t region) {
    const Graph *graph = &recorder->recording->graph;
    const Subject *subject = recorder->session.subject;
    FOR_EACH (const Node *, node, &graph->nodes) {
        if ((size_t)node->region != region || !is_contraction(recorder->recording, node))
            continue;
        ValueId id = node->output;
        while (graph_producer(graph, id) && graph_producer(graph, id)->inputs.count > 0)
            id = graph_producer(graph, id)->inputs.items[0];
        for (size_t k = 0; k < subject->input_count; k++)
            if (graph->inputs.items[k] == id)
                return subject->inputs[k].file;
    }
    return subject->inputs[0].file;
}

static void merge(Group *group, const Group *next) {
    group->network.last_region = next->network.last_region;
    group->network.contractions += next->network.contractions;
    group->depth = (int)min_of(group->depth, min_of(next->depth, next->depth_before));
    group->is_deep |= next->is_deep;
}

static bool are_apart(const Group *group, const Group *next) {
    return group->is_deep && next->is_deep &&
           next->depth_before < min_of(group->depth, next->depth);
}

// Returns how many groups share no result.
static size_t find_groups(const Recording *recording, const RegionFacts *facts, Group *groups) {
    size_t count = 0;
    size_t reach = 0;
    int depth = INT_MAX;
    for (size_t i = 0; i < recording->regions.count; i++) {
        const Region *region = &recording->regions.items[i];
        depth = (int)min_of(depth, region->depth_before);
        Group next = {{i, i, facts[i].contractions, region->code, NULL},
                      region->depth,
                      depth,
                      facts[i].is_deep};
        if (facts[i].contractions > 0 && count > 0 && reach >= i)
            merge(&groups[count - 1], &next);
        else if (facts[i].contractions > 0)
            groups[count++] = next;
        depth = (int)min_of(facts[i].contractions > 0 ? INT_MAX : depth, region->depth_after);
        reach = facts[i].reach > reach ? facts[i].reach : reach;
    }
    return count;
}

bool recorder_find_networks(Recorder *recorder, bool *follows, Error *error) {
    Recording *recording = recorder->recording;
    AUTO_FREE RegionFacts *facts = array_new(RegionFacts, recording->regions.count + 1);
    AUTO_FREE Group *groups = array_new(Group, recording->regions.count + 1);
    if (!facts || !groups)
        return error_no_memory(error);
    gather_facts(recording, follows, facts);
    size_t count = find_groups(recording, facts, groups);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++) {
        if (!recorder->options->interface && !recorder->session.subject->is_followed_to_exit &&
            are_apart(&groups[kept - 1], &groups[i]))
            groups[kept++] = groups[i];
        else
            merge(&groups[kept - 1], &groups[i]);
    }
    if (count == 0 && recording->regions.count > 0)
        groups[0].network.code = recording->regions.items[0].code;
    for (size_t i = 0; i < kept; i++) {
        groups[i].network.input = input_of(recorder, groups[i].network.first_region);
        if (!list_push(&recording->networks, groups[i].network))
            return error_no_memory(error);
    }
    recording->network = recorder->options->network < kept ? recorder->options->network : kept - 1;
    return true;
}
