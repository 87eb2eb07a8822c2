#pragma once

#include <vector>

#include "rewrite/journal.h"

/// The planner's choices, which are logged and switched as rewrites are.
namespace plumb::plan {

inline constexpr rewrite::RuleInfo kFuseEpilogue{
    "fuse-epilogue", false, "Computes a node inside the convolution or product before it."};
inline constexpr rewrite::RuleInfo kFuseElementwise{
    "fuse-elementwise", false, "Computes a node and its reader in one kernel."};
inline constexpr rewrite::RuleInfo kFuseReduction{
    "fuse-reduction", false, "Computes a reduction and its neighbour in one kernel."};
inline constexpr rewrite::RuleInfo kFollowLayout{
    "follow-layout", true, "Stores a tensor in its producer's order, such as channels-last."};
inline constexpr rewrite::RuleInfo kKeepWide{"keep-wide", false,
                                             "Keeps in fp32 what fp16 or bf16 would put at risk."};

inline constexpr rewrite::RuleInfo kSharePadded{
    "share-padded", false, "Reads a tensor from inside its padded copy, so only that is stored."};

inline constexpr rewrite::RuleInfo kHoistShortcut{
    "hoist-shortcut", false, "Runs a shortcut's product beside the long branch, and not after it."};
inline constexpr rewrite::RuleInfo kAddInNorm{
    "add-in-norm", false,
    "Adds a residual inside the norm that reads it, so the sum is not rounded."};

inline constexpr rewrite::RuleInfo kSplitProduct{
    "split-product", false, "Computes an fp16x3 or bf16x3 product from three products of halves."};

inline constexpr rewrite::RuleInfo kFuseRecurrence{
    "fuse-recurrence", false,
    "Runs all steps of an LSTM, GRU or RNN in one kernel, not in a loop."};

inline constexpr rewrite::RuleInfo kUpdateInPlace{
    "update-in-place", true, "Appends or scatters to state where it lies, instead of copying it."};

inline constexpr rewrite::RuleInfo kConcatInPlace{
    "concat-in-place", false,
    "Has each part of a Concat written into the whole by its own kernel."};

inline constexpr rewrite::RuleInfo kSplitInPlace{
    "split-in-place", true, "Has a convolution read part of a tensor where it lies."};
inline constexpr rewrite::RuleInfo kCropLast{
    "crop-last", false,
    "Applies a convolution's bias and activation before its result is cropped."};
inline constexpr rewrite::RuleInfo kFusePrologue{
    "fuse-prologue", false, "Computes a node as the convolution after it loads its input."};

inline std::vector<rewrite::RuleInfo> choices() {
  return {kFuseEpilogue,   kFuseElementwise, kFuseReduction, kFollowLayout,  kKeepWide,
          kSharePadded,    kAddInNorm,       kSplitProduct,  kHoistShortcut, kUpdateInPlace,
          kFuseRecurrence, kConcatInPlace,   kSplitInPlace,  kFusePrologue,  kCropLast};
}

}  // namespace plumb::plan
