#pragma once

#include <span>
#include <vector>

#include "plumb/tensor.h"

/// The losses of the samples of one output, as plumb/metric.h defines them. `got` must have the
/// shape of `expected`, which must hold no NaN.
namespace plumb::accuracy {

int64_t samples_in(const Tensor& output);
/// How many scores an output of floats has at each position.
int64_t classes_in(const Tensor& output);
/// How many times the output chooses a class: once for a sample, or for each token or pixel.
int64_t positions_in(const Tensor& output);

/// By sample: the share of its positions at which the output does not choose the `wanted` class.
/// Positions where that is negative are left out, and so is a sample that has no other.
std::vector<double> shares_wrong(const Tensor& output, std::span<const int64_t> wanted);
/// By position. -1 where a score is NaN.
std::vector<int64_t> chosen_classes(const Tensor& output);

std::vector<double> cosine_losses(const Tensor& got, const Tensor& expected);
std::vector<double> kl_losses(const Tensor& got, const Tensor& expected);

/// expected + factor * (got - expected).
Tensor with_error_scaled(const Tensor& got, const Tensor& expected, double factor);

}  // namespace plumb::accuracy
