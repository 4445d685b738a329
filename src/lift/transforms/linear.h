// The part of a region's formula that is linear in one map, as for a convolution by a transform.
//
// It is evaluated on two made-up maps, in which each channel is a random multiple of one random
// plane. That needs no list of the products that a sum has left out: they all take the same
// combination of a tile, each from another channel, which the sum's digest confirms.
#pragma once

#include "lift/map_view.h"
#include "lift/region_nodes.h"

enum { FIELDS = 2 };

typedef struct {
    double values[FIELDS]; // on those maps, without the offset
    // A hash of a combination's coefficients and positions, whatever the channel and the order of
    // its steps. A sum over channels has a hash of its factors' form, whatever its weights. So the
    // results of all filters at one position have one form.
    uint64_t form;
    Tag weight;       // one of those in it; TAG_ZERO for a mere combination
    float offset;     // the constant in it
    uint16_t channel; // counted from 1; 0 if it has several
    bool is_linear : 1;
    bool joins_sums : 1;      // it combines the sums of several forms, as a result does
    bool has_linear_user : 1; // the rest is for the caller
    bool has_other_user : 1;
    bool is_needed : 1;
    bool follows_result : 1;
} Linear;

typedef struct {
    RegionNodes *nodes;
    Lifter *lifter;
    Tensor source;
    MapView view;
    MapLocator locator;
    size_t channel_count;
    Tag *channels;      // in order
    double *multiples;  // of the plane, by channel
    Linear *all;        // by node
    Tag *layer_parents; // by weight: towards the one that stands for its filter of the whole layer
    Tag *row_parents;   // likewise for its row, the weights of one sum over channels
    uint32_t *row_starts; // by such a weight: where its row is in `rows`, plus one
    Tag *rows;            // each by channel
    size_t row_size;      // of all together
} LinearFormula;

// False if the formula has no sums of combinations, or if no view of their source fits.
bool linear_analyse(LinearFormula *linear, RegionNodes *nodes);
// What the made-up plane holds.
double linear_plane(int field, const MapPoint *point);
// Equal for the weights that go into the same channel of the results.
Tag linear_filter_of(const LinearFormula *linear, Tag weight);
// An element too is linear.
Linear linear_of(LinearFormula *linear, Tag tag);

// The products that an EXPR_ELIDED stands for: those of a row's channels from `begin` to `end`,
// other than the `listed` ones, which are nodes further down its chain.
typedef struct {
    const Tag *row;
    size_t begin, end;
    Tag factor; // one that has their form
} Tally;

// False if it is no such sum.
bool linear_read_tally(LinearFormula *linear, Tag node, Tally *tally);
// Steps to the next listed product, from the tally's own node at first. TAG_ZERO at the end.
Tag linear_next_listed(LinearFormula *linear, const Tally *tally, Tag node);

// tallies.c: gives values to the nodes, and takes `is_linear` from the sums that are not as assumed
void linear_evaluate(LinearFormula *linear);

// responses.c: what one node makes of each element of a tile.
enum { TILE_SIDE = 12, TILE_AREA = TILE_SIDE * TILE_SIDE };

typedef struct {
    MapPoint corner; // of the tile
    // By row, column and channel. The caller provides twice that much room.
    double *coefficients;
    int form_count; // how many combinations of each channel have gone into it
} Response;

// `forms` is a cache that starts empty. False if the node reaches beyond one tile.
bool linear_response(LinearFormula *linear, Map *forms, Tag node, Response *response);

static inline Tag union_root(Tag *parents, Tag item) {
    for (; parents[item] != TAG_ZERO; item = parents[item])
        if (parents[parents[item]] != TAG_ZERO)
            parents[item] = parents[parents[item]];
    return item;
}

// A node as factor * a + b. Either may be TAG_ZERO.
typedef struct {
    Tag a, weight, b; // without a weight the factor is 1 or -1
    double factor;
} LinearStep;

// False for any other node, and for a tally.
bool linear_step(const Formula *formula, Tag node, LinearStep *step);
