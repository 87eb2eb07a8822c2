#pragma once

#include <set>
#include <string>

#include "accuracy/verdict/judge.h"

namespace plumb::accuracy {

/// A model that stands by itself and computes `outputs` from the `given` tensors. Given floats that
/// it reads become its inputs. Given integers, and all that is constant, become initializers, since
/// many are sizes and axes. The model's own inputs stay inputs, with fixed sizes unless `dynamic`.
model::Model cut_out(const model::Model& model, const Tensors& given,
                     const std::vector<std::string>& outputs, const Survey& survey, bool dynamic);

/// The options that apply to the part: its own nodes' precisions, the switches that can still
/// match, and its dynamic inputs' profile.
BuildOptions options_for(const model::Model& part, const model::Model& whole, BuildOptions options);

}  // namespace plumb::accuracy
