#pragma once

#include "accuracy/check/cases.h"
#include "accuracy/check/subject.h"

namespace plumb::accuracy {

/// Refuses limits that no output takes, and warns of outputs and shapes that checks will leave out.
void say_what_is_not_judged(const Engine& engine, const CheckOptions& options,
                            const Monitor& monitor);

void warn_if_inconclusive(const Verdict& verdict, const Monitor& monitor);

/// Judges the run's outputs.
Verdict judge_run(const model::Model& truth, const Run& run, const Standard& standard);

/// The first of `count` runs whose outputs have a fault, or else the first.
Run first_failing(size_t count, const std::function<Run(size_t)>& run_at, const model::Model& truth,
                  const Standard& standard);

/// The same, of an engine's cases.
Run first_failing(const Engine& engine, const CheckOptions& options, const model::Model& truth,
                  const Standard& standard);

/// The name of the run whose outputs have the least L2 error, of those that all the runs hold.
std::string nearest_run(
    const std::vector<std::pair<std::string, std::map<std::string, Comparison>>>& runs);

/// The first saved run's result, with the others' inside it.
template <class Result>
Result with_others(std::vector<Result> results) {
  std::vector<std::pair<std::string, std::map<std::string, Comparison>>> outputs;
  for (const Result& result : results) outputs.emplace_back(result.subject, result.outputs);
  std::string nearest = nearest_run(outputs);
  Result first = std::move(results.front());
  first.others.assign(results.begin() + 1, results.end());
  first.nearest = std::move(nearest);
  return first;
}

}  // namespace plumb::accuracy
