#include "lift/sum_check.h"

#include "support/vectorised.h"

static uint32_t hash_of(const Lifter *lifter, const FactorHashes *factors, Tag element) {
    if (factors && factors->count > 0) {
        uint32_t number = tensor_number(lifter->tensors, element);
        if (number < factors->count && factors->by_tensor[number])
            return factors->by_tensor[number][element - lifter->tensors->all.items[number].first];
    }
    return lifter->tensors->has_buffers ? digest_of_element(lifter->formula, element)
                                        : DIGEST_OF_TAG(lifter->formula->seed, element);
}

uint32_t sum_digest(const Lifter *lifter, const Sums *sums, size_t sum) {
    uint32_t digest = sums->elided ? sums->elided[sum] : 0;
    FOR_EACH_PRODUCT (sums, sum, i)
        digest += hash_of(lifter, sums->factors, sums->products[i].x) *
                  DIGEST_OF_TAG(lifter->formula->seed, sums->products[i].w);
    return digest;
}

OperandHashes operand_hashes_new(Lifter *lifter, const FactorHashes *factors, const MapView *view,
                                 const Tag *channels, int64_t groups, int64_t group_size) {
    int64_t area = map_area(view);
    int64_t maps = view->batch * groups;
    OperandHashes operand = {*view, groups, group_size,
                             scratch(lifter, uint32_t, (size_t)(maps * area * group_size))};
    for (int64_t i = 0; i < maps * group_size; i++) {
        MapPoint point = {
            channels[i % (groups * group_size)], (int32_t)(i / group_size / groups), {0}};
        Tag first = map_element(lifter->tensors, view, point);
        point.at[max_of(view->rank - 1, 0)] = 1;
        Tag step = map_element(lifter->tensors, view, point) - first;
        uint32_t *hashes = operand.hashes + i / group_size * area * group_size + i % group_size;
        for (int64_t k = 0; k < area; k++)
            hashes[k * group_size] = hash_of(lifter, factors, first + (Tag)k * step);
    }
    return operand;
}

Reach reach_of_window(int64_t origin, int64_t kernel, int64_t dilation, int64_t size) {
    int64_t first = origin < 0 ? (dilation - 1 - origin) / dilation : 0;
    int64_t end = origin + (kernel - 1) * dilation < size
                      ? kernel
                      : (size - origin + dilation - 1) / dilation;
    return (Reach){kernel, max_of(end - first, 0), first, 1, origin + first * dilation, dilation};
}

VECTORISED uint32_t window_digest(const OperandHashes *operand, int64_t batch, int64_t group,
                                  const Reach *reach, const uint32_t *weights) {
    // A map of lower rank gets leading axes of size 1.
    Reach axes[MAX_SPATIAL_RANK];
    int64_t sizes[MAX_SPATIAL_RANK];
    for (int axis = 0, own = operand->view.rank - MAX_SPATIAL_RANK; axis < MAX_SPATIAL_RANK;
         axis++, own++) {
        axes[axis] = own < 0 ? (Reach){1, 1, 0, 1, 0, 1} : reach[own];
        sizes[axis] = own < 0 ? 1 : operand->view.size[own];
    }
    // Along the last axis, neighbouring taps are as a rule one run of channels.
    Reach last = axes[2];
    bool is_one_run = last.tap_step == 1 && last.at_step == 1;
    int64_t length = operand->channels * (is_one_run ? last.count : 1);
    int64_t map = batch * operand->groups + group;
    uint32_t digest = 0;
    for (int64_t i = 0; i < axes[0].count; i++) {
        for (int64_t j = 0; j < axes[1].count; j++) {
            int64_t row = (map * sizes[0] + axes[0].at + i * axes[0].at_step) * sizes[1] +
                          axes[1].at + j * axes[1].at_step;
            int64_t kernel_row = (axes[0].tap + i * axes[0].tap_step) * axes[1].kernel +
                                 axes[1].tap + j * axes[1].tap_step;
            for (int64_t k = 0; k < (is_one_run ? 1 : last.count); k++) {
                const uint32_t *x =
                    operand->hashes +
                    (row * sizes[2] + last.at + k * last.at_step) * operand->channels;
                const uint32_t *w =
                    weights +
                    (kernel_row * last.kernel + last.tap + k * last.tap_step) * operand->channels;
                for (int64_t c = 0; c < length; c++)
                    digest += x[c] * w[c];
            }
        }
    }
    return digest;
}
