#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

Match share_common(Node& root, const Site& site) {
  if (has_effects(root.op)) return {};
  Node* twin = site.find_twin(root);
  if (!twin) return {};
  return Patch{.build = [twin](Builder&) { return twin->outputs; }, .heir = twin};
}

}  // namespace

extern const Rule kShareCommon{
    {"share-common", true, "Computes equal subexpressions once."}, Stage::Simplify, share_common};

}  // namespace plumb::rewrite
