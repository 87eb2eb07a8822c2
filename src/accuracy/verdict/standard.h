#pragma once

#include <map>
#include <set>
#include <string>

#include "accuracy/verdict/floor.h"
#include "plumb/accuracy.h"

namespace plumb::accuracy {

/// What results are held to.
struct Standard {
  RoundingModel rounding;
  Limits limits;
  std::map<std::string, Limits> output_limits;
  std::set<std::string> outputs;  ///< Those of the whole model.
  int threads = 0;
  Monitor monitor;
  bool reports_floors = true;  ///< Even where no verdict needs them.
  bool judges_parts = true;
  bool judges_codes = true;  ///< Even where the outputs keep to their floors.

  Standard(const model::Model& model, const BuildOptions& build, const CheckOptions& options,
           const Monitor& monitor);
  /// The same, for the tensors that another runtime saved.
  Standard for_saved_runs() const;
  /// The same, with nothing but the rounding floor.
  Standard without_limits() const;
  Limits limits_for(const std::string& tensor, DType type) const;
  reference::Options reference_options() const;
};

}  // namespace plumb::accuracy
