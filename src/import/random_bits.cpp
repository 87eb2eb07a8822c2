#include "import/random_bits.h"

#include "model/random.h"

namespace plumb::import {
namespace {

Expr word(Expr like, uint64_t value) { return like.emitter().literal(Tensor::scalar(value)); }

Expr xor_shifted(Expr z, int places) {
  return pointwise(ScalarOp::Xor, {z, pointwise(ScalarOp::ShiftRight, {z, number(z, places)})});
}

}  // namespace

Expr mix_bits(Expr z) {
  z = xor_shifted(z, 30) * word(z, model::random::kFirstMultiplier);
  z = xor_shifted(z, 27) * word(z, model::random::kSecondMultiplier);
  return xor_shifted(z, 31);
}

Expr random_bits(const Call& call, const Dims& dims) {
  const Expr key = call.scope().random_key();
  const Expr first = key + word(key, model::random::stream_of(call.node()));
  const Expr places = cast(reshape(arange(call.emitter(), product(dims)), dims), DType::U64);
  return mix_bits((first + places) * word(key, model::random::kGoldenGamma));
}

}  // namespace plumb::import
