#pragma once

#include <span>

#include "accuracy/metric/data_set.h"

namespace plumb::accuracy {

/// What each quantised layer adds to the error of the judged outputs, measured with that layer
/// alone quantised, on the first few batches. The costliest comes first. Empty unless `quantized`
/// is `original` with Q/DQ nodes added.
std::vector<LayerLoss> measure_layer_losses(const Model& quantized, const Model& original,
                                            const BuildOptions& options,
                                            std::span<const Batch> batches, const Monitor& monitor);

/// Fills in the shares from the errors, and puts the costliest first.
std::vector<LayerLoss> ranked(std::vector<LayerLoss> layers);

}  // namespace plumb::accuracy
