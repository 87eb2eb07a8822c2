#include "import/ops/einsum.h"

#include <algorithm>
#include <cctype>

#include "core/fail.h"
#include "core/text.h"

namespace plumb::import {
namespace {

/// One label per axis: a letter, or for the k-th axis from the end of an ellipsis, -k.
using Labels = std::vector<int>;

struct Factor {
  Expr value;
  Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

int place_of(const Labels& labels, int label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Labels parse_term(std::string_view text, int ellipsis_rank) {
  Labels labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (std::isalpha(static_cast<unsigned char>(text[i])) != 0) {
      labels.push_back(text[i]);
    } else if (text.substr(i).starts_with("...") && text.find('.') == i) {
      for (int k = ellipsis_rank; k > 0; --k) labels.push_back(-k);
      i += 2;
    } else {
      fail<ModelError>("the equation's term '{}' is not valid", printable(text));
    }
  }
  return labels;
}

std::vector<Factor> parse_inputs(std::string_view text, const Exprs& operands) {
  if (std::ranges::count(text, ',') + 1 != std::ssize(operands))
    fail<ModelError>("the equation does not have one term for each of {} inputs", operands.size());
  std::vector<Factor> factors;
  for (const Expr operand : operands) {
    const std::string_view term = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), term.size() + 1));
    Labels labels = parse_term(term, operand.rank() + 3 - static_cast<int>(term.size()));
    with_rank(operand, static_cast<int>(labels.size()), fmt::format("the input for '{}'", term));
    factors.push_back({operand, std::move(labels)});
  }
  return factors;
}

Labels parse_output(std::optional<std::string_view> text, const Labels& all) {
  const int ellipsis_rank = all.empty() ? 0 : std::max(0, -std::ranges::min(all));
  if (text) {
    Labels labels = parse_term(*text, ellipsis_rank);
    for (const int label : labels) {
      if (!has(all, label) || std::ranges::count(labels, label) > 1)
        fail<ModelError>("the output's label '{}' is repeated or in no input",
                         static_cast<char>(label));
    }
    return labels;
  }
  Labels labels = parse_term("...", ellipsis_rank);
  for (const int label : all)
    if (label > 0 && std::ranges::count(all, label) == 1) labels.push_back(label);
  std::ranges::sort(labels);
  return labels;
}

/// Takes the diagonal of the axes that share a label.
Factor without_repeats(const Factor& factor) {
  Labels labels;
  Dims dims;
  for (int axis = 0; axis < factor.value.rank(); ++axis) {
    const int label = factor.labels[axis];
    if (has(labels, label)) {
      factor.value.emitter().require_equal(factor.value.dim(axis), dims[place_of(labels, label)],
                                           "the axes of one label must be equal");
    } else {
      labels.push_back(label);
      dims.push_back(factor.value.dim(axis));
    }
  }
  if (labels == factor.labels) return factor;
  const Dims at = indices_over(dims);
  Dims coordinates;
  for (const int label : factor.labels) coordinates.push_back(at[place_of(labels, label)]);
  return {factor.value.emitter().add(ir::Remap{dims, coordinates}, {factor.value}), labels};
}

Factor summed_to(const Factor& factor, const Labels& needed) {
  ir::Axes axes;
  Labels kept;
  for (int axis = 0; axis < factor.value.rank(); ++axis)
    has(needed, factor.labels[axis]) ? kept.push_back(factor.labels[axis]) : axes.push_back(axis);
  return {reduce(ReduceKind::Sum, factor.value, axes, false), kept};
}

Expr arranged(const Factor& factor, const Labels& order) {
  ir::Axes perm;
  for (const int label : order) perm.push_back(place_of(factor.labels, label));
  return transpose(factor.value, perm);
}

/// Every label of one factor alone must be needed.
Factor contract(const Factor& a, const Factor& b, const Labels& needed) {
  Labels batch, summed, rows, columns;
  for (const int label : a.labels)
    (!has(b.labels, label) ? rows : has(needed, label) ? batch : summed).push_back(label);
  for (const int label : b.labels)
    if (!has(a.labels, label)) columns.push_back(label);
  const auto count = [](const Labels& labels) { return static_cast<int>(labels.size()); };
  const int lead = count(batch);
  Expr left = arranged(a, joined(joined(batch, rows), summed));
  Expr right = arranged(b, joined(joined(batch, summed), columns));
  const Dims height = left.dims(lead, lead + count(rows));
  const Dims width = right.dims(lead + count(summed), right.rank());
  // A summed axis of extent 1 broadcasts, as any other does.
  left = expand(left, right.dims(lead, lead + count(summed)));
  const Dims depth = left.dims(lead + count(rows), left.rank());
  right = expand(right, concat(depth, width));
  left = reshape(left, concat(left.dims(0, lead), {product(height), product(depth)}));
  right = reshape(right, concat(right.dims(0, lead), {product(depth), product(width)}));
  const Expr result = summed.empty() ? left * right : matmul(left, right);
  return {reshape(result, concat(concat(result.dims(0, lead), height), width)),
          joined(joined(batch, rows), columns)};
}

}  // namespace

Expr einsum(std::string equation, const Exprs& operands) {
  std::erase(equation, ' ');
  const std::string_view text = equation;
  const size_t arrow = text.find("->");
  const std::vector<Factor> factors = parse_inputs(text.substr(0, arrow), operands);
  const auto labels_from = [&](size_t first) {
    Labels labels;
    for (size_t i = first; i < factors.size(); ++i) labels = joined(labels, factors[i].labels);
    return labels;
  };
  const Labels output = parse_output(
      arrow == text.npos ? std::nullopt : std::optional(text.substr(arrow + 2)), labels_from(0));
  Factor result = summed_to(without_repeats(factors[0]), joined(output, labels_from(1)));
  for (size_t i = 1; i < factors.size(); ++i) {
    const Labels needed = joined(output, labels_from(i + 1));
    const Factor next = summed_to(without_repeats(factors[i]), joined(needed, result.labels));
    result = contract(result, next, needed);
  }
  return arranged(result, output);
}

}  // namespace plumb::import
