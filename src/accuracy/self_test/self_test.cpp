#include "plumb/self_test.h"

#include <fmt/core.h>

#include "accuracy/self_test/models.h"
#include "backend/backend.h"
#include "plumb/accuracy.h"
#include "plumb/error.h"

namespace plumb {
namespace {

Finding examine(const accuracy::SelfTestModel& test, const BuildOptions& options,
                const Monitor& monitor) {
  const std::string subject = fmt::format("{} in {}", test.name, to_string(options.precision));
  try {
    const Engine engine = build(test.model, options, monitor);
    const CheckResult result = check(engine, {}, monitor);
    const CheckedCase& only = result.cases.at(0);
    const std::string outcome =
        result.passed ? fmt::format("error {:.1e}", only.error) : only.failure;
    return {subject, fmt::format("on {}: {}", engine.options().device, outcome), result.passed};
  } catch (const DeviceError& error) {
    return {subject, error.what(), false};
  }
}

}  // namespace

std::vector<Finding> self_test(const BuildOptions& options, const Monitor& monitor) {
  BuildOptions tried = options;
  if (tried.device == "auto" && backend::cuda_obstacle()) tried.device = "cuda";
  std::vector<Finding> findings;
  for (const accuracy::SelfTestModel& test : accuracy::self_test_models()) {
    for (const Precision precision : {Precision::FP32, Precision::FP16}) {
      tried.precision = precision;
      findings.push_back(examine(test, tried, monitor));
    }
  }
  return findings;
}

}  // namespace plumb
