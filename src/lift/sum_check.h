// Checks that a sum has exactly the products of its operator, by working out the digest (see
// expr/digest.h) that the operator would give it.
#pragma once

#include "expr/digest.h"
#include "lift/map_view.h"

// Of all the sum's products, known or not.
uint32_t sum_digest(const Lifter *lifter, const Sums *sums, size_t sum);

// The hashes of a layer's operand, by map, position and channel. Each group is a map of its own.
typedef struct {
    MapView view;
    int64_t groups, channels;
    uint32_t *hashes;
} OperandHashes;

// `channels` lists those of each group in turn. `factors` may be NULL.
OperandHashes operand_hashes_new(Lifter *lifter, const FactorHashes *factors, const MapView *view,
                                 const Tag *channels, int64_t groups, int64_t group_size);

// The taps of a kernel that meet the map along one axis, and where they meet it.
typedef struct {
    int64_t kernel; // the number of all its taps
    int64_t count;
    int64_t tap, tap_step;
    int64_t at, at_step;
} Reach;

// For a window whose first tap lies at `origin`, which is negative in the padding.
Reach reach_of_window(int64_t origin, int64_t kernel, int64_t dilation, int64_t size);

// `weights` has the hashes of one filter's, by tap and then by channel.
uint32_t window_digest(const OperandHashes *operand, int64_t batch, int64_t group,
                       const Reach *reach, const uint32_t *weights);
