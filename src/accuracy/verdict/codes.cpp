// The part of Judge that looks again at a quantised model whose outputs have passed. One code that
// flips in a deep model moves many later ones. So the floor may be most of what quantisation itself
// costs, and hide a kernel that rounds every code the wrong way.
//
// A tap repeats a kernel that does not store its codes, perhaps with another tactic, and so may
// show a rare code that the engine did not have. Only what such codes cannot explain counts here.

#include <fmt/core.h>

#include <algorithm>

#include "accuracy/verdict/judge.h"
#include "accuracy/verdict/nodes.h"
#include "model/edit.h"

namespace plumb::accuracy {

std::vector<std::string> Judge::passed_by_flipped_codes(const Verdict& verdict) const {
  std::vector<std::string> outputs;
  if (!standard_.judges_codes || std::ranges::none_of(model_.graph.nodes, quantizes))
    return outputs;
  for (const auto& [name, c] : verdict.tensors) {
    if (is_float(declared_type(name)) && !any_set(standard_.limits_for(name, c.dtype)) &&
        c.error > 2 * kMargin * storage_of(name, c.dtype).unit)
      outputs.push_back(name);
  }
  return outputs;
}

Verdict Judge::confirm_by_codes(const Tensors& got, const Probe& probe, Verdict plain) {
  const std::vector<std::string> outputs = passed_by_flipped_codes(plain);
  if (outputs.empty()) return plain;
  const Verdict followed = follow_choices(got, probe, plain);
  for (const std::string& name : outputs) {
    Comparison& first = plain.tensors.at(name);
    const Comparison& second = followed.tensors.at(name);
    // A failure with no ties is one of wrong codes.
    const bool is_wrong =
        !second.passed && (followed.ties.empty() || second.l2_error > first.l2_floor / 2);
    const bool is_settled =
        second.passed && plain.doubts.contains(name) && !followed.doubts.contains(name);
    // Any other result is reported beside the exact one, as it would be without ties.
    if (!is_wrong && !is_settled) continue;
    first = second;
    plain.doubts.erase(name);
    plain.ties = followed.ties;
  }
  return plain;
}

bool Judge::has_many_wrong_codes(const Flip& flip, const std::vector<Operand>& operands) {
  constexpr int64_t kFewest = 4, kOneIn = 1024;
  return count_wrong_codes(flip, operands) >= std::max(kFewest, flip.exact.count() / kOneIn);
}

Verdict Judge::with_wrong_codes(const Flip& flip, Verdict verdict) const {
  for (const std::string& name : passed_by_flipped_codes(verdict)) {
    const model::Model behind = model::extract(model_, {}, {name});
    if (!producer_of(behind.graph, flip.tensor)) continue;
    Comparison& c = verdict.tensors.at(name);
    c.passed = false;
    c.verdict = fmt::format(
        "its error, {:.2e}, is within the floor, but node '{}' gave codes that no rounding "
        "explains",
        c.error, flip.node->label);
  }
  return verdict;
}

}  // namespace plumb::accuracy
