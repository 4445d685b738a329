// The table of rules, which rewrite.c applies. docs/rewrites.md says what each does.
#pragma once

#include "graph/rules/pattern.h"
#include "graph/rules/rewriter.h"

// A rule looks at one node and what lies upstream of it. It returns NO_VALUE, or a value with the
// same row-major contents as the node's output, which it may build with up to RULE_ROOM
// constructor calls for each of the node's inputs. Pointers into the graph last that long.
typedef ValueId Rule(Rewriter *rewriter, const Node *node);

// A pass changes the whole graph at once, and returns the number of its changes.
typedef int Pass(Rewriter *rewriter);

// A rule is in force from its phase on.
typedef enum {
    PHASE_VIEWS,    // before shapes are settled
    PHASE_NORMS,    // while the arithmetic on constants still shows a batch norm's four vectors
    PHASE_FUSION,   // everything else that makes one operator of several
    PHASE_NAMING,   // once no polynomial needs its bounds any more, which a name could swallow
    PHASE_LOWERING, // for the pools that no pattern has claimed
    PHASE_SPELLING, // after shapes are settled for the last time
} Phase;

// On each node, the first rule that matches wins.
#define REWRITE_RULES(X)                                                         \
    X("reshape-constant", PHASE_VIEWS, rule_reshape_constant)                    \
    X("fold-constants", PHASE_FUSION, rule_fold_constants)                       \
    X("merge-reshapes", PHASE_VIEWS, rule_merge_reshapes)                        \
    X("merge-transposes", PHASE_VIEWS, rule_merge_transposes)                    \
    X("idle-move", PHASE_VIEWS, rule_idle_move)                                  \
    X("idle-bound", PHASE_VIEWS, rule_idle_bound)                                \
    X("softmax", PHASE_VIEWS, rule_softmax)                                      \
    X("log-softmax", PHASE_VIEWS, rule_log_softmax)                              \
    X("lrn", PHASE_VIEWS, rule_lrn)                                              \
    X("gated-weights", PHASE_VIEWS, rule_gated_weights)                          \
    X("join-slices", PHASE_VIEWS, rule_join_slices)                              \
    X("merge-slices", PHASE_VIEWS, rule_merge_slices)                            \
    X("sink-slice", PHASE_VIEWS, rule_sink_slice)                                \
    X("doubled-product", PHASE_VIEWS, rule_doubled_product)                      \
    X("few-multiples", PHASE_VIEWS, rule_few_multiples)                          \
    X("weighted-steps", PHASE_VIEWS, rule_weighted_steps)                        \
    X("batch-norm", PHASE_NORMS, rule_batch_norm)                                \
    /* Before neutral-operand, which would remove a bias of zeros. */            \
    X("bias", PHASE_FUSION, rule_bias)                                           \
    X("bias-past-residual", PHASE_FUSION, rule_bias_past_residual)               \
    X("layer-norm", PHASE_FUSION, rule_layer_norm)                               \
    X("layer-norm-parameters", PHASE_FUSION, rule_layer_norm_parameters)         \
    X("folded-batch-norm", PHASE_FUSION, rule_folded_batch_norm)                 \
    X("upsampling", PHASE_FUSION, rule_upsampling)                               \
    X("neutral-operand", PHASE_FUSION, rule_neutral_operand)                     \
    X("negation", PHASE_FUSION, rule_negation)                                   \
    X("rounding", PHASE_FUSION, rule_rounding)                                   \
    X("passed-nan", PHASE_FUSION, rule_passed_nan)                               \
    X("select-extreme", PHASE_FUSION, rule_select_extreme)                       \
    /* Before relu, which would take half of it. */                              \
    X("clip", PHASE_FUSION, rule_clip)                                           \
    X("relu", PHASE_FUSION, rule_relu)                                           \
    X("leaky-select", PHASE_FUSION, rule_leaky_select)                           \
    X("leaky-max", PHASE_FUSION, rule_leaky_max)                                 \
    X("safe-estimate", PHASE_FUSION, rule_safe_estimate)                         \
    X("failing-estimate", PHASE_LOWERING, rule_failing_estimate)                 \
    X("sigmoid", PHASE_FUSION, rule_sigmoid)                                     \
    X("approximation", PHASE_FUSION, rule_approximation)                         \
    X("activation", PHASE_NAMING, rule_activation)                               \
    X("average-pool", PHASE_FUSION, rule_average_pool)                           \
    X("mean", PHASE_FUSION, rule_mean)                                           \
    X("global-pool", PHASE_LOWERING, rule_global_pool)                           \
    X("lower-sum-pool", PHASE_LOWERING, rule_lower_sum_pool)                     \
    X("wide-pool-pads", PHASE_LOWERING, rule_wide_pool_pads)                     \
    X("hoist-concat", PHASE_LOWERING, rule_hoist_concat)                         \
    X("ceil-mode", PHASE_SPELLING, rule_ceil_mode)                               \
    X("leading-ones", PHASE_SPELLING, rule_leading_ones)                         \
    X("channels-last", PHASE_SPELLING, rule_channels_last)                       \
    X("flatten", PHASE_SPELLING, rule_flatten)                                   \
    /* Last, because it remembers the node, which must not change afterwards. */ \
    X("merge-duplicates", PHASE_VIEWS, rule_merge_duplicates)

#define X(name, phase, rule) Rule rule;
REWRITE_RULES(X)
#undef X

Pass pass_settle_shapes, pass_gate_conv, pass_split, pass_share_constants;
