// The rules, by family. docs/rewrites.md lists them, and rewrite.c gives their order.
#pragma once

#include "graph/rules/match.h"
#include "graph/rules/rewriter.h"

// A rule looks at one node and what lies upstream of it. It returns NO_VALUE, or a value with the
// same row-major contents as the node's output, which it may build with up to RULE_ROOM
// constructor calls for each of the node's inputs. Pointers into the graph last that long.
typedef ValueId Rule(Rewriter *rewriter, const Node *node);

// A pass changes the whole graph at once, and adds what it changed to `hits`.
typedef bool Pass(Rewriter *rewriter, int *hits);

// moves.c
Rule rule_merge_reshapes, rule_merge_transposes, rule_idle_move, rule_flatten, rule_leading_ones;
// constants.c
Rule rule_reshape_constant, rule_fold_constants;
// duplicates.c
Rule rule_merge_duplicates;
Pass pass_share_constants;
// concats.c
Rule rule_hoist_concat, rule_join_slices;
Pass pass_split;
// slices.c
Rule rule_sink_slice, rule_merge_slices;
// gated_weights.c
Rule rule_gated_weights;
// channels_last.c
Rule rule_channels_last;
// upsampling.c
Rule rule_upsampling;
// lrn.c
Rule rule_lrn;
// batch_norm.c
Rule rule_batch_norm, rule_folded_batch_norm;
// layer_norm.c
Rule rule_layer_norm, rule_layer_norm_parameters;
// approximations.c
Rule rule_approximation;
// refinements.c
Rule rule_safe_estimate, rule_failing_estimate;
// roundings.c
Rule rule_rounding;
// arithmetic.c
Rule rule_bias, rule_bias_past_residual;
Rule rule_neutral_operand, rule_idle_bound, rule_negation, rule_doubled_product, rule_few_multiples,
    rule_weighted_steps;
// activations.c
Rule rule_passed_nan, rule_select_extreme, rule_clip, rule_relu, rule_leaky_select, rule_leaky_max,
    rule_sigmoid, rule_activation;
// softmax.c
Rule rule_softmax, rule_log_softmax;
// pools.c
Rule rule_average_pool, rule_mean, rule_global_pool, rule_lower_sum_pool, rule_wide_pool_pads,
    rule_ceil_mode;
// shapes.c
Pass pass_settle_shapes;
// gates.c
Pass pass_gate_conv;
