#pragma once

#include <optional>

#include "accuracy/explain/trace.h"

/// Guesses at what a faulty kernel did, each tested by making the reference do the same.
namespace plumb::accuracy {

struct Evidence {
  Region region;
  std::string tensor;
  Tensor got;
  Comparison own;
  const Standard& standard;
};

/// Whether holding every value in the range of `type` does the same harm.
std::optional<Diagnosis> try_limited_range(const Evidence& evidence, DType type);

/// Whether another epsilon, or the other form of GELU, gives this result.
std::optional<Diagnosis> try_other_attributes(const Evidence& evidence);

/// Whether a norm's mean is so far above its deviation that a one-pass variance would do this.
std::optional<Diagnosis> try_one_pass_variance(const Evidence& evidence);

/// "tf32" or "fp16", if the error is about that precision's floor.
std::optional<Precision> try_lower_precision(const Evidence& evidence);

}  // namespace plumb::accuracy
