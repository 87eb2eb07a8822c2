#include <numbers>

#include "core/half.h"
#include "core/parallel.h"
#include "reference/elementwise.h"
#include "reference/operators.h"
#include "reference/quantize.h"

namespace plumb::reference {
namespace {

double softplus(double x) { return maximum(x, 0) + std::log1p(std::exp(-std::abs(x))); }

const std::map<std::string_view, Activation>& activations() {
  using D = double;
  static const std::map<std::string_view, Activation> kTable = {
      {"Affine", {[](D x, D a, D b) { return a * x + b; }, 1, 0}},
      {"Celu", {[](D x, D a, D) { return x > 0 ? x : a * std::expm1(x / a); }, 1}},
      {"Elu", {[](D x, D a, D) { return x > 0 ? x : a * std::expm1(x); }, 1}},
      {"HardSigmoid",
       {[](D x, D a, D b) { return maximum(0, minimum(1, a * x + b)); }, 0.2F, 0.5F}},
      {"LeakyRelu", {[](D x, D a, D) { return x < 0 ? a * x : x; }, 0.01F}},
      {"Relu", {[](D x, D, D) { return maximum(x, 0); }}},
      {"ScaledTanh", {[](D x, D a, D b) { return a * std::tanh(b * x); }, 1, 1}},
      {"Sigmoid", {[](D x, D, D) { return sigmoid(x); }}},
      {"Softplus", {[](D x, D, D) { return softplus(x); }}},
      {"Softsign", {[](D x, D, D) { return x / (1 + std::abs(x)); }}},
      {"Swish", {[](D x, D a, D) { return x * sigmoid(a * x); }, 1}},
      {"Tanh", {[](D x, D, D) { return std::tanh(x); }}},
      {"ThresholdedRelu", {[](D x, D a, D) { return x > a ? x : 0; }, 1}},
  };
  return kTable;
}

void give_mapped(Call& call, const std::function<double(double)>& function) {
  call.give(map_reals(call.real(0), function, call.threads));
}

void activate(Call& call) {
  const Activation& activation = *find_activation(call.node.op_type);
  const double alpha = call.real_attribute("alpha", activation.alpha.value_or(0));
  const double beta = call.real_attribute("beta", activation.beta.value_or(0));
  give_mapped(call, [&](double x) { return activation.apply(x, alpha, beta); });
}

/// Integers go through `exact` if there is one.
Operator unary(double (*real)(double), int64_t (*exact)(int64_t x, bool is_signed) = nullptr) {
  return [=](Call& call) {
    if (is_float(call.type()) || !exact) return give_mapped(call, real);
    Tensor result = call.wide(0).clone();
    for (int64_t& x : result.values<int64_t>()) x = exact(x, !is_unsigned(call.type()));
    call.give(result);
  };
}

int64_t negated(int64_t x) { return static_cast<int64_t>(-static_cast<uint64_t>(x)); }

void gelu(Call& call) {
  using namespace std::numbers;
  if (call.choice("approximate", {"none", "tanh"}) == "none") {
    return give_mapped(call, [](double x) { return x * std::erfc(-x / sqrt2) / 2; });
  }
  give_mapped(call, [](double x) {
    return x * sigmoid(2 * sqrt2 * inv_sqrtpi * (x + 0.044715 * x * x * x));
  });
}

void selu(Call& call) {
  const double alpha = call.real_attribute("alpha", 1.67326319217681884765625F);
  const double gamma = call.real_attribute("gamma", 1.05070102214813232421875F);
  give_mapped(call, [&](double x) { return gamma * (x > 0 ? x : alpha * std::expm1(x)); });
}

void shrink(Call& call) {
  const double bias = call.real_attribute("bias", 0);
  const double limit = call.real_attribute("lambd", 0.5F);
  give_mapped(call, [&](double x) { return x < -limit ? x + bias : x > limit ? x - bias : 0; });
}

void give_test(Call& call, const std::function<double(double)>& test) {
  call.give(map_reals(call.real(0), test, call.threads), DType::Bool);
}

void is_inf(Call& call) {
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  give_test(call, [&](double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
}

/// A cast that loses nothing of its source's type leaves the exact value as it is.
void cast(Call& call, DType to) {
  const DType from = call.type();
  if (is_narrow(to)) return call.give(cast_to_narrow(call, to), to);
  const bool widens = is_float(from) && is_float(to) && !is_narrow(from) &&
                      (to == from || byte_size(to) > byte_size(from));
  call.give(widens ? call.stored(0) : call.stored(0).to(to), to);
}

void bit_cast(Call& call) {
  const DType to = call.type_attribute("to", call.type());
  require(bit_size(to) == bit_size(call.type()), "the two types differ in width");
  if (is_integer(to) && is_integer(call.type())) return call.give(call.stored(0), to);
  const Tensor source = call.stored(0).to(call.type());
  const DType raw = to == DType::Bool ? DType::U8 : to;
  const std::span bytes(static_cast<const std::byte*>(source.data()), source.byte_count());
  call.give(Tensor::copy_of(raw, source.shape(), bytes), to);
}

}  // namespace

const Activation* find_activation(std::string_view name) {
  for (const auto& [known, activation] : activations()) {
    const auto same_letter = [](unsigned char a, unsigned char b) {
      return std::tolower(a) == std::tolower(b);
    };
    if (std::ranges::equal(known, name, same_letter)) return &activation;
  }
  return nullptr;
}

Tensor map_reals(const Tensor& x, const std::function<double(double)>& function, int threads) {
  Tensor result = Tensor::uninitialized(DType::F64, x.shape());
  const double* in = reals(x);
  double* out = reals(result);
  parallel_for(
      x.count(), 1 << 15,
      [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) out[i] = function(in[i]);
      },
      threads);
  return result;
}

Operators unary_operators() {
  using D = double;
  using I = int64_t;
  Operators table = {
      {"Abs",
       unary(std::fabs, [](I x, bool is_signed) { return is_signed && x < 0 ? negated(x) : x; })},
      {"Acos", unary(std::acos)},
      {"Acosh", unary(std::acosh)},
      {"Asin", unary(std::asin)},
      {"Asinh", unary(std::asinh)},
      {"Atan", unary(std::atan)},
      {"Atanh", unary(std::atanh)},
      {"BitCast", bit_cast},
      {"BitwiseNot", unary([](D) -> D { fail<InputError>("its operand must be an integer"); },
                           [](I x, bool) { return ~x; })},
      {"Cast", [](Call& call) { cast(call, call.type_attribute("to", call.type())); }},
      {"CastLike", [](Call& call) { cast(call, call.type(1)); }},
      {"Ceil", unary(std::ceil)},
      {"Cos", unary(std::cos)},
      {"Cosh", unary(std::cosh)},
      {"Erf", unary(std::erf)},
      {"Exp", unary(std::exp)},
      {"Floor", unary(std::floor)},
      {"Gelu", gelu},
      {"HardSwish", unary([](D x) { return x * maximum(0, minimum(1, x / 6 + 0.5)); })},
      {"Identity",
       [](Call& call) { call.give(call.inputs().empty() ? Value() : call.inputs()[0]); }},
      {"IsInf", is_inf},
      {"IsNaN", [](Call& call) { give_test(call, [](D x) { return std::isnan(x); }); }},
      {"Log", unary(std::log)},
      {"Mish", unary([](D x) { return x * std::tanh(softplus(x)); })},
      {"Neg", unary([](D x) { return -x; }, [](I x, bool) { return negated(x); })},
      {"Not", unary([](D x) -> D { return x == 0; })},
      {"Reciprocal", unary([](D x) { return 1 / x; })},
      {"Relu", unary([](D x) { return maximum(x, 0); }, [](I x, bool) { return x < 0 ? 0 : x; })},
      {"Round", unary(std::nearbyint)},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sign", unary([](D x) { return x > 0   ? 1
                                      : x < 0 ? -1
                                              : x; })},
      {"Sin", unary(std::sin)},
      {"Sinh", unary(std::sinh)},
      {"Sqrt", unary(std::sqrt)},
      {"Tan", unary(std::tan)},
  };
  for (const auto& [name, activation] : activations()) table.emplace(name, activate);
  return table;
}

}  // namespace plumb::reference
