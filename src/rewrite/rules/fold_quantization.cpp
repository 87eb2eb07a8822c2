#include <algorithm>

#include "rewrite/quantized.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

bool reads_constants(const Node& node) {
  return std::ranges::all_of(node.inputs, &Value::constant);
}

Match match_quantize(Node& root, const Site&) {
  if (!root.is<ir::Quantize>() || !reads_constants(root)) return {};
  return replace_root({}, [&root](Builder& b) { return lower_quantize(b, root); });
}

Match match_dequantize(Node& root, const Site& site) {
  if (!root.is<ir::Dequantize>() || !reads_constants(root)) return {};
  if (has_its_codes_read(root, site.target)) return {};
  return replace_root({}, [&root](Builder& b) { return lower_dequantize(b, root); });
}

}  // namespace

extern const Rule kQuantizeConstants{
    {"quantize-constants", true, "Quantises constants, such as weights, at build time."},
    Stage::Simplify,
    match_quantize};

extern const Rule kDequantizeConstants{
    {"dequantize-constants", true,
     "Dequantises at build time the constants that no product multiplies as codes."},
    Stage::Simplify,
    match_dequantize};

}  // namespace plumb::rewrite
