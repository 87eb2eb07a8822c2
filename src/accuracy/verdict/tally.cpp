#include "accuracy/verdict/tally.h"

#include <fmt/core.h>

#include <algorithm>

namespace plumb::accuracy {
namespace {

CheckedCase checked_case(const Shapes& shapes, const Verdict& verdict,
                         const std::map<std::string, Comparison>& reported) {
  const CheckVerdict outcome = verdict_of(reported);
  CheckedCase result{shapes, outcome == CheckVerdict::Passed, verdict.error(), "", verdict.ties,
                     outcome};
  for (const auto& [name, c] : reported) {
    if (!c.passed && verdict_of(c) == outcome && result.failure.empty())
      result.failure = fmt::format("'{}': {}", name, c.verdict);
  }
  return result;
}

}  // namespace

void CheckTally::add(Shapes shapes, Verdict verdict, Inputs inputs) {
  cases_.push_back({std::move(shapes), std::move(verdict), inputs});
}

bool CheckTally::is_settled_by_some_case(const std::string& output) const {
  return std::ranges::any_of(cases_, [&](const Case& c) {
    return c.verdict.tensors.contains(output) && !c.verdict.doubts.contains(output);
  });
}

CheckResult CheckTally::result() const {
  CheckResult result{subject_};
  for (const Case& c : cases_) {
    std::map<std::string, Comparison> reported = c.verdict.reported(c.inputs);
    result.cases.push_back(checked_case(c.shapes, c.verdict, reported));
    for (const auto& [name, doubt] : c.verdict.doubts) {
      if (c.inputs == Inputs::Seeded && doubt.is_of_inputs && is_settled_by_some_case(name))
        reported.erase(name);
    }
    for (const auto& [name, comparison] : reported) {
      Comparison& worst = result.outputs.emplace(name, comparison).first->second;
      if (is_worse(comparison, worst)) worst = comparison;
    }
  }
  result.verdict = verdict_of(result.outputs);
  result.passed = result.verdict == CheckVerdict::Passed;
  return result;
}

}  // namespace plumb::accuracy
