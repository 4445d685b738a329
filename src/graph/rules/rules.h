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

enum { ANY_OP = OP_COUNT };

// X(name, phase, rule, the operators of the nodes that it is tried on). On each node, the first
// rule that matches wins.
#define REWRITE_RULES(X)                                                                     \
    X("reshape-constant", PHASE_VIEWS, rule_reshape_constant, OP_RESHAPE, OP_FLATTEN)        \
    X("fold-constants", PHASE_FUSION, rule_fold_constants, ANY_OP)                           \
    X("merge-reshapes", PHASE_VIEWS, rule_merge_reshapes, OP_RESHAPE, OP_FLATTEN)            \
    X("merge-transposes", PHASE_VIEWS, rule_merge_transposes, OP_TRANSPOSE)                  \
    X("idle-move", PHASE_VIEWS, rule_idle_move, ANY_OP)                                      \
    X("idle-bound", PHASE_VIEWS, rule_idle_bound, OP_MAX, OP_MIN)                            \
    X("softmax", PHASE_VIEWS, rule_softmax, OP_MUL, OP_DIV)                                  \
    X("log-softmax", PHASE_VIEWS, rule_log_softmax, OP_SUB)                                  \
    X("late-division", PHASE_VIEWS, rule_late_division, OP_MUL, OP_DIV)                      \
    X("lrn", PHASE_VIEWS, rule_lrn, OP_MUL, OP_DIV)                                          \
    X("gated-weights", PHASE_VIEWS, rule_gated_weights, OP_CONV)                             \
    X("join-slices", PHASE_VIEWS, rule_join_slices, OP_CONCAT)                               \
    X("merge-slices", PHASE_VIEWS, rule_merge_slices, OP_SLICE)                              \
    X("sink-slice", PHASE_VIEWS, rule_sink_slice, OP_SLICE)                                  \
    X("crop-pixels", PHASE_VIEWS, rule_crop_pixels, OP_SLICE)                                \
    X("doubled-product", PHASE_VIEWS, rule_doubled_product, OP_MUL)                          \
    X("few-multiples", PHASE_VIEWS, rule_few_multiples, OP_REDUCE_SUM)                       \
    X("weighted-steps", PHASE_VIEWS, rule_weighted_steps, OP_CONV)                           \
    X("batch-norm", PHASE_NORMS, rule_batch_norm, OP_ADD)                                    \
    /* Before neutral-operand, which would remove a bias of zeros. */                        \
    X("bias", PHASE_FUSION, rule_bias, OP_ADD)                                               \
    X("bias-past-residual", PHASE_FUSION, rule_bias_past_residual, OP_ADD)                   \
    X("layer-norm", PHASE_FUSION, rule_layer_norm, OP_MUL, OP_DIV)                           \
    X("layer-norm-parameters", PHASE_FUSION, rule_layer_norm_parameters, OP_MUL, OP_ADD)     \
    X("folded-batch-norm", PHASE_FUSION, rule_folded_batch_norm, OP_ADD)                     \
    X("upsampling", PHASE_FUSION, rule_upsampling, ANY_OP)                                   \
    X("neutral-operand", PHASE_FUSION, rule_neutral_operand, OP_ADD, OP_SUB, OP_MUL, OP_DIV) \
    X("finite-operand", PHASE_FUSION, rule_finite_operand, OP_WHERE, OP_SUB)                 \
    X("spread-nan", PHASE_FUSION, rule_spread_nan, OP_WHERE)                                 \
    X("negation", PHASE_FUSION, rule_negation, OP_SUB, OP_MUL)                               \
    X("rounding", PHASE_FUSION, rule_rounding, ANY_OP)                                       \
    X("passed-nan", PHASE_FUSION, rule_passed_nan, OP_WHERE)                                 \
    X("select-extreme", PHASE_FUSION, rule_select_extreme, OP_WHERE)                         \
    /* Before relu, which would take half of it. */                                          \
    X("clip", PHASE_FUSION, rule_clip, OP_MIN, OP_MAX, OP_RELU)                              \
    X("relu", PHASE_FUSION, rule_relu, OP_MAX)                                               \
    X("leaky-select", PHASE_FUSION, rule_leaky_select, OP_WHERE)                             \
    X("leaky-max", PHASE_FUSION, rule_leaky_max, OP_MAX)                                     \
    X("flat-leak", PHASE_FUSION, rule_flat_leak, OP_LEAKY_RELU)                              \
    X("safe-estimate", PHASE_FUSION, rule_safe_estimate, OP_DIV, OP_SQRT)                    \
    X("failing-estimate", PHASE_LOWERING, rule_failing_estimate, OP_DIV, OP_SQRT)            \
    X("safe-limit", PHASE_FUSION, rule_safe_limit, OP_EXP)                                   \
    X("passed-limit", PHASE_LOWERING, rule_passed_limit, OP_EXP)                             \
    X("clamped-exp", PHASE_LOWERING, rule_clamped_exp, OP_EXP, OP_LOG)                       \
    X("sigmoid", PHASE_FUSION, rule_sigmoid, OP_DIV)                                         \
    X("approximation", PHASE_FUSION, rule_approximation, ANY_OP)                             \
    X("activation", PHASE_NAMING, rule_activation, ANY_OP)                                   \
    X("average-pool", PHASE_FUSION, rule_average_pool, OP_MUL, OP_DIV)                       \
    X("mean", PHASE_FUSION, rule_mean, OP_MUL, OP_DIV)                                       \
    X("global-pool", PHASE_LOWERING, rule_global_pool, OP_REDUCE_MEAN, OP_AVERAGE_POOL,      \
      OP_REDUCE_MAX, OP_MAX_POOL)                                                            \
    X("lower-sum-pool", PHASE_LOWERING, rule_lower_sum_pool, OP_SUM_POOL)                    \
    X("wide-pool-pads", PHASE_LOWERING, rule_wide_pool_pads, OP_MAX_POOL)                    \
    X("hoist-concat", PHASE_LOWERING, rule_hoist_concat, OP_CONCAT)                          \
    X("stack-steps", PHASE_LOWERING, rule_stack_steps, OP_CONCAT)                            \
    X("ceil-mode", PHASE_SPELLING, rule_ceil_mode, OP_MAX_POOL, OP_AVERAGE_POOL)             \
    X("leading-ones", PHASE_SPELLING, rule_leading_ones, ANY_OP)                             \
    X("channels-last", PHASE_SPELLING, rule_channels_last, OP_GEMM)                          \
    X("flatten", PHASE_SPELLING, rule_flatten, OP_RESHAPE)                                   \
    /* Last, because it remembers the node, which must not change afterwards. */             \
    X("merge-duplicates", PHASE_VIEWS, rule_merge_duplicates, ANY_OP)

#define X(name, phase, rule, ...) Rule rule;
REWRITE_RULES(X)
#undef X

Pass pass_settle_shapes, pass_gate_conv, pass_recurrent, pass_split, pass_share_constants;
