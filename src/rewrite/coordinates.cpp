#include "rewrite/coordinates.h"

#include <algorithm>

namespace plumb::rewrite {
namespace {

Size product_of(const Dims& dims, int begin, int end) {
  return product(std::span(dims).subspan(begin, end - begin));
}

/// The shortest runs of one count that start at these dimensions and end before the given ends.
std::optional<DimRun> shortest_run(const Dims& from, int i, int from_end, const Dims& to, int j,
                                   int to_end) {
  for (int a = i + 1; a <= from_end; ++a) {
    const Size count = product_of(from, i, a);
    for (int b = j + 1; b <= to_end; ++b) {
      if (product_of(to, j, b) == count) return DimRun{i, a, j, b};
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<DimRun> match_dims(const Dims& from, const Dims& to) {
  const int from_end = static_cast<int>(from.size());
  const int to_end = static_cast<int>(to.size());
  std::vector<DimRun> runs;
  for (int i = 0, j = 0; i < from_end || j < to_end;) {
    const auto run = shortest_run(from, i, from_end, to, j, to_end);
    if (run || runs.empty() || (i < from_end && j < to_end)) {
      runs.push_back(run.value_or(DimRun{i, from_end, j, to_end}));
    } else {  // What is left of one shape holds a single element.
      runs.back().from_end = from_end;
      runs.back().to_end = to_end;
    }
    i = runs.back().from_end;
    j = runs.back().to_end;
  }
  return runs;
}

Dims reshape_coordinates(const Dims& coordinates, const Dims& from, const Dims& to) {
  Dims result(to.size(), 0);
  if (is_empty(from) || is_empty(to)) return result;
  for (const DimRun& run : match_dims(from, to)) {
    Size position = 0;
    for (int k = run.from_begin; k < run.from_end; ++k) {
      position = position * from[k] + coordinates[k];
    }
    int outermost = run.to_begin;
    while (outermost < run.to_end && to[outermost] == 1) ++outermost;
    for (int k = outermost; k < run.to_end; ++k) {
      if (to[k] == 1) continue;
      const Size quotient = floor_div(position, product_of(to, k + 1, run.to_end));
      result[k] = k == outermost ? quotient : mod(quotient, to[k]);
    }
  }
  return result;
}

Dims broadcast_coordinates(const Dims& coordinates, const Dims& operand) {
  Dims result(coordinates.end() - static_cast<ptrdiff_t>(operand.size()), coordinates.end());
  for (size_t k = 0; k < operand.size(); ++k) {
    if (operand[k] == 1) result[k] = 0;
  }
  return result;
}

bool is_bijective_view(const ir::Node& node) {
  return node.is<ir::Reshape>() || node.is<ir::Transpose>();
}

bool is_view(const ir::Node& node) {
  return is_bijective_view(node) || node.is<ir::Slice>() || node.is<ir::Broadcast>();
}

Dims operand_coordinates(const ir::Node& view, const Dims& coordinates) {
  const Dims& operand = view.inputs[0]->dims();
  if (view.is<ir::Reshape>())
    return reshape_coordinates(coordinates, view.output()->dims(), operand);
  if (const auto* transpose = view.as<ir::Transpose>()) {
    return permuted(coordinates, inverse(transpose->perm));
  }
  Dims result = coordinates;
  if (const auto* slice = view.as<ir::Slice>()) {
    for (size_t k = 0; k < result.size(); ++k) {
      result[k] = slice->starts[k] + result[k] * slice->steps[k];
    }
  }
  return broadcast_coordinates(result, operand);
}

bool is_empty(const Dims& dims) { return std::ranges::find(dims, Size(0)) != dims.end(); }

ir::Axes inverse(const ir::Axes& order) {
  ir::Axes result(order.size());
  for (size_t k = 0; k < order.size(); ++k) result[order[k]] = static_cast<int>(k);
  return result;
}

}  // namespace plumb::rewrite
