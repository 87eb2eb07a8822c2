#include <array>

#include "rewrite/rule.h"

namespace plumb::rewrite {

extern const Rule kFoldExactConstants, kFoldConstants, kShareCommon;

std::span<const Rule* const> all_rules() {
  static constexpr std::array kRules = {&kFoldExactConstants, &kFoldConstants, &kShareCommon};
  return kRules;
}

}  // namespace plumb::rewrite
