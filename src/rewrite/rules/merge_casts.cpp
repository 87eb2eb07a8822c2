#include "core/half.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

int value_bits(DType dtype) {
  return 8 * static_cast<int>(byte_size(dtype)) - (is_unsigned(dtype) ? 0 : 1);
}

bool holds_all_of(DType wide, DType narrow) {
  if (is_narrow(wide) || is_narrow(narrow)) return false;
  if (wide == narrow || narrow == DType::Bool) return true;
  if (is_float(narrow)) return is_float(wide) && byte_size(wide) > byte_size(narrow);
  if (is_float(wide)) return float_format(wide).significand_bits >= value_bits(narrow);
  return is_integer(wide) && value_bits(wide) >= value_bits(narrow) &&
         (is_unsigned(narrow) || !is_unsigned(wide));
}

Match merge_casts(Node& root, const Site&) {
  if (!root.is<ir::Cast>() || !made_by<ir::Cast>(root.inputs[0])) return {};
  Value *middle = root.inputs[0], *x = operand(middle);
  const DType to = root.output()->dtype();
  if (!holds_all_of(middle->dtype(), x->dtype())) return {};
  // An integer that does not fit wraps, but by way of a float it saturates.
  if (is_integer(x->dtype()) && is_float(middle->dtype()) && is_integer(to) &&
      !holds_all_of(to, x->dtype()))
    return {};
  return replace_root({middle->producer}, [=](Builder& b) { return b.cast(x, to); });
}

}  // namespace

extern const Rule kMergeCasts{
    {"merge-casts", true, "Skips a cast that loses nothing on the way to another."},
    Stage::Simplify,
    merge_casts};

}  // namespace plumb::rewrite
