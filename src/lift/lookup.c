// Loads from a table at addresses that depend on an integer input.
#include "lift/region_nodes.h"

void lookups_lift(RegionNodes *nodes, const Keyed *members, size_t count) {
    for (size_t i = 0; i < count; i++)
        nodes->states[members[i].item] = unlifted(UNLIFTED_ELEMENTWISE);
}
