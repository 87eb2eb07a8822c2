#include "accuracy/verdict/standard.h"

#include "core/fail.h"

namespace plumb::accuracy {
namespace {

void check_limits(const Limits& limits) {
  for (const auto& limit : {limits.tolerance, limits.atol, limits.rtol}) {
    if (limit && !(*limit >= 0))
      fail<UsageError>("a limit is {}, but must be a number that is not negative", *limit);
  }
}

}  // namespace

Standard::Standard(const model::Model& model, const BuildOptions& build,
                   const CheckOptions& options, const Monitor& monitor)
    : rounding(model, build),
      limits(options.limits),
      output_limits(options.output_limits),
      threads(build.threads),
      monitor(monitor) {
  for (const model::ValueInfo& output : model.graph.outputs) outputs.insert(output.name);
  if (!(options.seconds >= 0))
    fail<UsageError>("the time to spend is {} seconds, but must not be negative", options.seconds);
  check_limits(limits);
  for (const auto& [name, own] : output_limits) check_limits(own);
}

Standard Standard::for_saved_runs() const {
  Standard result = *this;
  result.rounding.is_other_runtime = true;
  return result;
}

Standard Standard::without_limits() const {
  Standard result = *this;
  result.limits = {};
  result.output_limits.clear();
  return result;
}

Limits Standard::limits_for(const std::string& tensor, DType type) const {
  Limits result = is_float(type) ? limits : Limits();
  if (const auto own = output_limits.find(tensor); own != output_limits.end()) {
    for (const auto field : {&Limits::tolerance, &Limits::atol, &Limits::rtol}) {
      if (own->second.*field) result.*field = own->second.*field;
    }
  }
  return result;
}

reference::Options Standard::reference_options() const {
  return {.threads = threads, .monitor = {.cancelled = monitor.cancelled}, .may_omit_scores = true};
}

}  // namespace plumb::accuracy
