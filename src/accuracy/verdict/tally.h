#pragma once

#include "accuracy/verdict/verdict.h"

namespace plumb::accuracy {

/// Gathers the verdicts of a check's cases into its result.
class CheckTally {
 public:
  explicit CheckTally(std::string subject) : subject_(std::move(subject)) {}

  void add(Shapes shapes, Verdict verdict, Inputs inputs);
  size_t size() const { return cases_.size(); }
  /// A seeded case that says nothing of an output, as a corner of the profile may, does not count
  /// against an output that another case has shown to be right.
  CheckResult result() const;

 private:
  struct Case {
    Shapes shapes;
    Verdict verdict;
    Inputs inputs;
  };
  bool is_settled_by_some_case(const std::string& output) const;

  std::string subject_;
  std::vector<Case> cases_;
};

}  // namespace plumb::accuracy
