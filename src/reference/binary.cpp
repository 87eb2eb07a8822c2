#include "core/parallel.h"
#include "reference/elementwise.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

/// An operand of integer arithmetic, which is done on 64 bits and then wrapped to the type.
struct Integer {
  uint64_t bits;
  DType type;

  /// Holds both int64 and uint64.
  __extension__ using Exact = __int128;
  Exact value() const {
    return is_unsigned(type) ? Exact{bits} : Exact{static_cast<int64_t>(bits)};
  }
};

struct Binary {
  double (*real)(double, double);
  uint64_t (*exact)(Integer, Integer);
};

Value combine(const Value& a, const Value& b, const Binary& op, int threads) {
  if (is_float(a.type) || is_float(b.type)) {
    require(op.real != nullptr, "its operands must not be floats");
    return {zip_reals(a.tensor.to(DType::F64), b.tensor.to(DType::F64), op.real, threads), a.type};
  }
  const Shape shape = broadcast_shape(a.tensor.shape(), b.tensor.shape());
  Tensor result = broadcast_to(a.tensor.to(DType::U64), shape).clone();
  const Tensor right = broadcast_to(b.tensor.to(DType::U64), shape);
  const uint64_t* y = right.values<uint64_t>().data();
  for (uint64_t& x : result.values<uint64_t>()) x = op.exact({x, a.type}, {*y++, b.type});
  return {result.to(DType::I64), a.type};
}

/// Before opset 7, the second operand's dimensions could be placed by an attribute.
Value second_operand(const Call& call) {
  Value operand = call.value(1);
  if (call.node.opset >= 7 || !call.flag("broadcast") || !call.node.has("axis")) return operand;
  const int trailing = call.rank(0) - call.axis(0) - call.rank(1);
  require(trailing >= 0, "its second operand has too many dimensions");
  operand.tensor = operand.tensor.reshaped(joined(call.shape(1), Shape(trailing, 1)));
  return operand;
}

void require_same_types(const Call& call, int first = 0) {
  for (int i = first + 1; i < call.input_count(); ++i) {
    require(!call.has(i) || call.type(i) == call.type(first), "its operands are {} and {}",
            to_string(call.type(first)), to_string(call.has(i) ? call.type(i) : call.type(first)));
  }
}

void give_binary(Call& call, const Binary& op, DType type) {
  call.give(combine(call.value(0), second_operand(call), op, call.threads).tensor, type);
}

Operator arithmetic(Binary op) {
  return [op](Call& call) {
    require_same_types(call);
    give_binary(call, op, call.type());
  };
}

Operator comparison(Binary op) {
  return [op](Call& call) {
    require_same_types(call);
    give_binary(call, op, DType::Bool);
  };
}

Tensor fold(const Call& call, const Binary& op) {
  require_same_types(call);
  Value result = call.value(0);
  for (int i = 1; i < call.input_count(); ++i)
    result = combine(result, call.value(i), op, call.threads);
  return result.tensor;
}

Operator variadic(Binary op) {
  return [op](Call& call) { call.give(fold(call, op)); };
}

using D = double;
using I = Integer;
using U = uint64_t;

constexpr Binary kAdd{[](D a, D b) { return a + b; }, [](I a, I b) { return a.bits + b.bits; }};
constexpr Binary kMul{[](D a, D b) { return a * b; }, [](I a, I b) { return a.bits * b.bits; }};
constexpr Binary kMax{maximum, [](I a, I b) { return a.value() > b.value() ? a.bits : b.bits; }};
constexpr Binary kMin{minimum, [](I a, I b) { return a.value() < b.value() ? a.bits : b.bits; }};
constexpr Binary kAnd{nullptr, [](I a, I b) { return a.bits & b.bits; }};
constexpr Binary kOr{nullptr, [](I a, I b) { return a.bits | b.bits; }};
constexpr Binary kXor{nullptr, [](I a, I b) { return a.bits ^ b.bits; }};

Integer::Exact divisor(Integer b) {
  require(b.bits != 0, "an integer is divided by zero");
  return b.value();
}

uint64_t power(Integer base, Integer exponent) {
  // Only 1 and -1 have a reciprocal that does not truncate to 0.
  if (exponent.value() < 0 && base.value() != 1 && base.value() != -1) return 0;
  uint64_t result = 1;
  for (uint64_t rest = exponent.bits; rest != 0; rest >>= 1, base.bits *= base.bits) {
    if (rest & 1) result *= base.bits;
  }
  return result;
}

void mod(Call& call) {
  constexpr Binary kTruncated{std::fmod, [](I a, I b) { return U(a.value() % divisor(b)); }};
  constexpr Binary kFloored{
      [](D a, D b) {
        const D rest = std::fmod(a, b);
        return rest == 0 ? std::copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
      },
      [](I a, I b) { return U((a.value() % divisor(b) + b.value()) % b.value()); }};
  arithmetic(call.flag("fmod") ? kTruncated : kFloored)(call);
}

/// A count that is negative, or past the width, shifts every bit out.
void bit_shift(Call& call) {
  constexpr Binary kLeft{nullptr, [](I a, I b) { return b.bits < 64 ? a.bits << b.bits : 0; }};
  constexpr Binary kRight{nullptr,
                          [](I a, I b) { return U(a.value() >> std::min<U>(b.bits, 64)); }};
  arithmetic(call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? kLeft : kRight)(call);
}

void clip(Call& call) {
  require_same_types(call);
  Value result = call.value(0);
  const auto bound = [&](int input, const char* attribute, const Binary& op) {
    if (call.has(input)) {
      require(call.stored(input).count() == 1, "'{}' must hold one value", attribute);
      result = combine(result, {call.stored(input).reshaped({}), call.type()}, op, call.threads);
    } else if (call.node.has(attribute)) {
      result =
          combine(result, {Tensor::scalar(call.real_attribute(attribute, 0))}, op, call.threads);
    }
  };
  bound(1, "min", kMax);
  bound(2, "max", kMin);
  call.give(result.tensor);
}

void where(Call& call) {
  require_same_types(call, 1);
  const Shape shape = broadcast_shape(call.shape(0), broadcast_shape(call.shape(1), call.shape(2)));
  const Tensor condition = broadcast_to(call.stored(0), shape);
  const Tensor chosen = broadcast_to(call.wide(1), shape);
  Tensor result = broadcast_to(call.wide(2), shape).clone();
  const auto taken = condition.values<bool>();
  for (int64_t i = 0; i < result.count(); ++i) {
    if (taken[i]) static_cast<U*>(result.data())[i] = static_cast<const U*>(chosen.data())[i];
  }
  call.give(result, call.type(1));
}

void mean_of_operands(Call& call) {
  const double count = call.input_count();
  call.give(
      map_reals(fold(call, kAdd).to(DType::F64), [&](D x) { return x / count; }, call.threads));
}

void swiglu(Call& call) {
  require_shape(call.stored(1), call.shape(0), "B");
  const double alpha = call.real_attribute("alpha", 1);
  const Tensor gate =
      map_reals(call.real(0), [&](D x) { return x * sigmoid(alpha * x); }, call.threads);
  call.give(multiply(gate, call.real(1), call.threads));
}

}  // namespace

Tensor zip_reals(const Tensor& a, const Tensor& b, double (*function)(double, double),
                 int threads) {
  Tensor result = Tensor::uninitialized(DType::F64, broadcast_shape(a.shape(), b.shape()));
  const Tensor left = broadcast_to(a, result.shape());
  const int64_t step = b.count() == 1 ? 0 : 1;
  const Tensor right = step == 0 ? b : broadcast_to(b, result.shape());
  const double* x = reals(left);
  const double* y = reals(right);
  double* out = reals(result);
  parallel_for(
      result.count(), 1 << 15,
      [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) out[i] = function(x[i], y[i * step]);
      },
      threads);
  return result;
}

Tensor add(const Tensor& a, const Tensor& b, int threads) {
  return zip_reals(a, b, kAdd.real, threads);
}

Tensor multiply(const Tensor& a, const Tensor& b, int threads) {
  return zip_reals(a, b, kMul.real, threads);
}

Operators binary_operators() {
  return {
      {"Add", arithmetic(kAdd)},
      {"And", comparison(kAnd)},
      {"BitShift", bit_shift},
      {"BitwiseAnd", arithmetic(kAnd)},
      {"BitwiseOr", arithmetic(kOr)},
      {"BitwiseXor", arithmetic(kXor)},
      {"Clip", clip},
      {"Div", arithmetic({[](D a, D b) { return a / b; },
                          [](I a, I b) { return U(a.value() / divisor(b)); }})},
      {"Equal", comparison({[](D a, D b) -> D { return a == b; },
                            [](I a, I b) -> U { return a.bits == b.bits; }})},
      {"Greater", comparison({[](D a, D b) -> D { return a > b; },
                              [](I a, I b) -> U { return a.value() > b.value(); }})},
      {"GreaterOrEqual", comparison({[](D a, D b) -> D { return a >= b; },
                                     [](I a, I b) -> U { return a.value() >= b.value(); }})},
      {"Less", comparison({[](D a, D b) -> D { return a < b; },
                           [](I a, I b) -> U { return a.value() < b.value(); }})},
      {"LessOrEqual", comparison({[](D a, D b) -> D { return a <= b; },
                                  [](I a, I b) -> U { return a.value() <= b.value(); }})},
      {"Max", variadic(kMax)},
      {"Mean", mean_of_operands},
      {"Min", variadic(kMin)},
      {"Mod", mod},
      {"Mul", arithmetic(kMul)},
      {"Or", comparison(kOr)},
      {"Pow", [](Call& call) { give_binary(call, {std::pow, power}, call.type()); }},
      {"PRelu",
       arithmetic({[](D x, D slope) { return x < 0 ? x * slope : x; },
                   [](I x, I slope) { return x.value() < 0 ? x.bits * slope.bits : x.bits; }})},
      {"Sub",
       arithmetic({[](D a, D b) { return a - b; }, [](I a, I b) { return a.bits - b.bits; }})},
      {"Sum", variadic(kAdd)},
      {"SwiGLU", swiglu},
      {"Where", where},
      {"Xor", comparison(kXor)},
  };
}

}  // namespace plumb::reference
