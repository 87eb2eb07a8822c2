#include <array>

#include "rewrite/rule.h"

namespace plumb::rewrite {

extern const Rule kRemoveIdentity, kFoldExactConstants, kFoldConstants, kShareCommon,
    kSinkBroadcast, kMergeCasts, kMergeViews, kMergeSlices, kGatherToSlice, kDecideComparison,
    kSimplifyArithmetic, kRaiseGelu, kRaiseGeluTanh, kRaiseSilu, kRaiseSoftmax, kRaiseNorm,
    kRaiseAttention, kAttentionScale, kAttentionMask, kGroupQueries, kFoldScale, kMergeScales,
    kFoldPad, kDropShift, kMergeMatmuls, kPatchEmbedding, kGateWeights, kFoldUpsample,
    kBlockOutputs, kSpaceToDepth, kSplitNorm, kAlignOperands;
extern const Rule kBiasAsColumns, kSplitGate;
extern const Rule kQuantizeConstants, kDequantizeConstants, kMoveCodes, kRaiseIntegerProduct;
extern const Rule kHoistSlice, kRaisePartition, kPoolFirst;

std::span<const Rule* const> all_rules() {
  static constexpr std::array kRules = {&kRemoveIdentity,
                                        &kFoldExactConstants,
                                        &kFoldConstants,
                                        &kQuantizeConstants,
                                        &kDequantizeConstants,
                                        &kMoveCodes,
                                        &kShareCommon,
                                        &kSinkBroadcast,
                                        &kMergeCasts,
                                        &kMergeViews,
                                        &kMergeSlices,
                                        &kGatherToSlice,
                                        &kDecideComparison,
                                        &kSimplifyArithmetic,
                                        &kRaiseGelu,
                                        &kRaiseGeluTanh,
                                        &kRaiseSilu,
                                        &kRaiseSoftmax,
                                        &kRaiseNorm,
                                        &kRaiseIntegerProduct,
                                        &kRaiseAttention,
                                        &kAttentionScale,
                                        &kAttentionMask,
                                        &kGroupQueries,
                                        &kFoldScale,
                                        &kMergeScales,
                                        &kFoldPad,
                                        &kDropShift,
                                        &kMergeMatmuls,
                                        &kPatchEmbedding,
                                        &kGateWeights,
                                        &kFoldUpsample,
                                        &kBlockOutputs,
                                        &kSpaceToDepth,
                                        &kSplitNorm,
                                        &kAlignOperands,
                                        &kHoistSlice,
                                        &kRaisePartition,
                                        &kPoolFirst,
                                        &kBiasAsColumns,
                                        &kSplitGate};
  return kRules;
}

}  // namespace plumb::rewrite
