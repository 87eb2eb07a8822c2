#pragma once

#include <functional>
#include <optional>

#include "accuracy/explain/diagnose.h"

namespace plumb::accuracy {

/// Builds an engine again with changed options, and sees whether its fault is gone.
class CureSearch {
 public:
  CureSearch(const Engine& engine, const CheckOptions& options, Trace& trace,
             const Finding& finding)
      : engine_(engine), options_(options), trace_(trace), finding_(finding) {}

  /// Tries the likely cures, the narrowest first, until one works on all that the options check.
  std::vector<Trial> find_cure();
  /// The trial of the one rewrite or tactic whose absence cures the fault, if there is one.
  std::optional<Trial> bisect();

 private:
  std::vector<Trial> precision_cures() const;
  std::vector<Trial> switch_cures() const;
  /// The faulty kernel's tactic, then the rewrites of these nodes, those that change rounding
  /// first.
  std::vector<std::string> switches_at(const std::vector<std::string>& nodes) const;
  Trial disabling(const std::vector<std::string>& switches) const;
  Trial widening(const std::vector<std::string>& nodes) const;
  enum class Scope : uint8_t { ThisCase, EveryCase };
  Trial attempt(Trial trial, Scope scope);
  Standard standard_of(const Engine& engine) const;
  bool passes_every_case(const Engine& engine) const;

  const Engine& engine_;
  const CheckOptions& options_;
  Trace& trace_;
  const Finding& finding_;
};

/// The one switch that is enough for `cures`, found in about log2(n) trials. `cures` is false of no
/// switches, and stays true as switches are added.
std::optional<std::string> bisect_switches(
    const std::vector<std::string>& switches,
    const std::function<bool(const std::vector<std::string>&)>& cures);

}  // namespace plumb::accuracy
