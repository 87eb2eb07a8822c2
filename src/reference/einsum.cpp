#include <algorithm>

#include "reference/gemm.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

/// One per axis. Letters stand for themselves; the axes of an ellipsis count down to -1.
using Labels = Ints;
using Extents = std::map<int64_t, int64_t>;

struct Operand {
  Tensor tensor;
  Labels labels;
};

bool contains(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  while (!term.empty()) {
    const bool ellipsis = term.starts_with("...");
    require(ellipsis || std::isalpha(static_cast<unsigned char>(term[0])),
            "its equation is malformed");
    labels = joined(labels, ellipsis ? iota(-ellipsis_rank, 0) : Labels{term[0]});
    term.remove_prefix(ellipsis ? 3 : 1);
  }
  return labels;
}

Shape shape_of(const Labels& labels, const Extents& extents) {
  Shape shape;
  for (const int64_t label : labels) shape.push_back(extents.at(label));
  return shape;
}

/// The operand as a batch of matrices. A repeated label takes a diagonal; a missing one broadcasts.
Tensor arrange(const Operand& operand, const std::array<Labels, 3>& groups,
               const Extents& extents) {
  const Labels order = joined(joined(groups[0], groups[1]), groups[2]);
  const Ints own = strides_of(operand.tensor.shape());
  Ints strides(order.size());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (operand.tensor.shape()[axis] == 1) continue;
    strides[std::ranges::find(order, operand.labels[axis]) - order.begin()] += own[axis];
  }
  Shape merged;
  for (const Labels& group : groups) merged.push_back(element_count(shape_of(group, extents)));
  return strided(operand.tensor, shape_of(order, extents), strides).reshaped(merged);
}

/// Sums over every label that `needed` lacks.
Operand contract(const Operand& a, const Operand& b, const Labels& needed, const Extents& extents,
                 int threads) {
  Labels batch, rows, columns, summed;
  for (const auto& [label, extent] : extents) {
    const bool in_a = contains(a.labels, label), in_b = contains(b.labels, label);
    if (!in_a && !in_b) continue;
    (!contains(needed, label) ? summed
     : in_a && in_b           ? batch
     : in_a                   ? rows
                              : columns)
        .push_back(label);
  }
  const Labels labels = joined(joined(batch, rows), columns);
  const Tensor product = matmul(arrange(a, {batch, rows, summed}, extents),
                                arrange(b, {batch, summed, columns}, extents), threads);
  return {product.reshaped(shape_of(labels, extents)), labels};
}

std::vector<Operand> parse_operands(const Call& call, std::string_view terms) {
  require(std::ranges::count(terms, ',') + 1 == call.input_count(),
          "its equation does not have {} operands", call.input_count());
  std::vector<Operand> operands;
  for (int i = 0; i < call.input_count(); ++i) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    const Labels labels = parse_term(term, call.rank(i) - std::ssize(parse_term(term, 0)));
    require_rank(call.stored(i), static_cast<int>(labels.size()),
                 fmt::format("operand '{}'", term));
    operands.push_back({call.wide(i), labels});
  }
  return operands;
}

void einsum(Call& call) {
  std::string equation = call.node.get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<Operand> operands =
      parse_operands(call, std::string_view(equation).substr(0, arrow));
  Extents extents;
  Labels all;
  for (const auto& [tensor, labels] : operands) {
    all = joined(all, labels);
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      int64_t& extent = extents.emplace(labels[axis], 1).first->second;
      extent = broadcast_shape({extent}, {tensor.shape()[axis]})[0];
    }
  }
  Labels output;
  for (const auto& [label, extent] : extents) {
    if (label < 0 || std::ranges::count(all, label) == 1) output.push_back(label);
  }
  if (arrow != std::string::npos) {
    output = parse_term(equation.substr(arrow + 2),
                        std::ranges::count_if(output, [](int64_t label) { return label < 0; }));
  }
  for (const int64_t label : output) {
    require(contains(all, label) && std::ranges::count(output, label) == 1,
            "its equation's output is malformed");
  }

  Operand result = operands[0];
  if (operands.size() == 1) {
    result = contract(result, {Tensor::scalar(1).to(result.tensor.dtype())}, output, extents,
                      call.threads);
  }
  for (size_t i = 1; i < operands.size(); ++i) {
    Labels needed = output;
    for (size_t later = i + 1; later < operands.size(); ++later)
      needed = joined(needed, operands[later].labels);
    result = contract(result, operands[i], needed, extents, call.threads);
  }
  call.give(arrange(result, {output, {}, {}}, extents).reshaped(shape_of(output, extents)));
}

}  // namespace

Operators einsum_operators() { return {{"Einsum", einsum}}; }

}  // namespace plumb::reference
