#include <numeric>
#include <utility>

#include "reference/elementwise.h"
#include "reference/operators.h"
#include "reference/rows.h"

namespace plumb::reference {
namespace {

__extension__ using Exact = __int128;

struct Reduction {
  std::function<double(Row)> real;
  /// If there is none, integers are reduced as floats and truncated.
  Exact (*step)(Exact total, Exact x) = nullptr;
  Exact start = 0;
};

Exact wrapping_product(Exact a, Exact b) {
  return static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
}

Tensor reduce(const Call& call, const Ints& axes, bool keep, const Reduction& reduction) {
  if (is_float(call.type()) || !reduction.step || call.stored(0).count() == 0) {
    const Rows rows(call.real(0), axes);
    Tensor result = zeros(rows.reduced_shape(keep));
    double* out = reals(result);
    for (int64_t r = 0; r < rows.count(); ++r) out[r] = reduction.real(rows.row(r));
    // Other types saturate, which turns the infinity of an empty row into their own extreme.
    return call.type() == DType::Bool ? result.to(DType::U8) : result;
  }
  const Rows rows(call.wide(0), axes);
  Ints totals;
  for (int64_t r = 0; r < rows.count(); ++r) {
    Exact total = reduction.start;
    for (const int64_t x : rows.row<int64_t>(r)) {
      total = reduction.step(total,
                             is_unsigned(call.type()) ? Exact{static_cast<uint64_t>(x)} : Exact{x});
    }
    totals.push_back(
        static_cast<int64_t>(call.node.op_type == "ReduceMean" ? total / rows.length() : total));
  }
  return {rows.reduced_shape(keep), totals};
}

Operator over_axes(const Reduction& reduction) {
  return [=](Call& call) {
    Ints axes = call.list("axes", 1);
    if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = iota(0, call.rank(0));
    call.give(reduce(call, axes, call.flag("keepdims", true), reduction));
  };
}

void global_pool(Call& call, const Reduction& reduction) {
  call.give(reduce(call, iota(2, call.rank(0)), true, reduction));
}

double mean(Row row) { return sum(row) / static_cast<double>(row.size()); }

double log_sum_exp(Row row) {
  const double top = largest(row);
  if (!std::isfinite(top)) return top;
  double total = 0;
  for (const double x : row) total += std::exp(x - top);
  return top + std::log(total);
}

template <class T>
Tensor accumulated(const Call& call, const Tensor& input, bool product) {
  const Rows rows(input, {call.integer(1)});
  const bool exclusive = call.flag("exclusive"), reverse = call.flag("reverse");
  Tensor result = rows.matrix().clone();
  for (int64_t r = 0; r < rows.count(); ++r) {
    T* row = result.values<T>().data() + r * rows.length();
    T total = product ? 1 : 0;
    for (int64_t i = 0; i < rows.length(); ++i) {
      T& x = row[reverse ? rows.length() - 1 - i : i];
      const T before = std::exchange(total, product ? total * x : total + x);
      x = exclusive ? before : total;
    }
  }
  return rows.restore(result);
}

void cumulative(Call& call, bool product) {
  call.give(is_float(call.type())
                ? accumulated<double>(call, call.real(0), product)
                : accumulated<uint64_t>(call, call.stored(0).to(DType::U64), product));
}

}  // namespace

Operators reduce_operators() {
  using E = Exact;
  const auto plus = [](E total, E x) { return total + x; };
  constexpr Exact kBeyond = Exact{1} << 64;
  return {
      {"CumProd", [](Call& call) { cumulative(call, true); }},
      {"CumSum", [](Call& call) { cumulative(call, false); }},
      {"GlobalAveragePool", [](Call& call) { global_pool(call, {mean}); }},
      {"GlobalLpPool",
       [](Call& call) {
         global_pool(call, {[p = call.int_attribute("p", 2)](Row row) { return p_norm(row, p); }});
       }},
      {"GlobalMaxPool", [](Call& call) { global_pool(call, {largest}); }},
      {"ReduceL1", over_axes({[](Row row) { return p_norm(row, 1); },
                              [](E total, E x) { return total + (x < 0 ? -x : x); }})},
      {"ReduceL2", over_axes({[](Row row) { return std::sqrt(sum_of_squares(row)); }})},
      {"ReduceLogSum", over_axes({[](Row row) { return std::log(sum(row)); }})},
      {"ReduceLogSumExp", over_axes({log_sum_exp})},
      {"ReduceMax", over_axes({largest, [](E a, E b) { return std::max(a, b); }, -kBeyond})},
      {"ReduceMean", over_axes({mean, plus})},
      {"ReduceMin", over_axes({[](Row row) {
                                 return std::accumulate(row.begin(), row.end(), HUGE_VAL, minimum);
                               },
                               [](E a, E b) { return std::min(a, b); }, kBeyond})},
      {"ReduceProd",
       over_axes(
           {[](Row row) { return std::accumulate(row.begin(), row.end(), 1.0, std::multiplies()); },
            wrapping_product, 1})},
      {"ReduceSum", over_axes({sum, plus})},
      {"ReduceSumSquare",
       over_axes({sum_of_squares, [](E total, E x) { return total + wrapping_product(x, x); }})},
  };
}

}  // namespace plumb::reference
